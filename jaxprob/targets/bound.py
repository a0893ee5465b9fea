"""A density with the parameters of its coordinates, as a pytree that a fit or a potential holds."""

from collections.abc import Callable
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, PyTree
from jaxprob.core.pytree import Pytree, static
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.coordinates import LATENT, Surrogates, View
from jaxprob.targets.density import Density
from jaxprob.targets.packing import Packing
from jaxprob.targets.prepare import Passes, prepare
from jaxprob.targets.target import Target
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import hoisted

T = TypeVar("T")


class _Plan:
    """What the passes found, which holds traces. A pickle leaves it out, and it is found again."""

    def __init__(
        self, density: Density | None = None, source: "BoundDensity | None" = None
    ) -> None:
        self.density = density
        self.source = source  # as it was unpickled, with data that no trace hides

    def __reduce__(self) -> tuple[type, tuple]:
        return _Plan, ()

    def __hash__(self) -> int:
        return id(self.source or (self.density and self.density.coordinates))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Plan) and hash(self) == hash(other)

    def found(self) -> Density:
        if self.density is None:
            assert self.source is not None
            self.density = self.source.on(Analysis.of(self.source.target)).plan.found()
        return self.density


class BoundDensity(Pytree):
    """u has the elements that a sampler moves. A whole vector adds the integrated ones."""

    target: Target
    surrogates: Surrogates | None
    statistics: PyTree
    offset: AnyArray
    passes: Passes = static()
    plan: _Plan = static()

    @classmethod
    def of(cls, analysis: Analysis, passes: Passes) -> Self:
        density = prepare(analysis, passes)
        arrays = density.statistics and density.statistics.arrays
        surrogates, plan = passes.saved or density.blank(), _Plan(density._replace(target=None))  # type: ignore[arg-type]
        passes = passes._replace(saved=None)
        return cls(analysis.target, surrogates, arrays, density.offset, passes, plan)

    @classmethod
    def plain(cls, target: Target) -> Self:
        return cls(target, None, None, None, Passes(False, False, False), _Plan(Density(target)))

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        if self.plan.density is None and self.plan.source is None:
            self.plan.source = self

    @property
    def density(self) -> Density:
        found = self.plan.found()
        statistics = self.statistics and found.statistics._replace(arrays=self.statistics)  # type: ignore[union-attr]
        return found._replace(target=self.target, statistics=statistics)

    @property
    def num_integrated(self) -> int:
        coordinates = self.density.coordinates
        return 0 if coordinates is None else coordinates.num_integrated

    def on(self, analysis: Analysis) -> "BoundDensity":
        """The same coordinates for a target that has the same unknowns, and structure."""
        found = BoundDensity.of(analysis, self.passes._replace(saved=self.surrogates))
        found.require_like(self.target.packing)
        return found

    def require_like(self, packing: Packing) -> None:
        """That its surrogates, which were learned for these unknowns, suit its target."""
        blank, own = (jax.tree.map(np.shape, x) for x in (self.density.blank(), self.surrogates))
        if self.target.packing[:2] != packing[:2] or blank != own:
            raise ValueError(
                f"These coordinates are for the unknowns {packing}, but the target has"
                f" {self.target.packing}, or another hierarchy. Fit that target first."
            )

    def by_rows(self) -> "BoundDensity":
        """Without sufficient statistics, which would not follow a change of the data."""
        passes = self.passes._replace(statistics=False)
        return self._with(statistics=None, offset=None, passes=passes)

    def log_density(self, u: Array) -> Array:
        value = self.density.log_density(u, self.surrogates)
        return value if self.offset is None else value + self.offset

    def over_draws(self, f: Callable[[Array], T], draws: Array) -> T:
        """Map a function of this density over all axes but the last."""
        coordinates, at_once = self.density.coordinates, self.target.draws_at_once
        if LATENT in (self.surrogates or ()) and coordinates is not None:
            f = hoisted(f, jax.ShapeDtypeStruct(draws.shape[-1:], draws.dtype))
            at_once = coordinates.draws_at_once or at_once
        return map_in_blocks(f, draws, draws.shape[:-1], at_once)

    def view(
        self, whole: Array, other: Surrogates | None = None, gradient: AnyArray = None
    ) -> View:
        if (coordinates := self.density.coordinates) is None:
            return View(whole, jnp.zeros((), whole.dtype), None, whole)
        assert self.surrogates is not None
        gradient = whole if gradient is None else gradient
        return coordinates.view(
            self.target, self.surrogates, other or self.surrogates, whole, gradient
        )

    def locate(self, position: Array) -> Array:
        """The whole vector, from the target's own."""
        if (coordinates := self.density.coordinates) is None:
            return position
        assert self.surrogates is not None
        return coordinates.locate(self.target, self.surrogates, position)
