"""The two kinds of guide: over the flat unconstrained vector, and over the sites themselves."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import AnyArray, PyTree, Shape
from jaxprob.distributions.distribution import Distribution
from jaxprob.models.batching import map_over_values
from jaxprob.models.model import split_key
from jaxprob.targets.target import Sites, Target
from jaxprob.tracing.mapping import map_in_blocks


class Weights(NamedTuple):
    """Fresh draws of a guide q, by site, and log p - log q at each."""

    log_weights: AnyArray
    draws: Sites


class Guide(Protocol):
    def draw(self, key: Array, shape: Shape) -> tuple[PyTree, Array]:
        """The target's values, recorded ones included, and their log densities."""

    def log_prob(self, values: Sites) -> Array: ...

    def weigh(self, key: Array, count: int) -> Weights: ...


def guide_of(distribution: Distribution, target: Target) -> Guide:
    kind = FlatGuide if isinstance(distribution.event_shape, tuple) else SiteGuide
    return kind(distribution, target)


class FlatGuide(NamedTuple):
    distribution: Distribution
    target: Target

    def draw(self, key: Array, shape: Shape) -> tuple[PyTree, Array]:
        def push(drawn: tuple[Array, Array, Array | None]) -> tuple[PyTree, Array]:
            x, log_prob, key = drawn
            z = self.target.packing.unpack(x)
            fixed = self.target.drawn_at(z, key)
            return fixed.constrain(z), log_prob + self._correction(fixed, x)

        x, log_prob = self.distribution.sample_and_log_prob(key, shape)
        keys = self.target.summation and split_key(jax.random.fold_in(key, 1), shape)
        return map_in_blocks(push, (x, log_prob, keys), shape, self.target.draws_at_once)

    def log_prob(self, values: Sites) -> Array:
        shapes = self.target.outline().shapes("unknown")
        return map_over_values(
            FlatGuide._pull, self, values, shapes, None, self.target.draws_at_once
        )

    def weigh(self, key: Array, count: int) -> Weights:
        x, own = self.distribution.sample_and_log_prob(key, (count,))
        log_weights = (
            map_in_blocks(self.target.log_density, x, (count,), self.target.draws_at_once) - own
        )
        return Weights(log_weights, self.target.packing.unpack(x))

    def _pull(self, values: Sites) -> Array:
        x = self.target.packing.pack(self.target.unconstrain(values))
        is_inside = jnp.isfinite(x).all()
        x = jnp.where(is_inside, x, 0)
        result = self.distribution.log_prob(x) + self._correction(self.target.at(values), x)
        has_nan = jnp.array([jnp.isnan(value).any() for value in values.values()]).any()
        return jnp.where(is_inside, result, jnp.where(has_nan, jnp.nan, -jnp.inf))

    def _correction(self, fixed: Target, x: Array) -> Array:
        """From the density of x to that of the values, of which the discrete ones are exact."""
        if self.target.summation is None:
            return -fixed.log_det(x)
        return fixed.log_density(x) - self.target.log_density(x) - fixed.log_det(x)


class SiteGuide(NamedTuple):
    distribution: Distribution  # a model of the target's unknowns
    target: Target

    def draw(self, key: Array, shape: Shape) -> tuple[PyTree, Array]:
        def draw_one(key: Array) -> tuple[PyTree, Array]:
            values, log_prob = self._draw_unknowns(key)
            return self.target.with_records(values), log_prob

        return map_in_blocks(draw_one, split_key(key, shape), shape)

    def log_prob(self, values: Sites) -> Array:
        return self.distribution.log_prob(values)

    def weigh(self, key: Array, count: int) -> Weights:
        def weigh_one(key: Array) -> Weights:
            values, log_prob = self._draw_unknowns(key)
            return Weights(self.target.log_joint(values) - log_prob, values)

        return map_in_blocks(weigh_one, jax.random.split(key, count), (count,))

    def _draw_unknowns(self, key: Array) -> tuple[Sites, Array]:
        own = Target.of(self.distribution, check_indices=False, by_gradients=False)
        drawn = own.draw(key)
        values = {name: drawn[name] for name in own.outline().of_kind("unknown")}
        return values, own.log_joint(values)
