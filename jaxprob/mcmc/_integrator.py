"""The leapfrog integrator. Momenta are whitened, so the kinetic energy is |momentum|^2 / 2."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.mcmc._metric import Metric

# From a flat position to the log density and its gradient.
Evaluate = Callable[[Array], tuple[Array, Array]]

DIVERGENT_ERROR = 1000.0  # an energy error that only an unstable trajectory reaches


class Point(NamedTuple):
    position: Any
    log_density: Any
    gradient: Any


class Phase(NamedTuple):
    """A point in motion."""

    point: Point
    momentum: Array
    force: Array

    @classmethod
    def launch(cls, point: Point, momentum: Array, metric: Metric) -> "Phase":
        return cls(point, momentum, metric.force(point.gradient))

    @property
    def energy(self) -> Array:
        """The Hamiltonian, which is +inf wherever the density or its gradient is not finite."""
        energy = jnp.sum(self.momentum**2) / 2 - self.point.log_density
        return jnp.where(jnp.isfinite(energy), energy, jnp.inf)


class Info(NamedTuple):
    """What happened in one transition, under ArviZ's names."""

    acceptance_rate: Array
    diverging: Array
    energy: Array
    max_energy_error: Array
    n_steps: Array
    tree_depth: Array


def leapfrog(evaluate: Evaluate, metric: Metric, phase: Phase, step_size: Array) -> Phase:
    momentum = phase.momentum + step_size / 2 * phase.force
    position = phase.point.position + step_size * metric.velocity(momentum)
    log_density, gradient = evaluate(position)
    force = metric.force(gradient)
    return Phase(Point(position, log_density, gradient), momentum + step_size / 2 * force, force)


def select(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
