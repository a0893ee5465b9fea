"""Goodness of fit on both sides of every switch between methods, in both precisions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxprob as jp
from jaxprob.random.counts import hat
from jaxprob.random.gamma import gamma
from tests.helpers import KEY, assert_follows, assert_frequencies

COUNT = 200_000


@pytest.fixture(params=[False, True], ids=["float32", "float64"], autouse=True)
def _precision(request):
    with jax.enable_x64(request.param):
        yield


def columns(d):
    return np.asarray(d.sample(KEY, (COUNT,)), float).T


def assert_fits(draws, reference):
    levels = np.concatenate([[1e-4, 1e-3], np.linspace(0.01, 0.99, 40), [0.999, 0.9999]])
    edges = np.unique(reference.ppf(levels))
    edges = edges[reference.sf(edges) > 5e-5]
    probs = np.diff([0, *reference.cdf(edges), 1])
    assert_frequencies(np.bincount(np.searchsorted(edges, draws), minlength=len(probs)), probs)


def assert_independent(draws):
    """Of the next draw, of the next in its lane and of the next column's, in place and in size."""
    scores = stats.zscore(stats.rankdata(draws, axis=1), axis=1)
    for x in scores, stats.zscore(scores**2, axis=1):
        products = [x[:, lag:] * x[:, :-lag] for lag in (1, 2, COUNT // 64)] + [x[1:] * x[:-1]]
        assert max(abs(p.mean(1)).max() for p in products) < 5 / np.sqrt(COUNT)


def test_normal_gumbel_and_cauchy_with_their_tails():
    pairs = (jp.Normal, stats.norm), (jp.Gumbel, stats.gumbel_r), (jp.Cauchy, stats.cauchy)
    for family, reference in pairs:
        draws = columns(family(np.zeros(5, int), 1))
        assert_fits(draws.ravel(), reference)
        assert_independent(draws)


def test_gamma_from_tiny_to_huge():
    shapes = np.array([1e-3, 0.3, 0.999, 1, 1.001, 2.5, 40, 1e4, 1e7])
    variates = jax.jit(gamma, static_argnums=2)(KEY, jnp.asarray(shapes), (COUNT, len(shapes)))
    body, shrink = np.float64(variates).mT
    for y, a in zip(np.log(body) + shrink, shapes, strict=True):
        tiny = np.exp(np.minimum(a * y - special.gammaln(a + 1), 0))
        assert_fits(np.where(y < -40, tiny, special.gammainc(a, np.exp(y))), stats.uniform)
    assert_independent(np.log(body) + shrink)


def test_a_gamma_that_underflows_comes_back_with_its_rate():
    (draws,) = columns(jp.Gamma([0.02], 1e-30))
    assert_frequencies(np.bincount(draws > 1e-20), np.diff([0, stats.gamma.cdf(1e-50, 0.02), 1]))


def test_beta_student_and_dirichlet():
    a, b = np.array([[0.7, 1, 3, 1e7], [2, 1, 0.9, 3e7]])
    for column, *shapes in zip(columns(jp.Beta(a, b)), a, b, strict=True):
        assert_follows(column, stats.beta(*shapes).cdf)
    for column, df in zip(columns(jp.StudentT(a)), a, strict=True):
        assert_follows(column, stats.t(df).cdf)
    for column, own in zip(columns(jp.Dirichlet(a)), a[:3], strict=False):
        assert_follows(column, stats.beta(own, a.sum() - own).cdf)


def test_poisson():
    rates = np.array([1e-3, 0.3, 5, 9.99, 10.0, 17.5, 1e3, 2.0**20, 1e9])
    draws = columns(jp.Poisson(rates))
    for column, rate in zip(draws, rates, strict=True):
        assert_fits(column, stats.poisson(rate))
    assert_frequencies(np.bincount(np.int64(draws[-1] % 8)), np.ones(8))  # finer than float32
    assert_independent(draws[2:])


def test_binomial():
    pairs = [(1, 0.5), (19, 0.5), (20, 0.5), (21, 0.52), (100, 0.0999), (100, 0.1001)]
    pairs += [(100, 0.9001), (1000, 0.7), (1e9, 1e-9), (1e9, 2e-8), (1e9, 0.25), (1e9, 1e-12)]
    n, p = np.array(pairs).T
    draws = columns(jp.Binomial(n, probs=p))
    for column, pair in zip(draws, pairs, strict=True):
        assert_fits(column, stats.binom(int(pair[0]), pair[1]))
    assert_frequencies(np.bincount(np.int64(draws[-2] % 8)), np.ones(8))
    assert_independent(draws[2:-1])


def test_multinomial_and_negative_binomial():
    probs = np.array([0.5, 0, 2.0**-28, 0.125, 0.375])
    draws = columns(jp.Multinomial(10**9, probs=probs))
    assert np.all(draws.sum(0) == 10**9) and not draws[1].any()
    for column, p in zip(draws[probs > 0], probs[probs > 0], strict=True):
        assert_fits(column, stats.binom(10**9, p))
    means, sizes = np.array([[3, 50, 1e8], [0.1, 4, 1e3]])
    for column, m, r in zip(columns(jp.NegativeBinomial2(means, sizes)), means, sizes, strict=True):
        assert_fits(column, stats.nbinom(r, r / (r + m)))


def test_categorical_with_classes_that_cannot_happen():
    weights = np.random.default_rng(0).uniform(0.2, 3, (3, 101))
    weights[1, 2::3] = weights[2, 2:40] = 0
    draws = columns(jp.Categorical(probs=weights))
    for column, own in zip(draws, weights, strict=True):
        counts = np.bincount(np.int64(column), minlength=101)
        assert not counts[own == 0].any()
        assert_frequencies(counts[own > 0], own[own > 0])
    assert_independent(draws)


def test_von_mises():
    concentrations = [1e-3, 0.49, 0.51, 30, 1e7]
    for column, c in zip(columns(jp.VonMises(0, concentrations)), concentrations, strict=True):
        assert_follows(column, (stats.vonmises(c) if c < 1e6 else stats.norm(0, c**-0.5)).cdf)


def test_the_ends_of_the_range():
    assert jp.Poisson([0, 1e-13, 1e20]).sample(KEY).tolist() == [0, 0, -1]
    d = jp.Binomial([0, 7, 7, 1e20], probs=[0.3, 0, 1, 0.5])
    assert d.sample(KEY).tolist() == [0, 0, 7, -1]
    assert jp.Categorical(probs=[2.0]).sample(KEY, (2,)).tolist() == [0, 0]


def test_the_hat_covers_the_mass_everywhere():
    """No sample is large enough to show a small gap, so look at each step of the mass."""
    edge, compiled = np.linspace(1e-4, 0.5, 2000), jax.jit(hat)
    for mean in np.concatenate([np.linspace(10, 14, 23), np.geomspace(14, 1e5, 23)]):
        for n in [np.inf, *np.ceil(mean / np.array([0.01, 0.1, 0.2, 0.3, 0.4, 0.45, 0.5]))]:
            reference = stats.poisson(mean) if n == np.inf else stats.binom(int(n), mean / n)
            spread, log_height = np.float64(compiled(mean, mean / n, edge))
            assert np.all(reference.logpmf(np.floor(mean + 0.5 + [spread, -spread])) <= log_height)
