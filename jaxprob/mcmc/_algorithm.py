"""What NUTS and HMC have in common: a transition is a machine that takes one step at a time."""

from typing import Any, Protocol, TypeVar

import jax
from jax import Array

from jaxprob.core.inputs import as_count
from jaxprob.mcmc._hmc import Hmc
from jaxprob.mcmc._integrator import Dynamics, Info, Phase, Point
from jaxprob.mcmc._nuts import Nuts

_DEEPEST = 25  # so that counts of steps fit 32-bit integers


Progress = TypeVar("Progress")  # of a transition. Its flag `running` turns false at the end
Scratch = TypeVar("Scratch")  # working memory, which one transition may leave to the next as it is


class Kernel(Protocol[Progress, Scratch]):
    def __hash__(self) -> int:
        """A compiled program is found again by its kernel."""

    @property
    def max_length(self) -> int:
        """Of a transition, in its own terms."""

    @property
    def jitter(self) -> float:
        """How far each step size strays from the tuned one, as a fraction of it."""

    @property
    def options(self) -> dict[str, Any]:
        """As the user gives them, and the sampler's name under "sampler"."""

    def rescuing(self, rescues: bool) -> "Kernel":
        """One that does or does not split a step rather than diverge, if it can."""

    def adaptive(self) -> "Kernel":
        """One that splits each step where the curvature is high, if it can."""

    def scratch(self, position: Array) -> Scratch: ...

    def begin(self, start: Phase, step: Array, seed: Array, limit: Array | int) -> Progress:
        """`limit` may be traced, and lower than `max_length`. At 0, nothing moves."""

    def advance(
        self, dynamics: Dynamics, progress: Progress, scratch: Scratch, /
    ) -> tuple[Progress, Scratch]: ...

    def finish(self, progress: Progress, /) -> tuple[Point, Info]: ...


def checked_nuts(max_tree_depth: Any, adaptive_steps: Any = False) -> Kernel:
    if as_count(max_tree_depth, "max_tree_depth") > _DEEPEST:
        raise ValueError(f"max_tree_depth must be at most {_DEEPEST}, but is {max_tree_depth}.")
    if adaptive_steps not in (True, False):
        raise TypeError(f"adaptive_steps must be True or False, but is {adaptive_steps!r}.")
    return Nuts(int(max_tree_depth), bool(adaptive_steps))


def checked_hmc(num_steps: Any) -> Kernel:
    return Hmc(as_count(num_steps, "num_steps"))


def run_to_end(
    kernel: Kernel, dynamics: Dynamics, progress: Progress, scratch: Scratch
) -> tuple[Progress, Scratch]:
    return jax.lax.while_loop(
        lambda pair: pair[0].running,  # type: ignore[attr-defined]
        lambda pair: kernel.advance(dynamics, *pair),
        (progress, scratch),
    )
