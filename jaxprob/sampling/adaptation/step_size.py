"""Step-size tuning by stochastic approximation."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray
from jaxprob.core.host import array_module

_ROUGH_ERROR = 10.0  # an energy error that a Gaussian target almost never produces


class StepSizeState(NamedTuple):
    """Moves the step size so that the mean acceptance rate approaches its target.

    The gain shrinks only when the error changes sign (Kesten's rule), so a step size that is wrong
    by orders of magnitude keeps moving at full speed, and one that is right settles.
    """

    log_step: AnyArray
    crossings: AnyArray
    last_error: AnyArray

    def update(self, acceptance: Array, target: Array) -> "StepSizeState":
        error = acceptance - target
        crossings = self.crossings + (error * self.last_error < 0)
        # The rejection rate goes as the step squared, so the gain must grow as that rate falls.
        change = 0.4 * error / (1 - target) * (1 + crossings) ** -0.6
        # Until the first crossing this is a plain search, which doubles a step that is too small.
        change = jnp.where((crossings == 0) & (error > 0), 1.75 * change, jnp.maximum(change, -1.6))
        return StepSizeState(jnp.clip(self.log_step + change, -60, 15), crossings, error)

    def unsettled(self, crossings: int) -> "StepSizeState":
        """After a change of metric: as quick again as it was after this many crossings."""
        return StepSizeState(self.log_step, self.crossings.clip(0, crossings), 0 * self.last_error)


def final_log_step(step_sizes: AnyArray, energy_errors: AnyArray, length: AnyArray) -> AnyArray:
    """Each chain's step size for sampling, from the first `length` rows of its last window.

    A mean acceptance rate says little about the few places where the curvature is highest, which
    is where chains diverge. Large energy errors do, so the step shrinks with their rate, by up to
    a half.
    """
    xp = array_module(step_sizes)
    rows = xp.arange(step_sizes.shape[-1])
    late = (rows >= length // 4) & (rows < length)
    own = xp.log(xp.where(late, step_sizes, 1)).sum(-1) / late.sum()
    # The median is less noisy, but is no guide for a chain in a very different region.
    log_step = xp.where(abs(own - xp.median(own)) < np.log(3), xp.median(own), own)
    rough = (energy_errors > _ROUGH_ERROR).sum(-1).mean() / length
    return log_step + xp.log(xp.maximum(1 - 6 * rough, 0.5))
