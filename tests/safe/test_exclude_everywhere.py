"""On finite inputs `exclude_unused` changes nothing, whatever the function is made of."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import nn
from jax.experimental import checkify
from jax.scipy import linalg, ndimage, signal, special, stats
from numpy.testing import assert_allclose, assert_array_equal

import jaxprob as jp
from tests.helpers import KEY, assert_trees_close, quick_jit

X = np.float32([0.3, 0.7, 0.2, 0.55])


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


def matrix(x):
    return jnp.outer(x, x)[:3, :3] + jnp.diag(x[1:])


def of_matrix(module, names):
    return {name: lambda x, f=f: f(matrix(x)) for name, f in named(module, names).items()}


def of_two(module, names):
    return {name: lambda x, f=f: f(x, x[::-1] + 0.01) for name, f in named(module, names).items()}


LIBRARIES = {
    "numpy": {
        **named(jnp, "cumprod sort median std diff gradient sinc i0 unwrap frexp modf nancumsum"),
        **of_two(jnp, "hypot logaddexp arctan2 fmod fmax copysign convolve polyval kron cov"),
        "interp": lambda x: jnp.interp(x, jnp.arange(4.0) / 3, x**2),
        "ldexp": lambda x: jnp.ldexp(x, jnp.arange(4)),
        "searchsorted": lambda x: x[jnp.searchsorted(jnp.sort(x), x)],
        "nonzero": lambda x: x[jnp.nonzero(x > 0.4, size=2)],
        "histogram": lambda x: jnp.histogram(x, 2, weights=x)[0],
        "einsum": lambda x: jnp.einsum("i,j,j->i", x, x, x),
        "rfft": lambda x: jnp.abs(jnp.fft.rfft(x)),
    },
    "numpy.linalg": of_matrix(jnp.linalg, "cholesky inv det slogdet eigvalsh svdvals qr norm"),
    "nn": named(nn, "relu gelu elu softplus softmax log_softmax logsumexp glu standardize mish"),
    "scipy": {
        **named(special, "gammaln digamma erfinv ndtr logit entr i1e"),
        **of_two(special, "xlogy rel_entr"),
        **of_two(signal, "fftconvolve"),
        "cauchy": lambda x: stats.cauchy.logpdf(x, 1, x),
        "cho_solve": lambda x: linalg.cho_solve(linalg.cho_factor(matrix(x)), x[1:]),
        "map_coordinates": lambda x: ndimage.map_coordinates(x, [3 * x], 1),
    },
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_values_and_gradients_are_those_of_plain_jax(library):
    def every_other(f):
        """Some results are discarded, so that the backward pass has masks to carry."""
        return lambda x: jax.tree.leaves(f(x))[0].ravel()[::2].sum()

    def everything(wrap):
        items = LIBRARIES[library].items()
        return lambda x: {k: jax.value_and_grad(wrap(every_other(f)))(x) for k, f in items}

    found = quick_jit(everything(jp.safe.exclude_unused))(X)
    assert_trees_close(found, quick_jit(everything(lambda f: f))(X), rtol=1e-5, atol=1e-6)


def test_an_element_is_discarded_through_ldexp():
    f = jp.safe.exclude_unused(lambda x: jnp.ldexp(jnp.sqrt(x), 2)[1])
    assert_array_equal(jax.jit(jax.grad(f))(jnp.array([0.0, 1.0])), [0, 2])


def test_the_derivative_passes_through_a_ref():
    def f(x):
        ref = jax.new_ref(jnp.zeros(4))
        ref[...] = jnp.sqrt(x)
        return ref[1]

    for function in f, jax.jit(f):
        slope = jax.grad(jp.safe.exclude_unused(function))(X)
        assert_allclose(slope, [0, 0.5 / np.sqrt(X[1]), 0, 0], rtol=1e-6)


def test_a_ref_from_outside_is_written_once():
    calls = jax.new_ref(jnp.zeros((), int))

    def f(x):
        calls[...] += 1
        return x**2

    assert jax.grad(jp.safe.exclude_unused(f))(3.0) == 6 and calls[...] == 1


def test_a_custom_rule_may_use_a_ref():
    def backward(_, cotangent):
        ref = jax.new_ref(jnp.zeros(4))
        ref[...] = 2 * cotangent
        return (ref[...],)

    double = jax.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), backward)
    assert_array_equal(jax.grad(jp.safe.exclude_unused(lambda x: double(x)[1]))(X), [0, 2, 0, 0])


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad], ids=["value", "gradient"])
def test_checkify_sees_inside(transform):
    @jp.safe.exclude_unused
    def f(x):
        checkify.check(x < 5, "too large")
        return jnp.log(x)

    checked = checkify.checkify(transform(f), checkify.float_checks | checkify.user_checks)
    fine, negative, large = (checked(x)[0].get() for x in jnp.array([1.0, -1.0, 9.0]))
    assert fine is None and "nan" in negative and "too large" in large


def test_a_model_with_gaps_may_interpolate():
    @jp.model
    def curve(site, t):
        knots = site("v", jp.Normal(), shape=(3,))
        site("y", jp.Normal(jnp.interp(t, jnp.arange(3.0), knots), 1))

    posterior = jp.condition(curve([0.5, 1.5, 2.0]), y=jp.missing([1.5, None, 2]))
    at_zero = -(np.array([1.5, 2]) ** 2) / 2 - np.log(2 * np.pi) / 2
    prior = -1.5 * np.log(2 * np.pi)
    assert_allclose(posterior.log_prob({"v": np.zeros(3)}), prior + at_zero.sum(), rtol=1e-6)
    scores = jp.log_likelihood(posterior, {"v": np.zeros((2, 3))})["y"]
    assert_allclose(scores[0, ::2], at_zero, rtol=1e-6)
    assert_allclose(jp.optimize(posterior, KEY).values["v"], [0.5, 0.5, 1], atol=1e-3)
