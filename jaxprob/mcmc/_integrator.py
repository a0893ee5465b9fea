"""The leapfrog integrator. Momenta are whitened, so the kinetic energy is |momentum|^2 / 2."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import AnyArray
from jaxprob.mcmc._metric import Metric
from jaxprob.targets.staged import Evaluate

DIVERGENT_ERROR = 1000.0  # an energy error that only an unstable trajectory reaches


class Point(NamedTuple):
    position: AnyArray
    log_density: AnyArray
    gradient: AnyArray


class Phase(NamedTuple):
    """A point in motion."""

    point: Point
    momentum: Array
    force: Array
    energy: Array  # the Hamiltonian, or +inf wherever the density or its gradient is not finite

    @classmethod
    def of(cls, point: Point, momentum: Array, force: Array) -> "Phase":
        energy = jnp.sum(momentum**2) / 2 - point.log_density
        return cls(point, momentum, force, jnp.where(jnp.isfinite(energy), energy, jnp.inf))


class Info(NamedTuple):
    """What happened in one transition, under ArviZ's names."""

    acceptance_rate: Array
    diverging: Array
    energy: Array
    max_energy_error: Array
    n_steps: Array
    tree_depth: Array


def report(acceptance: Array, energy: Array, error: Array, n_steps: Array, depth: Array) -> Info:
    return Info(acceptance, ~(error < DIVERGENT_ERROR), energy, error, n_steps, depth)


class Dynamics(NamedTuple):
    evaluate: Evaluate
    metric: Metric
    is_tuning: Array | bool = False  # the step size

    def launch(self, point: Point, momentum: Array) -> Phase:
        return Phase.of(point, momentum, self.metric.force(point.gradient))

    def leapfrog(self, phase: Phase, step_size: Array) -> Phase:
        momentum = phase.momentum + step_size / 2 * phase.force
        position = phase.point.position + step_size * self.metric.velocity(momentum)
        point = Point(position, *self.evaluate(position))
        force = self.metric.force(point.gradient)
        return Phase.of(point, momentum + step_size / 2 * force, force)


def acceptance_of(error: Array) -> Array:
    """min(1, exp(-error)), or 0 if the error is NaN."""
    return jnp.where(error < DIVERGENT_ERROR, jnp.exp(-jnp.maximum(error, 0)), 0)
