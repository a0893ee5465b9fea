"""Relabellings: permutations of components or hidden states that leave a density unchanged.

Nothing is assumed from a family. Every set of axes of one length is tried, and one counts only if
permuting it changes neither the density nor any observation's own term.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import optimize
from scipy.sparse import csgraph

from jaxprob.models.trace import Factor, Variable
from jaxprob.multimodal.rows import over_rows
from jaxprob.targets.target import Sites, Target

_MOST_COMPONENTS = 32
_MOST_AXES = 10  # of one length, all of whose subsets are tried
_TRIALS = 3  # points at which a permutation is checked
_LEAST_MOVE = 4  # standard deviations, by which it must move a peak

Values = dict[str, np.ndarray]  # by site, with a leading axis of points


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Symmetry:
    axes: tuple[tuple[str, int], ...]  # the sites and axes that are permuted together
    mirrored: tuple[str, ...]  # scalars, such as the share of one of two, whose z changes its sign
    classes: tuple[int, ...]  # components of one class can change places

    @property
    def log_order(self) -> float:
        return sum(math.lgamma(count + 1) for count in np.bincount(self.classes))

    def features(self, values: Values) -> np.ndarray:
        """What describes each component, with the shape (point, component, feature)."""
        parts = []
        for site, own in itertools.groupby(self.axes, lambda pair: pair[0]):
            axes = [1 + axis for _, axis in own]
            x = np.moveaxis(values[site], axes, range(1, len(axes) + 1))
            x = np.einsum(f"p{'c' * len(axes)}...->pc...", x)  # of a matrix, the diagonal
            parts.append(x.reshape(*x.shape[:2], -1))
        return np.concatenate(parts, -1).astype(float)


class Labelling(NamedTuple):
    """The order of components that lies nearest to a pivot."""

    symmetry: Symmetry
    pivot: np.ndarray  # (component, feature)
    spread: np.ndarray

    @classmethod
    def of(cls, symmetry: Symmetry, values: Values) -> Self:
        features = symmetry.features(values)
        spread = features.std(0)
        # Features that are constant, or that all but vanish in one component, must not decide.
        return cls(symmetry, np.median(features, 0), spread + 0.1 * spread.mean(0) + 1e-30)

    def orders(self, values: Values) -> np.ndarray:
        """For each point, the component that is to take each place."""
        features, classes = self.symmetry.features(values), np.array(self.symmetry.classes)
        distances = (features[:, None] - self.pivot[:, None]) / self.spread[:, None]
        costs = np.nan_to_num((distances**2).sum(-1)).clip(max=1e30)
        costs = np.where(classes[:, None] == classes, costs, np.inf)
        orders = costs.argmin(-1)
        for i in np.flatnonzero((orders != np.arange(len(classes))).any(1)):
            orders[i] = optimize.linear_sum_assignment(costs[i])[1]
        return orders


class Relabeller(NamedTuple):
    """Moves a target's flat positions between labellings. It compiles on first use."""

    target: Target
    constrain: Callable[[np.ndarray], Values]
    unconstrain: Callable[[Values], np.ndarray]

    @classmethod
    def of(cls, target: Target) -> Self:
        return cls(target, over_rows(_values_at, target), over_rows(_position_of, target))

    def fold(self, labellings: tuple[Labelling, ...], positions: np.ndarray) -> np.ndarray:
        """In the pivots' labelling. Points that are in it already keep every digit."""
        positions = positions.astype(self.target.dtype)
        for labelling in labellings:
            orders = labelling.orders(self.constrain(positions))
            if (moves := (orders != np.arange(orders.shape[1])).any(1)).any():
                moved = self.permute(labelling.symmetry, positions[moves], orders[moves])
                positions[moves] = np.where(np.isfinite(moved), moved, positions[moves])
        return positions

    def is_folded(self, labellings: tuple[Labelling, ...], positions: np.ndarray) -> np.ndarray:
        flags = np.ones(len(positions), bool)
        for labelling in labellings:
            orders = labelling.orders(self.constrain(positions))
            flags &= (orders == np.arange(orders.shape[1])).all(1)
        return flags

    def permute(self, symmetry: Symmetry, positions: np.ndarray, orders: np.ndarray) -> np.ndarray:
        packing = self.target.packing
        is_mirrored = np.repeat(
            [name in symmetry.mirrored for name in packing.names], packing.sizes
        )
        values = self.constrain(np.where(is_mirrored & (orders[:, :1] != 0), -positions, positions))
        for site, axis in symmetry.axes:
            others = [1 + other for other in range(values[site].ndim - 1) if other != axis]
            values[site] = np.take_along_axis(
                values[site], np.expand_dims(orders, others), 1 + axis
            )
        return self.unconstrain(values)

    def find(self, cloud: np.ndarray) -> tuple[Labelling, ...]:
        """The symmetries that carry a mode elsewhere, each pivoted on these draws of it."""
        if self.target.naming.structure is not None:  # only a model has components
            return ()
        cloud = cloud.astype(self.target.dtype)
        values, terms = self.constrain(cloud), over_rows(_terms_at, self.target)
        trials, found = cloud[:_TRIALS], list[Symmetry]()
        before = terms(trials)

        def holds(symmetry: Symmetry, i: int, j: int) -> bool:
            order = np.arange(len(symmetry.classes))
            order[[i, j]] = j, i
            after = terms(self.permute(symmetry, trials, np.tile(order, (_TRIALS, 1))))
            eps = np.finfo(after.dtype).eps
            allowed = eps**0.5 * (10 + abs(before - before.mean(0))) + 30 * eps * abs(before)
            return before.shape[1] > 1 and bool((abs(after - before) <= allowed).all())

        for symmetry in _candidates(values):
            if any(set(symmetry.axes) & set(other.axes) for other in found):
                continue
            count = len(symmetry.classes)
            links = np.zeros((count, count), bool)
            for i, j in itertools.combinations(range(count), 2):
                # In a long axis, neighbours alone are tried.
                links[i, j] = (j == i + 1 or count <= 4) and holds(symmetry, i, j)
                if i >= 2 and not links.any():
                    break
            classes = csgraph.connected_components(links, directed=False)[1]
            symmetry = dataclasses.replace(symmetry, classes=tuple(classes.tolist()))
            if links.any() and _separates(Labelling.of(symmetry, values)):
                found.append(symmetry)
        return tuple(Labelling.of(symmetry, values) for symmetry in found)


def log_labellings(labellings: tuple[Labelling, ...]) -> float:
    return sum(labelling.symmetry.log_order for labelling in labellings)


def _candidates(values: Values) -> Iterator[Symmetry]:
    """The smallest sets first, so that sites which play no part are left out."""
    lengths = {(n, i): size for n, x in values.items() for i, size in enumerate(x.shape[1:])}
    scalars = [name for name, x in values.items() if x[0].size == 1]
    for count in sorted(set(lengths.values()) & set(range(2, _MOST_COMPONENTS + 1))):
        axes = [axis for axis, length in lengths.items() if length == count][:_MOST_AXES]
        mirrors = [(), *((name,) for name in scalars[:_MOST_AXES] if count == 2)]
        for size in range(1, len(axes) + 1):
            for chosen, mirrored in itertools.product(itertools.combinations(axes, size), mirrors):
                yield Symmetry(chosen, mirrored, (0,) * count)


def _separates(labelling: Labelling) -> bool:
    """Exchangeable effects that the data does not tell apart stay as they are drawn."""
    pivot, spread, classes = labelling.pivot, labelling.spread, np.array(labelling.symmetry.classes)
    distances = np.linalg.norm((pivot[:, None] - pivot) / spread, axis=-1)
    return bool((distances[classes[:, None] == classes] > _LEAST_MOVE / 2).any())


def _values_at(target: Target, position: Array) -> Sites:
    trace = target.run(target.packing.unpack(position))
    return {name: trace[name].value for name in target.packing.names}


def _position_of(target: Target, values: Sites) -> Array:
    return target.packing.pack(target.unconstrain(values))


def _terms_at(target: Target, position: Array) -> Array:
    """The log density, and then each observation's term. Summed sites leave only the total."""
    terms = [total := target.log_density(position)]
    if target.summation is not None:
        return jnp.stack([total, total])
    for entry in target.run(target.packing.unpack(position)).values():
        if isinstance(entry, Variable) and entry.observed:
            terms.append(entry.log_prob())
        elif isinstance(entry, Factor):
            terms.append(entry.value)
    return jnp.concatenate([term.ravel() for term in terms], dtype=total.dtype)
