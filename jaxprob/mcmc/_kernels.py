"""One transition at a time, with a fixed step size and metric."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.core import moved
from jaxprob.core.arrays import is_traced, to_device
from jaxprob.core.inputs import as_float, as_key
from jaxprob.core.parameters import require_member
from jaxprob.core.pytree import Pytree, static
from jaxprob.core.strictness import lenient
from jaxprob.mcmc._algorithm import Kernel, checked_hmc, checked_nuts, run_to_end
from jaxprob.mcmc._integrator import Dynamics, Info, Point
from jaxprob.mcmc._metric import Metric
from jaxprob.mcmc._noise import Noise
from jaxprob.targets.blame import no_start_error
from jaxprob.targets.density import Density
from jaxprob.targets.staged import Gradient
from jaxprob.targets.target import Target
from jaxprob.tracing.staging import Program, call_traced


class State(Pytree):
    """Where a chain is, and how it moves. `state.replace(step_size=...)` changes the step size."""

    step_size: Array
    _point: Point
    _metric: Metric
    _target: Target
    _kernel: Kernel = static()

    __setstate__ = moved.restore

    @property
    def position(self) -> Any:
        """The current point, with the structure that `init` was given."""
        return self._target.unflatten(self._point.position)

    @property
    def log_density(self) -> Array:
        return self._point.log_density

    @property
    def gradient(self) -> Any:
        """The gradient of the log density, with the structure of `position`."""
        return self._target.unflatten(self._point.gradient)


@lenient
def init(
    target: Any,
    position: Any,
    *,
    step_size: Any,
    inverse_mass_matrix: Any = None,
    max_tree_depth: int = 10,
    adaptive_steps: bool = False,
    num_steps: int | None = None,
) -> State:
    """The state of a NUTS chain at `position`, or of an HMC chain if `num_steps` is given.

    Args:
        target: A function from a pytree to its log density, or anything that `jp.potential`
            takes or returns. If what it depends on changes, as in a Gibbs sampler, call `init`
            again.
        position: A point in unconstrained space, such as `target.init(key)`.
        step_size: The length of a leapfrog step.
        inverse_mass_matrix: Roughly the target's covariance, over the leaves of `position`
            flattened in `jax.tree.leaves` order: a matrix, or its diagonal. By default, ones.
        max_tree_depth: For NUTS, which takes at most 2^depth - 1 steps.
        adaptive_steps: For NUTS, as in `jp.nuts`.
        num_steps: For HMC.

    >>> state = jp.mcmc.init(lambda x: -jnp.sum(x**2) / 2, jnp.zeros(3), step_size=0.8)
    >>> def draw(state, key):
    ...     state, info = jp.mcmc.step(state, key)
    ...     return state, state.position
    >>> jax.lax.scan(draw, state, jax.random.split(jax.random.key(0), 100))[1].shape
    (100, 3)
    """
    is_nuts = num_steps is None
    kernel = checked_nuts(max_tree_depth, adaptive_steps) if is_nuts else checked_hmc(num_steps)
    target = Target.of(target, position)
    target.require_unknowns()
    step_size = to_device(as_float(step_size, "step_size"), target.dtype)
    if step_size.shape != ():
        raise ValueError(f"step_size must be one number, but has shape {step_size.shape}.")
    require_member("step_size", step_size, constraints.positive)
    vector = target.flatten(position, "position")
    point = Point(vector, *call_traced(Target.value_and_grad, target, vector))
    if not is_traced(point) and not all(np.isfinite(part).all() for part in point):
        raise no_start_error(target, np.asarray(vector)[None], from_init=True)
    return State(step_size, point, _as_metric(inverse_mass_matrix, target), target, kernel)


@lenient
def step(state: State, key: Any) -> tuple[State, Info]:
    """One transition, which leaves the target's distribution unchanged, and its statistics.

    >>> state = jp.mcmc.init(lambda x: -(x**2) / 2, 0.0, step_size=0.5, num_steps=3)
    >>> state, info = jp.mcmc.step(state, jax.random.key(0))
    >>> print(info.n_steps, info.diverging)
    3 False
    """
    if not isinstance(state, State):
        raise TypeError(f"state must come from jp.mcmc.init, but is {state!r:.80}.")
    program, key = Gradient.of(Density(state._target)).program, as_key(key)
    return (_step if is_traced(program, state, key) else _compiled_step)(program, state, key)


def _step(program: Program, state: State, key: Array) -> tuple[State, Info]:
    target, kernel = state._target, state._kernel
    noise = Noise.draw(key, (), target.size, target.dtype)
    step_size = jnp.asarray(state.step_size, target.dtype)
    dynamics = Dynamics(Gradient(program, target).given(), state._metric)
    start = dynamics.launch(state._point, noise.momentum)
    begun = kernel.begin(start, step_size, noise.seed, kernel.max_length)
    ended, _ = run_to_end(kernel, dynamics, begun, kernel.scratch(noise.momentum))
    point, info = kernel.finish(ended)
    return state._with(_point=point), info


_compiled_step = jax.jit(_step)


def _as_metric(inverse_mass_matrix: Any, target: Target) -> Metric:
    name, size = "inverse_mass_matrix", target.size
    given = np.ones(size) if inverse_mass_matrix is None else inverse_mass_matrix
    matrix = to_device(as_float(given, name), target.dtype)
    if matrix.shape == (size,):
        require_member(name, matrix, constraints.positive)
        return Metric(jnp.sqrt(matrix))
    if matrix.shape == (size, size):
        require_member(name, matrix, constraints.positive_definite)
        return Metric(jnp.linalg.cholesky(matrix))
    raise ValueError(f"{name} must have shape {(size,)} or {(size, size)}, but has {matrix.shape}.")
