"""The layers of flows, each against its own Jacobian."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from jaxprob.bijectors import Coupling, MaskedAutoregressive, TriangularAffine
from tests.helpers import KEY, assert_trees_close

LOWER = np.array([[2, 0, 0], [-1, 0.5, 0], [3, 1, 1.5]])


def _wave(weights, x):
    return jnp.sin(weights @ x + 1)


def network(inputs, outputs):
    return Partial(_wave, np.random.default_rng(0).normal(size=(outputs, inputs)))


def shaken(tree):
    """A new flow is the identity, which would pass any test."""
    random = np.random.default_rng(0)
    return jax.tree.map(lambda x: np.asarray(x) + random.normal(0, 0.3, x.shape), tree)


def built_in(kind, context_size):
    flow = jp.flow(KEY, 3, context_size, kind=kind, layers=3, hidden=(6,), bins=3)
    return shaken(flow.layers._with(context=np.ones(context_size)))


LAYERS = {
    "Coupling-spline": lambda: Coupling(network(3, 16), 1, bins=3, bound=2, context=[1, -2]),
    "Coupling-affine": lambda: Coupling(network(2, 2), split=2),
    "MaskedAutoregressive-spline": lambda: MaskedAutoregressive(network(3, 33), bins=4, bound=2),
    "MaskedAutoregressive-affine": lambda: MaskedAutoregressive(network(4, 6), context=[0.5]),
    "TriangularAffine": lambda: TriangularAffine([1, 2, 3], LOWER),
    "flow-coupling": lambda: built_in("coupling", 0),
    "flow-autoregressive": lambda: built_in("autoregressive", 2),
}


@pytest.mark.parametrize("name", LAYERS)
def test_round_trip_log_determinant_and_transformations(name, x64):
    layer, x = LAYERS[name](), np.random.default_rng(1).normal(0, 2, (8, 3))

    def one_row(layer, x):
        y, log_det = layer.forward_and_log_det(x)
        return (y, log_det), layer.inverse_and_log_det(y), jax.jacfwd(layer.forward)(x)

    compiled = jax.jit(jax.vmap(one_row, (None, 0)))
    (y, log_det), back, jacobian = compiled(pickle.loads(pickle.dumps(layer)), x)
    assert abs(y - x).max() > 0.1
    assert_allclose(log_det, np.linalg.slogdet(jacobian)[1], atol=1e-10)
    assert_trees_close(back, (x, -log_det))
    assert_trees_close(layer.forward_and_log_det(x), (y, log_det))


def test_affine_layers_give_the_gaussians_that_they_should():
    x, normal = np.array([0.5, -1, 2]), jp.Independent(jp.Normal(np.zeros(3), 1), 1)
    found = jp.Transformed(normal, TriangularAffine(1, LOWER)).log_prob(x)
    assert_allclose(found, stats.multivariate_normal.logpdf(x, [1] * 3, LOWER @ LOWER.T), 1e-5)
    walk = MaskedAutoregressive(lambda y: jnp.stack([jnp.roll(y, 1), 0 * y], 1))
    found = jp.Transformed(normal, walk).log_prob(x)
    assert_allclose(found, stats.norm.logpdf(np.diff(x, prepend=0)).sum(), 1e-5)


def test_float32_stays_finite_at_the_knots_and_far_beyond_them():
    """Zeros put the knots on whole numbers. The other splines are as steep as any can be."""
    numbers = np.outer([0, 1, 30, 1e6], np.cos(np.arange(11) ** 2)).astype(np.float32)
    knots = np.float32([-2, -1, 0, 1, 2])
    x = np.r_[knots, np.nextafter(knots, 9), np.nextafter(knots, -9), np.float32([1e30, -3e38])]

    def slopes(numbers, x):
        def both_ways(numbers, x):
            layer = Coupling(lambda _: numbers, split=0, bins=4, bound=2)
            results = *layer.forward_and_log_det(x[None]), *layer.inverse_and_log_det(x[None])
            return jnp.hstack(results)

        return both_ways(numbers, x), jax.jacrev(both_ways, (0, 1))(numbers, x)

    values, gradients = jax.jit(jax.vmap(jax.vmap(slopes, (None, 0)), (0, None)))(numbers, x)
    assert all(np.isfinite(leaf).all() for leaf in (values, *gradients))
    assert_allclose(values[0, :, 0], x, atol=1e-6)
    assert_allclose(gradients[1][0, :, ::2], 1, atol=1e-5)


def test_many_rows_are_taken_in_blocks_with_the_same_result():
    layer, x = LAYERS["Coupling-affine"](), np.random.default_rng(0).normal(size=(3, 701, 3))
    numbers = np.sin(x[..., :2] @ layer.conditioner.args[0].T + 1)
    log_scale = numbers[..., 1] / (1 + abs(numbers[..., 1]) / 5)
    y, log_det = jax.jit(layer.forward_and_log_det)(x)
    assert_allclose(y[..., 2], numbers[..., 0] + np.exp(log_scale) * x[..., 2], atol=1e-5)
    assert_allclose(log_det, log_scale, atol=1e-5)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: Coupling({"w": 1.0}, 1), "conditioner must be callable.*Partial"),
        (lambda: Coupling(jnp.sin, 1, bins=1), "bins must be 0 .* or at least 2"),
        (lambda: Coupling(jnp.sin, 1, bound=0), "bound must be a positive number, but is 0"),
        (lambda: Coupling(jnp.sin, 2).forward([1, 2]), "split is 2"),
        (lambda: Coupling(jnp.sin, 1).forward([1, 2]), r"shape \(1, 2\).*returned \(1,\)"),
        (lambda: MaskedAutoregressive(jnp.sin).forward(1), "must be a vector"),
        (lambda: TriangularAffine([0, 0], LOWER), "loc has shape"),
        (lambda: TriangularAffine(0, LOWER.T), "scale_tril must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
