"""Hamiltonian Monte Carlo with a fixed number of steps, one step at a time."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxprob.core import moved
from jaxprob.core.host import select
from jaxprob.mcmc._integrator import Dynamics, Info, Phase, Point, acceptance_of, report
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
    max_length: int  # the number of steps

    # On a well-whitened target all directions have one period, which a fixed length could match.
    jitter = 0.5
    __setstate__ = moved.restore

    @property
    def options(self) -> dict[str, Any]:
        return {"sampler": "hmc", "num_steps": self.max_length}

    def rescuing(self, rescues: bool) -> "Hmc":
        return self

    def adaptive(self) -> "Hmc":
        return self

    def scratch(self, position: Array) -> None:
        return None

    def begin(self, start: Phase, step: Array, seed: Array, limit: Array | int) -> Path:
        running, steps = jnp.asarray(limit > 0), jnp.int32(limit)
        return Path(
            running, start, taken=jnp.int32(0), start=start, step=step, steps=steps, seed=seed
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
        return chosen.point, report(acceptance, chosen.energy, error, path.taken, jnp.int32(0))
