"""A run is pickled through the saved format, so that a pickle names none of its records."""

from typing import Any

import numpy as np

from jaxprob.core.host import on_host
from jaxprob.mcmc._integrator import Info
from jaxprob.results.posterior import if_picklable
from jaxprob.sampling.files import format
from jaxprob.sampling.files.format import SavedRun
from jaxprob.sampling.plan import Plan
from jaxprob.sampling.state import Draws, RunState
from jaxprob.targets.target import Target


def fields_of(saved: SavedRun, target: Target | None) -> dict[str, Any]:
    target = if_picklable(target)
    contents = format.encode(saved._replace(draws=None))
    return {"contents": contents, "draws": on_host(saved.draws), "target": target}


def read(fields: dict[str, Any]) -> tuple[SavedRun, Target | None]:
    if "contents" in fields:
        return format.decode(*fields["contents"])._replace(draws=fields["draws"]), fields["target"]
    # The first release pickled a run's own fields.
    stats = {"tree_depth": np.zeros(fields["stats"]["lp"].shape, np.int32)} | fields["stats"]
    info = Info(*(stats[name] for name in Info._fields))
    kept = (Draws(fields["_positions"], stats["lp"], stats["step_size"], info),)
    chains, transitions = fields["_chains"], fields["_transitions"]
    state = RunState(chains, fields["_unreported"], 0, transitions, kept, fields["_interrupted"])
    key = fields["_key_words"], fields["_generator"]
    plan = Plan(fields["_algorithm"], *key, fields["_thin"], state.num_draws)
    plan = plan.replace(effort=format.released_effort(state.num_chains))
    target = fields["_target"] and fields["_target"]._as_target()
    return SavedRun(plan, fields["_packing"], (), state, fields["draws"]), target
