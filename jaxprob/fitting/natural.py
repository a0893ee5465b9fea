"""Natural-gradient steps for a Gaussian guide, which need no learning rate.

In the guide's own whitened coordinates, the gradient at a draw plus the draw itself is 0 if the
guide is the posterior. The mean of that residual moves the guide, and its covariance with the draws
reshapes it. Nothing depends on the posterior's scales or correlations (Lin, Nielsen, Khan and
Schmidt, 2021).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.fitting.annealing import Move
from jaxprob.models import starts
from jaxprob.random import variates
from jaxprob.special.logs import LOG_SQRT_2PI

_FULL_RATE = 0.5
FIRST_SCALE = 0.1


class Frame(NamedTuple):
    """A guide loc + root @ noise, with a lower triangular root or a diagonal, and its search."""

    loc: Array
    root: Array
    radius: Array  # the longest move of the mean that is trusted, in whitened units
    last_move: Array
    refuge: Array  # the last mean at which the density was finite
    failures: Array  # to find a first such mean, or -1 once there is one

    @classmethod
    def at(cls, loc: Array, dense: bool) -> "Frame":
        root = FIRST_SCALE * (jnp.eye(loc.size, dtype=loc.dtype) if dense else jnp.ones_like(loc))
        return cls(loc, root, jnp.zeros((), loc.dtype), 0 * loc, loc, jnp.int32(0))

    def times(self, rows: Array, transposed: bool = False) -> Array:
        """root @ row, or root^T @ row, for each row."""
        if self.root.ndim == 1:
            return rows * self.root
        return jnp.matmul(rows, self.root if transposed else self.root.T, precision="highest")


def natural_step(
    evaluate: Callable[[Array], tuple[Array, Array]],
    count: int,
    frame: Frame,
    key: Array,
    share: Array,
) -> Move:
    """`evaluate` gives the log density and its gradient."""
    size, is_dense = frame.loc.size, frame.root.ndim == 2
    noise = variates.normal(key, (count, size), frame.loc.dtype)
    values, gradients = jax.vmap(evaluate)(frame.loc + frame.times(noise))
    log_det = jnp.log(jnp.diag(frame.root) if is_dense else frame.root).sum()
    log_weights = values + (noise**2).sum(-1) / 2 + log_det + size * LOG_SQRT_2PI

    residuals = frame.times(gradients, transposed=True) + noise
    is_usable = (jnp.isfinite(values) & jnp.isfinite(residuals).all(-1))[:, None]
    usable = jnp.maximum(is_usable.sum(), 2).astype(values.dtype)
    # Far from the posterior they can be so large that their squares would overflow.
    unit = jnp.maximum(jnp.where(is_usable, jnp.abs(residuals), 0).max(), 1)
    residuals = jnp.where(is_usable, residuals / unit, 0)
    pull = residuals.sum(0) / usable
    residuals = jnp.where(is_usable, residuals - pull, 0)
    misfit = (residuals.T @ noise if is_dense else (residuals * noise).sum(0)) / (usable - 1)

    # A step is stable if its rate is below the inverse of the largest whitened curvature.
    curvature = jnp.sqrt(jnp.maximum((misfit**2).sum(), (residuals**2).sum() / usable))
    rate = jnp.minimum(_FULL_RATE * share * unit, 1 / curvature)
    move, length = rate * pull, rate * jnp.sqrt((pull**2).sum())
    radius = jnp.maximum(frame.radius, 3 * size**0.5)
    move *= jnp.minimum(1, radius / length)
    radius *= jnp.where((length > radius) & (move @ frame.last_move > 0), 2, 0.5)
    if is_dense:
        change = rate * (misfit + misfit.T) / 2
        growth = jnp.tril(change, -1) + jnp.diag(jnp.exp(jnp.diag(change) / 2))
        root, misfit = jnp.matmul(frame.root, growth, precision="highest"), jnp.diag(misfit)
    else:
        root = frame.root * jnp.exp(rate * misfit / 2)
    moved = Frame(frame.loc + frame.times(move), root, radius, move, frame.loc, jnp.int32(-1))

    is_fine = (is_usable.sum() >= 2) & jnp.isfinite(root).all() & jnp.isfinite(moved.loc).all()
    moved = jax.tree.map(lambda a, b: jnp.where(is_fine, a, b), moved, _retreat(frame, noise[0]))
    return Move(moved, moved.loc, rate * jnp.concatenate([pull, misfit]), log_weights)


def _retreat(frame: Frame, noise: Array) -> Frame:
    """Go back to where the density was finite, or try the next start if it never has been."""
    is_searching = frame.failures >= 0
    candidate = starts.spread_one(noise, frame.failures)
    loc = jnp.where(is_searching, candidate, (frame.loc + 3 * frame.refuge) / 4)
    root = frame.root * jnp.where(is_searching, 1, 0.7)
    return frame._replace(
        loc=loc, root=root, radius=0 * frame.radius, failures=frame.failures + is_searching
    )
