"""Find the smallest variables with which a model can be summed.

Each element starts as a variable. Where that meets an obstacle, the elements along some axes of a
site become one variable, or two sites share theirs, up to a limit on the joint outcomes.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxprob.models.enumeration.axes import Axes, Obstacle
from jaxprob.models.enumeration.elimination import Scheme
from jaxprob.models.enumeration.outcomes import MOST_JOINT, Block, Cut, Domain
from jaxprob.models.enumeration.refusals import refusal
from jaxprob.models.enumeration.variables import Resolver, Variables
from jaxprob.tracing.graph import Graph, Node

Blocks = tuple[Block, ...]


class _Traced(Exception):
    """The data that a check needs has no numbers."""


def find_scheme(domains: Sequence[Domain], trace: Callable[[Blocks], Graph]) -> Scheme:
    """One that is sure to hold if there is any, and else one that is checked as the model runs."""
    cuts = {domain.site: list(domain.cuts()) for domain in domains}
    blocks = tuple(Block((own[0],)) for own in cuts.values())
    unproven: list[Scheme] = []
    errors: list[ValueError] = []
    while True:
        obstacles = []
        for reuses in True, False:
            graph, axes = trace(blocks), None
            try:
                axes = Axes(graph, Variables(blocks), reuses)
                _check_data(scheme := Scheme.of(axes))
                return scheme
            except _Traced:
                unproven.append(scheme)
                obstacles.append(Obstacle(_checked_blocks(scheme), None))
            except Obstacle as obstacle:
                obstacles.append(obstacle)
        if not errors and not unproven:
            telling = obstacles[0] if obstacles[1].outcomes else obstacles[1]
            errors.append(refusal(telling, blocks, graph, axes))
        involved = [blocks[n] for n in sorted({n for x in obstacles for n in x.blocks})]
        remedy = min(_remedies(involved, cuts), key=lambda new: new[0].num_outcomes, default=None)
        if remedy is None:
            if unproven:
                return unproven[0]
            raise errors[0]
        replaced = {site for block in remedy for site in block.sites}
        blocks = (*(block for block in blocks if replaced.isdisjoint(block.sites)), *remedy)


def _remedies(blocks: Sequence[Block], cuts: dict[str, list[Cut]]) -> Iterator[Blocks]:
    """Each is a larger block, and what is left of those that it came from."""
    plates = [block for block in blocks if block.size > 1]
    for a, b in itertools.combinations(plates, 2):
        if a.shape == b.shape and a.num_outcomes * b.num_outcomes <= MOST_JOINT:
            yield (Block(a.cuts + b.cuts),)
    for block in plates:
        for cut in block.cuts:
            own = cuts[cut.domain.site]
            for larger in own[own.index(cut) + 1 :][:1]:
                yield Block((larger,)), *(Block((x,)) for x in block.cuts if x != cut)


def _check_data(scheme: Scheme) -> None:
    def value_of(node: Node) -> np.ndarray:
        if (numbers := scheme.axes.graph.numbers(node)) is None:
            raise _Traced
        return numbers

    resolve = Resolver(scheme.axes.variables, value_of, np)
    if not all(check(resolve) for removal in scheme.order.removals for check in removal.checks):
        raise Obstacle(_checked_blocks(scheme), None)


def _checked_blocks(scheme: Scheme) -> list[int]:
    block_of, checked = (
        scheme.axes.variables.block_of,
        [x for x in scheme.order.removals if x.checks],
    )
    return sorted({n for x in checked for n in (x.block, *map(block_of, x.parents))})
