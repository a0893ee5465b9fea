"""Hamiltonian Monte Carlo with a fixed number of steps, one step at a time."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxprob.mcmc._integrator import (
    DIVERGENT_ERROR,
    Dynamics,
    Info,
    Phase,
    Point,
    acceptance_of,
    select,
)
from jaxprob.mcmc._noise import uniform


class Path(NamedTuple):
    running: Array
    tip: Phase
    taken: Array
    start: Phase
    step: Array
    steps: Array
    seed: Array


@dataclasses.dataclass(frozen=True)
class Hmc:
    limit: int  # on the number of steps

    # On a well-whitened target all directions have one period, which a fixed length could match.
    jitter = 0.5

    def scratch(self, position: Array) -> None:
        return None

    def begin(self, start: Phase, step: Array, seed: Array, limit: Any) -> Path:
        return Path(
            jnp.asarray(limit > 0), start, jnp.int32(0), start, step, jnp.int32(limit), seed
        )

    def advance(self, dynamics: Dynamics, path: Path, _: None) -> tuple[Path, None]:
        tip, taken = dynamics.leapfrog(path.tip, path.step), path.taken + 1
        running = (taken < path.steps) & (tip.energy < jnp.inf)
        return path._replace(running=running, tip=tip, taken=taken), None

    def finish(self, path: Path) -> tuple[Point, Info]:
        """Accept the end with probability min(1, exp(-error))."""
        error = path.tip.energy - path.start.energy
        acceptance = acceptance_of(error)
        chosen = select(uniform(path.seed, 1, error.dtype) < acceptance, path.tip, path.start)
        facts = chosen.energy, error, path.taken, jnp.int32(0)
        return chosen.point, Info(acceptance, ~(error < DIVERGENT_ERROR), *facts)
