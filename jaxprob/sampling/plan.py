"""The checked options of a run: all that stays the same throughout it, but for the target."""

from typing import Any, Self

import jax
from jax import Array
from jax.sharding import Mesh

from jaxprob.core.arrays import AnyArray
from jaxprob.core.inputs import as_count, as_key
from jaxprob.core.pytree import Pytree, static
from jaxprob.mcmc._algorithm import Kernel
from jaxprob.sampling.adaptation.metric_shape import MetricName, MetricShape
from jaxprob.sampling.schedule import Window
from jaxprob.targets.target import Sites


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

    @classmethod
    def of(cls, kernel: Kernel, key: Any, thin: Any, num_draws: Any) -> Self:
        key, thin, num_draws = as_key(key), as_count(thin, "thin"), as_count(num_draws, "num_draws")
        return cls(kernel, jax.random.key_data(key), str(jax.random.key_impl(key)), thin, num_draws)

    @property
    def key(self) -> Array:
        return jax.random.wrap_key_data(self.key_words, impl=self.generator)

    @property
    def windows(self) -> tuple[Window, ...]:
        return () if self.warmup is None else self.warmup.windows
