"""Statistics and divergences of what is built from other distributions, against quadrature."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jaxprob as jp
from jaxprob.bijectors import Affine, Chain, Inverse, Permute
from tests.helpers import quick_jit


def moments(d):
    return quick_jit(lambda d: (d.mean(), d.variance()))(d)


def by_quadrature(density, low, high):
    """The mean, the variance and the entropy of a density that need not be normalised."""
    x = np.linspace(low, high, 200_001)
    p = density(x) / integrate.simpson(density(x), x=x)
    mean = integrate.simpson(p * x, x=x)
    return mean, *(integrate.simpson(p * f, x=x) for f in [(x - mean) ** 2, -np.log(p + 1e-300)])


def peaks():
    return jp.Mixture(jp.Categorical(probs=[0.3, 0.7]), jp.Normal([20.0, 80.0], 3.0))


def density_of_peaks(x):
    return 0.3 * stats.norm.pdf(x, 20, 3) + 0.7 * stats.norm.pdf(x, 80, 3)


def test_a_truncated_mixture_of_separate_peaks():
    d = jp.Truncated(peaks(), [0, 21], [100, 78])
    found = quick_jit(lambda d: (d.mean(), d.variance(), d.entropy()))(d)
    expected = [by_quadrature(density_of_peaks, *ends) for ends in [(0, 100), (21, 78)]]
    assert_allclose(np.transpose(found), expected, rtol=1e-4)


def test_a_truncated_mixture_behind_a_bijector_and_with_a_component_cut_off():
    parts = jp.Mixture(jp.Categorical(probs=[1, 1]), [peaks(), jp.Uniform(200, 300)])
    d = jp.Truncated(jp.Transformed(parts, Affine(100, -1)), low=22)
    expected = by_quadrature(lambda x: density_of_peaks(100 - x), 22, 130)
    assert_allclose(moments(d), expected[:2], rtol=1e-4)


def test_quadrature_that_does_not_converge_gives_no_number():
    class Peaks(jp.Distribution):
        def log_prob(self, x):
            return peaks().log_prob(x)

        def log_cdf(self, x):
            return peaks().log_cdf(x)

        def mean(self):
            return peaks().mean()

    assert np.isnan(quick_jit(lambda d: d.mean())(jp.Truncated(Peaks(), low=0)))


def test_the_mode_of_a_truncated_angle_may_be_at_the_far_bound():
    assert jp.Truncated(jp.VonMises([3, -1], 2), -3, 0).mode().tolist() == [-3, -1]


@pytest.mark.parametrize(
    "wrap, weight, scale",
    [
        (lambda d: jp.Mixture(jp.Categorical(probs=[1, 1]), [d, d]), 1, 1),
        (lambda d: jp.Transformed(jp.Masked(d, True), Affine(0, 2)), 1, 2),
        (lambda d: jp.ZeroInflated(d, gate=0.25), 0.75, 1),
    ],
    ids=["Mixture", "Transformed", "ZeroInflated"],
)
def test_what_is_built_on_an_angle_has_ordinary_moments(wrap, weight, scale):
    rows = [(0, 4), (3, 4), (-2, 0), (-3.1, 500)]
    mean, variance, _ = np.transpose(
        [
            by_quadrature(lambda x, m=m, c=c: np.exp(c * (np.cos(x - m) - 1)), -np.pi, np.pi)
            for m, c in rows
        ]
    )
    expected = weight * mean * scale, weight * (variance + (1 - weight) * mean**2) * scale**2
    assert_allclose(moments(wrap(jp.VonMises(*np.transpose(rows)))), expected, rtol=1e-4, atol=1e-5)


def test_the_divergence_from_an_angle_uses_its_ordinary_moments():
    def exact(loc):
        p, q = stats.vonmises(4.0, loc), stats.norm(0, 0.5)
        return integrate.quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), -np.pi, np.pi)[0]

    def divergence(loc):
        return jp.kl_divergence(jp.VonMises(loc, 4.0), jp.Normal(0.0, 0.5))

    loc = np.float32([0, 2.5])
    found, slopes = quick_jit(jax.vmap(jax.value_and_grad(divergence)))(loc)
    assert_allclose(found, [exact(0), exact(2.5)], rtol=1e-5, atol=1e-5)
    assert_allclose(slopes, [0, (exact(2.501) - exact(2.499)) / 0.002], rtol=1e-3, atol=1e-4)


def test_statistics_pass_through_any_chain_of_affine_maps():
    d = jp.Transformed(jp.Normal(1.0, 1.0), Chain([Affine(1.0, 2.0), Affine(0.0, 3.0)]))
    assert_allclose(
        [*moments(d), d.mode(), d.entropy()], [9, 36, 9, stats.norm(0, 6).entropy()], 1e-6
    )
    mixed = jp.Transformed(
        jp.Normal([1, 2], [1, 3]), Chain([Inverse(Affine(1, [2, 1])), Permute([1, 0])])
    )
    assert_allclose(moments(mixed), [[1, 0], [9, 0.25]])
    assert_allclose(mixed.entropy(), stats.norm(0, [3, 0.5]).entropy().sum(), rtol=1e-6)


def test_a_divergence_does_not_depend_on_how_a_distribution_is_dressed():
    hard, soft = (
        jp.OneHotCategorical(probs=[0.5, 0.5]),
        jp.OneHotCategoricalStraightThrough(probs=[0.2, 0.8]),
    )
    expected = [stats.entropy([0.2, 0.8], [0.5, 0.5]), stats.entropy([0.5, 0.5], [0.2, 0.8])]
    assert_allclose([jp.kl_divergence(soft, hard), jp.kl_divergence(hard, soft)], expected, 1e-5)
    nested = jp.Independent(jp.Independent(jp.Normal(np.ones((2, 3)), 1), 1), 1)
    assert jp.kl_divergence(nested, jp.Independent(jp.Normal(np.zeros((2, 3)), 1), 2)) == 3
