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
from jaxprob.core.derivatives import as_if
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
from jaxprob.special.gamma_ratios import digamma_excess, log_gamma_moments
from jaxprob.special.kernels import log_beta_kernel
from jaxprob.special.logs import log_ratio, xlog1my, xlogy
from jaxprob.special.quotients import TERMS, by_series_near_zero, expm1_over, log1p_remainder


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
        result = -p.entropy() - _EXPECTED_LOG_DENSITIES[type(q)](p._on_the_line(), q)
    except NotImplementedError:
        return NotImplemented
    if p._has_atoms == q._has_atoms:  # then only rounding can make it negative
        result = as_if(result, jnp.maximum(result, 0))
    return jnp.where(covered, result, jnp.inf)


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


def _uniform_shortfall(width: Array, mean: Array) -> Array:
    """`_log_shortfall` of a uniform distribution. Its value is unused if that reaches below 0."""
    r = jnp.where(width <= 2 * mean, width / (2 * jnp.where(mean > 0, mean, 1)), 0.5)
    series = [0.0 if k % 2 or k == 0 else 1 / (k * (k + 1)) for k in range(TERMS)]
    return by_series_near_zero(
        lambda r: 1 - (xlog1my(1 + r, -r) - xlog1my(1 - r, r)) / (2 * r), series, r
    )


def _beta_shortfall(a: Array, b: Array) -> Array:
    return digamma_excess(a + b) - digamma_excess(a)


def _log_shortfall(p: Any) -> Array:
    """log E[X] - E[log X]. It is small where p is narrow, and a narrow q multiplies it by much."""
    table: dict[type, Callable[..., Array]] = {
        Beta: lambda p: _beta_shortfall(p.concentration1, p.concentration0),
        Exponential: lambda p: jnp.full_like(p.rate, np.euler_gamma),
        Gamma: lambda p: -digamma_excess(p.concentration),
        Kumaraswamy: lambda p: p._log_means()[0] - p._mean_log(),
        LogNormal: lambda p: p.scale**2 / 2,
        Pareto: lambda p: -log1p_remainder(-1 / jnp.where(p.alpha > 1, p.alpha, 2), 1),
        Uniform: lambda p: _uniform_shortfall(p.high - p.low, p.mean()),
        Weibull: lambda p: (
            (np.euler_gamma - log_gamma_moments(-1 / p.concentration)[0]) / p.concentration
        ),
    }
    return _look_up(table, p)


def _complement(p: Any) -> tuple[Array, Array]:
    """E[1 - X], and `_log_shortfall` of 1 - X."""
    if type(p) is Beta:
        a, b = p.concentration1, p.concentration0
        return b / (a + b), _beta_shortfall(b, a)
    if type(p) is Uniform:
        mean = (1 - p.low) / 2 + (1 - p.high) / 2
        return mean, _uniform_shortfall(p._width, mean)
    if type(p) is Kumaraswamy:
        _, log_mean = p._log_means()
        return jnp.exp(log_mean), log_mean - p._mean_log_complement()
    raise NotImplementedError


def _log_laplace_transform(p: Any, s: Array) -> Array:
    """log E[exp(-s (X - E[X]))], for s > 0."""
    table: dict[type, Callable[..., Array]] = {
        Exponential: lambda p, s: s / p.rate - jnp.log1p(s / p.rate),
        Gamma: lambda p, s: p.concentration * (s / p.rate - jnp.log1p(s / p.rate)),
        Gumbel: lambda p, s: special.gammaln(1 + s * p.scale) + np.euler_gamma * s * p.scale,
        Normal: lambda p, s: (s * p.scale) ** 2 / 2,
        Uniform: lambda p, s: jnp.log(expm1_over(-s * p._width)) + s * p._width / 2,
    }
    return _look_up(table, p, s)


def _normal(p: Any, q: Normal) -> Array:
    is_finite = jnp.isfinite(p.variance())
    spread = jnp.where(is_finite, p.variance(), 0) / q.scale**2 / 2
    return jnp.where(is_finite, q.log_prob(jnp.where(is_finite, p.mean(), 0)) - spread, -jnp.inf)


def _gamma(p: Any, q: Gamma) -> Array:
    mean = jnp.where(jnp.isfinite(p.mean()), p.mean(), 1)
    result = q.log_prob(mean) + (1 - q.concentration) * _log_shortfall(p)
    return jnp.where(jnp.isfinite(p.mean()), result, -jnp.inf)


def _beta(p: Any, q: Beta) -> Array:
    a, b = q.concentration1, q.concentration0
    rest, shortfall_of_rest = _complement(p)
    # The density at the mean, which has only a stand-in where p reaches outside [0, 1].
    mean, rest = (jnp.where((x > 0) & (x <= 1), x, 0.5) for x in (p.mean(), rest))
    logs = jnp.log(mean), jnp.log(rest)
    at_mean = log_beta_kernel(a, b, mean, rest, *logs) - sum(logs)
    return at_mean + (1 - a) * _log_shortfall(p) + (1 - b) * shortfall_of_rest


def _gumbel(p: Any, q: Gumbel) -> Array:
    # The locations cancel first, since a mean far from 0 has lost the digits of the scale.
    shifted = p._with(loc=p.loc - q.loc).mean() if type(p) is Gumbel else p.mean() - q.loc
    z = shifted / q.scale
    return -z - jnp.exp(_log_laplace_transform(p, 1 / q.scale) - z) - jnp.log(q.scale)


def _laplace(p: Any, q: Laplace) -> Array:
    if type(p) is not Normal:
        raise NotImplementedError
    z = (p.loc - q.loc) / (math.sqrt(2) * p.scale)
    distance = math.sqrt(2) * p.scale * (jnp.exp(-(z**2)) / math.sqrt(math.pi) + z * special.erf(z))
    return -distance / q.scale - jnp.log(2 * q.scale)


def _pareto(p: Any, q: Pareto) -> Array:
    if type(p) is Pareto:  # whose mean may be infinite
        mean_log = log_ratio(p.scale, q.scale) + 1 / p.alpha
    else:
        mean_log = log_ratio(jnp.where(p.mean() > 0, p.mean(), 1), q.scale) - _log_shortfall(p)
    return log_ratio(q.alpha, q.scale) - (q.alpha + 1) * mean_log


def _poisson(p: Any, q: Poisson) -> Array:
    if type(p) is not Bernoulli:
        raise NotImplementedError
    if "log_rate" in q._given():
        return (
            jnp.where((p.probs == 0) & (q.log_rate == -jnp.inf), 0, p.probs * q.log_rate) - q.rate
        )
    return xlogy(p.probs, q.rate) - q.rate


def _only_by_support(p: Any, q: Any) -> Array:
    """A count without a bound is infinitely far from one with a bound."""
    if type(p) is not Poisson:
        raise NotImplementedError
    return q.log_prob(0)


def _continuous_bernoulli(p: Any, q: ContinuousBernoulli) -> Array:
    return -p._cross_entropy(q) if type(p) is ContinuousBernoulli else _linear(p, q)


def _linear(p: Any, q: Any) -> Array:
    return q.log_prob(p.mean())


_EXPECTED_LOG_DENSITIES: Mapping[type, Callable[[Any, Any], Array]] = MappingProxyType(
    {
        Bernoulli: _only_by_support,
        Beta: _beta,
        Binomial: _only_by_support,
        ContinuousBernoulli: _continuous_bernoulli,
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
