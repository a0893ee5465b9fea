"""Faults that users of other probability libraries have met. All in float32.

Statistical tolerances are at least five standard errors wide.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxprob as jp
from tests.helpers import KEY, assert_follows, f64


class Rayleigh(jp.Distribution):
    scale: jax.Array = jp.parameter(jp.constraints.positive)
    support = jp.constraints.positive

    def log_prob(self, x):
        return jnp.log(x / self.scale**2) - 0.5 * (x / self.scale) ** 2

    def sample(self, key, shape=()):
        return self.scale * jnp.sqrt(2 * jax.random.exponential(key, shape + self.batch_shape))


def test_a_users_family_keeps_the_rules():
    d = Rayleigh([1, 2])
    assert_allclose(
        jax.jit(jp.log_prob)(d, 1.5), stats.rayleigh.logpdf(1.5, scale=[1, 2]).sum(), 1e-5
    )
    assert d.sample(KEY, (3,)).shape == (3, 2)
    value, slope = jax.value_and_grad(lambda scale: Rayleigh(scale).log_prob(-1.0))(2.0)
    assert value == -np.inf and slope == 0
    with pytest.raises(ValueError, match="scale"):
        Rayleigh(-1.0)
    draws = jp.nuts(Rayleigh(2.0), KEY).draws
    assert abs(np.mean(draws) - stats.rayleigh.mean(scale=2)) < 0.2


def test_a_broadcast_distribution_can_be_mapped_over():
    d, x = jp.Normal(jnp.arange(3.0), 2.0), jnp.array([1.0, -1.0, 0.5])
    mapped = jax.vmap(lambda d, x: d.log_prob(x))(d.broadcast_to(d.batch_shape), x)
    assert_allclose(mapped, stats.norm.logpdf(x, np.arange(3), 2), rtol=1e-5)


def test_class_weights_read_back_normalised():
    for d in jp.Categorical(probs=[1, 3]), jp.Categorical(logits=np.log([2, 6])):
        assert_allclose(d.probs, [0.25, 0.75], rtol=1e-5)
        assert_allclose(d.logits, np.log([0.25, 0.75]), rtol=1e-5)


def assert_frequency(hits, p):
    assert abs(np.mean(hits) - p) < 6 * np.sqrt(p * (1 - p) / np.size(hits))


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


def test_distribution_returned_by_vmap_is_the_stacked_batch():
    """Silent shape error: the mapped axis of one parameter lines up with another's own axis."""
    locs, scales = np.array([-1.0, 0.0, 4.0]), np.array([0.5, 1.0, 2.0])
    d = jax.vmap(lambda loc: jp.Normal(loc, jnp.asarray(scales)))(jnp.asarray(locs))
    # Source: scipy.stats.norm, with the mapped axis first.
    assert_allclose(d.log_prob(0.25), stats.norm.logpdf(0.25, locs[:, None], scales), rtol=1e-5)
    assert d.batch_shape == (3, 3)
    assert_allclose(d.mean(), np.broadcast_to(locs[:, None], (3, 3)))
    assert d.sample(jax.random.key(7), (2,)).shape == (2, 3, 3)


def test_mixture_gradient_is_exact_at_a_zero_weight():
    """NaN or dropped gradient: the logarithm of a weight that is exactly zero."""
    locs = np.array([0.5, -1.0, 2.0])

    def log_prob(t):
        weights = jp.Categorical(probs=jnp.stack([t, 0.25 * (1 - t), 0.75 * (1 - t)]))
        return jp.Mixture(weights, jp.Normal(jnp.asarray(locs), 1.0)).log_prob(0.75)

    # Source: closed form. The density is t * first + (1 - t) * rest.
    pdf = stats.norm.pdf(0.75, locs)
    first, rest = pdf[0], 0.25 * pdf[1] + 0.75 * pdf[2]
    assert_allclose(jax.value_and_grad(log_prob)(0.0), (np.log(rest), first / rest - 1), rtol=1e-4)


def test_mixture_of_different_supports_uses_only_the_components_that_apply():
    """NaN value or gradient: a component is evaluated outside its own support."""

    def log_prob(loc):
        positive = jp.Transformed(jp.Normal(loc, 1.0), jp.bijectors.Softplus())
        weights = jp.Categorical(probs=jnp.array([0.25, 0.75]))
        return jp.Mixture(weights, [jp.Normal(loc, 2.0), positive]).log_prob(-1.5)

    # Source: scipy.stats.norm; only the first component reaches negative numbers.
    expected = np.log(0.25) + stats.norm.logpdf(-1.5, 0.5, 2.0), (-1.5 - 0.5) / 4
    assert_allclose(jax.value_and_grad(log_prob)(0.5), expected, rtol=1e-5)


def test_normal_truncated_to_a_far_tail_draws_from_that_tail():
    """Wrong samples: infinite, out of bounds or piled on a bound once the cdf underflows."""
    d = jp.Truncated(jp.Normal(3.0, 0.125), low=-1.0, high=1.0)
    x = f64(d.sample(jax.random.key(2), (20_000,)))
    assert np.all((x >= -1) & (x <= 1))
    # Source: scipy.stats.truncnorm; the interval is 32 to 16 scales below loc.
    assert_follows(x, stats.truncnorm(-32, -16, loc=3.0, scale=0.125).cdf)


def test_hurdle_gamma_gradient_ignores_the_base_at_zeros():
    """NaN gradient: the base density is differentiated where it is not used."""
    y = np.array([0.0, 0.75, 0.0, 2.5, 4.0])
    a, b, gate = 2.5, 1.25, 0.25

    def total(a, b, gate):
        return jp.Hurdle(jp.Gamma(a, b), gate=gate).log_prob(jnp.asarray(y)).sum()

    value, grads = jax.value_and_grad(total, argnums=(0, 1, 2))(a, b, gate)
    # Source: scipy.stats.gamma and its closed-form score; the gate is P[X = 0].
    pos = y[y > 0]
    base = stats.gamma.logpdf(pos, a, scale=1 / b).sum()
    assert_allclose(value, 2 * np.log(gate) + 3 * np.log1p(-gate) + base, rtol=1e-5)
    score = [
        np.sum(np.log(b * pos) - special.digamma(a)),
        np.sum(a / b - pos),
        2 / gate - 3 / (1 - gate),
    ]
    assert_allclose(grads, score, rtol=1e-4, atol=1e-5)


def test_bernoulli_kl_and_its_gradient_survive_saturated_logits():
    """Infinite KL or NaN gradient: logits are rounded to probabilities of exactly 0 or 1."""
    s, t = np.array([25.0, -1.5, 0.5, -120.0]), np.array([0.25, 22.0, -110.0, 1.0])

    def kl(s, t):
        return jp.kl_divergence(jp.Bernoulli(logits=s), jp.Bernoulli(logits=t))

    args = jnp.asarray(s), jnp.asarray(t)
    ds, dt = jax.grad(lambda s, t: kl(s, t).sum(), argnums=(0, 1))(*args)
    # Source: closed form, in float64 with scipy.special.log_expit.
    p, log_p = special.expit, special.log_expit
    expected = p(s) * (log_p(s) - log_p(t)) + p(-s) * (log_p(-s) - log_p(-t))
    assert_allclose(kl(*args), expected, rtol=1e-5)
    assert_allclose(ds, p(s) * p(-s) * (s - t), rtol=1e-4, atol=1e-5)
    assert_allclose(dt, p(t) - p(s), rtol=1e-4, atol=1e-5)


def test_kl_of_transformed_vectors_has_one_value_per_batch_element():
    """Wrong KL shape: the batch axis is summed along with the event axis."""
    loc = np.arange(8.0).reshape(4, 2) / 4

    def positive_vector(loc, scale):
        base = jp.Independent(jp.Normal(jnp.asarray(loc), scale), 1)
        return jp.Transformed(base, jp.bijectors.Exp())

    kl = jp.kl_divergence(positive_vector(loc, 0.5), positive_vector(np.zeros(2), 2.0))
    assert kl.shape == (4,)
    # Source: closed form for normals; a shared bijector leaves the KL unchanged.
    assert_allclose(kl, np.sum(np.log(4) + (0.25 + loc**2) / 8 - 0.5, axis=-1), rtol=1e-5)


def test_truncated_distribution_can_be_closed_over_by_several_compilations():
    """Leaked tracer: a normaliser cached in one trace breaks every later use."""
    d = jp.Truncated(jp.Normal(0.5, 2.0), low=-1.0, high=3.0)
    before = jax.tree.structure(d)
    with jax.checking_leaks():
        first = jax.jit(lambda x: d.log_prob(x))(1.0)
        second = jax.jit(lambda x: d.log_prob(2 * x))(0.5)
    # Source: scipy.stats.truncnorm.
    expected = stats.truncnorm.logpdf(1.0, -0.75, 1.25, loc=0.5, scale=2.0)
    assert_allclose([first, second, d.log_prob(1.0)], expected, rtol=1e-5)
    assert jax.tree.structure(d) == before


def test_truncated_poisson_keeps_its_lower_bound():
    """Wrong normaliser: off by one at the inclusive bound of a discrete family."""
    d = jp.Truncated(jp.Poisson(1.75), low=2)
    k = np.arange(2, 9)
    # Source: scipy.stats.poisson, divided by P[X >= 2].
    expected = stats.poisson.logpmf(k, 1.75) - stats.poisson.logsf(1, 1.75)
    assert_allclose(d.log_prob(jnp.asarray(k)), expected, rtol=1e-4)
    assert d.log_prob(1) == -np.inf
    x = f64(d.sample(jax.random.key(8), (20_000,)))
    assert x.min() == 2
    assert_frequency(x == 2, np.exp(expected[0]))
