"""The two ways in which `jp.vi` fits a guide."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxprob.distributions.distribution import Distribution
from jaxprob.fitting import guides
from jaxprob.fitting.annealing import Move, Trail, anneal
from jaxprob.fitting.elbo import estimate_elbo
from jaxprob.fitting.minibatches import Minibatches
from jaxprob.fitting.natural import FIRST_SCALE, Frame, natural_step
from jaxprob.models.potential import Potential
from jaxprob.models.trace import add_terms

_LARGEST_DENSE_APPROACH = 128
_LEARNING_RATE = 0.05


class Trainer(NamedTuple):
    U: Potential
    batches: Minibatches
    num_samples: int
    optimizer: Any
    max_steps: int

    def fit_gaussian(
        self, name: str, rank: int | None, start: Array, key: Array
    ) -> tuple[Distribution, list[Trail]]:
        """Natural gradients find the posterior. A family that they do not fit is then refined."""
        keys, trails = jax.random.split(key, 3), []
        is_dense = name == "full_rank" or start.size <= _LARGEST_DENSE_APPROACH
        frame = Frame.at(start, dense=is_dense and self.optimizer is None)
        if self.optimizer is None:
            trails.append(
                anneal(self._natural_step, frame, start, keys[0], self.batches, self.max_steps)
            )
            frame = trails[0].state._replace(loc=trails[0].average)
            if name == ("full_rank" if is_dense else "mean_field"):
                return guides.of_frame(frame), trails
        else:
            frame = frame._replace(root=jnp.ones_like(start))
        family, params = guides.Family.around(name, frame, rank, keys[1])
        if self.optimizer is not None:
            params["log_scale"] += jnp.log(FIRST_SCALE)

        def estimate(params: Any, key: Array, row: Array) -> tuple[Array, Array]:
            z = family.build(params).sample(key, (self.num_samples,))
            own = family.build(jax.lax.stop_gradient(params)).log_prob(z)
            log_weights = jax.vmap(functools.partial(self._log_density, row))(z) - own
            return log_weights.mean(), log_weights

        params, trail = self._ascend(estimate, params, keys[2])
        return family.build(params), [*trails, trail]

    def fit_own(self, guide: Callable[[Any], Any], params: Any, key: Array) -> tuple[Any, Trail]:
        def estimate(params: Any, key: Array, row: Array) -> tuple[Array, Array]:
            model = self.batches.take(self.U.model, row)

            def log_joint(values: Mapping[str, Array]) -> Array:
                return model._log_joint(values, self.batches.weights)

            return estimate_elbo(log_joint, guide(params), key, self.num_samples)

        return self._ascend(estimate, params, key)

    def _log_density(self, row: Array, position: Array) -> Array:
        U = self.U._with(model=self.batches.take(self.U.model, row))
        terms = U._terms(U._packing.unpack(position), weights=self.batches.weights)
        return add_terms(terms).astype(position.dtype)

    def _natural_step(self, frame: Frame, key: Array, share: Array, row: Array) -> Move:
        evaluate = jax.value_and_grad(functools.partial(self._log_density, row))
        return natural_step(evaluate, max(self.num_samples, 4), frame, key, share)

    def _ascend(self, estimate: Any, params: Any, key: Array) -> tuple[Any, Trail]:
        chosen = optax.adam(_LEARNING_RATE, b2=0.99) if self.optimizer is None else self.optimizer
        optimizer, (flat, unravel) = optax.with_extra_args_support(chosen), ravel_pytree(params)

        def step(state: Any, key: Array, share: Array, row: Array) -> Move:
            def loss(params: Any) -> tuple[Array, Array]:
                elbo, log_weights = estimate(params, key, row)
                return -elbo, log_weights

            params, memory = state
            (value, log_weights), gradient = jax.value_and_grad(loss, has_aux=True)(params)
            extras = {"value": value, "grad": gradient, "value_fn": lambda p: loss(p)[0]}
            updates, memory = optimizer.update(gradient, memory, params, **extras)
            moved = optax.apply_updates(params, optax.tree.scale(share, updates)), memory
            slope = ravel_pytree(gradient)[0]
            is_fine = jnp.isfinite(slope).all() & jnp.isfinite(ravel_pytree(moved[0])[0]).all()
            state = optax.tree.where(is_fine, moved, state)
            return Move(state, ravel_pytree(state[0])[0], jnp.where(is_fine, slope, 0), log_weights)

        start = unravel(flat), optimizer.init(unravel(flat))
        trail = anneal(step, start, flat, key, self.batches, self.max_steps)
        return unravel(trail.average), trail
