"""Divergences within a family, written so that they vanish without cancelling."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.distributions.continuous.beta import Beta
from jaxprob.distributions.continuous.cauchy import Cauchy
from jaxprob.distributions.continuous.exponential import Exponential
from jaxprob.distributions.continuous.gamma import Gamma
from jaxprob.distributions.continuous.half_normal import HalfNormal
from jaxprob.distributions.continuous.laplace import Laplace
from jaxprob.distributions.continuous.log_normal import LogNormal
from jaxprob.distributions.continuous.normal import Normal
from jaxprob.distributions.discrete.bernoulli import Bernoulli
from jaxprob.distributions.discrete.binomial import Binomial
from jaxprob.distributions.discrete.categorical import Categorical
from jaxprob.distributions.discrete.geometric import Geometric
from jaxprob.distributions.discrete.one_hot_categorical import OneHotCategorical
from jaxprob.distributions.discrete.poisson import Poisson
from jaxprob.distributions.multivariate.dirichlet import Dirichlet
from jaxprob.distributions.relaxed.straight_through import OneHotCategoricalStraightThrough
from jaxprob.special.gamma_ratios import digamma_excess, log_gamma_excess
from jaxprob.special.kernels import deviance, log_dirichlet
from jaxprob.special.logs import log_ratio
from jaxprob.special.quotients import expm1_remainder


def _of_scales(p: Array, q: Array) -> Array:
    """r - 1 - log r, for r = p / q."""
    return deviance(jnp.ones_like(p), (p - q) / q, log_ratio(p, q))


def _of_spreads(p: Array, q: Array) -> Array:
    """(r^2 - 1) / 2 - log r."""
    return _of_scales(p, q) + ((p - q) / q) ** 2 / 2


def _normal(p: Any, q: Any) -> Array:
    return _of_spreads(p.scale, q.scale) + ((p.loc - q.loc) / q.scale) ** 2 / 2


def _cauchy(p: Any, q: Any) -> Array:
    """Chyzak and Nielsen (2019)."""
    squares = (p.scale - q.scale) ** 2 + (p.loc - q.loc) ** 2
    return jnp.log1p(squares / (4 * p.scale * q.scale))


def _laplace(p: Any, q: Any) -> Array:
    gap = jnp.abs(p.loc - q.loc) / p.scale
    return _of_scales(p.scale, q.scale) + p.scale / q.scale * expm1_remainder(-gap)


def _of_outcome(p: Array, q: Array, log_p: Array, log_q: Array) -> Array:
    """p log(p / q) + q - p, which is never negative. Over all outcomes the last two terms cancel.

    It is inf where only q is 0, even if p has underflowed.
    """
    never, missed = log_p == -jnp.inf, log_q == -jnp.inf
    gap = jnp.where(never | missed, 0, log_q - log_p)
    is_near = (gap < 1) & ~never
    term = jnp.where(is_near, p * expm1_remainder(jnp.where(is_near, gap, 0)), q - p * (1 + gap))
    return jnp.where(missed & ~never, jnp.inf, term)


def _bernoulli(p: Any, q: Any) -> Array:
    heads, tails = (
        _of_outcome(own, other, p._log_chance(side), q._log_chance(side))
        for own, other, side in zip(p._chances(), q._chances(), (True, False), strict=True)
    )
    return heads + tails


def _binomial(p: Any, q: Any) -> Array:
    """It has no formula, and is NaN, where q has more trials than p."""
    unlike = jnp.where(p.total_count > q.total_count, jnp.inf, jnp.nan)
    return jnp.where(p.total_count == q.total_count, p.total_count * _bernoulli(p, q), unlike)


def require_same_classes(p: Any, q: Any) -> None:
    if p._num_classes != q._num_classes:
        raise ValueError(f"p has {p._num_classes} classes, but q has {q._num_classes}.")


def _categorical(p: Any, q: Any) -> Array:
    require_same_classes(p, q)
    return _of_outcome(p.probs, q.probs, p.logits, q.logits).sum(-1)


def _dirichlet(p: Any, q: Any) -> Array:
    """With the exact terms of each density taken at p's mean."""
    a, mean = p.concentration, jax.lax.stop_gradient(p.mean())
    excess = (
        digamma_excess(a) - digamma_excess(a.sum(-1, keepdims=True)) + log_ratio(p.mean(), mean)
    )
    own, other = (log_dirichlet(d.concentration, mean, jnp.log(mean)) for d in (p, q))
    return own - other + ((a - q.concentration) * excess).sum(-1)


def _beta(p: Any, q: Any) -> Array:
    pairs = (jnp.broadcast_arrays(d.concentration1, d.concentration0) for d in (p, q))
    return _dirichlet(*(Dirichlet(jnp.stack(pair, -1)) for pair in pairs))


def _gamma(p: Any, q: Any) -> Array:
    a, b, matched = p.concentration, q.concentration, q.rate * p.mean()
    shapes = log_gamma_excess(b) - log_gamma_excess(a) + (a - b) * digamma_excess(a)
    return shapes + deviance(b, matched - b, jnp.log(matched))


ONE_HOT: tuple[type, ...] = OneHotCategorical, OneHotCategoricalStraightThrough

RULES: Mapping[tuple[type, type], Callable[[Any, Any], Array]] = MappingProxyType(
    {
        (family, family): rule
        for family, rule in {
            Bernoulli: _bernoulli,
            Beta: _beta,
            Binomial: _binomial,
            Categorical: _categorical,
            Cauchy: _cauchy,
            Dirichlet: _dirichlet,
            Exponential: lambda p, q: _of_scales(q.rate, p.rate),
            Gamma: _gamma,
            Geometric: lambda p, q: _bernoulli(p, q) / p.probs,
            HalfNormal: lambda p, q: _of_spreads(p.scale, q.scale),
            Laplace: _laplace,
            LogNormal: _normal,
            Normal: _normal,
            Poisson: lambda p, q: deviance(p.rate, q.rate - p.rate, q.log_rate),
        }.items()
    }
    | {(p, q): _categorical for p in ONE_HOT for q in ONE_HOT}
)
