"""Edges of supports and of parameter spaces, and extreme values."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jaxprob as jp
from tests.helpers import KEY, assert_frequency, f64


@pytest.mark.parametrize("a", [0.5, 1.0, 2.0])
def test_densities_on_a_closed_edge(a):
    assert_allclose(jp.Gamma(a, 3).log_prob(0), stats.gamma.logpdf(0, a, scale=1 / 3), rtol=1e-5)
    assert_allclose(jp.Beta(a, 2).log_prob(0), stats.beta.logpdf(0, a, 2), rtol=1e-5)
    assert_allclose(jp.Beta(2, a).log_prob(1), stats.beta.logpdf(1, 2, a), rtol=1e-5)


@pytest.mark.parametrize(
    "d, x",
    [
        (jp.Gamma(2, 3), 0),
        (jp.Beta(2, 3), 1),
        (jp.Poisson(0), 2),
        (jp.Bernoulli(probs=0), 1),
        (jp.Bernoulli(logits=np.inf), 0),
        (jp.Categorical(probs=[0, 1]), 0),
        (jp.LogNormal(), 0),
        (jp.Dirichlet([2, 3]), [0, 1]),
        (jp.Dirichlet([2, 3]), [0.5, 0.6]),
        (jp.Uniform(), 2),
        (jp.OneHotCategorical(logits=[0, -np.inf]), [0, 1]),
        (jp.OneHotCategorical(probs=[1, 1]), [1, 1]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_impossible_value_has_zero_derivatives(d, x):
    assert d.log_prob(x) == -np.inf
    for derivative in jax.jacfwd, jax.jacrev, jax.hessian:
        for leaf in jax.tree.leaves(derivative(lambda d: d.log_prob(x))(d)):
            assert_array_equal(leaf, 0)


def test_a_certain_outcome_has_its_one_sided_slope():
    assert jax.grad(lambda p: jp.Bernoulli(probs=p).log_prob(0))(0.0) == -1
    assert jax.grad(lambda p: jp.Bernoulli(probs=p).log_prob(1))(1.0) == 1
    assert jax.grad(lambda x: jp.Gamma(1, 3).log_prob(x))(0.0) == -3
    assert jax.grad(lambda a: jp.Gamma(a, 3).log_prob(0))(1.0) == -np.inf
    weights = jax.grad(lambda w: jp.Categorical(probs=w).log_prob(1))(jnp.array([0.0, 2.0]))
    assert_allclose(weights, [-0.5, 0], atol=1e-7)


def test_an_invalid_traced_parameter_makes_the_gradient_nan_too():
    assert np.isnan(jax.grad(lambda rate: jp.Poisson(rate).log_prob(0))(-1.0))
    assert np.isnan(jax.grad(lambda high: jp.Uniform(0, high).mean())(-1.0))


def test_bernoulli_keeps_its_derivatives_in_the_tail():
    def score(logit):
        return jp.Bernoulli(logits=logit).log_prob(1)

    assert_allclose(jax.grad(score)(40.0), np.exp(-40), rtol=1e-5)
    assert_allclose(jax.hessian(score)(-40.0), -np.exp(-40), rtol=1e-5)


@pytest.mark.parametrize(
    "d, x, reference",
    [
        (jp.Cauchy(), 1e30, stats.cauchy()),
        (jp.StudentT(3), 1e30, stats.t(3)),
        (jp.StudentT(1e7), 1.5, stats.t(1e7)),
        (jp.Beta(0.5, 1e6), 2e-6, stats.beta(0.5, 1e6)),
        (jp.Poisson(1e6), 1_001_000, stats.poisson(1e6)),
    ],
    ids=["Cauchy", "StudentT-far", "StudentT-df", "Beta", "Poisson"],
)
def test_float32_neither_overflows_nor_cancels(d, x, reference):
    exact = reference.logpmf(x) if d.support.is_discrete else reference.logpdf(x)
    assert_allclose(d.log_prob(x), exact, rtol=2e-5)


@pytest.mark.usefixtures("x64")
def test_far_tails():
    with mpmath.workdps(400):
        exact = float(mpmath.log(mpmath.ncdf(-30) - mpmath.ncdf(-31)))
    assert_allclose(jp.Normal().log_prob_between([30, -31], [31, -30]), exact, rtol=1e-13)
    assert_allclose(jp.StudentT(0.5).sf(1e200), 0.32070097541422e-100, rtol=1e-10)  # c / sqrt(x)
    assert_allclose(jp.Gamma(2.5).isf(1e-100), stats.gamma.isf(1e-100, 2.5), rtol=1e-12)
    assert_allclose(jp.HalfNormal().log_sf(1e-12), -1e-12 * np.sqrt(2 / np.pi), rtol=1e-10)


@pytest.mark.usefixtures("x64")
def test_a_quantile_found_by_bisection_has_two_right_derivatives():
    def quantile(rate, q):
        return jp.Gamma(2.5, rate).icdf(q)

    x = stats.gamma.ppf(0.3, 2.5, scale=0.5)
    density = stats.gamma.pdf(x, 2.5, scale=0.5)
    assert_allclose(jax.grad(quantile, (0, 1))(2.0, 0.3), (-x / 2, 1 / density), rtol=1e-9)
    assert_allclose(jax.hessian(quantile)(2.0, 0.3), x / 2, rtol=1e-9)
    assert_allclose(jax.grad(lambda s: jp.StudentT(4, 0, s).isf(0.1))(2.0), stats.t.isf(0.1, 4))


@pytest.mark.parametrize(
    "d",
    [
        jp.Gamma(1e-3),
        jp.Beta(1e-3, 1e-3),
        jp.Dirichlet([1e-3] * 3),
        jp.LogNormal(0, 200),
        jp.StudentT(0.01),
        jp.Transformed(jp.Gamma(1e-2), jp.bijectors.Affine(5, -1)),
        jp.Transformed(jp.Normal(0, 100), jp.bijectors.Sigmoid()),
    ],
    ids=lambda d: type(d).__name__,
)
def test_draws_that_would_round_onto_an_edge_have_a_finite_density(d):
    x, before_rounding = d.sample_and_log_prob(KEY, (2000,))
    assert np.isfinite(x).all() and np.isfinite(before_rounding).all()
    assert np.isfinite(d.log_prob(x)).all()


def test_gamma_draws_have_the_right_second_derivative():
    def squares(a):
        return jp.Gamma(a).sample(KEY, (20_000,)) ** 2

    curvature = jax.jacfwd(jax.jacfwd(squares))(1.5)  # E[X^2] = a (a + 1)
    assert abs(curvature.mean() - 2) < 5 * curvature.std() / np.sqrt(20_000)


def test_sample_and_log_prob_scores_the_draw_before_rounding():
    _, log_prob = jp.Gamma(0.01).sample_and_log_prob(KEY, (20_000,))
    assert abs(log_prob.mean() + stats.gamma.entropy(0.01)) < 5 * log_prob.std() / np.sqrt(20_000)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_is_computed_in_float32(dtype):
    d = jp.Dirichlet(jnp.asarray([200, 300, 500], dtype))
    x = d.sample(KEY, (50,))
    assert x.dtype == d.log_prob(x).dtype == dtype and np.isfinite(np.float32(d.log_prob(x))).all()
    result = jp.Gamma(jnp.asarray(200, dtype), 2).log_prob(100)
    assert_allclose(float(result), stats.gamma.logpdf(100, 200, scale=0.5), rtol=0.01)


@pytest.mark.parametrize(
    "family, reference",
    [(jp.Normal, stats.norm), (jp.Cauchy, stats.cauchy), (jp.Logistic, stats.logistic)],
)
def test_scales_at_both_ends_of_float32(family, reference):
    """The reciprocal of the largest underflows."""
    scale = np.float32([2e-38, 9e29, 2e30, 3e38])
    expected = reference.logpdf(1) - np.log(scale.astype(float))
    assert_allclose(family(0, scale).log_prob(scale), expected, rtol=1e-6)


def test_a_log_uniform_of_any_width():
    low, high = np.float32([[1, 1, 1, 2e-38], [1.000001, 9e31, 2e32, 3e38]])
    expected = stats.loguniform.logpdf(1, low.astype(float), high.astype(float))
    assert_allclose(jp.LogUniform(low, high).log_prob(1), expected, rtol=1e-6)


def test_a_poisson_keeps_its_density_and_slope_where_the_rate_underflows():
    log_rate, k = np.float32([-200, -200, 3, -np.inf, -np.inf]), np.array([0, 4, 17, 0, 1])
    values, slopes = jax.jvp(
        lambda t: jp.Poisson(log_rate=t).log_prob(k), (log_rate,), (np.ones(5, np.float32),)
    )
    right = [0, -800 - np.log(24), stats.poisson.logpmf(17, np.exp(3)), 0, -np.inf]
    assert_allclose(values, right, rtol=1e-6)
    assert_allclose(slopes, [0, 4, 17 - np.exp(3), 0, 0], rtol=1e-5)
    assert_allclose(jp.kl_divergence(jp.Poisson(1), jp.Poisson(log_rate=-200)), 199, rtol=1e-6)
    assert_array_equal(jp.Poisson(log_rate=[-np.inf, 100]).sample(KEY), [0, -1])
    with pytest.raises(ValueError, match="exactly one of rate=, log_rate="):
        jp.Poisson(1, log_rate=0)


def test_beta_with_tiny_concentrations_puts_its_draws_at_the_ends():
    """Biased samples: both gamma variates underflow and the ratio lands on one half."""
    a, b = 0.002, 0.006
    x = f64(jp.Beta(a, b).sample(jax.random.key(1), (40_000,)))
    # Source: scipy.stats.beta.
    reference = stats.beta(a, b)
    assert np.all((x >= 0) & (x <= 1))
    assert_frequency(x > 0.5, reference.sf(0.5))
    assert_frequency((x > 0.05) & (x < 0.95), reference.cdf(0.95) - reference.cdf(0.05))


def test_bernoulli_does_not_inflate_a_very_rare_event():
    """Biased samples: a 23-bit uniform turns any tiny probability into 1.2e-7."""
    d = jp.Bernoulli(probs=1e-13)
    keys = jax.random.split(jax.random.key(3), 128)
    hits = jax.lax.map(lambda key: jnp.sum(d.sample(key, (2**20,))), keys)
    # Source: Poisson limit. 1.3e-5 hits are expected (two: probability 1e-10); the fault gives 16.
    assert hits.sum() <= 1


def test_poisson_gradient_is_exact_at_rate_zero():
    """NaN or wrong gradient: 0 * log(0) on the edge of the parameter space."""

    def log_prob(rate):
        return jp.Poisson(rate).log_prob(0)

    # Source: closed form, log P[X = 0] = -rate.
    for wrap in (lambda f: f, jax.jit):
        assert_allclose(wrap(jax.value_and_grad(log_prob))(0.0), (0.0, -1.0), atol=1e-6)


def test_categorical_entropy_and_its_gradient_ignore_masked_classes():
    """NaN entropy or gradient: 0 * -inf for a class whose logit is -inf."""
    logits = np.array([0.5, -np.inf, -1.0, 2.0, -np.inf])
    value, grad = jax.value_and_grad(lambda t: jp.Categorical(logits=t).entropy())(
        jnp.asarray(logits)
    )
    # Source: closed form, H = -sum(p log p) and dH/dlogit = -p (log p + H).
    p = special.softmax(logits)
    entropy = special.entr(p).sum()
    assert_allclose(value, entropy, rtol=1e-5)
    assert_allclose(grad, special.entr(p) - p * entropy, rtol=1e-4, atol=1e-6)
