import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprob as jp
from jaxprob.core.differences import STEPS, judge_slope
from jaxprob.debug import check_grads
from tests.rough import bowl_with_a_wrong_rule

DATA = np.float32(np.random.default_rng(0).normal(1e3, 1, 10_000))

RIGHT = {
    "at a minimum": (lambda x: jnp.sum(x**2), jnp.zeros(3)),
    "constant": (lambda x: 3.0, 1.0),
    "tiny argument": (jnp.log, 1e-20),
    "huge argument": (jnp.sqrt, 1e20),
    "nearly zero argument": (lambda x: jnp.exp(x), 1e-9),
    "quick oscillation": (lambda x: jnp.sin(300 * x), 2.0),
    "near a kink": (jnp.abs, 1e-3),
    "near a wall": (lambda x: jnp.log(x - 1), 1.001),
    "noisy sum": (lambda loc: jp.Normal(loc, 1).log_prob(DATA).sum(), 1000.0),
    "near an invalid parameter": (lambda p: jp.Bernoulli(probs=p).log_prob(1), 0.99),
    "pytrees": (lambda d, n: {"mean": d.mean() * n, "count": n}, jp.Gamma([1, 2], 3), 4),
}


@pytest.mark.parametrize("name", RIGHT)
def test_right_gradients_pass(name):
    report = check_grads(*RIGHT[name])
    assert report.ok and report, report


@pytest.mark.parametrize("factor", [-1, 0, 0.9, 2])
@pytest.mark.parametrize("start", [1e-9, 0.0, 0.7])
def test_a_wrong_rule_is_pinned_on_its_argument(factor, start):
    @jax.custom_vjp
    def exp(x):
        return jnp.exp(x)

    exp.defvjp(lambda x: (jnp.exp(x), x), lambda x, ct: (factor * jnp.exp(x) * ct,))
    report = check_grads(lambda p: jnp.sin(p["good"]) + exp(p["bad"]), {"good": 1.0, "bad": start})
    assert not report.ok and "args[0]['bad']" in str(report) and "good" not in str(report)
    assert "Forward mode was skipped" in str(report)


def test_noise_in_the_values_is_not_taken_for_a_wrong_slope():
    random = np.random.default_rng(0)
    sizes = np.geomspace(1e-9, 1, 20_000)[:, None]
    above, below = (s * STEPS + sizes * random.normal(size=(20_000, len(STEPS))) for s in (1, -1))
    assert judge_slope(above, below, 2 * STEPS, STEPS, 1e-16).wrong.mean() < 1e-3
    assert judge_slope(above, below, 3 * STEPS, STEPS, 1e-16).wrong[sizes[:, 0] < 1e-4].all()


def test_a_nan_gradient_is_located():
    report = check_grads(lambda x: jnp.sqrt(x)[1], jnp.array([0.0, 1.0]))
    assert not report.ok and "nan at index 0" in str(report)
    assert not check_grads(jnp.log, -1.0).ok


def test_a_function_that_changes_when_compiled_is_caught():
    def two_faced(x):
        return x * (2 if isinstance(jnp.ones(()), jax.core.Tracer) else 1)

    assert "under jit" in str(check_grads(two_faced, 1.0))


def test_there_must_be_something_to_differentiate():
    with pytest.raises(ValueError, match="args"):
        check_grads(jnp.sin, 1)


def test_check_grads_tells_right_from_wrong():
    assert jp.debug.check_grads(lambda z: jp.Gamma(2.0, 1.0).log_prob(z), 1.5).ok
    assert not jp.debug.check_grads(bowl_with_a_wrong_rule, jnp.ones(3)).ok
