"""The evidence lower bound, as a loss."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxprob.core.inputs import as_count, as_key
from jaxprob.core.strictness import lenient
from jaxprob.distributions.combinators.joint import Joint, without_joints
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.surrogates import weighted_mean
from jaxprob.fitting.estimators import surrogates
from jaxprob.targets.adapters import as_model
from jaxprob.targets.target import Sites, Target
from jaxprob.tracing.mapping import map_at_once
from jaxprob.tracing.staging import call_traced


@lenient
def negative_elbo(target: Any, guide: Any, key: Any, *, num_samples: int = 1) -> Array:
    """An estimate of E[log q(x) - log p(x, data)] for x from the guide q, to be minimised.

    The guide is a model, or a dict of distributions, with the target's unknowns as its sites. The
    gradient is unbiased. It leaves out the guide's own score, whose mean is 0, so its variance
    vanishes as q nears the posterior (Roeder, Wu and Duvenaud, 2017). Discrete sites are scored,
    with a leave-one-out baseline if `num_samples` is above 1.

    >>> target = {"x": jp.Normal(3, 2)}
    >>> print(abs(jp.negative_elbo(target, target, jax.random.key(0))))
    0.0
    """
    key, num_samples = as_key(key), as_count(num_samples, "num_samples")
    target = Target.of(target, check_indices=False, by_gradients=False)

    def loss(target: Target, guide: Distribution, key: Array) -> Array:
        return -estimate_elbo(target.log_joint, guide, key, num_samples)[0]

    return call_traced(loss, target, as_guide(target, guide), key)


def as_guide(target: Target, guide: Any) -> Distribution:
    """A distribution over dicts, whose sites are checked against the target's."""
    guide = without_joints(guide) if isinstance(guide, Joint) else guide
    is_over_dicts = isinstance(guide, Distribution) and isinstance(guide.event_shape, dict)
    guide = guide if is_over_dicts else as_model(guide)[0]
    wanted = target.outline().shapes("unknown")
    for name in sorted(wanted.keys() | (found := guide.event_shape).keys()):
        if wanted.get(name) != found.get(name):
            theirs, ours = (
                f"shape {x[name]}" if name in x else "no such unknown" for x in (wanted, found)
            )
            raise ValueError(
                f"The guide must have the target's unknowns as its sites, but for {name!r} the"
                f" target has {theirs} and the guide has {ours}."
            )
    return guide


def estimate_elbo(
    log_joint: Callable[[Sites], Array], guide: Distribution, key: Array, count: int
) -> tuple[Array, Array]:
    """The estimate and each draw's log weight."""
    fixed, names = jax.lax.stop_gradient(guide), list(guide.event_shape)

    def one(key: Array) -> tuple[Array, Array]:
        values, log_prob = surrogates.draw(guide, key, "auto")
        values = {name: values[name] for name in names}
        return log_joint(values) - fixed.log_prob(values), log_prob

    log_weights, log_probs = map_at_once(one, jax.random.split(key, count), count)
    return weighted_mean(log_weights, log_probs), log_weights
