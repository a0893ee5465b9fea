"""`Truncated`, `Censored`, `ZeroInflated`, `Hurdle`, `Ordered`, `Delta` and `jp.censored`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxprob as jp
from tests.helpers import (
    KEY,
    assert_follows,
    assert_frequencies,
    assert_frequency,
    assert_moments,
    f64,
    quick_jit,
)


def test_an_infinite_bound_has_no_gradient_and_spoils_none():
    def score(loc, low, high):
        d = jp.Truncated(jp.Normal(loc, 1), low, high)
        return d.log_prob(1.0), d.sample(KEY)

    of_score, of_draw = quick_jit(jax.jacrev(score, (0, 1, 2)))(0.0, 0.5, np.inf)
    hazard = stats.norm.pdf(0.5) / stats.norm.sf(0.5)
    assert_allclose(of_score, [1 - hazard, hazard, 0], rtol=1e-5)
    assert_allclose([sum(of_draw), of_draw[2]], [1, 0], rtol=1e-5)


def test_a_truncated_gamma_draws_from_beyond_underflow():
    x = jp.Truncated(jp.Gamma(1, 2), low=400).sample(KEY, (3000,))
    assert_follows(x, stats.expon(400, 0.5).cdf)


def test_moments_that_are_infinite_stay_so():
    d = jp.Truncated(jp.Cauchy(), 0, [1, np.inf])
    mean, variance = quick_jit(lambda d: (d.mean(), d.variance()))(d)
    assert_allclose(mean, [np.log(4) / np.pi, np.inf], rtol=1e-5)
    assert variance[1] == np.inf


def test_a_truncated_unknown_is_sampled_inside_its_bounds():
    draws = jp.nuts({"x": jp.Truncated(jp.Normal(0, 1), low=1)}, KEY).draws["x"]
    assert_moments(draws, *stats.truncnorm(1, np.inf).stats())


def test_a_censored_normal_has_its_tails_on_its_bounds():
    d = jp.Censored(jp.Normal(0, 1), -1, 0.5)
    expected = [-np.inf, stats.norm.logcdf(-1), stats.norm.logpdf(0), stats.norm.logsf(0.5)]
    assert_allclose(d.log_prob([-2, -1, 0, 0.5]), expected, rtol=1e-6)
    assert_allclose(d.cdf([-1.1, -1, 0.5]), [0, stats.norm.cdf(-1), 1], rtol=1e-6)
    x = np.asarray(d.sample(KEY, (5000,)))
    counts = [np.sum(x == -1), np.sum((x > -1) & (x < 0.5)), np.sum(x == 0.5)]
    assert_frequencies(counts, np.diff(stats.norm.cdf([-np.inf, -1, 0.5, np.inf])))
    assert d.icdf([0.01, 0.99]).tolist() == [-1, 0.5]


def test_a_continuous_base_behind_a_gate():
    d = jp.ZeroInflated(jp.Normal(1, 1), gate_logits=0.0)
    assert_allclose(np.exp(d.log_prob([0, 1])), [0.5, stats.norm.pdf(0) / 2], rtol=1e-6)
    assert_allclose(d.cdf([-1, 0]), stats.norm.cdf([-2, -1]) / 2 + [0, 0.5], rtol=1e-6)
    assert_allclose(d.icdf([0.3, 0.75]), [0, 1], atol=1e-6)
    assert (d.mean(), d.variance()) == pytest.approx((0.5, 0.75))
    x = np.asarray(jp.Hurdle(jp.Exponential(1), gate=0.25).sample(KEY, (4000,)))
    assert_frequencies([np.sum(x == 0), np.sum(x > 0)], [1, 3])


def test_a_gate_of_zero_has_its_one_sided_gradient():
    slope = jax.grad(lambda gate: jp.ZeroInflated(jp.Poisson(2), gate=gate).log_prob(0))(0.0)
    assert_allclose(slope, np.expm1(2), rtol=1e-5)


def test_ordered_draws_of_a_bounded_base_are_sampled_by_nuts():
    draws = jp.nuts(jp.Ordered(jp.Uniform(0, 1), 2), KEY).draws
    assert_moments(draws, np.array([1, 2]) / 3, 1 / 18)


def test_a_point_mass_over_vectors():
    d = jp.Delta([[1, 2], [3, 4], [1, 4]], log_density=-1, event_dim=1)
    assert (d.batch_shape, d.event_shape) == ((3,), (2,))
    assert d.log_prob([1, 2]).tolist() == [-1, -np.inf, -np.inf]
    assert jax.grad(lambda v: jp.Delta(v).sample(KEY, (4,)).sum())(0.5) == 4


def test_censored_observations_score_their_tails(x64):
    @jp.model
    def survey(site):
        rate = site("rate", jp.Exponential(1))
        site("time", jp.Weibull(1 / rate, 0.5))
        site("count", jp.Poisson(rate))

    left, right = [0, 1, 0, 0], np.array([False, False, True, True])
    time, count = (
        jp.censored([1, 2, 3, 0], left=left, right=right),
        jp.censored([3, 3], right=[0, 1]),
    )
    posterior = jp.condition(survey(), time=time, count=count)

    def exact(rate):
        life = stats.weibull_min(0.5, 0, 1 / rate)
        counts = [stats.poisson.logpmf(3, rate), stats.poisson.logsf(2, rate)]
        return np.array([life.logpdf(1), life.logcdf(2), life.logsf(3), 0, *counts])

    scores = jp.log_likelihood(posterior, {"rate": 0.7})
    assert_allclose([*scores["time"], *scores["count"]], exact(0.7))
    slope = jax.grad(posterior.log_prob)({"rate": 0.7})["rate"]
    assert_allclose(slope + 1, (exact(0.7 + 1e-6) - exact(0.7 - 1e-6)).sum() / 2e-6, rtol=1e-7)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: jp.Truncated(jp.Normal(), 2, 1), "in order.*from 2.0 to 1.0"),
        (lambda: jp.Truncated(jp.Exponential(), high=-1), "overlap the base's support"),
        (lambda: jp.Truncated(jp.Poisson(1), 1.2, 1.8), "from 2.0 to 1.0"),
        (lambda: jp.Truncated(jp.Normal(), np.nan), "low must be"),
        (lambda: jp.Censored(jp.Dirichlet([1, 1]), 0), "must draw scalars"),
        (lambda: jp.Hurdle(jp.Poisson(1)), "exactly one of gate=, gate_logits="),
        (lambda: jp.Hurdle(jp.DiscreteUniform(-1, 1), gate=0.5), "must be a count"),
        (lambda: jp.Ordered(jp.Poisson(1), 2), "continuous scalars"),
        (lambda: jp.potential(jp.Censored(jp.Normal(), 0)), "unknown with point masses"),
        (lambda: jp.censored([1, 2], left=True, right=[0, 1]), "left and right.*index 1"),
        (lambda: jp.censored([1, 2], right=[0, 1, 1]), r"right has shape \(3,\)"),
        (lambda: jp.censored([1, None], right=True), "has a gap"),
        (lambda: jp.NegativeBinomial2(concentration=1), "needs a mean"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_mean_can_be_replaced_under_either_name():
    d = jp.NegativeBinomial2(mean=1, concentration=2)
    assert d.replace(mean=3).loc == d.replace(loc=3).mean() == 3


def test_second_derivatives_of_a_draw_survive_a_scan():
    def total(scale):
        def step(x, key):
            return jp.LogNormal(x / 9, scale).sample(key) ** 2 / 9, None

        return jax.lax.scan(step, jnp.ones(()), jax.random.split(KEY, 2))[0]

    curvature = quick_jit(jax.grad(jax.grad(total)))(0.5)
    assert_allclose(curvature, quick_jit(jax.jacfwd(jax.jacfwd(total)))(0.5), rtol=1e-5)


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
