"""The families whose values, on unconstrained space, are loc + scale * noise."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import is_traced
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.distribution import Distribution

# How the scale acts: on each element, as a lower triangular matrix, or on each step of a walk.
Form = Literal["elementwise", "correlated", "walk"]

# By name, so that a program imports only the families that it uses. A subclass may have another
# density, so it is none of these.
_NORMAL_NOISE: dict[str, Form] = {
    "Normal": "elementwise",
    "LogNormal": "elementwise",
    "MultivariateNormal": "correlated",
    "GaussianRandomWalk": "walk",
}
_OWN_NOISE = "Cauchy", "Laplace", "Logistic", "StudentT"


class Frame(NamedTuple):
    """Both broadcast to the values. A correlated scale has one more axis."""

    loc: Array
    scale: Array


def form_of(d: Distribution) -> Form | None:
    d = _innermost(d)
    if _name_of(d) in _OWN_NOISE or hasattr(d, "location_and_scale"):
        return "elementwise"
    return _NORMAL_NOISE.get(_name_of(d))


def frame_of(d: Distribution) -> Frame:
    """For a family that has a form."""
    d = _innermost(d)
    if hasattr(d, "location_and_scale"):
        return Frame(*map(jnp.asarray, d.location_and_scale()))
    fields = vars(d)
    match form_of(d):
        case "walk":
            return Frame(jnp.zeros((), d._dtype), fields["scale"][..., None])
        case "correlated":
            return Frame(fields["loc"], d.scale_tril)  # type: ignore[attr-defined]
    return Frame(fields["loc"], fields["scale"])


def may_be_an_effect(d: Distribution, size: int) -> bool:
    """Whether, in a trace, d may depend on other sites, or be noise for something that does."""
    if form_of(d) is None or size == 0:
        return False
    if is_traced(d):
        return True
    fields = vars(_innermost(d))
    is_unit = np.all(np.asarray(fields.get("scale", 0)) == 1)
    return size > 1 and bool(is_unit) and not np.any(np.asarray(fields.get("loc", 1)))


def noise_log_prob(d: Distribution, noise: Array) -> Array:
    """The log density of all the noise. It needs no value, which a small scale would round."""
    d = _innermost(d)
    invalid = jnp.where(d._is_valid().all(), 0, jnp.nan)
    if _name_of(d) in _NORMAL_NOISE:
        return invalid - jnp.sum(noise**2 + np.log(2 * np.pi).item()) / 2
    loc, scale = frame_of(d)
    if _name_of(d) in _OWN_NOISE:
        standard = d._with(loc=jnp.zeros_like(loc), scale=jnp.ones_like(scale))
        return invalid + standard.log_prob(noise).sum()
    # A user's own density is always the one that counts, whatever location and scale it names.
    value, log_det = d.support.bijector().forward_and_log_det(loc + scale * noise)
    log_scale = jnp.broadcast_to(jnp.log(jnp.abs(scale)), noise.shape)
    return d.log_prob(value).sum() + log_det.sum() + log_scale.sum()


def _innermost(d: Distribution) -> Distribution:
    while type(d) is Independent:
        d = d.base
    return d


def _name_of(d: Distribution) -> str:
    return type(d).__name__ if type(d).__module__.startswith("jaxprob.") else ""
