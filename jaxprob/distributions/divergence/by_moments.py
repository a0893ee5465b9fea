"""Divergences across families, as -entropy(p) - E_p[log q].

For each q here, log q is linear in a few statistics, so any p that knows their means will do.
"""

import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from jaxprob.core.arrays import is_traced
from jaxprob.distributions.continuous.beta import Beta
from jaxprob.distributions.continuous.continuous_bernoulli import ContinuousBernoulli
from jaxprob.distributions.continuous.exponential import Exponential
from jaxprob.distributions.continuous.gamma import Gamma
from jaxprob.distributions.continuous.gumbel import Gumbel
from jaxprob.distributions.continuous.kumaraswamy import Kumaraswamy
from jaxprob.distributions.continuous.laplace import Laplace
from jaxprob.distributions.continuous.log_normal import LogNormal
from jaxprob.distributions.continuous.normal import Normal
from jaxprob.distributions.continuous.pareto import Pareto
from jaxprob.distributions.continuous.uniform import Uniform
from jaxprob.distributions.continuous.weibull import Weibull
from jaxprob.distributions.discrete.bernoulli import Bernoulli
from jaxprob.distributions.discrete.binomial import Binomial
from jaxprob.distributions.discrete.poisson import Poisson
from jaxprob.distributions.distribution import Distribution
from jaxprob.special.gamma_ratios import (
    log_beta,
)
from jaxprob.special.logs import log_ratio, xlogy
from jaxprob.special.quotients import expm1_over


def by_moments(p: Any, q: Any) -> Any:
    if type(q) not in _EXPECTED_LOG_DENSITIES or p.event_shape != ():
        return NotImplemented
    if p.support.is_discrete != q.support.is_discrete:
        return NotImplemented
    (low, high), (least, most) = p.support._bounds(), q.support._bounds()
    covered = (low >= least) & (high <= most)
    ends = [(low, least, -np.inf), (high, most, np.inf)]
    ends += [(low, np.finfo(float).tiny, -np.inf)] * isinstance(q, Pareto)  # which starts above 0
    if any(_falls_short(*end) for end in ends):
        return jnp.inf
    try:
        return jnp.where(covered, -p.entropy() - _EXPECTED_LOG_DENSITIES[type(q)](p, q), jnp.inf)
    except NotImplementedError:
        return NotImplemented


def _falls_short(own: Any, other: Any, end: float) -> bool:
    """Whether q's support ends before p's, whatever the parameters are."""
    if is_traced(own):
        return False
    with jax.ensure_compile_time_eval():
        if is_traced(other):  # a bound that is a parameter is finite
            return bool(np.all(np.asarray(own) == end))
        return bool(np.all(np.sign(end) * np.asarray(own) > np.sign(end) * np.asarray(other)))


def _look_up(table: dict[type, Callable[..., Array]], p: Distribution, *args: Array) -> Array:
    if type(p) not in table:
        raise NotImplementedError
    return table[type(p)](p, *args)


def _mean_log_between(low: Array, high: Array) -> Array:
    low = jnp.maximum(low, 0)
    return (xlogy(high, jnp.abs(high)) - xlogy(low, low)) / (high - low) - 1


def _digamma_gap(a: Any, b: Array) -> Array:
    return special.digamma(a) - special.digamma(a + b)


def _mean_log(p: Any) -> Array:
    """E[log X]."""
    table: dict[type, Callable[..., Array]] = {
        Beta: lambda p: _digamma_gap(p.concentration1, p.concentration0),
        Exponential: lambda p: -np.euler_gamma - jnp.log(p.rate),
        Gamma: lambda p: special.digamma(p.concentration) - jnp.log(p.rate),
        Kumaraswamy: lambda p: _digamma_gap(1.0, p.concentration0) / p.concentration1,
        LogNormal: lambda p: p.loc,
        Pareto: lambda p: jnp.log(p.scale) + 1 / p.alpha,
        Uniform: lambda p: _mean_log_between(p.low, p.high),
        Weibull: lambda p: jnp.log(p.scale) - np.euler_gamma / p.concentration,
    }
    return _look_up(table, p)


def _mean_log_complement(p: Any) -> Array:
    """E[log(1 - X)]."""
    table: dict[type, Callable[..., Array]] = {
        Beta: lambda p: _digamma_gap(p.concentration0, p.concentration1),
        Kumaraswamy: lambda p: p._mean_log_complement(),
        Uniform: lambda p: _mean_log_between(1 - p.high, 1 - p.low),
    }
    return _look_up(table, p)


def _log_laplace_transform(p: Any, s: Array) -> Array:
    """log E[exp(-s X)], for s > 0."""
    table: dict[type, Callable[..., Array]] = {
        Exponential: lambda p, s: -jnp.log1p(s / p.rate),
        Gamma: lambda p, s: -p.concentration * jnp.log1p(s / p.rate),
        Gumbel: lambda p, s: special.gammaln(1 + s * p.scale) - s * p.loc,
        Normal: lambda p, s: (s * p.scale) ** 2 / 2 - s * p.loc,
        Uniform: lambda p, s: jnp.log(expm1_over(s * (p.low - p.high))) - s * p.low,
    }
    return _look_up(table, p, s)


def _normal(p: Any, q: Normal) -> Array:
    is_finite = jnp.isfinite(p.variance())
    spread = jnp.where(is_finite, p.variance(), 0) / q.scale**2 / 2
    return jnp.where(is_finite, q.log_prob(jnp.where(is_finite, p.mean(), 0)) - spread, -jnp.inf)


def _gamma(p: Any, q: Gamma) -> Array:
    mean = jnp.where(jnp.isfinite(p.mean()), p.mean(), 1)
    result = q.log_prob(mean) + (q.concentration - 1) * (_mean_log(p) - jnp.log(mean))
    return jnp.where(jnp.isfinite(p.mean()), result, -jnp.inf)


def _beta(p: Any, q: Beta) -> Array:
    a, b = q.concentration1, q.concentration0
    return (a - 1) * _mean_log(p) + (b - 1) * _mean_log_complement(p) - log_beta(a, b)


def _gumbel(p: Any, q: Gumbel) -> Array:
    hazard = jnp.exp(q.loc / q.scale + _log_laplace_transform(p, 1 / q.scale))
    return (q.loc - p.mean()) / q.scale - hazard - jnp.log(q.scale)


def _laplace(p: Any, q: Laplace) -> Array:
    if type(p) is not Normal:
        raise NotImplementedError
    z = (p.loc - q.loc) / (math.sqrt(2) * p.scale)
    distance = math.sqrt(2) * p.scale * (jnp.exp(-(z**2)) / math.sqrt(math.pi) + z * special.erf(z))
    return -distance / q.scale - jnp.log(2 * q.scale)


def _pareto(p: Any, q: Pareto) -> Array:
    return log_ratio(q.alpha, q.scale) - (q.alpha + 1) * (_mean_log(p) - jnp.log(q.scale))


def _poisson(p: Any, q: Poisson) -> Array:
    if type(p) is not Bernoulli:
        raise NotImplementedError
    return xlogy(p.probs, q.rate) - q.rate


def _only_by_support(p: Any, q: Any) -> Array:
    """A count without a bound is infinitely far from one with a bound."""
    if type(p) is not Poisson:
        raise NotImplementedError
    return q.log_prob(0)


def _linear(p: Any, q: Any) -> Array:
    return q.log_prob(p.mean())


_EXPECTED_LOG_DENSITIES: Mapping[type, Callable[[Any, Any], Array]] = MappingProxyType(
    {
        Bernoulli: _only_by_support,
        Beta: _beta,
        Binomial: _only_by_support,
        ContinuousBernoulli: _linear,
        Exponential: _linear,
        Gamma: _gamma,
        Gumbel: _gumbel,
        Laplace: _laplace,
        Normal: _normal,
        Pareto: _pareto,
        Poisson: _poisson,
        Uniform: _linear,
    }
)
