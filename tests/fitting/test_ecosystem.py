"""Fitting asks no more of a density than a reverse-mode gradient, and takes any optax optimiser."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxprob as jp
from tests.helpers import KEY, import_nnx, quietly


def black_box(value, gradient):
    """A log density that NumPy computes."""

    def call(f, x, shape):
        result = jax.ShapeDtypeStruct(shape, jnp.float32)
        return jax.pure_callback(lambda x: np.float32(f(np.asarray(x))), result, x)

    density = jax.custom_vjp(lambda x: call(value, x, ()))
    density.defvjp(lambda x: (density(x), x), lambda x, c: (c * call(gradient, x, x.shape),))
    return density


def test_the_mode_and_the_curvature_of_a_callback():
    centre, scales = np.array([3, 0.002]), np.array([50, 1e-4])
    covariance = np.array([[1, 0.8], [0.8, 1]]) * np.outer(scales, scales)
    precision = np.linalg.inv(covariance)
    density = black_box(
        lambda x: -(x - centre) @ precision @ (x - centre) / 2, lambda x: precision @ (centre - x)
    )
    fitted = jp.laplace(density, KEY, init=np.zeros(2))
    assert fitted.converged and not fitted.warnings
    assert_allclose((fitted.loc - centre) / scales, 0, atol=1e-2)
    assert_allclose(fitted.guide.covariance_matrix, covariance, rtol=1e-2)
    assert jax.eval_shape(lambda: jp.optimize(density, KEY, init=np.zeros(2)).values).shape == (2,)


def test_a_guide_is_fitted_to_a_callback():
    fitted = jp.vi(black_box(lambda x: -2 * (x - 3) ** 2, lambda x: 4 * (3 - x)), KEY, init=0.0)
    assert_allclose([fitted.loc, fitted.scale], [3, 0.5], atol=0.02)


@pytest.mark.slow
def test_the_mode_and_the_curvature_of_a_differential_equation():
    import diffrax

    times = np.arange(1.0, 4)

    @jp.model
    def decay(site):
        term, rate = diffrax.ODETerm(lambda t, y, k: -k * y), site("k", jp.LogNormal(0, 0.5))
        options = {"args": rate, "saveat": diffrax.SaveAt(ts=times), "max_steps": 32}
        solution = diffrax.diffeqsolve(term, diffrax.Heun(), 0.0, 3.0, 0.1, 1.0, **options)
        site("y", jp.Normal(solution.ys, 0.01))

    posterior = jp.condition(decay(), y=np.exp(-0.5 * times))
    fitted = jp.laplace(posterior, KEY)  # which optimises first
    assert np.exp(fitted.loc["k"]) == pytest.approx(0.5, abs=0.005)
    slopes = 0.5 * times * np.exp(-0.5 * times)  # of y, by log k
    precision = 1 / 0.5**2 + slopes @ slopes / 0.01**2
    assert fitted.scale["k"] == pytest.approx(precision**-0.5, rel=0.02)


OPTIMIZERS = {
    "MultiSteps": optax.MultiSteps(
        optax.chain(optax.adam(0.1), optax.contrib.reduce_on_plateau(0.9)), 4
    ),
    "sam": optax.contrib.sam(optax.adam(0.05), optax.sgd(0.01)),
    "opaque sam": optax.contrib.sam(optax.adam(0.05), optax.sgd(0.01), opaque_mode=True),
    "chained sam": optax.chain(optax.contrib.sam(optax.adam(0.05), optax.sgd(0.01))),
    "sophia": optax.contrib.sophia(0.05, weight_decay=0),
    "lookahead": optax.lookahead(optax.adam(0.05), 5, 0.5),
    "by name": optax.masked(optax.adam(0.05), {"x": True}),
    "lbfgs": optax.lbfgs(),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_any_optax_optimiser_finds_the_mode(name):
    mode = jp.optimize({"x": jp.Normal(3)}, KEY, optimizer=OPTIMIZERS[name], num_starts=1)
    assert mode.values["x"] == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("name", ["chained sam", "lookahead"])
def test_and_trains_a_guide(name):
    fitted = jp.vi(jp.Normal(3, 0.5), KEY, optimizer=OPTIMIZERS[name])
    assert_allclose([fitted.loc, fitted.scale], [3, 0.5], atol=0.05)


CTRL_C = """
import os, signal, threading, jax, optax, jaxprob as jp
signal.signal(signal.SIGINT, signal.default_int_handler)
jax.config.update("jax_enable_x64", True)
far, key, traced = jp.Normal(1e3), jax.random.key(0), []

def creep(slopes, state, params):  # the loss falls at every one of a billion steps
    traced.append(True)
    return optax.tree.scale(-1e-12, slopes), state

def press_once_it_is_compiled(event, _, **__):
    if traced and event.endswith("backend_compile_duration"):
        traced.clear()
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()

jax.monitoring.register_event_duration_secs_listener(press_once_it_is_compiled)
endless = dict(optimizer=optax.GradientTransformation(lambda _: (), creep), max_steps=10**9)
for call, *args in (jp.optimize, far, key), (jp.laplace, far, key), (jp.fit, far, [0, 1]):
    try:
        call(*args, **endless)
    except KeyboardInterrupt:
        print(float(jax.numpy.ones(10**6).sum()))  # which would wait for the optimiser
"""


@pytest.mark.slow
def test_ctrl_c_leaves_no_optimiser_running():
    output = subprocess.check_output([sys.executable, "-c", CTRL_C], text=True, timeout=120)
    assert output.split() == ["1000000.0"] * 3


def test_nnx_keeps_its_shared_layers_and_its_statistics():
    nnx = import_nnx()
    shared = nnx.Linear(2, 2, rngs=(rngs := nnx.Rngs(0)))
    norm = nnx.BatchNorm(2, use_running_average=True, rngs=rngs)
    network = nnx.Sequential(nnx.Linear(1, 2, rngs=rngs), shared, norm, shared)
    base = jp.Independent(jp.Normal([0, 0], 1), 1)
    flow = jp.Transformed(base, jp.bijectors.Coupling(network, split=1))
    x = np.random.default_rng(0).normal(size=(300, 2)) @ [[1, 2], [0, 1]]
    fitted = quietly(jp.fit, flow, x, key=KEY, fixed="base", max_steps=30).distribution
    _, first, norm, second = fitted.bijector.conditioner.layers
    assert first.kernel is second.kernel and np.any(first.kernel[...] != shared.kernel[...])
    assert np.all(norm.var[...] == 1) and np.any(norm.scale[...] != 1)
