"""The families whose values, on unconstrained space, are loc + scale * noise."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import bijectors, constraints
from jaxprob.core.arrays import is_traced
from jaxprob.distributions import frames
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.edges import log_prob_of_unconstrained
from jaxprob.distributions.frames import ROUGH_FRAMES, LocationScale

# How the scale acts: on each element, as a lower triangular matrix, or on each step of a walk.
# A rough one acts on each element too, but the noise's shape still changes with the parameters.
Form = Literal["elementwise", "correlated", "walk", "rough"]

# By name, so that a program imports only the families that it uses. A subclass may have another
# density, so it is none of these.
_NORMAL_NOISE: dict[str, Form] = {
    "Normal": "elementwise",
    "LogNormal": "elementwise",
    "MultivariateNormal": "correlated",
    "GaussianRandomWalk": "walk",
}
_OWN_NOISE = (
    "AsymmetricLaplace",
    "Cauchy",
    "Gumbel",
    "Laplace",
    "Logistic",
    "SkewNormal",
    "StudentT",
)
# Each is the bijector of its own range, so the base's value is the unconstrained one.
_LINKS = bijectors.Exp, bijectors.Sigmoid, bijectors.Tanh


def form_of(d: Distribution) -> Form | None:
    d = innermost(d)
    name, fields = name_of(d), vars(d)
    if name in _OWN_NOISE or hasattr(d, "location_and_scale"):
        return "elementwise"
    if name == "MultivariateStudentT":
        return "correlated"
    if name == "Truncated" or (name == "Transformed" and _is_shifted(d)):
        base = fields["base"]
        return "rough" if is_real(base) and form_of(base) == "elementwise" else None
    return "rough" if name in ROUGH_FRAMES else _NORMAL_NOISE.get(name)


def frame_of(d: Distribution) -> LocationScale:
    """For a family that has a form."""
    d = innermost(d)
    if hasattr(d, "location_and_scale"):
        return LocationScale(*map(jnp.asarray, d.location_and_scale()))
    fields = vars(d)
    match name_of(d):
        case "GaussianRandomWalk":
            return LocationScale(jnp.zeros((), d._dtype), fields["scale"][..., None])
        case "MultivariateNormal" | "MultivariateStudentT":
            return LocationScale(fields["loc"], jnp.tril(d.scale_tril))  # type: ignore[attr-defined]
        case "Truncated":
            return frames.between(frame_of(fields["base"]), *d.support._bounds())
        case "Transformed":
            base, affine = frame_of(fields["base"]), fields["bijector"]
            return LocationScale(affine.forward(base.loc), affine.scale * base.scale)
        case name if name in ROUGH_FRAMES:
            return ROUGH_FRAMES[name](d)
    return LocationScale(fields["loc"], fields["scale"])


def may_be_an_effect(d: Distribution, size: int) -> bool:
    """Whether, in a trace, d may depend on other sites, or be noise for something that does."""
    if form_of(d) is None or size == 0:
        return False
    if is_traced(d):
        return True
    fields = vars(innermost(d))
    is_unit = np.all(np.asarray(fields.get("scale", 0)) == 1)
    return size > 1 and bool(is_unit) and not np.any(np.asarray(fields.get("loc", 1)))


def noise_log_prob(d: Distribution, noise: Array) -> Array:
    """The log density of all the noise. It needs no value, which a small scale would round."""
    d = innermost(d)
    invalid = jnp.where(d._is_valid().all(), 0, jnp.nan)
    if name_of(d) in _NORMAL_NOISE:
        return invalid - jnp.sum(noise**2 + np.log(2 * np.pi).item()) / 2
    loc, scale = frame_of(d)
    if name_of(d) in _OWN_NOISE:
        standard = d._with(loc=jnp.zeros_like(loc), scale=jnp.ones_like(scale))
        return invalid + standard.log_prob(noise).sum()
    if name_of(d) == "MultivariateStudentT":
        identity = jnp.broadcast_to(jnp.eye(scale.shape[-1], dtype=scale.dtype), scale.shape)
        return invalid + d._with(loc=jnp.zeros_like(loc), scale_tril=identity).log_prob(noise).sum()
    # The family's own density is always the one that counts, whatever its frame is.
    z = loc + scale * noise
    value, log_det = d.support.bijector().forward_and_log_det(z)
    log_prob = log_prob_of_unconstrained(d, z) if d._scores_unconstrained else d.log_prob(value)
    log_scale = jnp.broadcast_to(jnp.log(jnp.abs(scale)), noise.shape)
    return log_prob.sum() + log_det.sum() + log_scale.sum()


def innermost(d: Distribution) -> Distribution:
    """Without the wrappers that leave its unconstrained values as they are."""
    while name_of(d) == "Independent" or (name_of(d) == "Transformed" and _is_linked(d)):
        d = vars(d)["base"]
    return d


def _is_linked(d: Distribution) -> bool:
    return type(vars(d)["bijector"]) in _LINKS and is_real(vars(d)["base"])


def _is_shifted(d: Distribution) -> bool:
    return type(vars(d)["bijector"]) is bijectors.Affine


def is_real(d: Distribution) -> bool:
    return d.support._is_same_as(constraints.real)


def name_of(d: Distribution) -> str:
    return type(d).__name__ if type(d).__module__.startswith("jaxprob.") else ""
