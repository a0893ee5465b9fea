"""Faults that users of other probability libraries have met, stated as behaviour jaxprob must have.

Everything runs in float32 unless a test says otherwise. Statistical tolerances are at least five
standard errors wide.
"""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxprob as jp


def f64(x):
    return np.asarray(x, dtype=np.float64)


def assert_frequency(hits, p):
    assert abs(np.mean(hits) - p) < 6 * np.sqrt(p * (1 - p) / np.size(hits))


def assert_follows(draws, cdf):
    # Kolmogorov's bound: right draws exceed it with probability 3e-8.
    assert stats.kstest(f64(draws), cdf).statistic < 3 / np.sqrt(len(draws))


# Draws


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


def test_batched_bijector_over_a_scalar_base_gets_independent_noise():
    """Wrong samples and shapes: one base draw is shared by the whole batch."""
    shift, n = np.array([-2.0, 0.0, 5.0]), 10_000
    d = jp.Transformed(jp.Exponential(2.0), jp.bijectors.Affine(jnp.asarray(shift), 1.0))
    assert d.batch_shape == (3,)
    x = f64(d.sample(jax.random.key(4), (n,)))
    assert x.shape == (n, 3)
    # Source: closed form. Mean shift + 1/2, standard deviation 1/2, no correlation.
    assert_allclose(x.mean(axis=0), shift + 0.5, rtol=0, atol=6 * 0.5 / np.sqrt(n))
    assert_allclose(np.corrcoef(x.T), np.eye(3), rtol=0, atol=6 / np.sqrt(n))


# Gradients


def test_poisson_gradient_is_exact_at_rate_zero():
    """NaN or wrong gradient: 0 * log(0) on the edge of the parameter space."""

    def log_prob(rate):
        return jp.Poisson(rate).log_prob(0)

    # Source: closed form, log P[X = 0] = -rate.
    for wrap in (lambda f: f, jax.jit):
        assert_allclose(wrap(jax.value_and_grad(log_prob))(0.0), (0.0, -1.0), atol=1e-6)


# Entropy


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


# Bijectors


def test_tanh_squashed_normal_gives_its_own_draws_a_finite_density():
    """Bijector instability: draws round to +-1, where the inverse is infinite."""
    d = jp.Transformed(jp.Normal(1.0, 6.0), jp.bijectors.Tanh())
    x = d.sample(jax.random.key(6), (2000,))
    assert np.all(np.isfinite(d.log_prob(x)))
    assert np.all(np.abs(x) < 1)
    # Source: change of variables in float64, at the draws as they were returned.
    y = f64(x)
    expected = stats.norm.logpdf(np.arctanh(y), 1.0, 6.0) - np.log1p(y) - np.log1p(-y)
    assert_allclose(d.log_prob(x), expected, rtol=1e-4, atol=1e-4)


def test_decreasing_bijector_swaps_the_tails():
    """Wrong values: cdf and quantiles run backwards under a negative scale."""
    d = jp.Transformed(jp.Exponential(1.5), jp.bijectors.Affine(2.0, -3.0))
    x, q = np.array([-6.0, 0.0, 1.5]), np.array([0.125, 0.5, 0.875])
    # Source: closed form. X = 2 - 3 E has cdf exp((x - 2) / 2) for x <= 2.
    assert_allclose(d.cdf(jnp.asarray(x)), np.exp((x - 2) / 2), rtol=1e-5)
    assert_allclose(d.icdf(jnp.asarray(q)), 2 + 2 * np.log(q), rtol=1e-5)
    assert_allclose(d.log_prob(jnp.asarray(x)), (x - 2) / 2 - np.log(2), rtol=1e-5)


def test_simplex_log_det_is_accurate_near_a_corner():
    """Bijector instability: clipping, or 1 - sum(x), gives a wrong or infinite log Jacobian."""
    z = np.array([19.0, -2.0, 1.0])
    x, log_det = jp.constraints.simplex.bijector().forward_and_log_det(jnp.asarray(z))
    assert x.shape == (4,)
    # Source: the float64 Jacobian of forward, without the largest (redundant) coordinate.
    with jax.enable_x64(True):
        jacobian = f64(jax.jacfwd(jp.constraints.simplex.bijector().forward)(jnp.asarray(z)))
    expected = np.linalg.slogdet(np.delete(jacobian, np.argmax(x), axis=0))[1]
    assert_allclose(log_det, expected, rtol=1e-4)
    assert np.all(f64(x) > 0)


# Shapes and pytrees


def test_distribution_returned_by_vmap_is_the_stacked_batch():
    """Silent shape error: the mapped axis of one parameter lines up with another's own axis."""
    locs, scales = np.array([-1.0, 0.0, 4.0]), np.array([0.5, 1.0, 2.0])
    d = jax.vmap(lambda loc: jp.Normal(loc, jnp.asarray(scales)))(jnp.asarray(locs))
    # Source: scipy.stats.norm, with the mapped axis first.
    assert_allclose(d.log_prob(0.25), stats.norm.logpdf(0.25, locs[:, None], scales), rtol=1e-5)
    assert d.batch_shape == (3, 3)
    assert_allclose(d.mean(), np.broadcast_to(locs[:, None], (3, 3)))
    assert d.sample(jax.random.key(7), (2,)).shape == (2, 3, 3)


# Mixtures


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


# Models and sampling


def test_missing_rows_leave_no_trace_in_the_density_or_its_gradient():
    """Missing data: masked rows still move the posterior, or make its gradient NaN."""
    x = np.array([0.5, np.nan, -1.0, 2.0, 3.0], dtype=np.float32)
    y = np.array([1.0, np.nan, -0.5, np.nan, 2.0], dtype=np.float32)

    @jp.model
    def line(site, x):
        slope = site("slope", jp.Normal(0.0, 2.0))
        site("y", jp.Normal(slope * x, 0.5))

    U = jp.potential(jp.condition(line(x), y=jp.missing(y)))
    value, grad = jax.value_and_grad(lambda b: U.log_density(U.unconstrain({"slope": b})))(0.25)
    # Source: scipy.stats.norm on the complete rows, and its closed-form score.
    x, y = f64(x[~np.isnan(y)]), f64(y[~np.isnan(y)])
    expected = stats.norm.logpdf(0.25, 0, 2) + stats.norm.logpdf(y, 0.25 * x, 0.5).sum()
    assert_allclose(value, expected, rtol=1e-5)
    assert_allclose(grad, -0.25 / 4 + np.sum(x * (y - 0.25 * x)) / 0.25, rtol=1e-4)


def test_nuts_follows_a_support_that_depends_on_another_site():
    """Biased sampler: a site's bounds are frozen at their initial values."""

    @jp.model
    def nested(site):
        top = site("top", jp.Uniform(1.0, 5.0))
        site("x", jp.Uniform(0.0, top))

    draws = jp.nuts(nested(), jax.random.key(9), num_draws=2000, num_chains=2).draws
    top, x = f64(draws["top"]), f64(draws["x"])
    assert np.all((x >= 0) & (x <= top))
    # Source: closed form. top and x / top are uniform; six standard errors at an ESS of 800.
    assert_allclose(top.mean(), 3.0, rtol=0, atol=0.25)
    assert_allclose((x / top).mean(), 0.5, rtol=0, atol=0.0625)


def test_predict_recomputes_recorded_values_for_new_inputs():
    """Stale prediction: a value recorded during fitting is reused for new covariates."""

    @jp.model
    def line(site, x):
        slope = site("slope", jp.Normal(0.0, 1.0))
        site("y", jp.Normal(site.record("mean", slope * x), 0.01))

    slope = jnp.linspace(1.0, 2.0, 100).reshape(2, 50)
    draws = {"slope": slope, "mean": slope[..., None] * jnp.array([1.0, 2.0, 3.0])}
    for x in (jnp.array([-4.0, 0.0, 8.0]), jnp.array([5.0, -5.0])):
        y = jp.predict(line(x), jax.random.key(10), draws)["y"]
        assert y.shape == (2, 50, len(x))
        # Source: closed form, y = slope * x to within seven noise scales.
        assert_allclose(y, slope[..., None] * x, rtol=0, atol=0.07)


def test_chains_that_never_move_do_not_get_a_large_effective_sample_size():
    """Misleading diagnostic: a stuck sampler scores as well as independent draws, or better."""
    stuck = jnp.full((4, 500), 1.25)
    # Source: definition. Constant chains hold at most one draw each; NaN is a right answer too.
    assert not jp.diagnostics.ess_bulk(stuck) > 10
    assert not jp.diagnostics.ess_tail(stuck) > 10
