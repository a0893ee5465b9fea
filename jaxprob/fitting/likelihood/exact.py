"""A fit in closed form, with the verdict that an optimiser's would get."""

import jax.numpy as jnp
from jax import Array

from jaxprob.constraints import Constraint
from jaxprob.distributions.distribution import Distribution
from jaxprob.fitting.likelihood.closed_forms import SOLVERS, Averager
from jaxprob.fitting.likelihood.parameters import map_free, to_unconstrained, unconstrain
from jaxprob.fitting.likelihood.sample import Sample, is_lost
from jaxprob.fitting.minimizing.minimize import Minimum
from jaxprob.models.observations import Missing, Observation


def has_closed_form(d: Distribution, data: Observation) -> bool:
    """A subclass may have another density. The parameters must all be shared by the same events."""
    is_known = type(d).__name__ in SOLVERS and type(d).__module__.startswith("jaxprob.")
    return is_known and type(data) in (Observation, Missing) and len(_shapes(d)) == 1


def solve(sample: Sample) -> tuple[Distribution, Minimum]:
    sample, ends = sample.closed_in(fixed=())
    start, (shape,) = sample.start, _shapes(sample.start)
    has_gaps = isinstance(sample.data, Missing)  # without them, fits under vmap share their weights
    weights = jnp.where(sample.used, sample.weights, 0) if has_gaps else sample.weights
    over = Averager.onto(shape, weights)
    best = SOLVERS[type(start).__name__](start, sample.data.values, over)
    has_data = (over.shares > 0).any(over.axes).reshape(shape)
    runaway = {}

    def settle(name: str, first: Array, constraint: Constraint) -> Array:
        """A value on an edge moves just inside. Where there is none, the start stays."""
        if name in ends:
            return first
        value, bijector = best[name].reshape(shape), constraint.bijector()
        free = bijector.inverse(value)
        runaway[name] = (has_data & ~jnp.isfinite(free)).any()
        value = jnp.where(jnp.isinf(free), bijector.forward(unconstrain(value, constraint)), value)
        return jnp.where(jnp.isnan(free), first, value)

    found = map_free(start, settle)
    log_probs, nudged = sample.log_probs(found), sample.nudged().log_probs(found)
    return found, Minimum(
        params=to_unconstrained(found, fixed=ends),
        loss=-(sample.weights * log_probs).sum() / sample.weights.sum(),
        settled=jnp.asarray(True),
        runaway=runaway,
        unsettled={name: jnp.asarray(False) for name in runaway},
        collapsed=is_lost(jnp.zeros(()), over.mean(log_probs - nudged)).any(),
    )


def _shapes(d: Distribution) -> set[tuple[int, ...]]:
    return {x.shape for _, x, constraint in d._constrained() if not constraint.is_discrete}
