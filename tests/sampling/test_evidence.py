"""The marginal likelihood of conjugate models, and whether its error is honest."""

import functools

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxprob as jp
from jaxprob.sampling.atlas import Atlas
from jaxprob.sampling.bridging.bridge import cross
from jaxprob.sampling.bridging.proposal import Proposal
from jaxprob.sampling.evidence.estimate import _find_ratios
from tests.helpers import KEY, quietly

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

COUNTS, FACES = np.array([0, 2, 1]), np.array([4, 0, 1])


@jp.model
def conjugate(site):
    site("counts", jp.Poisson(site("rate", jp.Gamma(0.5, 2))))
    site("heads", jp.Binomial(9, probs=site("bias", jp.Beta(2, 3))))
    site("faces", jp.Multinomial(5, probs=site("shares", jp.Dirichlet([1, 2, 1]))))


POSTERIOR = jp.condition(conjugate(), counts=COUNTS, heads=8, faces=FACES)
EXACT = (
    special.gammaln(3.5) - special.gammaln(0.5) + 0.5 * np.log(2) - 3.5 * np.log(5) - np.log(2)
    + stats.betabinom.logpmf(8, 9, 2, 3)
    + stats.dirichlet_multinomial.logpmf(FACES, [1, 2, 1], 5)
)  # fmt: skip


@functools.cache
def fitted(**options):
    return quietly(jp.nuts, POSTERIOR, KEY, **options)


def test_the_error_is_honest_over_a_hundred_runs():
    """Chains are independent, so each pair of them is a run with a seed of its own."""
    target, positions = fitted(num_chains=200, num_draws=400)._with_its_target(None, "a test")
    pairs = zip(np.split(positions.astype(float), 100), jax.random.split(KEY, 100), strict=True)
    found = [cross(*_find_ratios(target, pair, key, Atlas(()), 0)[:2]) for pair, key in pairs]
    scores = np.array([(each.estimate - EXACT) / each.error for each in found])
    assert np.mean(abs(scores) < 3) >= 0.95 and 0.75 < np.sqrt(np.mean(scores**2)) < 1.25
    assert max(each.error for each in found) < 0.02
    assert np.mean([each.shared > 100 for each in found]) >= 0.95  # so that few of them warn


def test_a_saved_run_needs_its_own_target(tmp_path):
    fitted().save(tmp_path / "run.zip")
    bare = jp.load(tmp_path / "run.zip")
    found = jp.evidence(bare, KEY, POSTERIOR)
    assert abs(found.log_evidence - EXACT) < 4 * found.error < 0.04 and found.warnings == []
    with pytest.raises(ValueError, match="Give it to evidence as target="):
        jp.evidence(bare, KEY)
    with pytest.raises(ValueError, match="not the one that was sampled"):
        jp.evidence(bare, KEY, jp.condition(conjugate(), counts=COUNTS, heads=1, faces=FACES))
    with pytest.raises(TypeError, match="needs a run"):
        jp.evidence(bare.draws, KEY)


def test_too_few_draws_are_not_trusted():
    with pytest.warns(UserWarning) as caught:
        found = jp.evidence(fitted(num_draws=20, thin=1, min_ess=80), KEY)
    assert [str(each.message) for each in caught] == found.warnings
    assert "the run warns" in found.warnings[0] and "effective draws" in found.warnings[1]


def test_an_improper_prior_is_refused_and_imputed_gaps_are_not():
    @jp.model
    def mean(site, prior):
        site("y", jp.Normal(site("mu", prior), 1))

    data = jp.impute([1.0, None])
    found = jp.evidence(jp.nuts(jp.condition(mean(jp.Normal(0, 2)), y=data), KEY), KEY)
    assert abs(found.log_evidence - stats.norm.logpdf(1, 0, np.sqrt(5))) < 4 * found.error < 0.02
    with pytest.raises(ValueError, match="prior of 'mu' is improper"):
        jp.evidence(jp.nuts(jp.condition(mean(jp.Flat()), y=data), KEY), KEY)


def test_it_is_exact_if_every_unknown_is_discrete():
    shifted = jp.model(lambda site: site("y", jp.Normal(site("z", jp.Bernoulli(probs=0.3)), 1)))
    found = jp.evidence(jp.nuts(jp.condition(shifted(), y=2.0), KEY), KEY)
    exact = np.log(stats.norm.pdf([2, 1]) @ [0.7, 0.3])
    assert abs(found.log_evidence - exact) < found.error < 1e-5


@pytest.mark.parametrize("size", [3, 40])
def test_the_proposal_is_normalised_with_fewer_draws_than_unknowns_too(size):
    random = np.random.default_rng(0)
    proposal = Proposal.of(random.normal(size=(2, 12, size)).cumsum(-1))
    root = (proposal.colour(np.eye(size)) - proposal.centre).T
    x = random.normal(size=(5, size))
    exact = stats.multivariate_normal(proposal.centre, root @ root.T).logpdf(x)
    np.testing.assert_allclose(proposal.log_density(x), exact, rtol=1e-7)


def test_a_bridge_between_distant_normals_knows_that_it_is_weak():
    random = np.random.default_rng(0)
    for gap, is_weak in (1, False), (8, True):
        ours, theirs = random.normal(gap, size=(4, 500)), random.normal(size=4000)
        bridge = cross(*(7 + gap * (x - gap / 2) for x in (ours, theirs)))
        assert (bridge.shared < 100) == is_weak
        assert is_weak or abs(bridge.estimate - 7) < 3 * bridge.error < 0.06
