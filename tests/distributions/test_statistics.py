"""Standard deviations and medians."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxprob as jp
from tests.distributions.table import TABLE, expected

OWN_STDDEV = "Normal Laplace Logistic Gumbel Exponential HalfNormal Gamma Uniform LogNormal"


@pytest.mark.parametrize("name", [*OWN_STDDEV.split(), "Poisson", "Dirichlet", "Independent"])
def test_stddev(name, x64):
    assert_allclose(TABLE[name].build().stddev() ** 2, expected(TABLE[name], "var"), rtol=1e-12)


def test_stddev_outlasts_the_range_of_the_variance():
    assert_allclose(jp.Normal(0, [1e-30, 1e30]).stddev(), [1e-30, 1e30], rtol=1e-6)


def test_median():
    for name in "Gamma", "Poisson":
        assert_allclose(TABLE[name].build().median(), expected(TABLE[name], "median"), rtol=1e-5)
    heavy = jp.MultivariateStudentT(1, [1, 2], scale_tril=np.eye(2))
    assert_array_equal(heavy.median(), [1, 2])
    policy = jp.Transformed(jp.Independent(jp.Normal([0.5, -2], 1), 1), jp.bijectors.Tanh())
    assert_allclose(policy.median(), np.tanh([0.5, -2]), rtol=1e-6)
    with pytest.raises(NotImplementedError, match="Dirichlet has no formula for median"):
        jp.Dirichlet([1, 2]).median()


def test_a_field_may_not_hide_a_method():
    with pytest.raises(TypeError, match="Own has a field 'median'"):

        class Own(jp.Distribution):
            median: jax.Array
