import jax
import numpy as np
import pytest
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, assert_frequencies


@pytest.mark.parametrize("x64", [False, True])
def test_both_sides_of_the_switch_and_large_rates(x64):
    rates = np.array([0.3, 9.75, 10.0, 17.5, 1e3, 2.0**20, 2.0**30])
    with jax.enable_x64(x64):
        draws = np.asarray(jp.Poisson(rates).sample(KEY, (200_000,)))
    for column, rate in zip(draws.T, rates, strict=True):
        edges = np.unique(stats.poisson.ppf(np.linspace(0.001, 0.999, 40), rate))
        probs = np.diff([0, *stats.poisson.cdf(edges, rate), 1])
        assert_frequencies(np.bincount(np.searchsorted(edges, column)), probs)
    assert_frequencies(np.bincount(draws[:, -1] % 8), np.ones(8))  # finer than float32 resolves


def test_the_ends_of_the_range():
    assert jp.Poisson([0, 1e10]).sample(KEY).tolist() == [0, -1]
