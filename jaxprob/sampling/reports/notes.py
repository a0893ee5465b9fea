"""What a run did beyond one pass, in words."""

import math
from collections.abc import Iterator

from jaxprob.core.display import listing
from jaxprob.multimodal.symmetry import Labelling
from jaxprob.sampling.atlas import Shares
from jaxprob.sampling.plan import Plan, Remedy
from jaxprob.sampling.state import RunState

_MOST_SHOWN = 6  # weights


def describe_effort(plan: Plan, state: RunState) -> Iterator[str]:
    remedies = plan.effort.remedies
    if plan.is_widened:
        yield "It sampled in float64, since float32 has too few digits for this density."
    if state.ladder is not None:
        yield (
            f"It tempered with {len(state.ladder.powers)} rungs, over which the chains made"
            f" {int(state.ladder.round_trips)} round trips."
        )
    if state.atlas is not None:
        yield from map(_describe_labelling, state.atlas.labellings)
        if state.atlas.regions is not None:
            yield _describe_shares(state.atlas.read(state.all_draws().position)[1])
    if Remedy.RETUNE in remedies:
        yield "It tuned again, for longer, since the first warm-up had not been enough."
    if count := remedies.count(Remedy.SHRINK):
        yield f"It divided the step size by {2**count}, since some transitions had diverged."
    if Remedy.SPLIT in remedies:
        yield "It took adaptive steps, since some transitions still diverged."
    if Remedy.THIN in remedies:
        yield f"It ran longer and kept 1 transition in {plan.thin}, since the chains mix slowly."


def _describe_labelling(labelling: Labelling) -> str:
    symmetry = labelling.symmetry
    sites = listing(dict.fromkeys(site for site, _ in symmetry.axes))
    count = round(math.exp(symmetry.log_order))
    return f"The components of {sites} have {count:,} labellings, and the draws come in one."


def _describe_shares(shares: Shares) -> str:
    pairs = sorted((pair for pair in zip(*shares, strict=True) if pair[0] > 0), reverse=True)
    shown = ", ".join(f"{weight:.3f} +- {error:.3f}" for weight, error in pairs[:_MOST_SHOWN])
    more = ", ..." if len(pairs) > _MOST_SHOWN else ""
    return f"The draws come from {len(pairs)} modes, with the weights {shown}{more}."
