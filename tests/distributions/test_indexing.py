"""Indexing a distribution agrees with indexing its results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxprob as jp
from tests.distributions.table import TABLE

LOC, SCALE = np.arange(6.0).reshape(2, 1, 3), np.arange(1.0, 5.0).reshape(4, 1)
MASK = np.array([[1, 0, 1, 1], [0, 0, 1, 0]], bool)
INDICES = np.s_[
    1,
    (),
    (-1, 2, 0),
    np.s_[:, None],
    np.s_[..., ::-2],
    np.s_[None, :, 1:3, None, 0],
    np.s_[:, 2:2],
    [1, 1, 0],
    [],
    np.s_[:, [[3], [0]], [2, 1, 1]],
    np.s_[[1, 0], :, [0, 2]],
    np.s_[0, :, [0, 2]],
    np.s_[:, [1, 3], ..., [0, 2]],
    MASK,
    np.s_[:, MASK[0], 1:],
]


@pytest.mark.parametrize("index", INDICES, ids=lambda index: "".join(repr(index).split())[:40])
def test_every_kind_of_index_follows_numpy(index):
    picked, shape = jp.Normal(LOC, SCALE)[index], np.zeros((2, 4, 3))[index].shape
    assert picked.batch_shape == shape and picked.loc.ndim == picked.scale.ndim == len(shape)
    for found, given in (picked.loc, LOC), (picked.scale, SCALE):
        assert_array_equal(np.broadcast_to(found, shape), np.broadcast_to(given, (2, 4, 3))[index])


@pytest.mark.parametrize("name", TABLE)
def test_every_family_gives_the_elements_that_its_parameters_would(name):
    row, order = TABLE[name], np.array([[1, 0, 1]])
    found, wanted = row.build()[order].reshape(-1), row.build(order[0])
    assert found.batch_shape == (3,) and found.event_shape == wanted.event_shape
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        assert ours.ndim == theirs.ndim
        assert_allclose(*np.broadcast_arrays(ours, theirs), rtol=1e-6)


def test_what_the_batch_shares_is_not_copied():
    d = jp.MultivariateNormal(np.zeros((5, 4, 3)), scale_tril=np.eye(3))
    for changed in d[2], d[[0, 1], 1:], d.reshape(20):
        assert changed.scale_tril.size == 9


def test_a_reshape_is_row_major_whichever_parameters_were_broadcast():
    d = jp.Normal(LOC, SCALE).reshape((3, -1))
    assert_allclose(d.log_prob(1), stats.norm.logpdf(1, LOC, SCALE).reshape(3, 8), rtol=1e-6)


def test_a_family_of_ones_own_inside_combinators():
    class Rayleigh(jp.Distribution):
        scale: jax.Array = jp.parameter(jp.constraints.positive)
        support = jp.constraints.positive

        def log_prob(self, x):
            return jnp.log(x / self.scale**2) - 0.5 * (x / self.scale) ** 2

    scales, weights = np.array([[1, 2], [3, 4], [5, 6]]), np.array([[[0.2, 0.8]], [[0.6, 0.4]]])
    d = jp.Mixture(jp.Categorical(probs=weights), Rayleigh(scales))
    right = np.log((weights * stats.rayleigh.pdf(2, 0, scales)).sum(-1))
    assert_allclose(d[::-1, [2, 0]].log_prob(2), right[::-1, [2, 0]], rtol=1e-6)


def test_a_traced_index_has_gradients_and_is_nan_out_of_range():
    def score(loc, index):
        return jp.Normal(loc, 1)[index].log_prob(0)

    loc = jnp.array([1.0, 2.0, 3.0])
    found = jax.jit(score)(loc, jnp.array([-1, 0, 3]))
    assert_allclose(found, [*stats.norm.logpdf([3, 1]), np.nan], rtol=1e-6)
    assert_allclose(jax.jit(jax.grad(score))(loc, 1), [0, -2, 0])


def test_a_distribution_is_not_iterable():
    d = jp.Normal([0, 1], 1)
    assert not np.iterable(d)
    with pytest.raises(TypeError, match="not iterable"):
        list(d)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda d: d[2], IndexError, "2 is out of range for axis 0"),
        (lambda d: d[[0, -3]], IndexError, "-3 at index 1 is out of range"),
        (lambda d: d[0, 1], IndexError, r"batch shape is \(2,\)"),
        (lambda d: d[[True]], IndexError, "boolean index has shape"),
        (lambda d: d[0.5], TypeError, "integers"),
        (lambda d: d.reshape(3), ValueError, "has 2 elements"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(jp.Dirichlet(np.ones((2, 3))))
