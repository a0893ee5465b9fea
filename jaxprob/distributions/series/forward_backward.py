"""The forward and backward passes over one hidden Markov chain.

Rabiner (1989), A tutorial on hidden Markov models, section III.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core import loops
from jaxprob.core.derivatives import custom_jvp
from jaxprob.distributions.series.scaled import Scaled
from jaxprob.random import variates


class Chain(NamedTuple):
    initial: Any  # (state,)
    transition: Any  # (state, next state)
    evidence: Any  # (time, state): the density of y[t] in each state


NDIMS = Chain(1, 2, 2)


def _forward(chain: Chain) -> tuple[Scaled, Scaled, Array]:
    """p(x[t], y[:t]) and p(x[t], y[: t + 1]), and the log of what each step has divided them by."""

    def step(prior: Scaled, evidence: Scaled) -> tuple[Scaled, Any]:
        joint, shift = _rescale(prior.times(evidence))
        return joint.expand(1).times(chain.transition).total(0), (prior, joint, shift)

    return loops.scan(step, chain.initial, chain.evidence)[1]


def _backward(chain: Chain) -> Scaled:
    """p(y[t + 1 :] | x[t]), up to a factor for each step."""

    def step(future: Scaled, evidence: Scaled) -> tuple[Scaled, Scaled]:
        joint, _ = _rescale(future.times(evidence))
        return joint.expand(0).times(chain.transition).total(1), future

    certain = Scaled.of_probs(jnp.ones_like(chain.initial.scale))
    return loops.scan(step, certain, chain.evidence, reverse=True)[1]


def _rescale(x: Scaled) -> tuple[Scaled, Array]:
    shift = x.peak()
    return x._replace(scale=x.scale - shift), shift


def _normalize(x: Scaled) -> Array:
    """NaN if the series is impossible."""
    total = x.total().expand(-1)
    return x.over(total).value() * jnp.where(total.zeros > 0, jnp.nan, 1)


def _log_total(joints: Scaled, shifts: Array) -> Array:
    return shifts.sum() + joints.map(lambda x: x[-1]).total().log()


@custom_jvp
def log_likelihood(chain: Chain) -> Array:
    return _log_total(*_forward(chain)[1:])


@log_likelihood.defjvp
def _log_likelihood_jvp(primals: Any, tangents: Any) -> tuple[Array, Any]:
    """Each slope is past times future over total, multiplied out before any can underflow."""
    (chain,), (moves,) = primals, tangents
    (priors, joints, shifts), futures = _forward(chain), _backward(chain)
    onward = chain.evidence.times(futures)
    totals = priors.times(onward).total().expand(-1)
    onward = onward.over(totals)
    pairs = joints.map(lambda x: x[:-1, :, None]).times(onward.map(lambda x: x[1:, None]))
    others = Chain(onward.map(lambda x: x[0]), pairs, priors.times(futures).over(totals))
    slopes = [
        rest._replace(scale=rest.scale + own.scale).value()
        for own, rest in zip(chain, others, strict=True)
    ]
    slopes[1] = slopes[1].sum(0)
    change = sum((slope * move.weight).sum() for slope, move in zip(slopes, moves, strict=True))
    return _with_value(chain, _log_total(joints, shifts)), change


@custom_jvp
def _with_value(chain: Chain, value: Array) -> Array:
    """`log_likelihood(chain)`, without another forward pass."""
    return value


_with_value.defjvp(lambda primals, tangents: _log_likelihood_jvp(primals[:1], tangents[:1]))


def filtered(chain: Chain) -> Array:
    return _normalize(_forward(chain)[1])


def smoothed(chain: Chain) -> Array:
    return _normalize(_forward(chain)[1].times(_backward(chain)))


def predicted(chain: Chain, steps: int) -> Array:
    """The probabilities of the states in the steps that follow."""
    ahead = Scaled.of_probs(
        jnp.ones((steps, *chain.initial.scale.shape), chain.initial.scale.dtype)
    )
    evidence = jax.tree.map(lambda *parts: jnp.concatenate(parts), chain.evidence, ahead)
    return filtered(chain._replace(evidence=evidence))[-steps:]


def draw_states(chain: Chain, key: Array) -> Array:
    """Draw the last state, and then each one before it given the next. -1 if none is possible."""
    joints, into = _forward(chain)[1].log(), chain.transition.log().T
    noise = -variates.log_exponential(key, joints.shape, joints.dtype)

    def step(logits: Array, perturbed: Array) -> tuple[Array, Array]:
        state = jnp.argmax(logits + perturbed)
        return into[state], state

    states = loops.scan(step, jnp.zeros_like(into[0]), joints + noise, reverse=True)[1]
    return jnp.where(joints[-1].max() > -jnp.inf, states, -1)
