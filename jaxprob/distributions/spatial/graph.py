"""An undirected graph from a user's list of edges, and what its families do with it."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.sparse.linalg import cg

from jaxprob.core import labels as labelling
from jaxprob.core.arrays import Shape, is_traced
from jaxprob.core.display import listing
from jaxprob.core.frozen import Frozen
from jaxprob.core.inputs import NeedsValues, as_count, describe_first
from jaxprob.core.labels import Labels
from jaxprob.distributions.distribution import Distribution
from jaxprob.special import triangular


class OnAGraph(Distribution):
    """A family whose last two fields are `edges` and `nodes`, both static.

    Once it is built, `nodes` is their number, and `edges` has each pair once, by those numbers.
    """

    _is_symmetric = True

    def __post_init__(self) -> None:
        family, fields = type(self).__name__, vars(self)
        labels = _labels_of(fields["nodes"], f"{family}'s nodes")
        size = as_count(fields["nodes"] if labels is None else len(labels), f"{family}'s nodes")
        edges = _read_edges(fields["edges"], size, labels, f"{family}'s edges")
        fields.update(edges=edges, nodes=size)
        super().__post_init__()

    @property
    def event_shape(self) -> Shape:
        return (self._size,)

    @property
    def _size(self) -> int:
        return vars(self)["nodes"]

    @property
    def _pairs(self) -> np.ndarray:
        return vars(self)["edges"].array

    @property
    def _degrees(self) -> np.ndarray:
        return np.bincount(self._pairs.ravel(), minlength=self._size)

    def _at_ends(self, x: Array) -> tuple[Array, Array]:
        """The values at the first node of each edge, and at the second."""
        return x[..., self._pairs[:, 0]], x[..., self._pairs[:, 1]]

    def _onto_nodes(self, at_first: Array, at_second: Array) -> Array:
        """For each node, the sum of what its edges hold for it."""
        zeros = jnp.zeros((*at_first.shape[:-1], self._size), at_first.dtype)
        first, second = self._pairs.T
        return zeros.at[..., first].add(at_first).at[..., second].add(at_second)

    def _on_islands(self, x: Array) -> Array:
        return jnp.where(self._degrees == 0, x, 0)

    def _solve(self, times_precision: Callable[[Array], Array], target: Array) -> Array:
        """By conjugate gradients, each step of which is linear in the edges. NaN if they fail."""
        eps, diagonal = jnp.finfo(target.dtype).eps, self._degrees.clip(1).astype(target.dtype)
        most_steps = 20 * self._size + 100
        if jax.sharding.get_abstract_mesh().manual_axes:  # JAX's solvers fail inside shard_map
            root = triangular.cholesky(
                jax.vmap(times_precision)(jnp.eye(self._size, dtype=target.dtype))
            )
            return triangular.solve(root, triangular.solve(root, target[:, None]), True)[:, 0]
        x, _ = cg(times_precision, target, tol=eps, maxiter=most_steps, M=lambda r: r / diagonal)
        miss, scale = jax.lax.stop_gradient((times_precision(x) - target, diagonal * x))
        is_solved = jnp.linalg.norm(miss) <= np.sqrt(eps) * jnp.linalg.norm(scale)
        return x * jnp.where(is_solved, 1, jnp.nan)


def _labels_of(nodes: Any, what: str) -> Labels | None:
    """Of `jp.groups`, or of a list of them. None if the nodes are only counted."""
    if hasattr(nodes, "labels"):
        return nodes.labels
    if not np.iterable(nodes):
        return None
    if is_traced(nodes):
        raise TypeError(f"{what} are traced. Give their number, or a jp.groups.")
    labels = tuple(nodes.tolist() if isinstance(nodes, Array) else nodes)
    if len(set(labels)) < len(labels):
        raise ValueError(f"{what} must differ, but repeat a label. For a column, use jp.groups.")
    return labels


def _read_edges(edges: Any, size: int, labels: Labels | None, what: str) -> Frozen:
    pairs = _as_pairs(edges, what)
    codes = _numbered(pairs, size, what) if labels is None else _matched(pairs, labels, what)
    if (loops := codes[:, 0] == codes[:, 1]).any():
        raise ValueError(
            f"{what} must join two different nodes, but have {describe_first(pairs, loops, 1)}."
            " Drop those rows."
        )
    keys = np.unique(codes.min(1) * size + codes.max(1))
    return Frozen(np.stack(np.divmod(keys, size), 1).astype(np.int32))


def _as_pairs(edges: Any, what: str) -> np.ndarray:
    if getattr(edges, "shape", None) == (0,):  # an empty list, which a model has traced
        return np.zeros((0, 2), int)
    if is_traced(edges) or _is_in_a_model(edges):
        raise NeedsValues(
            f"{what} are traced, but must be concrete, since the graph decides shapes. Give them to"
            " the model as one argument of shape (edges, 2), outside jit, and pass that on"
            " unchanged. Or close over a NumPy array.",
            edges,
        )
    if isinstance(edges, Mapping):  # of two columns
        edges = list(zip(*edges.values(), strict=True))
    pairs = edges.array if isinstance(edges, Frozen) else np.asarray(edges)
    if pairs.size == 0:
        return np.zeros((0, 2), int)
    if pairs.shape[1:] != (2,):
        raise ValueError(
            f"{what} must have one row for each pair of neighbours, but have shape {pairs.shape}."
            " From an adjacency matrix, they are np.argwhere(matrix)."
        )
    return pairs


def _is_in_a_model(edges: Any) -> bool:
    """Whether it is a table whose labels a model has left out of its arguments."""
    columns = edges.values() if isinstance(edges, dict) else [edges]
    return any(hasattr(type(x), "_lacks_labels") for x in columns)


def _numbered(pairs: np.ndarray, size: int, what: str) -> np.ndarray:
    if pairs.dtype.kind not in "iuf":
        raise TypeError(
            f"{what} hold labels, such as {pairs[0].tolist()}, but the nodes are only counted. Give"
            " the nodes as jp.groups, or as a list of their labels."
        )
    if (bad := ~((pairs >= 0) & (pairs < size) & (pairs == np.floor(pairs))).all(1)).any():
        raise ValueError(
            f"{what} must number the {size} nodes from 0 to {size - 1}, but have"
            f" {describe_first(pairs, bad, 1)}. For other numbers, give the nodes as jp.groups."
        )
    return pairs.astype(np.int64)


def _matched(pairs: np.ndarray, labels: Labels, what: str) -> np.ndarray:
    codes = labelling.places(pairs.flat, labels).reshape(-1, 2)
    if (codes < 0).any():
        unknown = dict.fromkeys(map(labelling.text, pairs[codes < 0]))
        raise ValueError(
            f"{what} name {listing(unknown)}, but the nodes are"
            f" {listing(map(labelling.text, labels))}. For a node that has no rows, make the column"
            " categorical, with every node among its categories."
        )
    return codes.astype(np.int64)
