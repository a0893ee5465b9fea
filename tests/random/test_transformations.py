"""Draws under jit, vmap, grad and sharding."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import jaxprob as jp
from jaxprob.random.bits import Source, threefry
from jaxprob.special.gamma_slope import log_quantile_slope
from tests.helpers import KEY, quick_jit


def test_the_generator_is_threefry():
    key, x, y = np.random.default_rng(0).integers(2**32, size=(3, 2), dtype=np.uint32)
    found = quick_jit(threefry)(tuple(key), x, y)
    assert_array_equal(np.concatenate(found), threefry_2x32(key, np.concatenate([x, y])))


def test_float32_uniforms_resolve_values_far_below_its_epsilon():
    u = np.float64(jax.jit(lambda: Source.of(KEY, (2**22,)).uniform(0, np.float32))())
    assert u.min() > 0 and u.max() < 1
    assert np.all(np.sort(u)[:20] * 2**32 % 1 != 0)


@pytest.mark.parametrize("family", [jp.Gamma, jp.Poisson])
def test_the_order_of_the_work_does_not_change_the_draws(family):
    d, keys = family([0.5, 12.0, 7.0]), jax.random.split(KEY, 3)
    many = np.stack([d.sample(key, (5001,)) for key in keys])
    assert_allclose(jax.vmap(lambda key: d.sample(key, (5001,)))(keys), many, rtol=1e-5)
    assert_allclose(jax.jit(lambda key: d.sample(key, (9,)))(keys[0]), many[0, :9], rtol=1e-5)


def test_keys_of_other_generators_and_empty_and_enormous_shapes():
    first, second = (jp.Normal().sample(jax.random.key(i, impl="rbg"), (3,)) for i in (0, 1))
    assert len({*first.tolist(), *second.tolist()}) == 6
    assert jp.Poisson(3).sample(KEY, (0, 2)).shape == (0, 2)
    with pytest.raises(ValueError, match="at most"):
        jp.Normal().sample(KEY, (2**16, 2**16))


def exact_slope(a, log_x):
    """From the tail's integral over s = log(t / x), on the side away from the mode."""
    x, centre = mp.exp(log_x), mp.digamma(a)
    step = 1 / (abs(x - a) + mp.sqrt(x)) * (-1 if x < a else 1)
    ends = [step * k for k in (0, 1, 4, 16, 64)]
    if x < 1:
        ends = [0, -1, -10, -100, *(-k / a for k in (1, 10, 100) if k / a > 100)]
    return mp.quad(lambda s: (log_x + s - centre) * mp.exp(a * s - x * mp.expm1(s)), ends)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-9), (np.float32, 2e-4)])
def test_the_slope_of_a_gamma_draw_on_both_sides_of_each_switch(dtype, rtol):
    points = [(1e-3, -3000), (1e-3, 0), (1e-3, 1), (0.5, 3.5), (2, 0.9), (2, 0.93), (2.6, 0.93)]
    points += [(5, 0.93), (30, 1.5)]
    points += [(a, np.log(a) + z / a**0.5) for a in (30, 9e3, 2e4, 1e7, 1e11) for z in (-5, 0, 4)]
    a, log_x = np.array(points, dtype).T
    with jax.enable_x64(True), mp.workdps(30):
        found = quick_jit(log_quantile_slope)(a, np.exp(log_x), log_x)
        exact = [float(exact_slope(*map(mp.mpf, row))) for row in np.float64([a, log_x]).T]
    assert_allclose(found, exact, rtol=rtol)


def assert_slope(draw, at, expected):
    """The mean of the slopes of many draws is the slope of their expectation."""
    many = jnp.tile(jnp.asarray(at), (100_000, 1))
    slopes = np.float64(jax.jit(jax.grad(lambda t: draw(t).sum()))(many))
    error = slopes.std(0) / np.sqrt(len(slopes)) + 1e-5 * np.abs(expected)
    assert np.all(abs(slopes.mean(0) - expected) <= 5 * error)


def test_gradients_of_expectations():
    a, df = np.array([1e-3, 0.3, 1, 4]), np.array([9.0, 30.0])
    assert_slope(lambda a: jp.Gamma(a, 2).sample(KEY), [*a, 1e3, 1e7], 0.5)
    assert_slope(lambda a: jp.Beta(a, 2).sample(KEY), a, 2 / (a + 2) ** 2)
    first = (np.eye(4)[0] - a[0] / a.sum()) / a.sum()
    assert_slope(lambda a: jp.Dirichlet(a).sample(KEY)[:, 0], a, first)
    assert_slope(lambda n: jp.StudentT(n).sample(KEY) ** 2, df, -2 / (df - 2) ** 2)


def test_second_derivatives_of_gamma_draws():
    a = np.array([0.5, 2.5, 20])
    slope = jax.grad(lambda a: jnp.log(jp.Gamma(a).sample(KEY)).sum())
    assert_slope(slope, a, special.polygamma(2, a))


SHARDED = """
import jax, jax.numpy as jnp, numpy as np, jaxprob as jp
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

def draw(key, t):
    pairs = jnp.stack([t, t + 1], -1)
    families = jp.Gamma(t), jp.Poisson(t), jp.Categorical(probs=pairs)
    return [d.sample(key) for d in (*families, jp.Multinomial(30, probs=pairs))]

t, keys = np.linspace(0.5, 20, 8192, dtype="f"), jax.random.split(jax.random.key(0))
whole = jax.jit(draw)(keys[0], t)
for kind in AxisType.Auto, AxisType.Explicit:
    mesh = jax.make_mesh((2,), ("x",), (kind,))
    with jax.set_mesh(mesh):
        found = jax.jit(draw)(keys[0], jax.device_put(t, NamedSharding(mesh, P("x"))))
    for ours, theirs in zip(found, whole):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)
specs = {"mesh": jax.make_mesh((2,), ("x",), (AxisType.Auto,)), "out_specs": P("x")}
each = jax.shard_map(lambda keys, t: draw(keys[0], t), in_specs=(P("x"), P()), **specs)
for ours, theirs in zip(jax.jit(each)(keys, t), whole):
    np.testing.assert_allclose(np.asarray(ours)[:8192], theirs, rtol=1e-5)
"""


def test_sharded_parameters_and_keys_give_the_same_draws():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", SHARDED], env=environment, check=True, timeout=120)
