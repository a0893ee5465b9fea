"""Why a model's discrete unknowns cannot be summed out, and where in the user's code."""

from collections.abc import Sequence

from jaxprob.core.display import listing
from jaxprob.debug._labels import line_of
from jaxprob.models.enumeration.axes import LARGEST, MOST_SCANNED, WIDEST, Axes, Obstacle
from jaxprob.models.enumeration.outcomes import MOST_JOINT, Block
from jaxprob.tracing.graph import Graph, Step


def refusal(
    obstacle: Obstacle, blocks: Sequence[Block], graph: Graph, axes: Axes | None
) -> ValueError:
    sites = listing([site for number in obstacle.blocks for site in blocks[number].sites])
    step = obstacle.step or (axes and _where_they_meet(axes, obstacle.blocks))
    where = _place_of(step, graph) if step else ""
    if obstacle.numbers:
        return ValueError(
            f"The discrete unknown in {sites} takes too long to sum out{where}: each of its"
            f" {obstacle.outcomes:,} outcomes scores every row again, which makes"
            f" {obstacle.numbers:,} numbers. The limit is {MOST_SCANNED:,}. Allow fewer outcomes,"
            " such as every tenth row, or score a change point by cumulative sums, as the manual's"
            " page on discrete unknowns shows."
        )
    if obstacle.outcomes:
        return ValueError(
            f"The discrete unknowns in {sites} are too many to sum out{where}: one element there"
            f" depends on {obstacle.outcomes:,} joint outcomes. The limits are {WIDEST:,} where"
            f" several unknowns meet, and {LARGEST:,} for all the elements of an array together."
        )
    return ValueError(
        f"The discrete unknowns in {sites} cannot be summed out, since their elements are"
        f" coupled{where}, and have over {MOST_JOINT:,} joint outcomes. Let each term of the"
        " density depend on one element of a site, as in mean[z] or z[group]. In a site.scan, carry"
        " only the last state. Or observe the site."
    )


def _where_they_meet(axes: Axes, blocks: Sequence[int]) -> Step | None:
    """The first step in which one element depends on two variables of these blocks."""
    plates = {n for n in blocks if axes.variables.blocks[n].size > 1} or {*blocks}
    for step in axes.alignments:
        for node in step.outputs:
            found = (axes.variables.blocks_of(axis.ids) for axis in axes.of(node))
            if sum(not plates.isdisjoint(own.flat) for own in found) > 1:
                return step
    return None


def _place_of(step: Step, graph: Graph) -> str:
    """Densities are scored after the model has run, so their line is that of the user's call."""
    outside = line_of(graph.code.eqns[-1])
    if (line := line_of(step.origin)) != outside:
        return f" by {step.origin.params.get('name', step.name)} at {line}"
    terms = graph.outputs.items()
    site = next(name for name, node in terms if step in graph.needed_for([node]))
    earlier = (x for x in graph.needed_for(step.inputs) if x.outputs[0].is_followed)
    lines = [line for x in earlier if (line := line_of(x.origin)) != outside]
    return f" in the density of {site!r}" + "".join(f", by way of {line}" for line in lines[-1:])
