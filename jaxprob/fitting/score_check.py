"""Judge a guide by the gradient of log p - log q, element by element of its standard normal w.

Importance weights grow uneven with the number of effects, however good the guide is for each. This
residual does not. Its mean is the error of an element's mean. Its variance v is the dependence that
the guide misses, for which the true standard deviation is 1 / sqrt(1 - v) times the guide's, or
more.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import AnyArray
from jaxprob.diagnostics._verdicts import flagged
from jaxprob.targets.packing import Packing
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import hoisted

NUM_DRAWS = 256
# A ridge through many elements shows less in each than it costs, so the limit on v is strict.
_LARGEST_SHIFT, _LARGEST_RESIDUAL = 0.2, 0.2


class ScoreCheck(NamedTuple):
    """The worst element of each site."""

    shifts: dict[str, AnyArray]
    residuals: dict[str, AnyArray]

    @classmethod
    def of(cls, log_density: Callable[[Array], Array], w: Array, packing: Packing) -> Self:
        """`log_density` is that of w, of which there are standard normal rows."""
        score = hoisted(jax.grad(log_density), w[0])
        scores = map_in_blocks(score, w, w.shape[:1], at_once=1) + w
        scores = jnp.where(jnp.isfinite(scores), scores, -w)
        # A few draws far in a tail must not condemn a guide, nor noise among thousands of elements.
        scores = scores.clip(-3, 3)
        shifts = (abs(scores.mean(0)) - 3.5 * scores.std(0) / len(w) ** 0.5).clip(0)
        squares = scores**2
        residuals = (squares.mean(0) - 2 * squares.std(0) / len(w) ** 0.5).clip(0)
        by_site = (packing.unpack(x).items() for x in (shifts, residuals))
        return cls(*({name: x.max() for name, x in own if x.size} for own in by_site))

    def problems(self, advice: str) -> Iterator[str]:
        if names := flagged({name: x > _LARGEST_SHIFT for name, x in self.shifts.items()}):
            yield (
                f"The posterior's slope pulls the mean of {names} by up to"
                f" {max(self.shifts.values()):.2f} standard deviations, so the approximation should"
                f" not be trusted there. {advice}"
            )
        elif names := flagged({n: x > _LARGEST_RESIDUAL for n, x in self.residuals.items()}):
            yield (
                f"The approximation misses the shape of the posterior in {names}, or how that"
                " depends on the other unknowns, so its spread should not be trusted there. The"
                f" variance of its score's error is {max(self.residuals.values()):.2f}, and should"
                f" be below {_LARGEST_RESIDUAL}. {advice}"
            )
