"""Natural-gradient steps for a Gaussian guide, which need no learning rate.

In the guide's own whitened coordinates, the gradient at a draw plus the draw itself is 0 if the
guide is the posterior. The mean of that residual moves the guide, and its covariance with the draws
reshapes it. Nothing depends on the posterior's scales or correlations (Lin, Nielsen, Khan and
Schmidt, 2021). The arrays here are NumPy's or JAX's.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxprob.core.arrays import AnyArray
from jaxprob.core.host import array_module, choose, product
from jaxprob.distributions.multivariate.covariance import invert_lower
from jaxprob.fitting.variational.annealing import StepResult
from jaxprob.special.logs import LOG_SQRT_2PI
from jaxprob.targets import starts

FIRST_SCALE = 0.1
_FULL_RATE = 0.5
_REPULSION = 10  # from draws at which the density is 0, or the guide would drift over that edge
_NEGLIGIBLE = 1e-3  # in standard deviations


class NaturalState(NamedTuple):
    """A guide loc + root @ noise, with a lower triangular root or a diagonal, and its search.

    If it has `scales`, the guide is loc + scales * noise instead. The root is then a fixed picture
    of the posterior, which points the steps along its ridges and takes the noise out of them.
    """

    loc: AnyArray
    root: AnyArray
    radius: AnyArray  # the longest move of the mean that is trusted, in whitened units
    last_move: AnyArray
    refuge: AnyArray  # the last mean at which the density was finite
    failures: AnyArray  # to find a first such mean, or -1 once there is one
    scales: AnyArray = None
    inverse_root: AnyArray = None

    @classmethod
    def at(cls, loc: AnyArray, dense: bool, scale: float = FIRST_SCALE) -> "NaturalState":
        ones = np.ones(loc.size, loc.dtype)
        root = scale * (np.diag(ones) if dense else ones)
        return cls(loc, root, np.zeros((), loc.dtype), 0 * ones, loc, np.int32(0))

    def as_mean_field(self) -> "NaturalState":
        """Each scale is the one with the other coordinates held still."""
        is_numpy = isinstance(self.root, np.ndarray)
        inverse = np.linalg.inv(self.root) if is_numpy else invert_lower(self.root)
        return self._replace(scales=(inverse**2).sum(0) ** -0.5, inverse_root=inverse)

    @property
    def is_dense(self) -> bool:
        return self.root.ndim == 2 and self.scales is None

    @property
    def diagonal(self) -> AnyArray:
        if self.scales is not None:
            return self.scales
        return self.root.diagonal() if self.is_dense else self.root

    def times(self, rows: AnyArray, transposed: bool = False) -> AnyArray:
        """root @ row, or root^T @ row, for each row."""
        if self.root.ndim == 1:
            return rows * self.root
        return product(rows, self.root if transposed else self.root.T)

    def draws(self, noise: AnyArray) -> tuple[AnyArray, AnyArray]:
        """With their log densities."""
        offsets = self.times(noise) if self.scales is None else self.scales * noise
        log_det = array_module(self.diagonal).log(self.diagonal).sum()
        return self.loc + offsets, -(noise**2).sum(-1) / 2 - log_det - self.loc.size * LOG_SQRT_2PI


def natural_step(
    frame: NaturalState,
    noise: AnyArray,
    log_weights: AnyArray,
    gradients: AnyArray,
    share: AnyArray,
) -> StepResult:
    """From the log density's gradients at `frame.draws(noise)`."""
    xp, count = array_module(gradients), len(noise)
    is_plain = frame.scales is None
    whitened = noise if is_plain else product(frame.scales * noise, frame.inverse_root.T)
    residuals = frame.times(gradients, transposed=True) + whitened
    is_usable = (xp.isfinite(log_weights) & xp.isfinite(residuals).all(-1))[:, None]
    # Far from the posterior they can be so large that their squares would overflow.
    unit = xp.where(is_usable, xp.abs(residuals), 0).max(initial=1)
    residuals = xp.where(is_usable, residuals / unit, -_REPULSION * whitened)
    pull = residuals.mean(0)
    residuals -= pull
    if frame.is_dense:
        misfit = product(residuals.T, noise) / (count - 1)
    elif is_plain:
        misfit = (residuals * noise).sum(0) / (count - 1)
    else:
        inverse = frame.inverse_root * frame.scales
        misfit = (product(residuals, inverse) * noise).sum(0) / (count - 1)
        misfit += (1 - (inverse**2).sum(0)) / unit

    # A step is stable if its rate is below the inverse of the largest whitened curvature.
    curvature = xp.sqrt(xp.maximum((misfit**2).sum(), (residuals**2).sum() / count))
    rate = xp.minimum(_FULL_RATE * share * unit, 1 / curvature)
    moved = _reshaped(_shifted(frame, rate * pull), rate * misfit)
    is_fine = (is_usable.sum() >= 2) & (moved.diagonal > 0).all()
    for x in moved.loc, moved.root, moved.diagonal:  # whose squares and sums must stay finite
        is_fine &= (xp.abs(x) < float(jnp.finfo(x.dtype).max) ** 0.45).all()
    moved = choose(is_fine, moved, lambda: _retreat(frame, noise))
    forces = pull, misfit.diagonal() if frame.is_dense else misfit
    slope = tuple(xp.where(xp.abs(x) * unit > _NEGLIGIBLE, rate * x, 0) for x in forces)
    return StepResult(moved, (moved.loc, moved.diagonal), slope, log_weights)


def _shifted(frame: NaturalState, move: AnyArray) -> NaturalState:
    """The radius doubles for as long as it holds back moves that keep their direction."""
    xp = array_module(move)
    length, radius = xp.sqrt((move**2).sum()), xp.maximum(frame.radius, 3 * move.size**0.5)
    move = move * xp.minimum(1, radius / length)
    is_too_short = (length > radius) & ((move * frame.last_move).sum() > 0)
    return frame._replace(
        loc=frame.loc + frame.times(move),
        radius=xp.where(is_too_short, 2 * radius, radius / 2),
        last_move=move,
        refuge=frame.loc,
        failures=np.int32(-1),
    )


def _reshaped(frame: NaturalState, change: AnyArray) -> NaturalState:
    xp = array_module(change)
    if frame.is_dense:
        growth = xp.tril(change + change.T, -1) / 2 + xp.diag(xp.exp(change.diagonal() / 2))
        return frame._replace(root=product(frame.root, growth))
    if frame.scales is None:
        return frame._replace(root=frame.root * xp.exp(change / 2))
    return frame._replace(scales=frame.scales * xp.exp(change / 2))


def _retreat(frame: NaturalState, noise: AnyArray) -> NaturalState:
    """Go back to where the density was finite, or try the next start if it never has been."""
    xp, is_searching = array_module(noise), frame.failures >= 0
    candidate = starts.spread_one(noise[0], frame.failures)
    loc = xp.where(is_searching, candidate, (frame.loc + 3 * frame.refuge) / 4)
    shrink = xp.where(is_searching, 0, -0.5).astype(loc.dtype) * xp.ones_like(loc)
    frame = _reshaped(frame, xp.diag(shrink) if frame.is_dense else shrink)
    return frame._replace(loc=loc, radius=0 * frame.radius, failures=frame.failures + is_searching)
