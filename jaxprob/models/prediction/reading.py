"""New data, read as the fit read its own: by its columns, its categories and its statistics."""

from collections.abc import Collection, Mapping

import numpy as np

from jaxprob.core import labels as labelling
from jaxprob.core.arrays import AnyArray, to_device
from jaxprob.core.columns import Names
from jaxprob.core.display import listing
from jaxprob.core.inputs import as_data
from jaxprob.models import narrowing
from jaxprob.models.data import alignment
from jaxprob.models.data.arguments import Arguments
from jaxprob.models.data.tags import Tags
from jaxprob.models.graph import ModelGraph
from jaxprob.models.memory import Memory, digest_of, is_other
from jaxprob.models.model import Model
from jaxprob.models.observations import Observation
from jaxprob.models.outline import Outline
from jaxprob.models.precomputed import recipes_in
from jaxprob.models.protocol import Rule
from jaxprob.models.provenance import PICK, Provenance
from jaxprob.models.rewriting.intervention import Intervention
from jaxprob.models.rows import origins_of
from jaxprob.models.statistics import Statistics
from jaxprob.tracing.graph import Node


def by_name(model: Model, memory: Memory) -> Model:
    """With the fit's columns in the fit's order, and its categories' codes."""
    arguments = _with_categories(_with_columns(model.arguments, memory), memory)
    observed = {name: _observation(name, x, memory) for name, x in model.observed.items()}
    rules = {name: _rule(name, x, memory) for name, x in model._rules.items()}
    return model._with(arguments=arguments, observed=observed, _rules=rules)


def has_other_rows(model: Model, memory: Memory) -> bool:
    arrays = model.arguments.by_name
    return any(
        is_other(old, digest_of(arrays[name]))
        for name, old in memory.layout.digests
        if name in arrays
    )


def with_statistics(model: Model, outline: Outline, memory: Memory, is_new: bool) -> Model:
    """With the fit's value of each statistic of its rows that feeds a site."""
    rows = origins_of(dict(memory.layout.rows))
    if not rows:
        return model
    written = model._as_written()
    graph = written._graph(outline if written is model else written._outline())
    found = Statistics(Provenance.of(graph), rows)
    used = graph.used_by(outline.of_kind("unknown", "observed", "factor"))
    for tangle in found.tangles(used) if is_new else ():
        raise ValueError(
            f"The model {tangle}, which gives each row a value that depends on the other rows. So"
            " the fit does not apply to new ones. Compute that feature outside the model, by the"
            " fitted rows, and pass it in. To compute it afresh, pass dict(run.draws)."
        )
    known = memory.statistics or {}
    for name, node in found.feeding([*used, *graph.required]).items():
        _require_remembered(name, node, known)
    missing = sorted(known.keys() - found.by_name.keys())
    if missing and (count := _misleading_count(graph, model, memory)):
        kind = missing[0].rpartition(" (")[0]
        raise ValueError(
            f"The fit has a statistic of its rows, {kind}, which cannot be told from the rows"
            f" themselves where there are just {count}. Give the model more rows, or compute the"
            " statistic outside and pass it in."
        )
    values = {name: x for name, x in known.items() if name in found.by_name and x is not None}
    if not values:
        return model

    recipes, fixed = recipes_in(graph), {found.by_name[name]: x for name, x in values.items()}
    widened = {}
    if all(isinstance(x, np.ndarray) for x in fixed.values()):
        was_wide = any(x.dtype != node.aval.dtype for node, x in fixed.items())
        wide = narrowing.at_risk(model.arguments, was_wide)
        widened = narrowing.in_64_bits(graph, wide, model._constants_in_64_bits, fixed)
    narrow = {recipes[node]: to_device(x, node.aval.dtype) for node, x in fixed.items()}
    # What was worked out when the model was built may rest on the new rows' own statistics.
    built = model._precomputed or {}
    own = {r: built[r] for x, r in recipes.items() if r in built and not _rests_on(graph, x, fixed)}
    return model._with(_precomputed=own | narrow | widened)


def _rests_on(graph: ModelGraph, node: Node, others: Collection[Node]) -> bool:
    return any(x in others for step in graph.needed_for([node]) for x in step.outputs)


def _require_remembered(name: str, node: Node, known: Mapping[str, AnyArray | None]) -> None:
    kind = name.rpartition(" (")[0]
    if name not in known:
        if kind.startswith(f"{PICK} of") and not any(x.startswith(kind) for x in known):
            return  # all but one of two rows, which looks like an element
        raise ValueError(
            f"The model computes a statistic of its rows, {kind}, that the fit does not have. Use"
            " the function that was fitted, or compute the statistic outside and pass it in."
        )
    if (value := known[name]) is None:
        raise ValueError(
            f"The model computes a statistic of its rows, {kind}, whose fitted value these draws"
            " lost when they left jit or vmap. Return the run itself, and pass that."
        )
    shape = np.shape(value)
    if len(shape) != len(node.shape) or any(np.greater(shape, node.shape)):
        raise ValueError(
            f"A statistic of the rows, {kind}, has the shape {node.shape}, but had {shape} in the"
            " fit. Give the model data with the fit's columns and groups."
        )


def _misleading_count(graph: ModelGraph, model: Model, memory: Memory) -> int | None:
    """The number of rows, if it is 1 or makes a matrix square: a solve then keeps their axis."""
    arrays, rows = model.arguments.by_name, memory.layout.rows
    counts = {n for x, axis in rows if x in arrays for n in np.shape(arrays[x])[axis : axis + 1]}
    shapes = {node.shape for step in graph.steps for node in step.outputs}
    return next((n for n in counts if n == 1 or any(x.count(n) > 1 for x in shapes)), None)


def _with_columns(arguments: Arguments, memory: Memory) -> Arguments:
    fitted, whole, wanted = dict(memory.layout.columns), dict(memory.layout.whole_frames), {}
    for frame, own in arguments.columns_by_frame().items():
        if frame in whole:
            _require_columns(own, whole[frame], f"The argument {frame!r}")
        shared = tuple(name for name in fitted.get(frame, ()) if name in own)
        columns = shared if frame in whole else labelling.joined(shared, own)
        if columns != own:
            wanted[frame] = columns
    return arguments.with_columns(wanted)


def _with_categories(arguments: Arguments, memory: Memory) -> Arguments:
    fitted = {name: x for name, x in memory.labels.categories if name in arguments.names}
    if fitted and arguments.tags is None:
        raise ValueError(
            f"The categories of {listing(fitted)} do not pass through jit, so they cannot be"
            " matched with the fit's. Use jp.groups, or build the model outside jit and close over"
            " it. To take the codes as they are, pass dict(run.draws)."
        )
    changed = {}
    for name, labels in fitted.items():
        array, tags = arguments.by_name[name], arguments.tags_of(name)
        recoded = alignment.with_categories(array, tags, labels, repr(name))
        if recoded is not array:
            changed[name] = recoded, tags.replace(categories=labels)
    # A column that the fit read as numbers has those numbers, and not their codes.
    plain = {f"{frame}.{x}" for frame, columns in memory.layout.columns for x in columns}
    for name, labels in arguments.categories.items():
        if name in plain - fitted.keys() and set(map(labelling.kind_of, labels)) == {"numbers"}:
            codes = np.nan_to_num(np.asarray(arguments.by_name[name]), nan=len(labels)).astype(int)
            values = np.array([*labels, *[np.nan] * (len(labels) in codes)])[codes]
            changed[name] = as_data(values, repr(name)), Tags()
    return arguments.with_arrays(changed)


def _observation(name: str, data: Observation, memory: Memory) -> Observation:
    what, tags = f"The observation of {name!r}", data._tags
    columns = dict(memory.layout.site_columns).get(name)
    if columns and tags.columns and tags.columns != columns:
        _require_columns(tags.columns, columns, what)
        data = data.take(labelling.places(columns, tags.columns), 1)
    if labels := dict(memory.layout.site_categories).get(name):
        data = data._with(
            values=alignment.with_categories(data.values, _or_codes(tags, labels), labels, what)
        )
    return data


def _rule(name: str, rule: Rule, memory: Memory) -> Rule:
    labels = dict(memory.layout.site_categories).get(name)
    if not (isinstance(rule, Intervention) and labels and rule._tags.categories):
        return rule
    what = f"The value that do gives {name!r}"
    return rule._with(value=alignment.with_categories(rule.value, rule._tags, labels, what))


def _or_codes(tags: Tags, labels: labelling.Labels) -> Tags:
    """A plain observation has been checked against its site's support, so it holds codes."""
    return tags if tags.categories else Tags(categories=labels)


def _require_columns(own: Names, fitted: Names, what: str) -> None:
    if lacking := [name for name in fitted if name not in own]:
        raise ValueError(
            f"{what} must have the columns of the fit, {list(fitted)}, but lacks {lacking}. It has"
            f" {list(own)}."
        )
