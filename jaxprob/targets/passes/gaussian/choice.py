"""Whether a sampler should move the latent Gaussian effects together, and with how whole a factor.

Each way is charged the cost of one gradient times the gradients that a draw is likely to need.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxprob.core.arrays import is_sharded, is_traced
from jaxprob.models.outline import Outline
from jaxprob.special.sparse.ordering import Ordering
from jaxprob.targets.coordinates import Reference
from jaxprob.targets.passes.gaussian.coordinates import FrozenCoordinates, LatentCoordinates
from jaxprob.targets.passes.gaussian.expansion import Expander
from jaxprob.targets.passes.gaussian.likelihood import has_separate_rows
from jaxprob.targets.passes.gaussian.precision import Pattern, Precision, Products, Split
from jaxprob.targets.passes.gaussian.structure import Structure, candidates, find_structure
from jaxprob.targets.passes.reparam.survey import survey
from jaxprob.targets.target import Target
from jaxprob.tracing.sparse_forms import TooManyTerms

_LARGE_SITE = 16  # elements. A smaller site is an effect only if it is added to a large one
# With fewer effects than this, compiling the factor takes longer than the draws that it saves.
_FEWEST_COUPLED, _FEWEST_APART = 256, 1000
_MOST_PREDICTORS = 4  # arrays, each of which costs two gradients of the likelihood
_MOST_CONSTRAINTS = 64

# Gradients for each draw, relative to a model whose effects are integrated out.
_BY_FACTOR = 6  # and as many again for each further split
_BY_SITE_APART, _BY_SITE_COUPLED = 8, 100
# Nanoseconds of a leapfrog step without any factor.
_OVERHEAD, _PER_EFFECT, _PER_TERM = 30_000, 40, 3
_DEAREST, _DEAREST_FOR_EACH_DRAW = 5e9, 1.5e6  # of a whole factor, for Laplace's method


class _Way(NamedTuple):
    split: Split
    ordering: Ordering


class Latents(NamedTuple):
    """A fitter's own choice of the effects, which are then moved together however few they are."""

    anchors: tuple[str, ...]
    allowed: tuple[str, ...]  # the sites that go with them, if they are Gaussian too
    is_whole: bool = False  # the factor, whatever it costs, for Laplace's method


def choose_coordinates(
    target: Target, outline: Outline, latents: Latents | None
) -> LatentCoordinates | None:
    """None if the model has no such effects, or each site's own map would do as well."""
    sizes = {name: int(np.prod(info.shape)) for name, info in candidates(outline).items()}
    large, data = (
        tuple(name for name in sizes if sizes[name] >= _LARGE_SITE),
        jax.tree.leaves(target),
    )
    is_free = latents is None
    if is_free and (sum(sizes.values()) < _FEWEST_COUPLED or not large):
        return None
    anchors, allowed, is_whole = latents or Latents(large, tuple(sizes))
    if any(map(is_sharded, data)) or (is_traced(data) and not is_whole):
        return None
    structure = find_structure(target, outline, anchors, allowed)
    if structure is None or not _is_manageable(structure):
        return None
    if _leaves_other_effects(target, structure):
        return None
    try:
        pattern = Pattern.of(structure)
    except TooManyTerms:
        return None
    if is_whole:
        return _for_laplace(pattern)
    if (way := _best_way(pattern, outline, is_free)) is None:
        return None
    expander = Expander.of(structure, target)
    if not all(map(expander.are_separate, expander.rows_by_node())):
        return None
    precision = Precision(pattern, way.split, way.ordering)
    integrates = not structure.terms and way.split == Split() and structure.shared.size > 0
    with np.errstate(all="ignore"):
        return LatentCoordinates(structure, precision, expander, expander.first(), integrates)


def _for_laplace(pattern: Pattern) -> LatentCoordinates | None:
    structure = pattern.structure
    if not has_separate_rows(structure):
        return None
    if (ordering := pattern.ordering(Split(), _DEAREST)).cost > _DEAREST:
        return None
    rows, theta = np.zeros((1, structure.predictors.size)), np.zeros(structure.shared.size)
    blank = Reference(np.zeros(structure.size), rows, rows, theta, theta)
    kind = FrozenCoordinates if ordering.cost > _DEAREST_FOR_EACH_DRAW else LatentCoordinates
    return kind(structure, Precision(pattern, Split(), ordering), None, blank, integrates=False)


def _is_manageable(structure: Structure) -> bool:
    numbers = np.concatenate([structure.residuals.numbers, structure.predictors.numbers])
    has_few_predictors = len(structure.predictor_nodes) <= _MOST_PREDICTORS
    has_few_constraints = structure.size - structure.freedom <= _MOST_CONSTRAINTS
    return has_few_predictors and has_few_constraints and bool(np.isfinite(numbers).all())


def _best_way(pattern: Pattern, outline: Outline, is_free: bool) -> _Way | None:
    structure = pattern.structure
    is_coupled = not is_free or _is_coupled(pattern)
    if is_free and structure.size < (_FEWEST_COUPLED if is_coupled else _FEWEST_APART):
        return None
    terms = len(structure.residuals.rows) + len(structure.predictors.rows)
    step = _OVERHEAD + _PER_EFFECT * structure.size + _PER_TERM * terms
    best = None
    least = float(step) * (_BY_SITE_COUPLED if is_coupled else _BY_SITE_APART)
    for number, split in enumerate(_splits(pattern, outline)):
        gradients = _BY_FACTOR * (1 + number) if number or structure.terms else 1
        if gradients * step >= least:
            break
        ordering = pattern.ordering(split, least / gradients)
        if (cost := gradients * (step + ordering.cost)) < least:
            least, best = cost, _Way(split, ordering)
    return best


def _is_coupled(pattern: Pattern) -> bool:
    """Whether effects that move one by one would need far more gradients."""
    structure, products = pattern.structure, pattern.gaussian
    is_large = np.array(structure.effects.sizes)[structure.blocks] >= _LARGE_SITE
    entries: Sequence[Products] = pattern.entries(Split())
    # With a scale for each, as under a horseshoe, those set the pace, unless the prior is a series.
    if 2 * structure.shared.size >= structure.size:
        entries = (products.where(structure.is_prior[products.rows] & (products.first >= 0)),)
    return any(
        (is_large[x.first] & is_large[x.second] & (x.first != x.second)).any() for x in entries
    )


def _splits(pattern: Pattern, outline: Outline) -> Iterator[Split]:
    """Ever more is left out: the edges of maps, and one crossed factor after another.

    The steps of a series always stay joined, since its long waves would otherwise hardly move.
    """
    structure, products = pattern.structure, pattern.gaussian
    sizes, names, blocks = structure.effects.sizes, structure.effects.names, structure.blocks
    prior = products.where(structure.is_prior[products.rows] & (products.first >= 0))
    is_within = (prior.first != prior.second) & (blocks[prior.first] == blocks[prior.second])
    series = set(blocks[prior.first[is_within]].tolist())
    large = sorted(
        (n for n, size in enumerate(sizes) if size >= _LARGE_SITE), key=sizes.__getitem__
    )
    maps = tuple(n for n in large if outline.sites[names[n]].family in ("CAR", "ICAR"))
    yield Split()
    if maps:
        yield Split(maps)
    for count in range(len(large) - 1, 0, -1):
        yield Split(maps, tuple(large[count:]))
    if independent := tuple(n for n in large if n not in series):  # as in paired comparisons
        yield Split(maps + independent, tuple(large[1:]))


def _leaves_other_effects(target: Target, structure: Structure) -> bool:
    """Whether an effect of another family, or an angle, needs a map of its own."""
    others = {*target.effects, *target.angles} - {*structure.effects.names}
    if not others or (found := survey(target)) is None:
        return False
    sizes = dict(zip(target.packing.names, target.packing.sizes, strict=True))
    return any(name in found.maps and (sizes[name] > 1 or name in target.angles) for name in others)
