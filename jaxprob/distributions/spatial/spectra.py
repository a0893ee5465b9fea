"""What the normalising constants need of a graph. It is worked out once, on the host.

W is the adjacency matrix, and D has the degrees on its diagonal. A model is traced many times, so
the results for the last few graphs are kept.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.sparse import csgraph, linalg

from jaxprob.core.frozen import Frozen

_MOST_DENSE = 2000  # nodes, whose eigenvalues take about a second
_NUM_FACTORS, _NUM_CANDIDATES = 64, 1000
_COLUMNS_AT_ONCE = 256

_remembered = functools.lru_cache(maxsize=8)


class Spectrum(NamedTuple):
    """log det(I - a D^-1 W) = sum(weights * log(1 - a * values)), for -1 < a < 1."""

    values: np.ndarray
    weights: np.ndarray


@_remembered
def components(edges: Frozen, size: int) -> Frozen:
    """For each node, the number of its connected component."""
    return Frozen(csgraph.connected_components(_adjacency(edges, size), directed=False)[1])


@_remembered
def spectrum(edges: Frozen, size: int) -> Spectrum:
    adjacency = _adjacency(edges, size)
    scaling = sparse.diags_array(adjacency.sum(1).clip(1) ** -0.5)
    symmetric = scaling @ adjacency @ scaling
    if size > _MOST_DENSE:
        return _fitted_spectrum(symmetric)
    return Spectrum(np.linalg.eigvalsh(symmetric.toarray()).clip(-1, 1), np.ones(size))


def _fitted_spectrum(symmetric: sparse.sparray) -> Spectrum:
    """A few values with positive weights, which give the determinants of some sparse factors.

    All eigenvalues would take time cubic in the nodes. The log determinant is so smooth in
    artanh(a) that a fit at 64 points holds between them too.
    """
    size = symmetric.shape[0]
    # No eigenvalue but 1 and -1 themselves is nearer to those than 1 / (nodes * sum of degrees).
    reach = np.log(2.0 * size * max(symmetric.nnz, 1)) / 2

    def spread(count: int) -> np.ndarray:
        return np.tanh(2 * np.sinh(np.linspace(-1, 1, count) * np.arcsinh(reach / 2)))

    points, values = spread(_NUM_FACTORS), np.array([-1, *spread(_NUM_CANDIDATES), 1])
    exact = [_log_det(sparse.eye_array(size) - a * symmetric) for a in points]
    weights, _ = optimize.nnls(np.log1p(-np.outer(points, values)), exact, maxiter=100_000)
    return Spectrum(values[weights > 0], weights[weights > 0])


@_remembered
def log_pseudo_det(edges: Frozen, size: int) -> float:
    """The log product of the eigenvalues of D - W that are not 0, by Kirchhoff's theorem."""
    sizes = np.bincount(components(edges, size).array)
    return float(_log_det(_grounded(edges, size)) + np.log(sizes).sum())


@_remembered
def pseudo_inverse_diagonal(edges: Frozen, size: int) -> np.ndarray:
    """That of D - W, from the inverse G of its grounded form by centring G's rows and columns."""
    parts, factor = components(edges, size).array, _factored(_grounded(edges, size))
    starts = range(0, size, _COLUMNS_AT_ONCE)
    blocks = (np.eye(size, min(_COLUMNS_AT_ONCE, size - start), -start) for start in starts)
    pieces = zip(blocks, starts, strict=True)
    diagonal = np.concatenate([factor.solve(block).diagonal(-start) for block, start in pieces])
    sizes = np.bincount(parts)[parts]
    row_means = factor.solve(1 / sizes)
    return diagonal - 2 * row_means + np.bincount(parts, row_means)[parts] / sizes


def _adjacency(edges: Frozen, size: int) -> sparse.sparray:
    upper = sparse.coo_array((np.ones(len(edges.array)), tuple(edges.array.T)), (size, size))
    return (upper + upper.T).tocsr()


def _grounded(edges: Frozen, size: int) -> sparse.sparray:
    """D - W, with 1 added at one node of each component. Its determinant counts spanning trees."""
    adjacency = _adjacency(edges, size)
    diagonal = adjacency.sum(1)
    diagonal[np.unique(components(edges, size).array, return_index=True)[1]] += 1
    return sparse.diags_array(diagonal) - adjacency


def _factored(definite: sparse.sparray) -> linalg.SuperLU:
    symmetric = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    return linalg.splu(definite.tocsc(), "MMD_AT_PLUS_A", **symmetric)


def _log_det(definite: sparse.sparray) -> float:
    return np.log(_factored(definite).U.diagonal()).sum()
