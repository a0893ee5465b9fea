"""Fits in closed form. test_fit.py has each beside SciPy's."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxprob as jp
from tests.helpers import quietly

# Two columns, with a gap, and a row of no weight that is outside every support.
X = np.array([[1, 4], [2, np.nan], [7, 3], [3, 9], [-np.inf, -1]])
WEIGHTS = np.array([2, 1, 3, 0.5, 0])
ONES, HALVES = np.ones(2), np.full(2, 0.5)
# A start, its fitted parameters, and SciPy's log density in terms of them.
FAMILIES = {
    "Normal": (lambda: jp.Normal(ONES, ONES), "loc scale", stats.norm.logpdf),
    "Gamma": (
        lambda: jp.Gamma(ONES, ONES),
        "concentration rate",
        lambda x, a, rate: stats.gamma.logpdf(x, a, scale=1 / rate),
    ),
    "Poisson": (lambda: jp.Poisson(log_rate=ONES), "rate", stats.poisson.logpmf),
    "Binomial": (
        lambda: jp.Binomial(9, probs=HALVES),
        "probs",
        lambda x, p: stats.binom.logpmf(x, 9, p),
    ),
    "Geometric": (
        lambda: jp.Geometric(logits=ONES),
        "probs",
        lambda x, p: stats.geom.logpmf(x + 1, p),
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_each_column_has_its_own_weighted_maximum(name, x64):
    start, names, log_density = FAMILIES[name]
    result, total = jp.fit(start(), jp.missing(X), weights=WEIGHTS), 0
    for i, x in enumerate(X[:-1].T):
        found = [getattr(result.distribution, name)[i] for name in names.split()]
        best = optimize.minimize(
            lambda params, x=x: -np.nan_to_num(log_density(x, *params), nan=0) @ WEIGHTS[:-1],
            0.9 * np.array(found),
            method="Nelder-Mead",
            options={"xatol": 1e-9, "fatol": 1e-12},
        )
        assert_allclose(found, best.x, rtol=1e-6)
        total -= best.fun
    assert result.converged and result.log_likelihood == pytest.approx(total, rel=1e-10)


def test_float32_keeps_its_digits_for_any_shape_and_unit():
    shapes, units = np.meshgrid([0.1, 1, 30, 1e6], [1e-6, 1, 1e25])
    x = np.random.default_rng(0).gamma(shapes.ravel(), units.ravel(), (300, 12)).T
    x = np.maximum(x, 1e-30).astype(np.float32)
    gammas, normals = jax.vmap(lambda x: [jp.fit(d, x) for d in (jp.Gamma(1), jp.Normal())])(x)
    exact = [stats.gamma.fit(row, floc=0)[0] for row in x.astype(float)]
    assert gammas.converged.all() and normals.converged.all()
    assert_allclose(gammas.distribution.concentration, exact, rtol=1e-4)
    assert_allclose(normals.distribution.scale, x.astype(float).std(1), rtol=1e-5)


@pytest.mark.parametrize(
    "start, bad",
    [
        (lambda: jp.Gamma(ONES, ONES), [[0, 0, 0], [0, 1, 2], [0.7, 0.7, 0.7]]),
        (lambda: jp.Binomial(9, logits=ONES), [[0, 0, 0], [9, 9, 9]]),
        (lambda: jp.Pareto(ONES, ONES), [[2, 2, 2]]),
    ],
)
def test_one_column_without_a_maximum_is_reported(start, bad):
    for column in bad:
        result = quietly(jp.fit, start(), np.c_[[1, 2, 6], column])
        assert not result.converged and "no maximum" in result.warnings[0]
        assert np.isfinite(np.hstack(jax.tree.leaves(result.distribution))).all()


def test_a_subclass_is_fitted_by_its_own_density():
    class Exponential(jp.Exponential):
        def log_prob(self, x):
            return super().log_prob(2 * x) + np.log(2)

    assert jp.fit(Exponential(), [1, 2, 3]).distribution.rate == pytest.approx(0.25, rel=1e-3)
