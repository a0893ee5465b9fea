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


def test_expectation_gradient_reaches_the_mixture_weights():
    """Wrong gradient: differentiating through a mixture's draws silently gives zero."""

    def mean(t):
        weights = jp.Categorical(logits=jnp.stack([t, 0.0]))
        d = jp.Mixture(weights, jp.Normal(jnp.array([-1.0, 2.0]), 1.0))
        return jp.expectation(lambda x: x, d, jax.random.key(5), num_samples=100_000)

    # Source: closed form, E[X] = 2 - 3 sigmoid(t). The usual estimators' standard error is < 0.004.
    w = special.expit(0.5)
    assert_allclose(jax.grad(mean)(0.5), -3 * w * (1 - w), rtol=0, atol=0.03)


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
