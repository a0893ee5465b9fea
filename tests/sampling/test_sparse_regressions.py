"""Under a sparse prior, coefficients of like columns change places, and the posterior is kept."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.passes.swaps import UNIFORMS
from jaxprob.targets.prepare import Passes, prepare
from tests.helpers import KEY

ROWS, COLUMNS = 20, 32
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(ROWS, COLUMNS))
X[:, 1] = -X[:, 0]
Y = 3 * X[:, 0] + RANDOM.normal(0, 0.3, ROWS)


@jp.model
def centred(site, X, spread=0.02, noise=0.3):
    local = site("local", jp.LogNormal(0, 2), shape=X.shape[1])
    site("y", jp.Normal(X @ site("beta", jp.Normal(0, spread * local)), noise))


@jp.model
def by_hand(site, X):
    log_local, z = (site(name, jp.Normal(), shape=X.shape[1]) for name in ("log_local", "z"))
    beta = site.record("beta", 0.02 * jnp.exp(2 * log_local) * z)
    site("y", jp.Normal(beta @ X.T, 0.3))


@jp.model
def ridge(site, X):
    beta = site("beta", jp.Normal(0, site("tau", jp.HalfNormal(1))), shape=X.shape[1])
    site("y", jp.Normal(X @ beta, 0.3))


def density_of(model, y=Y):
    return prepare(Analysis.of(jp.condition(model, y=y)), Passes())


@pytest.mark.parametrize("model, signed", [(centred, "beta"), (by_hand, "z")])
def test_a_coefficient_goes_with_its_scale_and_only_it_changes_sign(model, signed):
    swaps = density_of(model(X)).swaps
    assert len(swaps.sites) == 2
    assert swaps.signed == (signed,)


def test_many_coefficients_with_scales_of_their_own_are_not_integrated_out():
    """Each gradient would factor a dense matrix, and the scales would mix no sooner."""
    assert density_of(centred(np.random.default_rng(1).normal(size=(ROWS, 300)))).swaps is not None


def test_a_shared_scale_and_a_tall_matrix_need_no_swaps():
    assert density_of(ridge(X)).swaps is None
    assert density_of(centred(np.tile(X, (2, 1))), np.tile(Y, 2)).swaps is None


def test_swaps_keep_a_prior_that_tells_the_columns_apart():
    """With no information in the data, the posterior is the prior."""
    spread, count = np.geomspace(0.5, 2, COLUMNS), 20_000
    density = density_of(centred(X + np.linspace(0, 2, COLUMNS) * X[:, 2:3], spread, 1e6))
    target, blank, random = density.target, density.blank(), np.random.default_rng(1)

    def moved(position, uniforms):
        u = density.coordinates.locate(target, blank, position)
        u = density.swaps.move(target, blank, u, uniforms)
        return density.coordinates.view(target, blank, blank, u, u).position

    log_local = random.normal(0, 2, (count, COLUMNS))
    beta = random.normal(0, spread * np.exp(log_local))
    ends = jax.jit(jax.vmap(moved))(np.c_[beta, log_local], random.random((count, *UNIFORMS)))
    end = target.packing.unpack(np.asarray(ends))
    before, after = (abs(x).argmax(1) for x in (beta, end["beta"]))
    assert (before != after).mean() > 0.5
    table = [np.bincount(x, minlength=COLUMNS) for x in (before, after)]
    assert stats.chi2_contingency(table).pvalue > 0.001
    noise = end["beta"] / (spread * np.exp(end["local"]))
    assert_allclose(noise.std(0), 1, atol=0.025)


@pytest.mark.slow
@pytest.mark.parametrize("model", [centred, by_hand])
def test_every_chain_shares_an_effect_equally_between_mirrored_columns(model):
    run = jp.nuts(jp.condition(model(X), y=Y), KEY)
    first, second = np.moveaxis(run.draws["beta"][..., :2], -1, 0)
    assert_allclose((abs(first) > abs(second)).mean(1), 0.5, atol=0.08)
    assert_allclose((first - second).mean(), 3, atol=0.2)
    assert not run.warnings


@pytest.mark.slow
def test_a_run_with_swaps_is_extended_as_if_unbroken():
    posterior, options = jp.condition(centred(X), y=Y), {"thin": 1, "min_ess": 0}
    with pytest.warns(UserWarning):
        short, whole = (jp.nuts(posterior, KEY, num_draws=n, **options) for n in (10, 30))
        assert_allclose(short.extend(20).draws["beta"], whole.draws["beta"], atol=1e-6)
