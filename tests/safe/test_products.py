import itertools
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxprob as jp

pytestmark = pytest.mark.usefixtures("x64")
FORWARD, REVERSE = jax.jacfwd, jax.jacrev


def exact_derivatives(x, order, length):
    """Of the product of the first `length` factors: what is left once the indices are removed."""
    result = np.zeros((len(x),) * order)
    for index in itertools.permutations(range(length), order):
        result[index] = float(math.prod(Fraction(x[i]) for i in range(length) if i not in index))
    return result


def compiled_derivatives(*modes):
    def both(x):
        return jp.safe.prod(x), jp.safe.cumprod(x)

    for mode in modes:
        both = mode(both)
    return jax.jit(both)


MODES = [(), (FORWARD,), (REVERSE,), (REVERSE, FORWARD), (FORWARD, REVERSE), (REVERSE,) * 3]
DERIVATIVES = {modes: compiled_derivatives(*modes) for modes in MODES}


def assert_exact(x, modes):
    total, running = DERIVATIVES[modes](jnp.array(x))
    expected = [exact_derivatives(x, len(modes), k + 1) for k in range(len(x))]
    assert_allclose(running, expected, rtol=1e-13)
    assert_allclose(total, expected[-1], rtol=1e-13)


@pytest.mark.parametrize("modes", MODES, ids=lambda modes: "-".join(m.__name__ for m in modes))
@given(st.lists(st.sampled_from([0.0, 0.0, 1.0, -0.3, 7.5, 1e-40, -1e35]), min_size=4, max_size=4))
def test_every_order_with_any_number_of_zeros(modes, x):
    assert_exact(x, modes)


@pytest.mark.parametrize("mode", [FORWARD, REVERSE])
@pytest.mark.parametrize("x", sorted(set(itertools.permutations([1e200, 1e200, 1e-200, 1e-200]))))
def test_partial_products_may_leave_the_float_range(x, mode):
    x = jnp.array(x)
    assert_allclose([jp.safe.prod(x), jp.safe.cumprod(x)[-1]], 1, rtol=1e-14)
    for slopes in DERIVATIVES[mode,](x)[0], DERIVATIVES[mode,](x)[1][-1]:
        assert_allclose(slopes, 1 / x, rtol=1e-14)


@pytest.mark.parametrize("mode", [FORWARD, REVERSE])
def test_a_slope_survives_a_product_that_underflows(mode):
    total, running = DERIVATIVES[mode,](jnp.array([1e-200, 1e-200, 1e200, 1e-200]))
    assert_allclose(total, [1e-200, 1e-200, 0, 1e-200], rtol=1e-14)
    assert_allclose(running[1], [1e-200, 1e-200, 0, 0], rtol=1e-14)


def test_results_beyond_the_range():
    assert jp.safe.prod([1e300, -1e300]) == -np.inf
    assert jp.safe.prod([1e300, 1e300, 0]) == jp.safe.prod([1e-300, 1e-300]) == 0
    assert jp.safe.prod([np.inf, 1e-300, 1e-300]) == np.inf
    assert np.isnan(jp.safe.prod([np.nan, 0])) and np.isnan(jp.safe.prod([np.inf, 0]))
    assert jp.safe.prod(jnp.full(3_000_000, 1e300)) == np.inf  # the exponents' sum passes 2^31


def test_a_long_product_in_float32():
    x = np.float32(np.repeat([1.25, 0.8], 50_000))
    exact = np.exp(np.log(np.float64(x)).sum())
    value, slopes = jax.value_and_grad(jp.safe.prod)(x)
    assert value.dtype == np.float32
    assert_allclose(value, exact, rtol=3e-3)
    assert_allclose(slopes, exact / x, rtol=3e-3)


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_axes_and_vmap(axis):
    x = np.random.default_rng(0).integers(-2, 3, (2, 3, 4, 2))
    for ours, theirs in (jp.safe.prod, np.prod), (jp.safe.cumprod, np.cumprod):
        assert_array_equal(ours(x[0], axis), theirs(x[0], axis))
        mapped = jax.vmap(lambda x, f=ours: f(x, axis))(x)
        assert_array_equal(mapped, [theirs(one, axis) for one in x])
    assert_array_equal(jp.safe.prod(x, (0, -2)), np.prod(x, (0, -2)))


def test_nothing_to_multiply():
    assert_array_equal(jp.safe.prod(np.zeros((2, 0)), 1), [1, 1])
    assert jp.safe.cumprod([]).shape == (0,) and jp.safe.prod(3) == 3
    with pytest.raises(ValueError, match="axis"):
        jp.safe.prod([1, 2], axis=1)
