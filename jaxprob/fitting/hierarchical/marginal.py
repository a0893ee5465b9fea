"""The density of theta, with the latent Gaussian effects x integrated out by Laplace's method.

    log p(theta, data) = log p(theta, mode, data) - log det(H / 2 pi) / 2

It is exact for Gaussian data. The mode is found by Newton's method, and differentiated implicitly.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray
from jaxprob.core.host import select
from jaxprob.core.precision import full_precision
from jaxprob.fitting.hierarchical.quadrature import Groups
from jaxprob.models.trace import add_terms
from jaxprob.special.logs import LOG_SQRT_2PI
from jaxprob.targets.passes.gaussian.conditional import Conditional
from jaxprob.targets.passes.gaussian.coordinates import LatentCoordinates
from jaxprob.targets.passes.gaussian.likelihood import Expansion, Likelihood
from jaxprob.targets.passes.gaussian.structure import Structure, apply
from jaxprob.targets.target import Target

_MOST_STEPS = 200
_NEWTON_STEPS = 4  # as which an evaluation is counted
_OVERHEAD = 3e5  # nanoseconds of a call


class Evaluation(NamedTuple):
    value: AnyArray
    gradient: AnyArray
    mode: AnyArray  # of the effects
    z: dict[str, AnyArray]  # of every unknown, there
    expansion: Expansion  # around it. Its pulls move the Gaussian from the mode to the mean


@dataclasses.dataclass(frozen=True)
class Marginal:
    coordinates: LatentCoordinates
    groups: Groups | None  # if each has one effect, which quadrature then integrates out

    @property
    def cost(self) -> float:
        """Of an evaluation, in about nanoseconds."""
        cost = self.coordinates.precision.cost
        return _OVERHEAD + (_NEWTON_STEPS * cost if self.coordinates.structure.terms else cost)

    @full_precision()
    def evaluate(self, target: Target, theta: Array, start: Array, jacobian: Array) -> Evaluation:
        """From effects at `start`. theta's own log Jacobian counts `jacobian` times."""
        given = _Given(self.coordinates, target, theta)
        mode = given.climb(start) if given.structure.terms else start
        shifts = jnp.zeros(given.structure.predictors.size, theta.dtype)

        def approximate(
            theta: Array, shifts: Array, nudge: Array
        ) -> tuple[Array, tuple[Conditional, Array]]:
            own = given._replace(theta=theta)
            conditional = own.conditional(mode, shifts)
            x = mode if own.structure.terms else jax.lax.stop_gradient(conditional.place(0.0))
            if self.groups is None:
                volume = conditional.log_volume + own.structure.freedom * LOG_SQRT_2PI
            else:
                volume = self.groups.log_volume(own.likelihood, own.coefficients, x, conditional)
            return own.log_joint(x + nudge, jacobian) + volume, (conditional, x)

        slopes = jax.value_and_grad(approximate, (0, 1, 2), has_aux=True)
        (value, (conditional, x)), (gradient, tilts, slope) = slopes(theta, shifts, 0 * start)
        if self.groups is not None:
            tilts = jax.grad(lambda shifts: given.conditional(mode, shifts).log_volume)(shifts)
        else:
            # The mode is rounded, so some slope is left at it. Under a small scale that is steep.
            (pull,) = jax.vjp(given.predictors, x)[1](tilts)
            direction = conditional.solve(pull + slope)
            gradient += given.through_the_mode(x, direction)
        expansion = given.expansion(x, shifts)
        expansion = expansion._replace(pulls=expansion.pulls + tilts)
        return Evaluation(value, gradient, x, given.sites(x)[0], expansion)


class _Given(NamedTuple):
    """The effects' log density at one theta."""

    coordinates: LatentCoordinates
    target: Target
    theta: Array

    @property
    def structure(self) -> Structure:
        return self.coordinates.structure

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.structure, self.target, self.structure.shared.unpack(self.theta))

    @property
    def coefficients(self) -> Array:
        return self.structure.coefficients(self.target, self.likelihood.theta)

    def predictors(self, x: Array) -> Array:
        return apply(self.structure.predictors, x, self.coefficients)

    def objective(self, x: Array) -> Array:
        """Without the terms that x has no part in."""
        squares = jnp.sum(apply(self.structure.residuals, x, self.coefficients) ** 2)
        return self.likelihood.value(self.predictors(x)) - squares / 2

    def sites(self, x: Array) -> tuple[dict[str, Array], Array]:
        z, log_det = self.structure.to_sites(x, self.coefficients)
        return {**self.likelihood.theta, **z}, log_det

    def log_joint(self, x: Array, jacobian: Array) -> Array:
        z, log_det = self.sites(x)
        own = self.target.log_det(self.target.packing.pack(z), self.structure.shared.names)
        return add_terms(self.target.terms_in_parallel(z)) + log_det + (jacobian - 1) * own

    def expansion(self, x: Array, shifts: Array) -> Expansion:
        return self.likelihood.at(self.predictors(x) + shifts)

    def conditional(self, x: Array, shifts: AnyArray = 0) -> Conditional:
        factor = self.coordinates.precision.factor(self.coefficients, self.expansion(x, shifts))
        return Conditional.of(factor, x, jax.grad(self.objective)(x), self.structure.constraints())

    def climb(self, start: Array) -> Array:
        """To the mode. A step is halved until it gains, or its loss is only rounding.

        The start is the first step, from 0. Steps and halvings share a loop, so it compiles once.
        """
        eps = float(jnp.finfo(start.dtype).eps)

        def attempt(last: _Climb) -> _Climb:
            x = last.x + last.move
            height, conditional = self.objective(x), self.conditional(x)
            new = _Climb(x, height, conditional.place(0.0) - x, conditional.decrement(), last.steps)
            has_gained = height >= last.height - 30 * eps * (1 + abs(height))
            has_gained &= jnp.isfinite(height + new.decrement)
            halved = last._replace(move=last.move / 2)
            found = select(has_gained, new, halved)
            return found._replace(steps=last.steps + 1)

        def goes_on(state: _Climb) -> Array:
            """Newton's method squares its error, so the last step leaves next to none."""
            tolerance = eps**0.4 * max(1, len(start) / 100)
            return (state.decrement > tolerance) & (state.steps < _MOST_STEPS)

        inf = jnp.asarray(np.inf, start.dtype)
        first = _Climb(jnp.zeros_like(start), -inf, start, inf, jnp.int32(0))
        end = jax.lax.while_loop(goes_on, attempt, first)
        return end.x + end.move

    def through_the_mode(self, mode: Array, direction: Array) -> Array:
        """The gradient in theta of a function of the mode, as that follows theta.

        `direction` is the function's gradient in the mode, times the effects' covariance.
        """

        def slope(theta: Array) -> Array:
            return jnp.sum(jax.grad(self._replace(theta=theta).objective)(mode) * direction)

        return jax.grad(slope)(self.theta)


class _Climb(NamedTuple):
    x: Array
    height: Array
    move: Array
    decrement: Array  # the squared length of the whole step, in standard deviations
    steps: Array
