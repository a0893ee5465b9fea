import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxprob import constraints as c

NAN, INF = np.nan, np.inf
LOWER = [[1, 0], [0.6, 0.8]]

# The set, members, and values that are not.
MEMBERS = {
    "real": (c.real, [0, -1e30], [INF, -INF, NAN]),
    "positive": (c.positive, [1e-30, 5], [0, -1, INF, NAN]),
    "nonnegative": (c.nonnegative, [0, 5], [-1e-30, INF, NAN]),
    "unit_interval": (c.unit_interval, [0, 1], [-0.1, 1.1, NAN]),
    "interval": (c.interval(-1, INF), [-1, 9], [-2, INF, NAN]),
    "greater_than": (c.greater_than(2), [2.5], [2, INF]),
    "less_than": (c.less_than(2), [1.5], [2, -INF]),
    "boolean": (c.boolean, [0, 1], [2, 0.5, -1]),
    "nonnegative_integer": (c.nonnegative_integer, [0, 1e9], [-1, 0.5, INF, NAN]),
    "integer_interval": (c.integer_interval(-1, 3), [-1, 3], [4, 0.5]),
    "one_hot": (c.one_hot, [[0, 1]], [[1, 1], [0, 0], [0.5, 0.5]]),
    "simplex": (c.simplex, [[0, 1], [0.3, 0.7]], [[-0.1, 1.1], [0.3, 0.71], [NAN, 1]]),
    "sum_to_zero": (c.sum_to_zero, [[0, 0], [-3, 3]], [[1e-9, 0], [INF, -INF]]),
    "ordered": (c.ordered, [[-1, 0]], [[1, 1], [1, 0], [0, INF]]),
    "positive_ordered": (c.positive_ordered, [[1, 2]], [[0, 1], [2, 1]]),
    "lower_cholesky": (c.lower_cholesky, [LOWER], [np.ones((2, 2)), -np.eye(2)]),
    "corr_cholesky": (c.corr_cholesky, [LOWER], [2 * np.eye(2)]),
    "corr_matrix": (c.corr_matrix, [[[1, -0.9], [-0.9, 1]]], [2 * np.eye(2), np.ones((2, 2))]),
    "sphere": (c.sphere, [[0.6, -0.8]], [[0, 0], [1, 1], [NAN, 1]]),
    "positive_definite": (
        c.positive_definite,
        [[[1e-12, 0], [0, 1e12]]],
        [LOWER, [[1, 2], [2, 1]], np.full((2, 2), NAN)],
    ),
}


@pytest.mark.parametrize("name", MEMBERS)
def test_membership_on_the_host_and_under_jit(name):
    constraint, inside, outside = MEMBERS[name]
    x, expected = np.float32(inside + outside), [True] * len(inside) + [False] * len(outside)
    assert_array_equal(constraint.contains(x), expected)
    assert_array_equal(jax.jit(type(constraint).contains)(constraint, x), expected)


def all_of(y):
    return y


# The set, the number of free coordinates, and the entries whose volume the determinant is for.
ONTO = {
    "real": (lambda: c.real, 3, all_of),
    "positive": (lambda: c.positive, 3, all_of),
    "unit_interval": (lambda: c.unit_interval, 3, all_of),
    "interval": (lambda: c.interval([-1, 2, -INF, -INF], [3, INF, 5, INF]), 4, all_of),
    "ordered": (lambda: c.ordered, 3, all_of),
    "positive_ordered": (lambda: c.positive_ordered, 3, all_of),
    "simplex": (lambda: c.simplex, 3, lambda y: y[:-1]),
    "sum_to_zero": (lambda: c.sum_to_zero, 3, all_of),
    "lower_cholesky": (lambda: c.lower_cholesky, 6, lambda y: y[np.tril_indices(3)]),
    "positive_definite": (lambda: c.positive_definite, 6, lambda y: y[np.tril_indices(3)]),
    "corr_cholesky": (lambda: c.corr_cholesky, 6, lambda y: y[np.tril_indices(4, -1)]),
    "corr_matrix": (lambda: c.corr_matrix, 6, lambda y: y[np.tril_indices(4, -1)]),
}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", ONTO)
def test_each_bijector_maps_onto_its_set(name):
    make, size, free = ONTO[name]
    bijector, z = make().bijector(), np.random.default_rng(0).normal(0, 1.5, (2, 5, size))
    y, log_det = jax.jit(type(bijector).forward_and_log_det)(bijector, z)
    back, back_log_det = jax.jit(type(bijector).inverse_and_log_det)(bijector, y)
    assert make().contains(np.asarray(y)).all()
    assert_allclose(back, z, atol=1e-8)
    assert_allclose(back_log_det, -log_det, atol=1e-8)
    jacobian = jax.jit(jax.jacfwd(lambda z: free(bijector.forward(z))))(z[1, 2])
    assert_allclose(log_det[1, 2].sum(), np.log(np.linalg.svdvals(jacobian)).sum(), atol=1e-9)


def test_an_infinite_bound_leaves_the_gradient_finite():
    def total(low, z):
        y, log_det = c.interval(low, jnp.array([INF, 3.0])).bijector().forward_and_log_det(z)
        return (y + log_det).sum()

    assert_allclose(jax.grad(total)(jnp.ones(2), jnp.array([0.0, 200.0])), [1, -0.5], atol=1e-6)


def test_a_set_without_bounds_equals_its_copy():
    assert jax.tree.map(abs, c.positive) == c.positive != c.nonnegative
    assert len({c.integer_interval(0, 1), c.boolean}) == 1


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"low is 2\.0 and high is 1\.0"):
        c.interval(2, 1)
    with pytest.raises(ValueError, match="low and high"):
        c.integer_interval(0.5, 3)
    with pytest.raises(NotImplementedError, match="whole number"):
        c.boolean.bijector()
