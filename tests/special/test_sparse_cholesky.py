"""The sparse factor against NumPy's dense one, for each kind of pattern."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from jaxprob.special.sparse.cholesky import Factor, Layout
from jaxprob.special.sparse.ordering import Ordering


def series(n, lags=1):
    """Each row of the result lists the nodes that one square joins. Node n is a shared mean."""
    windows = np.lib.stride_tricks.sliding_window_view(np.arange(n), lags + 1)
    return np.c_[windows, np.full(len(windows), n)], np.arange(n + 1) // n


def nested(n):
    """An intercept and a slope for each of n schools, in districts."""
    district = 2 * n + np.random.default_rng(0).integers(n // 20, size=n)
    return np.c_[np.arange(n), n + np.arange(n), district], np.arange(district.max() + 1) // n


def crossed(n):
    random = np.random.default_rng(0)
    first = np.repeat(np.arange(n), random.geometric(0.3, n))
    return np.c_[first, n + random.integers(30, size=len(first))], np.arange(n + 30) // n


def lattice(side):
    grid = np.arange(side**2).reshape(side, side)
    pairs = [np.c_[x[:-1].ravel(), x[1:].ravel()] for x in (grid, grid.T)]
    return np.concatenate(pairs), np.zeros(side**2, int)


def ragged_panel(n):
    pairs = np.c_[np.arange(n - 1), np.arange(1, n)]
    return pairs[np.random.default_rng(0).random(n - 1) > 0.1], np.zeros(n, int)


def matrix_of(rows, blocks):
    numbers = np.random.default_rng(1).normal(size=rows.size)
    places = np.repeat(np.arange(len(rows)), rows.shape[1]), rows.ravel()
    root = sparse.csr_array((numbers, places), (len(rows), len(blocks)))
    return sparse.csr_array(root.T @ root + sparse.eye_array(len(blocks)))


PATTERNS = {
    "series": series(500),
    "third order": series(400, 3),
    "seasons": series(300, 11),
    "nested": nested(200),
    "crossed": crossed(300),
    "lattice": lattice(18),
    "ragged panel": ragged_panel(400),
    "dense": series(8),
}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", PATTERNS)
def test_it_is_a_factor_of_the_matrix(name):
    matrix = matrix_of(*PATTERNS[name])
    ordering = Ordering.of(matrix, PATTERNS[name][1])
    assert bool(ordering.stages) == (name != "dense")
    layout, lower, dense = Layout(ordering), sparse.tril(matrix).tocoo(), matrix.toarray()
    places, b = layout.places(lower.row, lower.col), np.cos(np.arange(len(dense)))

    def measure(values):
        factor = Factor.of(layout, jnp.zeros(layout.size).at[places].set(values))
        coloured = factor.colour(jnp.asarray(b))
        solved = factor.colour(factor.whiten(jnp.asarray(b)))
        return 2 * factor.log_det(), (solved, coloured, factor.uncolour(coloured))

    found = jax.jit(jax.value_and_grad(measure, has_aux=True))(lower.data)
    (log_det, (solved, coloured, back)), slopes = found
    inverse = np.linalg.inv(dense)
    assert_allclose(log_det, np.linalg.slogdet(dense)[1], rtol=1e-12)
    assert_allclose(solved, inverse @ b, atol=1e-11)
    assert_allclose([coloured @ dense @ coloured, *back], [b @ b, *b], atol=1e-10)
    expected = inverse[lower.row, lower.col] * (1 + (lower.row != lower.col))
    assert_allclose(slopes, expected, atol=1e-11)


@pytest.mark.parametrize("pattern", [series, nested, ragged_panel])
def test_the_work_grows_linearly(pattern):
    small, large = (Ordering.of(matrix_of(*pattern(n)), pattern(n)[1]) for n in (3000, 30_000))
    assert large.cost < 12 * small.cost
