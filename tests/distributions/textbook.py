"""Textbook formulas in mpmath, for the families that the public accuracy figures leave out.

Every parameter and every coordinate of a value is a scalar. `ranges` draws the parameters from
tiny to huge, and the values come from the family's own quantiles or draws.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import mpmath as mp
from mpmath import exp, log, log1p, loggamma

import jaxprob as jp


class Entry(NamedTuple):
    make: Callable
    ranges: tuple
    log_prob: Callable  # of the parameters, and then the value's coordinates
    tail: Callable | None = None  # P[X > x] if its last argument is true, else P[X <= x]
    plain_quantiles: bool = True  # false for the beta function's inverse, which is tested apart
    pack: Callable = lambda x: x  # from the coordinates to a value
    unpack: Callable = lambda x: [x]


def powers(low, high, signed=False):
    return lambda r, n: 10 ** r.uniform(low, high, n) * (r.choice([-1, 1], n) if signed else 1)


def evenly(low, high):
    return lambda r, n: r.uniform(low, high, n)


LOC, SCALE, SHAPE = powers(-2, 2, True), powers(-3, 3), powers(-2, 6)
LOGIT, SLOPE = powers(-2, 1.5, True), powers(-6, 0.3, True)


def sigmoid(t):
    return 1 / (1 + exp(-t))


def log_beta(*shapes):
    return mp.fsum(map(loggamma, shapes)) - loggamma(mp.fsum(shapes))


def log_normal(x, scale):
    return -((x / scale) ** 2) / 2 - log(scale * mp.sqrt(2 * mp.pi))


def beta_tail(a, b, p, q, upper):
    """By the continued fraction of DLMF 8.17.22, on whichever side it converges quickly."""
    if p * (a + b + 2) > a + 1:
        a, b, p, q, upper = b, a, q, p, not upper
    top, bottom, fraction, n = mp.mpf(1), mp.mpf(0), 1, 0
    while abs(top * bottom - 1) > 100 * mp.eps:
        n, m = n + 1, (n + 1) // 2
        term = (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) * p / ((a + n - 1) * (a + n))
        top, bottom = 1 + term / top, 1 / (1 + term * bottom)
        fraction *= top * bottom
    lower = exp(a * log(p) + b * log(q) - log_beta(a, b)) / (a * fraction)
    return 1 - lower if upper else lower


def by_hazard(hazard, upper):
    return exp(-hazard) if upper else -mp.expm1(-hazard)


def laplace_tail(m, s, k, x, upper):
    z = (x - m) / s
    outer = exp(z / k) * k**2 / (1 + k**2) if z < 0 else exp(-z * k) / (1 + k**2)
    return outer if (z >= 0) == upper else 1 - outer


def reduced(m, s, c, x):
    return log1p(c * (x - m) / s) / c


def passage_tail(m, c, x, upper):
    root, side = mp.sqrt(c / x), -1 if upper else 1
    return mp.ncdf(side * root * (x / m - 1)) + side * exp(2 * c / m) * mp.ncdf(-root * (x / m + 1))


def relaxed(t, logits, shares):
    scores = [logit - t * log(x) for logit, x in zip(logits, shares, strict=True)]
    each = mp.fsum(scores) - mp.fsum(map(log, shares))
    return (
        loggamma(len(shares))
        + (len(shares) - 1) * log(t)
        + each
        - len(shares) * log(mp.fsum(map(exp, scores)))
    )


def log_ways(*counts):
    return loggamma(sum(counts) + 1) - mp.fsum(loggamma(k + 1) for k in counts)


def whiten(a, b, c, x, y):
    """The squared length of (x, y) under the factor [[a, 0], [b, c]]."""
    return (x / a) ** 2 + ((y - b * x / a) / c) ** 2


def gaussian(a, b, c, x, y):
    return -whiten(a, b, c, x, y) / 2 - log(2 * mp.pi * a * c)


def low_rank(v, w, d, e, x, y):
    a = mp.sqrt(v**2 + d)
    return gaussian(a, v * w / a, mp.sqrt(w**2 + e - (v * w / a) ** 2), x, y)


def wishart(n, a, b, c, x, y, z):
    root = mp.sqrt(x)
    trace = whiten(a, b, c, root, y / root) + whiten(a, b, c, 0, mp.sqrt(z - y**2 / x))
    gammas = log(mp.pi) / 2 + loggamma(n / 2) + loggamma((n - 1) / 2)
    return (n - 3) / 2 * log(x * z - y**2) - trace / 2 - n * log(2 * a * c) - gammas


def inverse_wishart(n, a, c, x, y, z):
    det = x * z - y**2
    return wishart(n, 1 / a, 0, 1 / c, z / det, -y / det, x / det) - 3 * log(det)


def path_of_three(a, t, x, y, z):
    """A conditional autoregression, whose precision over t has the determinant 2 (1 - a^2)."""
    squares = x**2 + 2 * y**2 + z**2 - 2 * a * y * (x + z)
    return log(2 * (1 - a**2) * (t / (2 * mp.pi)) ** 3) / 2 - t * squares / 2


def projected(a, b, x, y):
    t = (a * x + b * y) / mp.hypot(x, y)
    return log(mp.npdf(t) + t * mp.ncdf(t)) + log_normal(mp.sqrt(a**2 + b**2 - t**2), 1)


def linked(r, s, x, y):
    """Two exponentials of scale s, whose normal scores have the correlation r."""
    u, v = (mp.sqrt(2) * mp.erfinv(1 - 2 * exp(-each / s)) for each in (x, y))
    copula = gaussian(1, r, mp.sqrt(1 - r**2), u, v) - gaussian(1, 0, 1, u, v)
    return copula - (x + y) / s - 2 * log(s)


def correlations(r):
    return jnp.array([[1, r], [r, 1]], r.dtype)


def lower(a, b, c):
    return jnp.array([[a, 0 * a], [b, c]])


VECTOR = {"pack": lambda *x: jnp.stack(x), "unpack": list}
SHARES = {"pack": lambda x, y: jnp.stack([x, y, 1 - x - y]), "unpack": lambda x: list(x[:2])}
SYMMETRIC = {
    "pack": lambda x, y, z: jnp.array([[x, y], [y, z]]),
    "unpack": lambda m: [m[0, 0], m[1, 0], m[1, 1]],
}
FACTOR = powers(-1, 1), evenly(-1, 1), powers(-1, 1)

TEXTBOOK = {
    "HalfStudentT": Entry(
        jp.HalfStudentT,
        (powers(-0.5, 6), SCALE),
        lambda n, s, x: (
            log(2 / s / mp.sqrt(n)) - log_beta(0.5, n / 2) - (n + 1) / 2 * log1p((x / s) ** 2 / n)
        ),
        lambda n, s, x, upper: beta_tail(
            0.5, n / 2, 1 / (1 + n * (s / x) ** 2), 1 / (1 + (x / s) ** 2 / n), upper
        ),
        plain_quantiles=False,
    ),
    "AsymmetricLaplace": Entry(
        jp.AsymmetricLaplace,
        (LOC, SCALE, SCALE),
        lambda m, s, k, x: -max((x - m) * k, (m - x) / k) / s - log(s * (k + 1 / k)),
        laplace_tail,
    ),
    "GeneralizedExtremeValue": Entry(
        jp.GeneralizedExtremeValue,
        (LOC, SCALE, SLOPE),
        lambda m, s, c, x: -(1 + c) * reduced(m, s, c, x) - exp(-reduced(m, s, c, x)) - log(s),
        lambda m, s, c, x, upper: by_hazard(exp(-reduced(m, s, c, x)), not upper),
    ),
    "GeneralizedPareto": Entry(
        jp.GeneralizedPareto,
        (LOC, SCALE, SLOPE),
        lambda m, s, c, x: -(1 + c) * reduced(m, s, c, x) - log(s),
        lambda m, s, c, x, upper: by_hazard(reduced(m, s, c, x), upper),
    ),
    "FisherSnedecor": Entry(
        jp.FisherSnedecor,
        (powers(-0.5, 4), powers(-0.5, 6)),
        lambda m, n, x: (
            m / 2 * log(m * x / n)
            - (m + n) / 2 * log1p(m * x / n)
            - log_beta(m / 2, n / 2)
            - log(x)
        ),
        lambda m, n, x, upper: beta_tail(m / 2, n / 2, m * x / (m * x + n), n / (m * x + n), upper),
        plain_quantiles=False,
    ),
    "BetaProportion": Entry(
        jp.BetaProportion,
        (evenly(0.01, 0.99), powers(0, 5)),
        lambda m, c, x: (
            (m * c - 1) * log(x) + (c - m * c - 1) * log1p(-x) - log_beta(m * c, c - m * c)
        ),
    ),
    "Gompertz": Entry(
        jp.Gompertz,
        (powers(-6, 6), SCALE),
        lambda c, r, x: log(c * r) + r * x - c * mp.expm1(r * x),
        lambda c, r, x, upper: by_hazard(c * mp.expm1(r * x), upper),
    ),
    "InverseGaussian": Entry(
        jp.InverseGaussian,
        (powers(-2, 2), SCALE),
        lambda m, c, x: log(c / (2 * mp.pi * x**3)) / 2 - c * (x / m - 1) ** 2 / (2 * x),
        passage_tail,
    ),
    "SkewNormal": Entry(
        jp.SkewNormal,
        (LOC, SCALE, powers(-3, 3, True)),
        lambda m, s, c, x: log_normal(x - m, s) + log(2 * mp.ncdf(c * (x - m) / s)),
    ),
    "LogUniform": Entry(
        jp.LogUniform,
        (powers(-12, 0), powers(0.01, 12)),
        lambda a, b, x: -log(x * log(b / a)),
        lambda a, b, x, upper: log(b / x if upper else x / a) / log(b / a),
    ),
    "ContinuousBernoulli": Entry(
        lambda t: jp.ContinuousBernoulli(logits=t),
        (powers(-6, 3, True),),
        lambda t, x: t * x + log(t / mp.expm1(t)),
        lambda t, x, upper: (
            mp.expm1(t * (x - 1)) / mp.expm1(-t) if upper else mp.expm1(t * x) / mp.expm1(t)
        ),
    ),
    "RelaxedBernoulli": Entry(
        lambda t, logit: jp.RelaxedBernoulli(t, logits=logit),
        (powers(-1, 2), LOGIT),
        lambda t, logit, x: relaxed(t, [logit, 0], [x, 1 - x]),
        lambda t, logit, x, upper: sigmoid((t * log(x / (1 - x)) - logit) * (-1 if upper else 1)),
    ),
    "NegativeBinomial": Entry(
        lambda r, t: jp.NegativeBinomial(r, logits=t),
        (powers(-2, 4), evenly(-12, 5)),
        lambda r, t, k: log_ways(k, r - 1) + k * log(sigmoid(t)) + r * log(sigmoid(-t)),
        lambda r, t, k, upper: beta_tail(r, k + 1, sigmoid(-t), sigmoid(t), upper),
    ),
    "OrderedLogistic": Entry(
        lambda t, a, b: jp.OrderedLogistic(t, [a, b]),
        (LOGIT, evenly(-5, -1e-3), powers(-3, 1)),
        lambda t, a, b, k: log(
            [sigmoid(a - t), sigmoid(b - t) - sigmoid(a - t), sigmoid(t - b)][int(k)]
        ),
        lambda t, a, b, k, upper: sigmoid(([a, b][int(k)] - t) * (-1 if upper else 1)),
    ),
    "Categorical": Entry(
        lambda *t: jp.Categorical(logits=list(t)),
        (LOGIT,) * 3,
        lambda a, b, c, k: [a, b, c][int(k)] - log(exp(a) + exp(b) + exp(c)),
        lambda a, b, c, k, upper: (
            mp.fsum(exp(t) for i, t in enumerate([a, b, c]) if (i > k) == upper)
            / (exp(a) + exp(b) + exp(c))
        ),
    ),
    "Multinomial": Entry(
        lambda s, t: jp.Multinomial(10**6, logits=[s, t, 0 * s]),
        (LOGIT, LOGIT),
        lambda s, t, i, j, k: log_ways(i, j, k) + i * s + j * t - 10**6 * log1p(exp(s) + exp(t)),
        **VECTOR,
    ),
    "DirichletMultinomial": Entry(
        lambda *a: jp.DirichletMultinomial(list(a), 1000),
        (SHAPE,) * 3,
        lambda a, b, c, i, j, k: (
            log_ways(i, j, k) + log_beta(a + i, b + j, c + k) - log_beta(a, b, c)
        ),
        **VECTOR,
    ),
    "Dirichlet": Entry(
        lambda *a: jp.Dirichlet(list(a)),
        (SHAPE, SHAPE, powers(1, 6)),
        lambda a, b, c, x, y: (
            (a - 1) * log(x) + (b - 1) * log(y) + (c - 1) * log1p(-x - y) - log_beta(a, b, c)
        ),
        **SHARES,
    ),
    "RelaxedOneHotCategorical": Entry(
        lambda t, a, b: jp.RelaxedOneHotCategorical(t, logits=[a, b, 0 * a]),
        (powers(0, 2), evenly(-30, 2), evenly(-30, 2)),
        lambda t, a, b, x, y: relaxed(t, [a, b, 0], [x, y, 1 - x - y]),
        **SHARES,
    ),
    "MultivariateNormal": Entry(
        lambda *t: jp.MultivariateNormal(scale_tril=lower(*t)),
        (SCALE, LOC, SCALE),
        gaussian,
        **VECTOR,
    ),
    "LowRankMultivariateNormal": Entry(
        lambda v, w, d, e: jp.LowRankMultivariateNormal(0, jnp.array([[v], [w]]), [d, e]),
        (LOC, LOC, SCALE, SCALE),
        low_rank,
        **VECTOR,
    ),
    "MultivariateStudentT": Entry(
        lambda n, *t: jp.MultivariateStudentT(n, 0, scale_tril=lower(*t)),
        (powers(-0.5, 7), SCALE, LOC, SCALE),
        lambda n, a, b, c, x, y: (
            -(n + 2) / 2 * log1p(whiten(a, b, c, x, y) / n) - log(2 * mp.pi * a * c)
        ),
        **VECTOR,
    ),
    "MatrixNormal": Entry(
        lambda s, *t: jp.MatrixNormal(jnp.zeros((2, 1), s.dtype), lower(*t), s.reshape(1, 1)),
        (SCALE, SCALE, LOC, SCALE),
        lambda s, a, b, c, x, y: gaussian(s * a, s * b, s * c, x, y),
        pack=lambda x, y: jnp.array([[x], [y]]),
        unpack=lambda x: list(x[:, 0]),
    ),
    "ZeroSumNormal": Entry(
        lambda s: jp.ZeroSumNormal(s, (2,)),
        (powers(-12, 12),),
        lambda s, x: log_normal(x * mp.sqrt(2), s),
        pack=lambda x: jnp.stack([x, -x]),
        unpack=lambda x: [x[0]],
    ),
    "GaussianRandomWalk": Entry(
        lambda s: jp.GaussianRandomWalk(s, 2),
        (powers(-12, 12),),
        lambda s, x, y: log_normal(x, s) + log_normal(y - x, s),
        **VECTOR,
    ),
    "LKJCholesky": Entry(
        lambda c: jp.LKJCholesky(2, c),
        (powers(-0.3, 6),),
        lambda c, r, s: 2 * (c - 1) * log(s) - log_beta(0.5, c),
        pack=lambda r, s: lower(jnp.ones_like(r), r, s),
        unpack=lambda x: list(x[1]),
    ),
    "Wishart": Entry(
        lambda n, *t: jp.Wishart(n, scale_tril=lower(*t)),
        (powers(0.4, 6), *FACTOR),
        wishart,
        **SYMMETRIC,
    ),
    "WishartCholesky": Entry(
        lambda n, *t: jp.WishartCholesky(n, scale_tril=lower(*t)),
        (powers(0.4, 6), *FACTOR),
        lambda n, a, b, c, x, y, z: (
            wishart(n, a, b, c, x**2, x * y, y**2 + z**2) + log(4 * x**2 * z)
        ),
        pack=lower,
        unpack=SYMMETRIC["unpack"],
    ),
    "LKJ": Entry(
        lambda c: jp.LKJ(2, c),
        (powers(-0.3, 6),),
        lambda c, r: (c - 1) * log1p(-(r**2)) - log_beta(0.5, c),
        pack=correlations,
        unpack=lambda x: [x[1, 0]],
    ),
    "CAR": Entry(
        lambda a, t: jp.CAR(0, a, t, [(0, 1), (1, 2)], 3),
        (lambda r, n: r.choice([-1, 1], n) * (1 - powers(-5, 0)(r, n)), powers(-8, 8)),
        path_of_three,
        **VECTOR,
    ),
    "ICAR": Entry(
        lambda s: jp.ICAR(s, [(0, 1)], 3),
        (powers(-12, 12),),
        lambda s, x, y: log_normal(x * mp.sqrt(2), s / mp.sqrt(2)) + log_normal(y, s),
        pack=lambda x, y: jnp.stack([x, -x, y]),
        unpack=lambda x: [x[0], x[2]],
    ),
    "ProjectedNormal": Entry(
        lambda *c: jp.ProjectedNormal(list(c)), (LOC, powers(-3, 3, True)), projected, **VECTOR
    ),
    "GaussianCopula": Entry(
        lambda r, s: jp.GaussianCopula(jp.Exponential(1 / s), correlations(r)),
        (evenly(-0.999, 0.999), SCALE),
        linked,
        **VECTOR,
    ),
    "Folded": Entry(
        lambda m, s: jp.Folded(jp.Normal(m, s)),
        (LOC, powers(-1, 3)),
        lambda m, s, x: log(mp.npdf(x, m, s) + mp.npdf(-x, m, s)),
        lambda m, s, x, upper: (
            mp.ncdf(-x, m, s) + mp.ncdf(-x, -m, s)
            if upper
            else mp.ncdf(x, abs(m), s) - mp.ncdf(-x, abs(m), s)
        ),
        plain_quantiles=False,
    ),
    "InverseWishart": Entry(
        lambda n, a, c: jp.InverseWishart(n, scale_tril=lower(a, 0 * a, c)),
        (powers(0.4, 6), SCALE, SCALE),
        inverse_wishart,
        **SYMMETRIC,
    ),
}
