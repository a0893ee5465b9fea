"""A model is sampled as well in any units, though its first points have numbers near 1."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, assert_mean, compilations

Y, ERROR = np.array([2.1, 2.9, 2.4, 1.6, 3.3, 2.6]), 0.2


@jp.model
def groups(site, unit):
    mean, spread = site("mean", jp.Normal(2 * unit, unit)), site("spread", jp.HalfNormal(unit))
    site("y", jp.Normal(site("effect", jp.Normal(mean, spread), shape=Y.shape), ERROR * unit))


def mean_spread():
    """By quadrature, with the Gaussian sites integrated out."""
    grid = np.linspace(0.0025, 5, 1000)
    covariances = (1 + (spread**2 + ERROR**2) * np.eye(len(Y)) for spread in grid)
    likelihoods = [stats.multivariate_normal(cov=c).pdf(Y - 2) for c in covariances]
    return np.average(grid, weights=stats.halfnorm.pdf(grid) * likelihoods)


def test_units_change_neither_the_answer_nor_much_of_its_cost():
    def sample(unit):
        run = jp.nuts(jp.condition(groups(unit), y=Y * unit), KEY)
        assert not run.warnings
        assert_mean(np.asarray(run.draws["spread"], float) / unit, mean_spread())
        return run.num_gradients

    usual = sample(1.0)
    with compilations() as compiled:
        assert sample(3.0) < 1.5 * usual
    assert not compiled
    assert max(map(sample, [1e-10, 1e-5, 1e5, 1e8])) < 1.5 * usual


@pytest.mark.slow
def test_the_prior_gives_starts_beside_flat_imputed_summed_and_scanned_sites():
    unit = 1e-7

    @jp.model
    def mixed(site):
        def step(site, last, _):
            return site("walk", jp.Normal(last, unit)), None

        site.scan(step, jnp.array(0.0), length=3)
        is_high = site("is_high", jp.Bernoulli(probs=0.25))
        site("y", jp.Normal(site("level", jp.Flat()), 1 + is_high), shape=(2,))

    run = jp.nuts(jp.condition(mixed(), y=jp.impute([4.0, np.nan])), KEY)
    assert_mean(np.asarray(run.draws["walk"][..., 2] / unit) ** 2, 3)
    assert_mean(run.draws["level"], 4)
    assert_mean(run.draws["is_high"], 0.25)
