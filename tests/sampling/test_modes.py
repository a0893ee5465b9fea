"""The default run finds each mode, and draws from it in its true share."""

import functools
import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jaxprob as jp
from jaxprob.sampling import session
from jaxprob.sampling.atlas import Shares
from jaxprob.sampling.modes import strata
from tests.helpers import KEY, assert_moments, assert_trees_close, quietly
from tests.sampling import multimodal

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PROBLEMS = {
    "1 dimension": functools.partial(multimodal.unequal_widths, 1),
    "10 dimensions": multimodal.unequal_widths,
    "50 dimensions": functools.partial(multimodal.unequal_widths, 50),
    "200 dimensions": functools.partial(multimodal.unequal_widths, 200),
    "two clusters": multimodal.two_clusters,
    "unknown sign": multimodal.unknown_sign,
    "two rates": multimodal.two_rates,
    "hierarchy": multimodal.signed_hierarchy,
}


def mixture(weights, centres, scales=1.0):
    return jp.Mixture(jp.Categorical(probs=weights), jp.Normal(centres, scales))


@pytest.mark.parametrize("name", PROBLEMS)
def test_draws_weights_and_evidence_count_each_mode_by_its_mass(name):
    problem = PROBLEMS[name]()
    run = jp.nuts(problem.target, KEY)
    assert np.mean(problem.is_counted(run.draws)) == pytest.approx(problem.share, abs=0.03)
    (mode,) = (mode for mode in run.modes if problem.is_counted(mode.values))
    assert len(run.modes) == 2 and abs(mode.weight - problem.share) < 4 * mode.error < 0.04
    assert "2 modes" in run.notes[0] and run.notes[0] in str(run)
    found = jp.evidence(run, KEY)
    assert abs(found.log_evidence - problem.log_evidence) < 4 * found.error < 0.4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["10 dimensions", "two clusters", "two rates"])
def test_the_error_of_a_weight_is_honest(name):
    problem, scores = PROBLEMS[name](), []
    for key in jax.random.split(KEY, 20):
        modes = jp.nuts(problem.target, key, num_draws=100, thin=1, min_ess=0).modes
        (mode,) = (mode for mode in modes if problem.is_counted(mode.values))
        scores.append((mode.weight - problem.share) / mode.error)
    assert np.sum(np.abs(scores) < 3) >= 18 and np.std(scores) > 0.3


def test_draws_within_each_mode_have_its_shape():
    draws = np.asarray(jp.nuts(mixture([0.5, 0.3, 0.2], [-30, 0, 50], [5, 0.1, 1]), KEY).draws)
    for low, high, centre, scale in (-99, -1, -30, 5), (-1, 1, 0, 0.1), (1, 99, 50, 1):
        own = draws[(draws > low) & (draws < high)]
        assert stats.kstest(own, stats.norm(centre, scale).cdf).statistic < 0.08


@pytest.mark.parametrize("gap", [3, 5, 7])
def test_modes_between_which_chains_sometimes_cross_lose_no_mass(gap):
    run = jp.nuts(mixture([0.7, 0.3], [0, gap]), KEY)
    assert_moments(run.draws, 0.3 * gap, 1 + 0.21 * gap**2)


def test_chains_at_peaks_of_no_mass_are_moved():
    run = jp.nuts(multimodal.frequency(), KEY, init={"speed": 1.9})
    assert np.all(abs(run.draws["speed"] - 4.7) < 0.1)
    ((weight, error, values),) = run.modes
    assert (weight, error) == (1, 0) and values["speed"] == pytest.approx(4.7, abs=0.05)


@pytest.mark.slow
def test_both_signs_of_a_factor_are_drawn_though_its_peak_says_little_of_its_mass():
    random = np.random.default_rng(0)
    y = random.normal(np.outer(random.normal(size=40), [2, 1.5, -1, 2]), 0.5)

    @jp.model
    def one_factor(site):
        loadings, scores = (
            site("loadings", jp.Normal(0, 2), shape=4),
            site("scores", jp.Normal(), shape=40),
        )
        site("y", jp.Normal(scores[:, None] * loadings, site("noise", jp.HalfNormal(1))))

    for key in jax.random.split(KEY, 2):
        run = jp.nuts(jp.condition(one_factor(), y=y), key)
        assert np.mean(run.draws["loadings"][..., 0] > 0) == pytest.approx(0.5, abs=0.03)


def test_ignoring_modes_leaves_chains_where_they_start():
    run = jp.nuts(mixture([0.5, 0.5], [-20, 20]), KEY, init=20.0, modes="ignore")
    assert np.all(run.draws > 0) and len(run.modes) == 1


@jp.model
def funnel(site):
    site("x", jp.Normal(0, jnp.exp(site("neck", jp.Normal(0, 1.5)))), shape=(5,))


@jp.model
def banana(site):
    site("b", jp.Normal(site("a", jp.Normal(0, 2)) ** 2, 0.5))


@jp.model
def ring(site):
    site.factor("radius", -(((jnp.linalg.norm(site("x", jp.Flat((2,)))) - 5) / 0.5) ** 2) / 2)


@pytest.mark.parametrize(
    "target",
    [funnel(), banana(), ring(), jp.Laplace(np.arange(6.0), 1), jp.Cauchy(np.zeros(3), 1)],
    ids=["funnel", "banana", "ring", "kinks", "heavy tails"],
)
def test_one_mode_of_an_awkward_shape_is_left_as_it_was_drawn(target):
    options = {"thin": 1, "num_draws": 50, "reparameterize": False}
    for key in jax.random.split(KEY, 3):
        run = quietly(jp.nuts, target, key, **options)
        assert len(run.modes) == 1 and run.notes == []
        assert_trees_close(
            run.draws, quietly(jp.nuts, target, key, modes="ignore", **options).draws
        )


@pytest.mark.parametrize(
    ("centre", "width"), [([0, 0], 0.5), ([3, 1], 0.1), ([0, 0, 0], 0.3)], ids=str
)
def test_peaks_on_a_level_ridge_are_one_mode_whatever_the_key(centre, width):
    @jp.model
    def shell(site):
        radius = jnp.linalg.norm(site("x", jp.Flat((len(centre),))) - np.array(centre))
        site.factor("radius", jp.Normal(5, width).log_prob(radius))

    for seed in range(20):
        run = quietly(jp.nuts, shell(), jax.random.key(seed), thin=1, num_draws=50)
        assert len(run.modes) == 1 and run.notes == []


def test_exchangeable_components_come_in_one_labelling_and_the_evidence_counts_all():
    run, y = jp.nuts(multimodal.exchangeable_mixture(), KEY), multimodal.CLUSTERED
    means, z = np.asarray(run.draws["means"]), np.asarray(run.draws["z"])
    grid, log_density, cell = multimodal.one_labelling_of_the_mixture()
    weights = special.softmax(log_density)
    assert_allclose(np.sort(means.mean((0, 1))), weights @ grid, atol=0.02)
    assert_array_equal(run.draws["own"], np.take_along_axis(means, z, -1))
    chances = special.softmax(stats.norm.logpdf(y[:5, None, None], grid), -1)
    assert_allclose(
        run.draws["own"].mean((0, 1))[:5], (chances * grid).sum(-1) @ weights, atol=0.15
    )
    assert len(run.modes) == 1 and "6 labellings" in run.notes[0]
    exact = special.logsumexp(log_density) + np.log(6 * cell)
    assert jp.evidence(run, KEY).log_evidence == pytest.approx(exact, abs=0.05)


def test_hidden_states_are_relabelled_along_both_axes_of_their_transitions():
    random = np.random.default_rng(0)
    y = random.normal(np.repeat([-3, 3, -3, 3, -3], [30, 10, 30, 10, 30]), 1)

    @jp.model
    def regimes(site):
        moves = site("moves", jp.Dirichlet(np.ones(2)), shape=(2,))
        emission = jp.Normal(site("levels", jp.Normal(0, 5), shape=(2,)), 1)
        initial = jp.Categorical(probs=[0.5, 0.5])
        site("y", jp.HiddenMarkov(initial, jp.Categorical(probs=moves), emission, len(y)))

    run = jp.nuts(jp.condition(regimes(), y=y), KEY)
    order = np.argsort(run.draws["levels"].mean((0, 1)))
    stays = np.diagonal(run.draws["moves"].mean((0, 1)))[order]
    assert_allclose(stays, [88 / 91, 19 / 22], atol=0.01)  # the path is as good as known


def test_the_share_of_one_of_two_components_follows_their_labels():
    y = np.random.default_rng(0).normal(np.repeat([-4, 4], [15, 45]), 1)

    @jp.model
    def pair(site):
        share, means = site("share", jp.Beta(2, 2)), site("means", jp.Normal(0, 5), shape=(2,))
        site("y", jp.Mixture(jp.Categorical(probs=jnp.stack([share, 1 - share])), jp.Normal(means)))

    run = jp.nuts(jp.condition(pair(), y=y), KEY)
    count = 15 if run.draws["means"][0, 0, 0] < 0 else 45
    exact = stats.beta(2 + count, 62 - count)
    assert_moments(run.draws["share"], exact.mean(), exact.var())


def test_components_that_their_priors_tell_apart_are_weighed_and_not_relabelled():
    y, priors = np.random.default_rng(0).normal(np.repeat([-4, 4], 30), 1), np.array([-0.5, 0.5])

    @jp.model
    def pair(site):
        parts = jp.Normal(site("means", jp.Normal(priors, 3)))
        site("y", jp.Mixture(jp.Categorical(probs=[0.5, 0.5]), parts))

    run, centres = jp.nuts(jp.condition(pair(), y=y), KEY), y.reshape(2, 30).mean(1)
    masses = [
        stats.norm.logpdf(x, priors, np.sqrt(9 + 1 / 30)).sum() for x in (centres, centres[::-1])
    ]
    assert_allclose([mode.weight for mode in run.modes], special.softmax(masses), atol=0.01)


def test_unknowns_that_merely_have_equal_data_are_not_components():
    @jp.model
    def roots(site):
        site("y", jp.Normal(site("x", jp.Normal(0, 3), shape=(2,)) ** 2, 0.5))

    run = jp.nuts(jp.condition(roots(), y=[9.0, 9.0]), KEY)
    for signs in itertools.product([-1, 1], repeat=2):
        assert np.mean((np.sign(run.draws["x"]) == np.array(signs)).all(-1)) == pytest.approx(
            0.25, abs=0.02
        )


def test_a_doubtful_weight_shows_in_every_effective_sample_size(monkeypatch):
    weighed = strata._weighed

    def doubtfully(*arguments):
        groups, shares = weighed(*arguments)
        return groups, Shares(shares.weights, np.full(2, 0.04))

    monkeypatch.setattr(strata, "_weighed", doubtfully)
    with pytest.warns(UserWarning) as issued:
        run = jp.nuts(mixture([0.5, 0.5], [-20, 20]), KEY)
    assert "weights of the modes" in str(issued[0].message)
    assert jp.diagnostics.mcse(1.0 * (run.draws > 0)) == pytest.approx(0.04, rel=0.35)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["10 dimensions", "two rates", "hierarchy"])
def test_tempering_weighs_modes_by_its_round_trips(name):
    problem = PROBLEMS[name]()
    run = jp.nuts(problem.target, KEY, modes="temper")
    flags = 1.0 * problem.is_counted(run.draws)
    assert abs(flags.mean() - problem.share) < 4 * jp.diagnostics.mcse(flags) < 0.12
    assert len(run.modes) == 2 and "round trips" in run.notes[0]


@pytest.mark.slow
def test_more_modes_than_can_be_weighed_are_tempered_unasked():
    @jp.model
    def crate(site):
        site.factor("wells", 12 * jnp.cos(site("x", jp.Normal(1, 12), shape=(2,))).sum())

    run = jp.nuts(crate(), KEY)
    assert "round trips" in run.notes[0]
    assert_moments(run.draws["x"], 1, 144)


@pytest.mark.parametrize("modes", ["search", "temper"])
def test_such_a_run_is_interrupted_resumed_saved_and_extended(modes, tmp_path, monkeypatch):
    target, path = mixture([0.3, 0.7], [-8, 8]), tmp_path / "chains.zip"
    sample = functools.partial(quietly, jp.nuts, target, KEY, modes=modes, thin=1, num_draws=200)
    whole = sample()

    def press_ctrl_c(_, state):
        if state.num_draws >= 100:
            monkeypatch.undo()
            raise KeyboardInterrupt

    monkeypatch.setattr(session.Progress, "report", press_ctrl_c)
    part = sample(checkpoint=path)
    assert part.draws.shape == (4, 100) and "interrupted" in part.warnings[0]
    assert_array_equal(sample(checkpoint=path).draws, whole.draws)
    part.save(tmp_path / "part.zip")
    for copy in part, jp.load(tmp_path / "part.zip", target), pickle.loads(pickle.dumps(part)):
        assert_array_equal(quietly(copy.extend, 100).draws, whole.draws)
    assert [mode[:2] for mode in jp.load(path).modes] == [mode[:2] for mode in whole.modes]
    assert jp.load(path).modes[0].values == pytest.approx(8, abs=0.3)


def test_options_that_need_the_host_are_refused_under_jit():
    with pytest.raises(ValueError, match='modes="temper"'):
        jax.jit(lambda key: jp.nuts(jp.Normal(), key, modes="temper"))(KEY)
    with pytest.raises(ValueError, match=r"modes must be .* but is 'all'"):
        jp.nuts(jp.Normal(), KEY, modes="all")
