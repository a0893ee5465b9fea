"""Intervals, statistics and divergences in float32, where their textbook formulas cancel.

The references are those formulas, or quadrature, in mpmath at the same rounded inputs.
"""

import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, assert_follows, assert_frequencies, quick_jit


def compare(ours, exact, rows, **tolerance):
    """`ours` takes a column for each argument, and `exact` one row."""
    rows = np.float32(rows)
    with mp.workdps(50):
        expected = np.array([exact(*map(mp.mpf, row.tolist())) for row in rows], float)
    assert_allclose(np.transpose(quick_jit(ours)(*rows.T)), expected, **tolerance)


def logistic(x):
    return 1 / (1 + mp.exp(-x))


def two_peaks(scale=1.0):
    return jp.Mixture(jp.Categorical(probs=[0.4, 0.6]), jp.Normal([-9.0, 9.0], scale))


def two_peaks_cdf(x):
    return 0.4 * mp.ncdf(x + 9) + 0.6 * mp.ncdf(x - 9)


def poisson_cdf(rate):
    return lambda k: mp.gammainc(mp.floor(k) + 1, rate, mp.inf, regularized=True)


SHORT = [(0, 1e-6), (-1e-20, 1e-20), (1, 1.0001), (-3, -2.99), (0.1, 0.13), (-1, 2), (5, 5.00001)]
INTERVALS = {
    "Normal": (lambda: jp.Normal(0, 1), mp.ncdf, SHORT),
    "Cauchy": (lambda: jp.Cauchy(0, 1), lambda x: mp.atan(x) / mp.pi, [*SHORT, (1e6, 1e6 + 1)]),
    "Laplace": (lambda: jp.Laplace(), lambda x: mp.sign(x) * -mp.expm1(-abs(x)) / 2, SHORT),
    "vague Gamma": (
        lambda: jp.Gamma(2.0**-10, 1),
        lambda x: mp.gammainc(2.0**-10, 0, x, regularized=True),
        [(1e-30, 1e-28), (1e-6, 1e-2), (1, 1.0001), (0, 1e-30)],
    ),
    "Poisson": (lambda: jp.Poisson(2**14), poisson_cdf(2**14), [(16383, 16384), (16380.5, 16383)]),
    "DiscreteUniform": (
        lambda: jp.DiscreteUniform(1, 10**7),
        lambda k: mp.floor(k) / 10**7,
        [(5e6, 5e6 + 1), (5e6, 5e6 + 100), (3.2, 7.9)],
    ),
    "Categorical": (
        lambda: jp.Categorical(probs=[0.5, *[2.0**-40] * 20, 0.5]),
        lambda k: k * 2.0**-40,
        [(0, 1), (2, 19)],
    ),
    "Mixture": (two_peaks, two_peaks_cdf, [(-3, 3), (0, 1e-4), (-20, 20), (8, 8.001)]),
    "moved Mixture": (
        lambda: jp.Transformed(two_peaks(), jp.bijectors.Affine(1, -2)),
        lambda x: -two_peaks_cdf((1 - x) / 2),
        [(-5, 7), (1, 1.5), (-np.inf, 0)],
    ),
    "moved Normal": (
        lambda: jp.Transformed(jp.Normal(), jp.bijectors.Affine(-1e6, 1e6)),
        lambda x: mp.ncdf(x / 1e6 + 1),
        [(0, 1), (0, 1e6)],
    ),
    "Truncated": (
        lambda: jp.Truncated(jp.Normal(), low=0),
        lambda x: 2 * mp.ncdf(max(x, 0)),
        [(-1, 1e-6), (1, 1.0001)],
    ),
    "Censored": (
        lambda: jp.Censored(jp.Normal(), -1, 1),
        lambda x: 0 if x < -1 else 1 if x >= 1 else mp.ncdf(x),
        [(0, 1e-6), (-2, -1), (0.5, 1), (-1, -0.9999)],
    ),
    "ZeroInflated": (
        lambda: jp.ZeroInflated(jp.Normal(), gate=0.5),
        lambda x: (mp.ncdf(x) + (x >= 0)) / 2,
        [(0, 1e-6), (-1e-6, 0), (-1, -0.9999), (-1, 1)],
    ),
}


@pytest.mark.parametrize("name", INTERVALS)
def test_the_mass_of_an_interval(name):
    make, cdf, rows = INTERVALS[name]
    compare(make().log_prob_between, lambda a, b: mp.log(cdf(b) - cdf(a)), rows, atol=1e-4)


def test_the_bins_of_pixels_in_a_mixture():
    d = jp.Mixture(jp.Categorical(logits=[0, 0]), jp.Logistic([-0.5, 0.5], 0.03))

    def exact(low, high):
        masses = (logistic((high - m) / 0.03) - logistic((low - m) / 0.03) for m in (-0.5, 0.5))
        return mp.log(sum(masses) / 2)

    low = np.linspace(-0.3, 0.3, 61)
    compare(d.log_prob_between, exact, np.c_[low, low + 2 / 255], atol=1e-4)


def test_a_vague_normal_truncated_to_a_short_interval_is_uniform():
    def everything(d):
        values = d.log_prob(0.5), d.cdf(0.3), d.icdf(0.3), d.mean(), d.variance()
        return d.sample(KEY, (20_000,)), values

    x, values = quick_jit(everything)(jp.Truncated(jp.Normal(0.0, 1e6), 0.0, 1.0))
    assert_follows(x, stats.uniform.cdf)
    assert_allclose(values, [0, 0.3, 0.3, 0.5, 1 / 12], atol=1e-5)


def test_a_mixture_truncated_to_the_valley_between_its_peaks():
    def everything(d):
        return d.log_prob(2.5), d.sample(KEY, (1000,))

    def cdf(x):
        return 0.4 * -stats.norm.sf(x + 9) + 0.6 * stats.norm.cdf(x - 9)

    log_prob, x = quick_jit(everything)(jp.Truncated(two_peaks(), -3.0, 3.0))
    density, mass = stats.norm.pdf([11.5, 6.5]) @ [0.4, 0.6], cdf(3) - cdf(-3)
    assert_allclose(log_prob, np.log(density / mass), atol=1e-4)
    assert_follows(x, lambda x: (cdf(x) - cdf(-3)) / mass)


def test_a_count_truncated_to_a_sliver_of_its_mass():
    d = jp.Truncated(jp.Categorical(probs=[1, 1e-12, 3e-12, 1]), 1, 2)
    x = quick_jit(lambda d: d.sample(KEY, (2000,)))(d)
    assert_frequencies([np.sum(x == 1), np.sum(x != 1)], [1, 3])


def kumaraswamy_variance(a, b):
    first, second = (b * mp.beta(1 + n / a, b) for n in (1, 2))
    return second - first**2


def continuous_bernoulli(t):
    mean, log_area = -1 / mp.expm1(-t) - 1 / t, mp.log(mp.expm1(t) / t)
    return mean, 1 / t**2 - 1 / (2 * mp.sinh(t / 2)) ** 2, log_area - t * mean


def log_uniform(a, b):
    mean = (b - a) / mp.log(b / a)
    return mean, mean * (a + b) / 2 - mean**2


def lkj(c):
    """The one correlation r has (r + 1) / 2 ~ Beta(c, c), and the corner is sqrt(1 - r^2)."""
    corner = mp.beta(c + 0.5, 0.5) / mp.beta(c, 0.5)
    entropy = mp.log(mp.beta(c, 0.5)) + (c - 1) * (mp.digamma(c + 0.5) - mp.digamma(c))
    return c / (c + 0.5) - corner**2, entropy


def hurdle_variance(rate, gate):
    weight = (1 - gate) / -mp.expm1(-rate)
    return weight * (rate + rate**2) - (weight * rate) ** 2


def pair(a, b):
    return jnp.stack([a, b], -1)


def entropy_of(*weights):
    return -sum(w / sum(weights) * mp.log(w / sum(weights)) for w in weights)


def of(make, *methods):
    def statistics(*parameters):
        found = [getattr(make(*parameters), method)() for method in methods]
        return found if len(found) > 1 else found[0]

    return statistics


LOPSIDED = [(1, 1e-9), (1e6, 1), (2, 3)]
STATISTICS = {
    "Kumaraswamy": (
        of(jp.Kumaraswamy, "variance"),
        kumaraswamy_variance,
        [(300, 2), (5000, 2), (1e6, 1e4), (2, 1e-4), (0.1, 0.01), (0.2, 30), (1.5, 1e6)],
    ),
    "ContinuousBernoulli": (
        of(lambda t: jp.ContinuousBernoulli(logits=t), "mean", "variance", "entropy"),
        continuous_bernoulli,
        [[-1e6], [1e6], [-30], [2.1], [1]],
    ),
    "LogUniform": (of(jp.LogUniform, "mean", "variance"), log_uniform, [(100, 100.01), (1, 3)]),
    "LKJCholesky": (
        lambda c: (jp.LKJCholesky(2, c).variance()[:, 1, 1], jp.LKJCholesky(2, c).entropy()),
        lkj,
        [[0.3], [4], [300], [1e5]],
    ),
    "Hurdle": (
        of(lambda rate, gate: jp.Hurdle(jp.Poisson(rate), gate=gate), "variance"),
        hurdle_variance,
        [(1e-5, 0), (1e-3, 1e-4), (2, 0.3), (50, 0.3)],
    ),
    "Dirichlet": (
        lambda a, b: jp.Dirichlet(pair(a, b)).variance()[:, 0],
        lambda a, b: a * b / (a + b) ** 2 / (a + b + 1),
        LOPSIDED,
    ),
    "DirichletMultinomial": (
        lambda a, b: jp.DirichletMultinomial(pair(a, b), 5).variance()[:, 0],
        lambda a, b: 5 * a * b / (a + b) ** 2 * (a + b + 5) / (a + b + 1),
        LOPSIDED,
    ),
    "classes": (
        lambda a, b: (
            jp.OneHotCategorical(probs=pair(a, b)).variance()[:, 0],
            jp.Multinomial(5, probs=pair(a, b)).variance()[:, 0] / 5,
            jp.Categorical(probs=pair(a, b)).entropy(),
        ),
        lambda a, b: (a * b / (a + b) ** 2, a * b / (a + b) ** 2, entropy_of(a, b)),
        LOPSIDED,
    ),
}


@pytest.mark.parametrize("name", STATISTICS)
def test_statistics_near_a_bound(name):
    compare(*STATISTICS[name], rtol=5e-5)


def gamma(a, rate):
    return lambda x: a * mp.log(rate) + (a - 1) * mp.log(x) - rate * x - mp.loggamma(a)


def beta(a, b):
    return lambda x: (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - mp.log(mp.beta(a, b))


def gumbel(loc, scale):
    return lambda x: (loc - x) / scale - mp.exp((loc - x) / scale) - mp.log(scale)


def pareto(scale, alpha):
    return lambda x: mp.log(alpha / x) + alpha * mp.log(scale / x)


LOG_DENSITIES = {"Gamma": gamma, "Beta": beta, "Gumbel": gumbel, "Pareto": pareto}
# The log density of p, and a range that holds all of its mass.
NARROW = {
    "Uniform": lambda a, b: (lambda x: -mp.log(b - a), [a, b]),
    "LogNormal": lambda m, s: (
        lambda x: mp.log(mp.npdf(mp.log(x), m, s) / x),
        [mp.exp(m + z * s) for z in (-9, 0, 9)],
    ),
    "Weibull": lambda s, k: (
        lambda x: mp.log(k / x) + k * mp.log(x / s) - (x / s) ** k,
        [s * mp.exp(z / k) for z in (-30, -3, 0, 4)],
    ),
    "Kumaraswamy": lambda a, b: (
        lambda x: mp.log(a * b) + (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-(x**a)),
        [mp.exp(-30 / a), mp.exp(-2 / a), 1 - mp.mpf(1e-20)],
    ),
    "Pareto": lambda s, a: (pareto(s, a), [s, s * mp.exp(3 / a), s * mp.exp(30 / a)]),
    "Gumbel": lambda m, s: (gumbel(m, s), [m + z * s for z in (-4, 0, 4, 30)]),
    "Beta": lambda a, b: (beta(a, b), [a / (a + b) * (1 + z / mp.sqrt(a)) for z in (-8, 0, 8)]),
    "Gamma": lambda a, r: (gamma(a, r), [a / r * (1 + z / mp.sqrt(a)) for z in (-8, 0, 8)]),
}
ACROSS = [
    ("Uniform", "Gamma", [(100, 101, 1e4, 100), (0, 2, 3, 1), (1, 1.3, 50, 40)]),
    ("Uniform", "Beta", [(0.5, 0.501, 1e5, 1e5), (0, 1, 2, 3)]),
    ("Uniform", "Pareto", [(100, 100.5, 100, 200)]),
    ("Uniform", "Gumbel", [(1e5, 1e5 + 1, 1e5, 0.3)]),
    ("LogNormal", "Gamma", [(0, 1e-3, 1e6, 1e6)]),
    ("Weibull", "Gamma", [(100, 300, 1e5, 1e3)]),
    ("Kumaraswamy", "Beta", [(5000, 2, 6000, 2)]),
    ("Pareto", "Gamma", [(100, 300, 1e5, 1e3)]),
    ("Pareto", "Pareto", [(1e10, 1e4, 1e10, 2e4)]),
    ("Gumbel", "Gumbel", [(1e6, 0.3, 1e6, 0.4)]),
    ("Beta", "Gamma", [(1e5, 1e6, 1e5, 1.1e6)]),
    ("Beta", "Beta", [(1e5, 1e6, 2e5, 2e6)]),
    ("Gamma", "Gamma", [(1e6, 1e3, 2e6, 2e3)]),
]


def divergence(p, q):
    return lambda a, b, c, d: jp.kl_divergence(getattr(jp, p)(a, b), getattr(jp, q)(c, d))


@pytest.mark.parametrize("p, q, rows", ACROSS, ids=[f"{p}-{q}" for p, q, _ in ACROSS])
def test_divergences_between_narrow_distributions(p, q, rows):
    def exact(a, b, c, d):
        (own, points), other = NARROW[p](a, b), LOG_DENSITIES[q](c, d)
        with mp.workdps(25):
            return mp.quad(lambda x: mp.exp(own(x)) * (own(x) - other(x)), points, maxdegree=4)

    compare(divergence(p, q), exact, rows, atol=2e-4)


def test_small_divergences_keep_their_digits():
    def ours(s, t):
        return [
            jp.kl_divergence(jp.Binomial(10**6, logits=s), jp.Binomial(10**6, logits=t)) / 10**6,
            jp.kl_divergence(*(jp.Categorical(logits=pair(x, 0 * x)) for x in (s, t))),
            jp.kl_divergence(jp.Laplace(s, 1), jp.Laplace(t, 1)),
        ]

    def exact(s, t):
        coins = sum(logistic(w * s) * mp.log(logistic(w * s) / logistic(w * t)) for w in (1, -1))
        return coins, coins, abs(s - t) + mp.expm1(-abs(s - t))

    compare(ours, exact, [(0.3, 0.301), (-2, -2.001), (1, 4)], rtol=1e-3)


def test_a_low_rank_normal_with_a_small_diagonal():
    """All of the diagonal is small, and then one element of it."""
    factor = np.float32(np.random.default_rng(3).normal(size=(10, 2)))
    diagonals = np.float32([np.full(10, 1e-4), np.full(10, 1e-6), [1e-8, *np.ones(9)]])
    covariances = np.float64(factor) @ np.float64(factor).T + diagonals[..., None] * np.eye(10)
    x = factor @ np.float32([0.5, -1])

    def everything(d):
        white = jp.Independent(jp.Normal(np.zeros(10), 1), 1)
        return jp.kl_divergence(d, d), jp.kl_divergence(white, d), d.log_prob(x)

    same, other, log_prob = quick_jit(everything)(
        jp.LowRankMultivariateNormal(0, factor, diagonals)
    )
    log_dets, precisions = np.linalg.slogdet(covariances)[1], np.linalg.inv(covariances)
    assert_allclose(same, 0, atol=1e-4)
    assert_allclose(other, (np.trace(precisions, 0, 1, 2) - 10 + log_dets) / 2, rtol=1e-4)
    assert_allclose(
        log_prob, -(x @ precisions @ x + log_dets) / 2 - 5 * np.log(2 * np.pi), atol=1e-3
    )
