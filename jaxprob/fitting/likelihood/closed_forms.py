"""The families whose likelihood is highest at a function of some averages of the data."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import Shape
from jaxprob.distributions.distribution import Distribution
from jaxprob.special.gamma_ratios import digamma_excess
from jaxprob.special.logs import log_ratio

_ITERATIONS = 24  # each of which gains a factor of 5 or more

Parameters = dict[str, Array]


class Averager(NamedTuple):
    """Weighted means over the events that share their parameters. They keep their axes."""

    shares: Array
    axes: Shape

    @classmethod
    def onto(cls, shape: Shape, weights: Array) -> "Averager":
        padded = (1,) * (weights.ndim - len(shape)) + shape
        axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
        return cls(weights / weights.sum(axes, keepdims=True), axes)

    def mean(self, x: Array) -> Array:
        return jnp.where(self.shares == 0, 0, self.shares * x).sum(self.axes, keepdims=True)

    def centre(self, x: Array) -> Array:
        """The mean, to its last digit even if x varies only in its last few."""
        rough = self.mean(x)
        return rough + self.mean(x - rough)

    def root_mean_square(self, x: Array) -> Array:
        """Also where the squares overflow or underflow."""
        unit = self.mean(jnp.abs(x))
        return unit * jnp.sqrt(self.mean((x / jnp.where(unit == 0, 1, unit)) ** 2))


# From the start, the data and its averager, to the best parameters, which may be infinite.
Solver = Callable[[Distribution, Array, Averager], Parameters]


def _normal(_: Distribution, x: Array, over: Averager) -> Parameters:
    loc = over.centre(x)
    return {"loc": loc, "scale": over.root_mean_square(x - loc)}


def _gamma(_: Distribution, x: Array, over: Averager) -> Parameters:
    """The concentration a solves log a - digamma(a) = log mean(x) - mean(log x)."""
    mean = over.centre(x)
    gap = over.mean(x / mean - 1 - log_ratio(x, mean))  # terms that are never negative
    gap = jnp.clip(gap, jnp.finfo(x.dtype).eps ** 2, 1e10)  # for constant data, and for a 0

    def improve(_: int, a: Array) -> Array:
        return -a * digamma_excess(a) / gap  # whose numerator stays between 1/2 and 1

    concentration = jax.lax.fori_loop(0, _ITERATIONS, improve, 0.75 / gap)
    return {"concentration": concentration, "rate": concentration / mean}


def _inverse_gaussian(_: Distribution, x: Array, over: Averager) -> Parameters:
    loc = over.centre(x)
    return {"loc": loc, "concentration": loc / over.mean((x - loc) / loc * ((x - loc) / x))}


def _pareto(d: Distribution, x: Array, over: Averager) -> Parameters:
    """The scale is on the least of the data already."""
    return {"alpha": 1 / over.mean(log_ratio(x, vars(d)["scale"]))}


def _poisson(_: Distribution, x: Array, over: Averager) -> Parameters:
    return {"rate": over.centre(x), "log_rate": jnp.log(over.centre(x))}


def _trials(successes: Array, failures: Array, over: Averager) -> Parameters:
    successes, failures = over.mean(successes), over.mean(failures)
    return {"probs": successes / (successes + failures), "logits": jnp.log(successes / failures)}


# By name, so that no family is imported.
SOLVERS: dict[str, Solver] = {
    "Normal": _normal,
    "LogNormal": lambda d, x, over: _normal(d, jnp.log(x), over),
    "HalfNormal": lambda _, x, over: {"scale": over.root_mean_square(x)},
    "Exponential": lambda _, x, over: {"rate": 1 / over.centre(x)},
    "Gamma": _gamma,
    "InverseGamma": lambda d, x, over: _gamma(d, 1 / x, over),
    "InverseGaussian": _inverse_gaussian,
    "Pareto": _pareto,
    "Poisson": _poisson,
    "Bernoulli": lambda _, x, over: _trials(x, 1 - x, over),
    "Binomial": lambda d, x, over: _trials(x, vars(d)["total_count"] - x, over),
    "Geometric": lambda _, x, over: _trials(jnp.ones_like(x), x, over),
}
