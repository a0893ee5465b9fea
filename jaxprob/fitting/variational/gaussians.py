"""The built-in Gaussian guides, as parameters for an optax optimiser."""

import math

import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import PyTree
from jaxprob.core.pytree import Pytree
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.continuous.normal import Normal
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.multivariate.covariance import gram
from jaxprob.distributions.multivariate.low_rank_normal import LowRankMultivariateNormal
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.fitting.variational.natural import NaturalState
from jaxprob.random import variates


def of_frame(frame: NaturalState) -> Distribution:
    if frame.is_dense:
        return MultivariateNormal(frame.loc, scale_tril=frame.root)
    return Independent(Normal(frame.loc, frame.diagonal), 1)


class GaussianGuide(Pytree):
    """Parameters are measured from a first guide, in its units, so one learning rate suits all."""

    name: str
    frame: NaturalState
    scales: Array

    @classmethod
    def around(
        cls, name: str, frame: NaturalState, rank: int | None, key: Array
    ) -> tuple["GaussianGuide", PyTree]:
        """With the parameters of the member that is nearest the frame."""
        root, zeros = frame.root, jnp.zeros_like(frame.loc)
        scales = frame.as_mean_field().scales if frame.is_dense else root
        params = {"loc": zeros, "log_scale": zeros}
        if name == "full_rank":
            params["lower"] = jnp.zeros((zeros.size, zeros.size), zeros.dtype)
        elif name == "low_rank":
            rank = min(rank or math.isqrt(zeros.size - 1) + 1, zeros.size)
            params["factor"] = 0.01 * variates.normal(key, (zeros.size, rank), zeros.dtype)
            if frame.is_dense:
                values, vectors = jnp.linalg.eigh(gram(root / scales[:, None]))
                params["factor"] += vectors[:, -rank:] * jnp.maximum(values[-rank:] - 1, 0) ** 0.5
        return cls(name, frame, scales), params

    def build(self, params: PyTree) -> Distribution:
        loc = self.frame.loc + self.frame.times(params["loc"])
        scales = self.scales * jnp.exp(params["log_scale"])
        if self.name == "mean_field":
            return Independent(Normal(loc, scales), 1)
        if self.name == "low_rank":
            factor = self.scales[:, None] * params["factor"]
            return LowRankMultivariateNormal(loc, factor, scales**2)
        unit_lower = jnp.tril(params["lower"], -1) + jnp.eye(loc.size, dtype=loc.dtype)
        return MultivariateNormal(loc, scale_tril=scales[:, None] * unit_lower)
