"""Quantiles where the cdf jumps or stalls: the smallest x with P[X <= x] >= q, on paper."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxprob as jp
from tests.helpers import quick_jit


def icdf(d, q):
    return quick_jit(lambda d, q: d.icdf(q))(d, np.float32(q))


def test_the_median_of_fair_tosses_is_the_lower_middle_count():
    """By symmetry, P[X <= (n - 1) / 2] is exactly one half for an odd n."""
    n = np.arange(1, 400, 2)
    found = quick_jit(lambda d: (d.icdf([[0.5], [0.5001]]), d.isf(0.5)))(jp.Binomial(n, probs=0.5))
    assert_array_equal(np.vstack(found), [(n - 1) / 2, (n + 1) / 2, (n - 1) / 2])


def test_other_steps_that_are_reached_exactly():
    k = np.arange(1, 100)
    assert_array_equal(icdf(jp.Categorical(probs=np.ones(100)), k / 100), k - 1)
    assert_array_equal(icdf(jp.DiscreteUniform(1, 100), k / 100), k)
    assert_array_equal(icdf(jp.Geometric(probs=0.5), 1 - 0.5 ** k[:20]), k[:20] - 1)
    assert_array_equal(icdf(jp.NegativeBinomial(k, probs=0.5), 0.5), k - 1)


def test_steps_as_small_as_rounding_are_not_skipped():
    d, k = jp.DiscreteUniform(0, 10**6), np.arange(499_990, 500_010)
    assert_array_equal(icdf(d, d.cdf(k)), k)


def test_a_step_of_a_mixture_is_not_passed_by_rounding():
    points = jp.Mixture(jp.Categorical(probs=np.ones(10)), jp.Delta(np.arange(10) / 4))
    assert_array_equal(icdf(points, np.arange(11) / 10), np.array([0, *range(10)]) / 4)
    shares = np.arange(1, 10) / 10
    apart = jp.Mixture(jp.Categorical(probs=np.c_[shares, 1 - shares]), jp.Uniform([0, 2], [1, 3]))
    assert_allclose(icdf(apart, shares), 1, rtol=1e-5)


ENDS = {
    "Categorical": (lambda: jp.Categorical(probs=[0, 0.5, 0.5, 0, 0]), [1, 2]),
    "Bernoulli": (lambda: jp.Bernoulli(probs=[0, 1, 1e-30]), [[0, 0], [1, 1], [0, 1]]),
    "Binomial": (lambda: jp.Binomial(7, probs=[0, 1]), [[0, 0], [7, 7]]),
    "Poisson": (lambda: jp.Poisson([0, 1e-30]), [[0, 0], [0, np.inf]]),
    "Geometric": (lambda: jp.Geometric(probs=1), [0, 0]),
    "NegativeBinomial2": (lambda: jp.NegativeBinomial2(0, 3), [0, 0]),
    "Delta": (lambda: jp.Delta(2.5), [2.5, 2.5]),
    "gate": (lambda: jp.ZeroInflated(jp.Uniform(1, 2), gate=[0, 1]), [[1, 2], [0, 0]]),
    "Hurdle": (lambda: jp.Hurdle(jp.Categorical(probs=[1, 0, 1, 0]), gate=0), [2, 2]),
    "Truncated": (lambda: jp.Truncated(jp.Categorical(probs=[1, 0, 1, 1, 0, 1]), 1, 4), [2, 3]),
    "Censored": (lambda: jp.Censored(jp.Categorical(probs=[1, 1, 1, 0, 0]), 1, 3), [1, 2]),
    "Mixture": (lambda: jp.Mixture(jp.Categorical(probs=[1, 0]), jp.Uniform(0, [1, 2])), [0, 1]),
    "Transformed": (lambda: jp.Transformed(jp.Delta(2), jp.bijectors.Affine(1, -2)), [-3, -3]),
}


@pytest.mark.parametrize("name", ENDS)
def test_the_extreme_quantiles_are_outcomes_that_can_occur(name):
    make, expected = ENDS[name]
    d = make()
    assert_array_equal(icdf(d, np.reshape([0, 1], (2, *[1] * len(d.batch_shape)))).T, expected)
