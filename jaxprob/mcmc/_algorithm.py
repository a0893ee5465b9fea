"""What NUTS and HMC have in common: a transition is a machine that takes one step at a time."""

from typing import Any, Protocol

import jax
from jax import Array

from jaxprob.core.inputs import as_count
from jaxprob.mcmc._hmc import Hmc
from jaxprob.mcmc._integrator import Dynamics, Info, Phase, Point
from jaxprob.mcmc._nuts import Nuts

_DEEPEST = 25  # so that counts of steps fit 32-bit integers


class Algorithm(Protocol):
    """Its states have a flag, `running`, which turns false when the transition can finish."""

    @property
    def limit(self) -> int:
        """On the length of a transition, in its own terms."""

    @property
    def jitter(self) -> float:
        """How far each step size strays from the tuned one, as a fraction of it."""

    def scratch(self, position: Array) -> Any:
        """Working memory, which one transition may leave to the next as it is."""

    def begin(self, start: Phase, step: Array, seed: Array, limit: Any) -> Any:
        """`limit` may be traced, and lower than the algorithm's own. At 0, nothing moves."""

    def advance(self, dynamics: Dynamics, state: Any, scratch: Any, /) -> tuple[Any, Any]: ...

    def finish(self, state: Any, /) -> tuple[Point, Info]: ...


def checked_nuts(max_tree_depth: Any, adaptive_steps: Any = False) -> Algorithm:
    if as_count(max_tree_depth, "max_tree_depth") > _DEEPEST:
        raise ValueError(f"max_tree_depth must be at most {_DEEPEST}, but is {max_tree_depth}.")
    if adaptive_steps not in (True, False):
        raise TypeError(f"adaptive_steps must be True or False, but is {adaptive_steps!r}.")
    return Nuts(int(max_tree_depth), bool(adaptive_steps))


def checked_hmc(num_steps: Any) -> Algorithm:
    return Hmc(as_count(num_steps, "num_steps"))


def run_to_end(
    algorithm: Algorithm, dynamics: Dynamics, state: Any, scratch: Any
) -> tuple[Any, Any]:
    def advance(both: tuple[Any, Any]) -> tuple[Any, Any]:
        return algorithm.advance(dynamics, *both)

    return jax.lax.while_loop(lambda both: both[0].running, advance, (state, scratch))
