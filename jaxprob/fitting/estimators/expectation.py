"""Expectations whose gradients are unbiased."""

import math
from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import is_float
from jaxprob.core.inputs import as_count, as_key
from jaxprob.core.strictness import lenient
from jaxprob.distributions.combinators.joint import without_joints
from jaxprob.distributions.enumeration import Outcomes, outcomes_of
from jaxprob.distributions.surrogates import weighted_mean
from jaxprob.distributions.trees import Layout
from jaxprob.fitting.estimators import surrogates
from jaxprob.tracing.mapping import map_in_blocks
from jaxprob.tracing.staging import call_traced

Estimator = Literal["auto", "pathwise", "score", "exact"]

_MOST_SUMMED = 2**20


@lenient
def expectation(
    f: Callable[[Any], Any],
    d: Any,
    key: Any,
    *,
    num_samples: int = 1000,
    estimator: Estimator = "auto",
) -> Any:
    """An estimate of E[f(x)] for x ~ d, whose derivatives are unbiased too.

    `d` is a distribution, a model or a pytree of them. `f` gets one draw of the whole batch, and
    returns an array or a pytree of them.

    Args:
        estimator: "pathwise" differentiates through the draws, and needs a continuous `f`. "score"
            weights f by the gradient of log p(x), less a leave-one-out baseline. "exact" sums over
            every outcome. "auto" sums if there are at most `num_samples` outcomes, and otherwise
            is pathwise for each distribution or site that is reparameterised, and scores the rest.

    >>> def chance(logit):
    ...     return jp.expectation(lambda x: x, jp.Bernoulli(logits=logit), jax.random.key(0))
    >>> print(jax.grad(chance)(0.0))
    0.25
    """
    key, num_samples = as_key(key), as_count(num_samples, "num_samples")
    if estimator not in get_args(Estimator):
        raise ValueError(f"estimator must be one of {get_args(Estimator)}, but is {estimator!r}.")
    if not callable(f):
        raise TypeError(f"f must be a function of one draw, but is {f!r:.80}.")
    layout = Layout.of(without_joints(d))
    parts = layout.parts

    def evaluate(draws: Any) -> Any:
        values = jax.tree.map(jnp.asarray, f(layout.fill(draws)))
        return jax.tree.map(lambda x: x if is_float(x) else x.astype(float), values)

    if estimator in ("auto", "exact"):
        outcomes = [found for part in parts if (found := outcomes_of(part)) is not None]
        total = (
            math.prod(own.total for own in outcomes) if len(outcomes) == len(parts) else math.inf
        )
        if total <= (num_samples if estimator == "auto" else _MOST_SUMMED):
            return call_traced(lambda: _by_summing(evaluate, outcomes, int(total)))
        if estimator == "exact":
            raise ValueError(
                f'estimator="exact" sums over at most {_MOST_SUMMED:,} joint outcomes, from'
                f" supports that are not traced, but here there are {total:,}. Use another one."
            )

    def one(key: Array) -> tuple[Any, Array]:
        keys = jax.random.split(key, len(parts))
        drawn = [surrogates.draw(part, keys[i], estimator) for i, part in enumerate(parts)]
        return evaluate([x for x, _ in drawn]), sum(
            (log_prob for _, log_prob in drawn), jnp.zeros(())
        )

    def by_sampling(key: Array) -> Any:
        values, log_probs = jax.vmap(one)(jax.random.split(key, num_samples))
        return jax.tree.map(lambda x: weighted_mean(x, log_probs), values)

    return call_traced(by_sampling, key)


def _by_summing(evaluate: Callable[[Any], Any], outcomes: list[Outcomes], total: int) -> Any:
    def term(number: Array) -> Any:
        draws: list[Array] = []
        weight = jnp.asarray(1.0)
        for own in outcomes:
            x, probability = own.at(number % own.total)
            draws, weight, number = [*draws, x], weight * probability, number // own.total
        # What f gives for an outcome that cannot happen may be anything.
        return jax.tree.map(
            lambda x: weight * jnp.where((weight == 0) & ~jnp.isfinite(x), 0, x), evaluate(draws)
        )

    return jax.tree.map(lambda x: x.sum(0), map_in_blocks(term, jnp.arange(total), (total,)))
