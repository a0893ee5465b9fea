"""Cross entropies, and estimates of divergences from draws."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import jaxprob as jp
from tests.helpers import KEY


def test_cross_entropy_with_soft_targets_and_its_slopes_at_0_and_1():
    def loss(pixels, logits):
        p, q = jp.Bernoulli(probs=pixels), jp.Bernoulli(logits=logits)
        return jp.cross_entropy(jp.Independent(p, 1), jp.Independent(q, 1))

    pixels, logits = np.float32([0, 0.3, 1, 1]), np.float32([2, -1, 0.5, -200])
    value, slopes = jax.value_and_grad(loss, (0, 1))(pixels, logits)
    assert_allclose(value, (np.logaddexp(0, logits) - pixels * logits).sum(), rtol=1e-6)
    assert_allclose(slopes, [-logits, special.expit(logits) - pixels], rtol=1e-5)
    masked = jp.Categorical(logits=[0, -np.inf, 1])
    found = jp.cross_entropy(jp.Categorical(probs=[[1, 0, 1], [1, 1, 1]]), masked)
    assert_allclose(found, [np.logaddexp(0, 1) - 0.5, np.inf], rtol=1e-6)


@pytest.mark.parametrize(
    "p, q, ours, theirs",
    [
        (jp.Normal, jp.Normal, stats.norm(3, 2), stats.norm(1, 4)),
        (jp.Gamma, jp.Normal, stats.gamma(3, 0, 1 / 2), stats.norm(1, 4)),
    ],
)
def test_cross_entropy_against_quadrature(p, q, ours, theirs):
    assert_allclose(jp.cross_entropy(p(3, 2), q(1, 4)), -ours.expect(theirs.logpdf), rtol=1e-6)


def assert_unbiased(f, theta, exact):
    """The value and the slope of `f(theta, key)`, averaged over keys."""
    program = jax.jit(jax.vmap(jax.value_and_grad(f), (None, 0)))
    found = np.array(program(theta, jax.random.split(KEY, 4000)), float)
    right = exact(theta), (exact(theta + 1e-4) - exact(theta - 1e-4)) / 2e-4
    errors = found.std(1) / np.sqrt(4000)
    assert np.all(abs(found.mean(1) - right) < 4.5 * errors) and np.all(errors < 0.02)


def test_an_estimate_is_unbiased_for_a_mixture_in_its_weights():
    def estimate(w, key):
        p = jp.Mixture(jp.Categorical(probs=[w, 1 - w]), jp.Normal([-1, 2], 1))
        return jp.kl_divergence(p, jp.Normal(0, 2), key=key)

    def exact(w):
        def term(x):
            p = w * stats.norm.pdf(x, -1) + (1 - w) * stats.norm.pdf(x, 2)
            return p * (np.log(p) - stats.norm.logpdf(x, 0, 2))

        return integrate.quad(term, -12, 12)[0]

    assert_unbiased(estimate, 0.3, exact)


def test_an_estimate_is_unbiased_for_counts_and_for_binomials_of_different_sizes():
    def estimate(t, key):
        p = jp.Binomial(4, probs=t)
        pair = jp.Binomial(7, probs=0.5), jp.Poisson(2)
        return jp.kl_divergence(p, pair[0], key=key) + jp.cross_entropy(p, pair[1], key=key)

    def exact(t):
        p, k = stats.binom(4, t), np.arange(5)
        return p.pmf(k) @ (p.logpmf(k) - stats.binom.logpmf(k, 7, 0.5) - stats.poisson.logpmf(k, 2))

    assert_unbiased(estimate, 0.6, exact)


def test_an_estimate_has_the_slope_in_a_bijector_that_happens_to_be_shared():
    def estimate(shift, key):
        p = jp.Transformed(jp.Normal(1, 1), jp.bijectors.Affine(shift))
        return jp.kl_divergence(p, jp.Transformed(jp.Normal(), jp.bijectors.Affine(0.0)), key=key)

    assert_unbiased(lambda shift, key: estimate(shift, key) + estimate(shift + 1, key), 0.0, _two)


def _two(shift):
    return ((1 + shift) ** 2 + (2 + shift) ** 2) / 2


def test_a_key_changes_nothing_where_there_is_a_rule():
    p, q = jp.Normal([0, 2], 1), jp.Normal()
    assert_array_equal(jp.kl_divergence(p, q, key=KEY), jp.kl_divergence(p, q))


def test_estimates_are_taken_before_a_draw_rounds_onto_an_edge():
    def between(family, temperature):
        p, q = (family(temperature, logits=np.float32(x)) for x in ([0, 1, 2], [1, 0, 0]))
        return jp.kl_divergence(p, q, key=KEY, num_samples=100)

    # One temperature is a bijector that both share.
    cold, warm = (between(jp.RelaxedOneHotCategorical, t) for t in (1e-3, 1.0))
    assert_allclose(cold, warm, rtol=1e-4)


def test_a_mass_is_never_compared_with_a_density():
    with pytest.raises(ValueError, match="cannot be compared"):
        jp.kl_divergence(jp.Poisson(2), jp.Normal(), key=KEY)
    assert jp.kl_divergence(jp.Censored(jp.Normal(), 1), jp.Normal(), key=KEY) == np.inf
    with pytest.raises(NotImplementedError, match=r"cross entropy from StudentT to Gumbel.*key="):
        jp.cross_entropy(jp.StudentT(3), jp.Gumbel())
