"""In which order to eliminate the nodes of a sparse symmetric matrix, by a count of operations.

A stage eliminates many banded chains side by side, no two of which touch. Group effects are chains
of one node, and a long series is cut into several. What the stages leave is one dense matrix.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

PADDING = -1

# Costs are in about nanoseconds on a CPU, for a factor, two solves and their gradient.
_STAGE, _STEP, _NODE, _PRODUCT, _SCATTERED = 15_000, 300, 40, 2, 5
_MOST_STAGES = 4  # levels of them. Each costs about half a second to compile
_LEAST_SHARE = 0.1  # of the remaining nodes, that a level eliminates
_WIDEST_CUT = 6  # a wider band has enough work in each step as it is
_SHORTEST_PIECE = 64
_FEW = 4  # nodes in a block, such as coefficients, that may widen a band without being hubs


class Stage(NamedTuple):
    nodes: np.ndarray  # (step, chain)
    opened: np.ndarray  # for each step, the first one whose node touches its own, in any chain
    neighbours: np.ndarray  # (slot, chain): the later nodes that a chain touches

    @property
    def width(self) -> int:
        """The most nodes that wait, touched, while another is eliminated."""
        steps = np.arange(len(self.opened))
        return int((np.cumsum(np.bincount(self.opened, minlength=len(steps))) - steps - 1).max())

    def slots(self) -> np.ndarray:
        """For each step, which of width + 1 its node holds from its opening to its elimination."""
        slots, free, done = np.zeros_like(self.opened), [*range(self.width + 1)], 0
        for step in np.argsort(self.opened, kind="stable").tolist():
            free += slots[done : (done := self.opened[step])].tolist()
            slots[step] = free.pop()
        return slots

    @property
    def cost(self) -> float:
        steps, chains = self.nodes.shape
        return _cost(steps, chains, self.width, len(self.neighbours))


class Ordering(NamedTuple):
    stages: tuple[Stage, ...]
    rest: np.ndarray  # the nodes of the dense matrix

    @classmethod
    def of(cls, pattern: sparse.csr_array, blocks: np.ndarray, most: float = np.inf) -> "Ordering":
        """`blocks` numbers the sets of like nodes. No plan that costs over `most` is sought."""
        best = cls((), nodes := np.arange(len(blocks)))
        graph, done = _without_diagonal(pattern), tuple[Stage, ...]()
        for _ in range(_MOST_STAGES):
            if best.cost < sum(stage.cost for stage in done) + _STAGE:
                break
            levels = [_Level.of(graph, chosen) for chosen in _choices(graph, blocks[nodes])]
            if not levels:
                break
            plans = (cls(done + x.stages_among(nodes), nodes[~x.is_eliminated]) for x in levels)
            best = min(best, *plans, key=lambda plan: plan.cost)
            level = min(levels, key=lambda x: x.cost / x.is_eliminated.sum())
            done += level.stages_among(nodes)
            if sum(stage.cost for stage in done) > min(best.cost, most):
                break
            graph, nodes = level.remainder(graph), nodes[~level.is_eliminated]
            if graph.nnz > len(nodes) ** 2 / 4:
                break
        return best

    @property
    def cost(self) -> float:
        size = len(self.rest)
        return sum(stage.cost for stage in self.stages) + size**2 * (12 + size / 12)


def _cost(steps: int, chains: int, width: int, slots: int) -> float:
    in_loop = _NODE + _PRODUCT * ((width + 1) * (width + 1 + slots) + slots**2 / 2)
    per_chain = (
        steps * (in_loop if width else _PRODUCT * (1 + slots))
        + _SCATTERED * slots * (slots + 3) / 2
    )
    return _STAGE + _STEP * steps + chains * per_chain


def _without_diagonal(matrix: sparse.sparray) -> sparse.csr_array:
    entries = sparse.coo_array(matrix)
    is_edge = entries.row != entries.col
    places = entries.row[is_edge], entries.col[is_edge]
    return sparse.csr_array((np.ones(is_edge.sum(), bool), places), entries.shape)


def _choices(graph: sparse.csr_array, blocks: np.ndarray) -> Iterator[np.ndarray]:
    """Sets of nodes to eliminate: each large block, and all the nodes that are no hubs."""
    degrees, seen = np.diff(graph.indptr), set[bytes]()
    if not len(degrees):
        return
    typical = np.median(degrees)
    is_usual = degrees <= 4 * typical + 8
    by_degree = degrees <= typical, is_usual, is_usual & (np.bincount(blocks)[blocks] > _FEW)
    for chosen in (*(blocks == block for block in np.unique(blocks)), *by_degree):
        if chosen.mean() >= _LEAST_SHARE and chosen.tobytes() not in seen:
            seen.add(chosen.tobytes())
            yield chosen


class _Level(NamedTuple):
    """The connected components of some nodes, as chains."""

    is_eliminated: np.ndarray
    touches: sparse.csr_array  # (chain, node)
    stages: list[Stage]

    @classmethod
    def of(cls, graph: sparse.csr_array, chosen: np.ndarray) -> "_Level":
        chains = _Chains.of(graph, np.flatnonzero(chosen))
        if (is_cut := chains.separators()).any():
            chains = chains.without(is_cut)
        is_eliminated = np.zeros(len(chosen), bool)
        is_eliminated[chains.nodes] = True
        members = np.ones(len(chains.nodes), bool), (chains.numbers, chains.nodes)
        reached = sparse.csr_array(members, (len(chains.widths), len(chosen))) @ graph
        touches = sparse.csr_array(reached.multiply(~is_eliminated))
        touches.eliminate_zeros()
        stages = [chains.stage(own, touches) for own in chains.of_like_cost(touches)]
        return cls(is_eliminated, touches, stages)

    @property
    def cost(self) -> float:
        return sum(stage.cost for stage in self.stages)

    def stages_among(self, names: np.ndarray) -> tuple[Stage, ...]:
        """With each node under its number in the whole matrix."""
        names = np.append(names, PADDING)
        return tuple(Stage(names[x.nodes], x.opened, names[x.neighbours]) for x in self.stages)

    def remainder(self, graph: sparse.csr_array) -> sparse.csr_array:
        """All the nodes that one chain touches become neighbours."""
        kept = np.flatnonzero(~self.is_eliminated)
        touches = self.touches[:, kept]
        return _without_diagonal(graph[kept][:, kept] + touches.T @ touches)


class _Chains(NamedTuple):
    nodes: np.ndarray  # chain after chain, each in its order
    numbers: np.ndarray  # of each node's chain
    lags: np.ndarray  # how far back in its chain each node's first neighbour is

    @classmethod
    def of(cls, graph: sparse.csr_array, nodes: np.ndarray) -> "_Chains":
        inner = graph[nodes][:, nodes]
        _, numbers = csgraph.connected_components(inner, directed=False)
        order = csgraph.reverse_cuthill_mckee(inner, symmetric_mode=True)
        order = order[np.argsort(numbers[order], kind="stable")]
        position, edges, lags = np.argsort(order), inner.tocoo(), np.zeros(len(nodes), int)
        np.maximum.at(lags, position[edges.row], position[edges.row] - position[edges.col])
        return cls(nodes[order], numbers[order], lags)

    @property
    def widths(self) -> np.ndarray:
        """Of each chain's band."""
        return np.maximum.reduceat(self.lags, np.cumsum(self.lengths) - self.lengths)

    @property
    def lengths(self) -> np.ndarray:
        return np.bincount(self.numbers)

    @property
    def steps(self) -> np.ndarray:
        """Of each node, in its chain."""
        return np.arange(len(self.nodes)) - (np.cumsum(self.lengths) - self.lengths)[self.numbers]

    def separators(self) -> np.ndarray:
        """The nodes that cut a long and narrow chain into pieces, which a CPU takes together."""
        lengths, widths = self.lengths[self.numbers], self.widths[self.numbers]
        spacing = max(2 * math.isqrt(len(self.nodes)), _SHORTEST_PIECE)
        is_long = (lengths >= 2 * spacing) & (widths <= _WIDEST_CUT)
        return is_long & (self.steps % spacing >= spacing - widths)

    def without(self, is_cut: np.ndarray) -> "_Chains":
        begins = (self.steps == 0) | np.roll(is_cut, 1)
        numbers = np.cumsum(begins[~is_cut]) - 1
        pieces = _Chains(self.nodes[~is_cut], numbers, self.lags[~is_cut])
        return pieces._replace(lags=np.minimum(pieces.lags, pieces.steps))

    def of_like_cost(self, touches: sparse.csr_array) -> list[np.ndarray]:
        """Sets of chains. A stage pads each to its largest, so that must cost less than a stage."""
        sizes = np.stack([self.lengths, self.widths, np.diff(touches.indptr)])

        def cost(chains: np.ndarray) -> float:
            steps, width, slots = sizes[:, chains].max(1).tolist()
            return _cost(steps, len(chains), width, slots)

        own = sizes[0] * (sizes[1] + 1 + sizes[2]) ** 2
        classes = np.log(own.max() / own) // np.log(3)
        found = [np.flatnonzero(classes == 0)]
        for number in np.unique(classes)[1:]:
            chains = np.flatnonzero(classes == number)
            joined = np.concatenate([found[-1], chains])
            if cost(joined) <= 1.2 * (cost(found[-1]) + cost(chains)):
                found[-1] = np.sort(joined)
            else:
                found.append(chains)
        return found

    def stage(self, chains: np.ndarray, touches: sparse.csr_array) -> Stage:
        is_own = np.isin(self.numbers, chains)
        nodes = np.full((self.lengths[chains].max(), len(chains)), PADDING)
        columns = np.searchsorted(chains, self.numbers[is_own])
        nodes[self.steps[is_own], columns] = self.nodes[is_own]
        own = touches[chains]
        own.sort_indices()
        counts = np.diff(own.indptr)
        neighbours = np.full((len(chains), counts.max()), PADDING)
        neighbours[np.arange(counts.max()) < counts[:, None]] = own.indices
        opened = np.arange(len(nodes))
        np.minimum.at(opened, self.steps[is_own], (self.steps - self.lags)[is_own])
        return Stage(nodes, opened, neighbours.T)
