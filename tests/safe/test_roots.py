import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxprob as jp


def all_modes(*orders):
    modes = (
        m for order in orders for m in itertools.product([jax.jacfwd, jax.jacrev], repeat=order)
    )
    return pytest.mark.parametrize(
        "modes", list(modes), ids=lambda m: "-".join(f.__name__ for f in m)
    )


def differentiate(f, modes):
    for mode in modes:
        f = mode(f)
    return f


@all_modes(1, 2, 3)
def test_sqrt_to_every_order_beside_discarded_singularities(modes):
    f = differentiate(lambda x: jp.safe.sqrt(x)[2], modes)
    x, order = jnp.array([0.0, -1.0, 4.0, np.nan]), len(modes)
    expected = np.zeros((4,) * order)
    expected[(2,) * order] = np.prod(0.5 - np.arange(order)) * 4 ** (0.5 - order)
    assert_allclose(f(x), expected, rtol=1e-6)
    assert_allclose(jax.jit(jax.vmap(f, 1))(jnp.stack([x, x], 1))[1], expected, rtol=1e-6)


def test_a_singularity_that_is_used_stays():
    assert jax.grad(jp.safe.sqrt)(0.0) == jax.grad(jp.safe.sqrt)(-0.0) == np.inf
    assert jax.grad(jax.grad(jp.safe.sqrt))(0.0) == -np.inf
    assert np.isnan(jax.grad(jp.safe.sqrt)(-1.0))


@all_modes(1, 2, 3)
def test_norm_to_every_order(modes):
    f, x = jax.jit(differentiate(jp.safe.norm, modes)), jnp.array([3.0, 0.0, -4.0])
    assert_allclose(f(x), differentiate(lambda x: jnp.sum(x**2) ** 0.5, modes)(x), atol=1e-6)
    assert_array_equal(f(0 * x), 0)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_norm_far_from_one(scale):
    value, slopes = jax.value_and_grad(jp.safe.norm)(scale * jnp.array([3.0, 4.0]))
    assert_allclose(value, 5 * scale, rtol=1e-6)
    assert_allclose(slopes, [0.6, 0.8], rtol=1e-6)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)])
def test_norm_axes(axis):
    x = np.arange(24).reshape(2, 3, 4)
    assert_allclose(jp.safe.norm(x, axis), np.sqrt(np.sum(x**2, axis)), rtol=1e-6)


def test_distances_with_their_diagonal_and_a_discarded_row():
    def total(points):
        return jp.safe.norm(points[:, None] - points, -1)[:2, :2].sum()

    slopes = jax.grad(total)(jnp.array([[0.0, 0.0], [3.0, 4.0], [np.nan, 1.0]]))
    assert_allclose(slopes, [[-1.2, -1.6], [1.2, 1.6], [0, 0]], rtol=1e-6)
    assert jp.safe.norm([np.inf, 1]) == np.inf and jp.safe.norm([]) == 0


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32, jnp.float64])
@pytest.mark.parametrize("name", sorted(set(jp.safe.__all__) - {"exclude_unused"}))
def test_results_keep_the_dtype(name, dtype):
    x = jnp.full(3, 4, dtype)
    assert getattr(jp.safe, name)(x).dtype == dtype
    assert jax.grad(lambda x: getattr(jp.safe, name)(x).sum())(x).dtype == dtype
