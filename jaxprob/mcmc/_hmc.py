"""One transition of Hamiltonian Monte Carlo with a fixed number of steps."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.mcmc._integrator import DIVERGENT_ERROR, Evaluate, Info, Phase, Point, leapfrog, select
from jaxprob.mcmc._metric import Metric
from jaxprob.mcmc._noise import Noise


def hmc_transition(
    evaluate: Evaluate, metric: Metric, point: Point, step_size: Array, noise: Noise, steps: Array
) -> tuple[Point, Info]:
    """Integrate for `steps` steps, and accept the end with probability min(1, exp(-error))."""
    start = Phase.launch(point, noise.momentum, metric)

    def goes_on(state: tuple[Phase, Array]) -> Array:
        phase, taken = state
        return (taken < steps) & jnp.isfinite(phase.energy)

    def step(state: tuple[Phase, Array]) -> tuple[Phase, Array]:
        phase, taken = state
        return leapfrog(evaluate, metric, phase, step_size), taken + 1

    end, taken = jax.lax.while_loop(goes_on, step, (start, jnp.int32(0)))
    error = end.energy - start.energy
    acceptance = jnp.where(jnp.isnan(error), 0, jnp.exp(-jnp.maximum(error, 0)))
    chosen = select(noise.uniform(1) < acceptance, end, start)
    diverged = ~(error < DIVERGENT_ERROR)
    return chosen.point, Info(acceptance, diverged, chosen.energy, error, taken, jnp.int32(0))
