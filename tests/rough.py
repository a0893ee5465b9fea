"""Shared by the tests of mistakes and awkward input.

An error is matched only on the name of the site or argument at fault, never on its wording.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxprob as jp

NAN, INF = float("nan"), float("inf")
HEIGHT = np.array([0.5, -1.0, 2.0, 0.25, 1.5], np.float32)
AGE = np.array([1.0, -2.0, 3.0, 0.0, 2.0], np.float32)


def cases(**named):
    """Rows for `parametrize`, each under its own id."""
    return [pytest.param(*row, id=name) for name, row in named.items()]


def assert_close(actual, expected, tol=1e-4):
    actual = np.asarray(actual).astype(np.float64)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tol, atol=tol, equal_nan=False)


def refused(name):
    """The block must raise an error that names `name`."""
    return pytest.raises((ValueError, TypeError), match=rf"\b{name}\b")


@jp.model
def growth(site, age):
    slope = site("slope", jp.Normal(0.0, 1.0))
    site("height", jp.Normal(slope * age, 1.0))


@jp.model
def clinic(site):
    load = site("load", jp.Normal(0.0, 1.0))
    site("visits", jp.Poisson(jnp.exp(load)))


@jp.model
def wards(site, ward, num_wards):
    spread = site("spread", jp.HalfNormal(1.0))
    effect = site("effect", jp.Normal(0.0, spread), shape=(num_wards,))
    site("stay", jp.Normal(effect[ward], 0.01))


def growth_density(slope, age, height):
    return stats.norm.logpdf(slope) + stats.norm.logpdf(height, slope * age).sum()


def clinic_density(load, visits):
    return stats.norm.logpdf(load) + stats.poisson.logpmf(visits, np.exp(load)).sum()


def density_at(posterior, **values):
    """The joint log density. Every unknown here is real, so there is no Jacobian."""
    return jp.potential(posterior).log_density(jax.tree.map(jnp.float32, values))


@jax.custom_jvp
def bowl_with_a_wrong_rule(x):
    return -0.5 * jnp.sum(x**2)


bowl_with_a_wrong_rule.defjvps(lambda dx, _, x: jnp.sum((1000 - x) * dx))
