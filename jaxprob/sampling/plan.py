"""The checked options of a run: all that stays the same throughout it, but for the target."""

import enum
import numbers
from typing import Any, Literal, NamedTuple, Self, get_args

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxprob.core.arrays import AnyArray
from jaxprob.core.inputs import as_count, as_key
from jaxprob.core.pytree import Pytree, static
from jaxprob.mcmc._algorithm import Kernel
from jaxprob.sampling.adaptation.metric_shape import MetricName, MetricShape
from jaxprob.sampling.schedule import Window
from jaxprob.targets.target import Sites

ModesName = Literal["search", "temper", "ignore"]

_ENOUGH_ESS = 400


class Stream(enum.IntEnum):
    """What random numbers on the host are for."""

    WARMUP = 0
    SAMPLING = 1
    MODES = 2
    TEMPERING = 3


class Remedy(enum.StrEnum):
    FLOAT64 = "float64"
    RETUNE = "retune"
    SHRINK = "shrink"  # halve the step size
    SPLIT = "split"  # take adaptive steps
    THIN = "thin"


class Effort(NamedTuple):
    """What is asked of a run, and what it has done so far beyond one pass."""

    min_ess: float | None = None
    modes: ModesName = "ignore"
    is_fixed: bool = True  # by `thin=`
    remedies: tuple[Remedy, ...] = ()
    restarts: int = 0  # at which the draws so far were dropped
    discarded: int = 0  # transitions, for each draw that was asked for
    divergences: float = 0  # before the latest attempt to be rid of them

    @classmethod
    def checked(cls, min_ess: Any, modes: Any, thin: Any, total: int) -> Self:
        """From a user's options, for a run of `total` draws."""
        if not isinstance(modes, str) or modes not in get_args(ModesName):
            raise ValueError(f'modes must be "search", "temper" or "ignore", but is {modes!r}.')
        is_number = isinstance(min_ess, numbers.Real) and not isinstance(min_ess, bool)
        if min_ess is not None and not (is_number and 0 <= min_ess <= total):
            raise ValueError(
                f"min_ess must be a number from 0 to the {total:,} draws of all chains, but is"
                f" {min_ess!r}. For more, raise num_draws too."
            )
        return cls(min_ess if min_ess is None else float(min_ess), modes, thin is not None)  # type: ignore[arg-type]

    def after(self, remedy: Remedy) -> Self:
        return self._replace(remedies=(*self.remedies, remedy))


class Warmup(Pytree):
    length: int
    windows: tuple[Window, ...] = static()
    metric: MetricName = static()
    shape: MetricShape = static()
    target_accept: AnyArray
    init: Sites
    reparameterize: bool


class Plan(Pytree):
    """That of a finished run has no warm-up and no mesh."""

    kernel: Kernel = static()
    key_words: AnyArray  # which, unlike a key, NumPy can hold
    generator: str
    thin: int
    num_draws: int
    warmup: Warmup | None = None
    mesh: Mesh | None = static(default=None)
    effort: Effort = static(default=Effort())

    @classmethod
    def of(cls, kernel: Kernel, key: Any, thin: Any, num_draws: Any) -> Self:
        thin = 1 if thin is None else as_count(thin, "thin")
        key, num_draws = as_key(key), as_count(num_draws, "num_draws")
        return cls(kernel, jax.random.key_data(key), str(jax.random.key_impl(key)), thin, num_draws)

    @property
    def key(self) -> Array:
        return jax.random.wrap_key_data(self.key_words, impl=self.generator)

    @property
    def windows(self) -> tuple[Window, ...]:
        return () if self.warmup is None else self.warmup.windows

    @property
    def learns_coordinates(self) -> bool:
        return any(window.replays for window in self.windows)

    @property
    def is_widened(self) -> bool:
        """Whether it samples a float32 target in float64."""
        return Remedy.FLOAT64 in self.effort.remedies

    @property
    def searches(self) -> bool:
        """For modes, which needs the chains to be tuned."""
        if self.warmup is None or self.effort.modes == "ignore":
            return False
        return self.warmup.length > 0 or self.effort.modes == "temper"

    def min_ess(self, num_chains: int) -> float:
        default = min(num_chains * self.num_draws / 10, _ENOUGH_ESS)
        return default if self.effort.min_ess is None else self.effort.min_ess

    def seed(self, stream: Stream, *numbers: int) -> list[int]:
        return [*np.asarray(self.key_words).tolist(), int(stream), *numbers]

    def generator_for(self, stream: Stream, *numbers: int) -> np.random.Generator:
        return np.random.default_rng(self.seed(stream, *numbers))
