"""Each estimator's mean gradient against a closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxprob as jp
from tests.helpers import KEY


@jp.model
def switch(site, t):
    site("x", jp.Normal(t * site("on", jp.Bernoulli(probs=t), shape=(2,)), 1))


def halves(t):
    return jp.Categorical(probs=jnp.stack([t, 1 - t]))


# The distribution at t, the function, the estimator, and the slope of the expectation at t = 0.4.
CASES = {
    "pathwise": (lambda t: jp.Normal(t, t), jnp.square, "pathwise", 1.6),
    "score": (lambda t: jp.Normal(t, 1), lambda x: x > 0, "score", stats.norm.pdf(0.4)),
    "score, cut": (lambda t: jp.Truncated(jp.Exponential(t), 2), lambda x: x, "score", -1 / 0.16),
    "counts": (lambda t: jp.Poisson(t * jnp.ones(3)), lambda x: x.sum() ** 2, "auto", 10.2),
    "tree": (lambda t: (jp.Poisson(t), jp.Gamma(t)), lambda x: x[0] * x[1], "auto", 0.8),
    "model": (switch, lambda values: values["x"].sum(), "auto", 1.6),
    "mixture": (
        lambda t: jp.Mixture(halves(t), jp.Normal(jnp.stack([t, -9]), 1)),
        lambda x: x > 0,
        "auto",
        stats.norm.cdf(0.4) + 0.4 * stats.norm.pdf(0.4),
    ),
    "moving ends": (
        lambda t: jp.Mixture(halves(t), [jp.Uniform(0, 4 * t), jp.Normal(t)]),
        lambda x: x,
        "auto",
        1.8,
    ),
    "gate": (lambda t: jp.ZeroInflated(jp.Uniform(0, 6 * t), gate=t), lambda x: x, "auto", 0.6),
    "straight through": (
        lambda t: jp.OneHotCategoricalStraightThrough(probs=jnp.stack([t, 1 - t])),
        lambda x: x[0] ** 3,
        "score",
        1,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_unbiased_with_few_draws(name):
    make, f, estimator, expected = CASES[name]

    def slope(key):
        options = {"num_samples": 3, "estimator": estimator}
        return jax.grad(lambda t: jp.expectation(f, make(t), key, **options))(0.4)

    slopes = np.float64(jax.jit(jax.vmap(slope))(jax.random.split(KEY, 100_000)))
    error = slopes.std() / np.sqrt(len(slopes))
    assert abs(slopes.mean() - expected) < 5 * error < 0.1 * abs(expected)


def test_the_baseline_removes_a_constant_and_second_derivatives_hold():
    def mean(rate, offset):
        return jp.expectation(lambda k: k**2 + offset, jp.Poisson(rate), KEY, num_samples=200_000)

    assert_allclose(jax.grad(mean)(2.0, 500.0), jax.grad(mean)(2.0, 0.0), rtol=1e-3)
    assert_allclose(jax.grad(jax.grad(mean))(2.0, 0.0), 2, atol=0.3)


def test_small_supports_are_summed_exactly():
    def moments(p):
        tree = {
            "coins": jp.Bernoulli(probs=jnp.stack([p, p])),
            "hot": jp.OneHotCategorical(probs=jnp.stack([p, 1 - p])),
        }
        tree["count"] = jp.Binomial(4, probs=0.25 + p / 2)
        return jp.expectation(lambda x: (x["coins"].prod() + x["count"], x["hot"]), tree, KEY)

    for p in 0.0, 0.3:
        value, (slope, hot) = moments(p)[0], jax.jit(jax.jacobian(moments))(p)
        assert_allclose([value, slope, *hot], [p**2 + 1 + 2 * p, 2 * p + 2, 1, -1], atol=1e-5)


@pytest.mark.parametrize(
    "make, estimator, message",
    [
        (jp.Poisson, "pathwise", "not reparameterised"),
        (jp.Poisson, "exact", "joint outcomes"),
        (lambda t: jp.Bernoulli(logits=t * jnp.ones(40)), "exact", "joint outcomes"),
        (lambda t: jp.Uniform(0, t), "score", "end of the support"),
        (lambda t: jp.Transformed(jp.Gamma(1), jp.bijectors.Affine(t)), "score", "end of the"),
        (jp.Normal, "reinforce", "estimator must be"),
    ],
)
def test_an_estimator_that_would_be_wrong_is_refused(make, estimator, message):
    with pytest.raises(ValueError, match=message):
        jax.grad(lambda t: jp.expectation(jnp.sum, make(t), KEY, estimator=estimator))(1.0)


def test_expectation_gradient_reaches_the_mixture_weights():
    """Wrong gradient: differentiating through a mixture's draws silently gives zero."""

    def mean(t):
        weights = jp.Categorical(logits=jnp.stack([t, 0.0]))
        d = jp.Mixture(weights, jp.Normal(jnp.array([-1.0, 2.0]), 1.0))
        return jp.expectation(lambda x: x, d, jax.random.key(5), num_samples=100_000)

    # Source: closed form, E[X] = 2 - 3 sigmoid(t). The usual estimators' standard error is < 0.004.
    w = special.expit(0.5)
    assert_allclose(jax.grad(mean)(0.5), -3 * w * (1 - w), rtol=0, atol=0.03)
