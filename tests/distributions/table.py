"""Every family, with an independent reference. A new family adds its rows here.

Each parameter has a leading batch axis of length 2, and the reference describes one element.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import jaxprob as jp


class Row(NamedTuple):
    make: Callable
    reference: Callable
    parameters: dict
    lacks: tuple = ()  # statistics without a formula

    def build(self, index=..., dtype=float):
        return self.make(**{k: np.asarray(v, dtype)[index] for k, v in self.parameters.items()})

    def frozen(self, index):
        return self.reference(*(np.asarray(v, float)[index] for v in self.parameters.values()))

    def points(self, count=7):
        """Values of shape (count, 2, *event_shape), drawn from the reference."""
        random = np.random.default_rng(0)
        return np.stack([self.frozen(i).rvs(size=count, random_state=random) for i in (0, 1)], 1)


class Vectors:
    """What the tests need of a reference over vectors. Marginals are those of the coordinates."""

    def __init__(self, logpdf, rvs, entropy, marginals):
        self.logpdf, self.rvs, self.entropy, self.marginals = logpdf, rvs, entropy, marginals

    def mean(self):
        return [marginal.mean() for marginal in self.marginals]

    def var(self):
        return [marginal.var() for marginal in self.marginals]


def dirichlet(a):
    d = stats.dirichlet(a)
    return Vectors(
        lambda x: d.logpdf(x.T), d.rvs, d.entropy, [stats.beta(k, a.sum() - k) for k in a]
    )


def gaussian(loc, covariance):
    d = stats.multivariate_normal(loc, covariance)
    marginals = list(map(stats.norm, loc, np.sqrt(np.diag(covariance))))
    return Vectors(d.logpdf, d.rvs, d.entropy, marginals)


def one_hot(probs):
    d = stats.multinomial(1, probs / probs.sum())
    return Vectors(d.logpmf, d.rvs, d.entropy, list(map(stats.bernoulli, probs / probs.sum())))


def categorical(weights):
    return stats.rv_discrete(values=(range(len(weights)), weights / weights.sum()))()


def mixture(weights, parts):
    class Mixed(stats.rv_continuous):
        def _pdf(self, x):
            return sum(w * part.pdf(x) for w, part in zip(weights, parts, strict=True))

        def _cdf(self, x):
            return sum(w * part.cdf(x) for w, part in zip(weights, parts, strict=True))

        def _sf(self, x):
            return sum(w * part.sf(x) for w, part in zip(weights, parts, strict=True))

        def _munp(self, n):
            return sum(w * part.moment(n) for w, part in zip(weights, parts, strict=True))

    return Mixed()()


def autoregression(phi, scale):
    """Three steps of x[t + 1] = phi x[t] + noise from x[0] ~ N(1, 2^2), seen with an error."""
    weights = np.tril(phi ** np.subtract.outer(range(3), range(3)).clip(0))
    covariance = weights @ np.diag([4, scale**2, scale**2]) @ weights.T + 0.25 * np.eye(3)
    return gaussian(weights[:, 0], covariance)


def two_regimes(probs, loc):
    """Two steps of a chain that starts from `probs`, as a mixture over its four paths."""
    joint = (probs / probs.sum())[:, None] * SWITCHES
    paths = [stats.multivariate_normal([a, b]) for a in loc for b in loc]

    def logpdf(x):
        return special.logsumexp([path.logpdf(x) for path in paths], 0, joint.reshape(4, 1))

    def rvs(size, random_state):
        chosen = random_state.choice(4, size, p=joint.ravel())
        return np.array([paths[k].rvs(random_state=random_state) for k in chosen])

    marginals = [mixture(joint.sum(axis), list(map(stats.norm, loc))) for axis in (1, 0)]
    return Vectors(logpdf, rvs, None, marginals)


SWITCHES = np.array([[0.9, 0.1], [0.3, 0.7]])
LOC, SCALE = {"loc": [-0.5, 2.0]}, {"scale": [0.7, 3.0]}
CENTRES = {"loc": [[0.5, -1.0, 2.0], [0.0, 3.0, 1.0]]}
FACTORS = np.array([[[1, 0, 0], [0.5, 2, 0], [-1, 0.3, 0.7]], [[3, 0, 0], [-2, 1, 0], [0, 1, 0.5]]])
MATRICES = FACTORS @ FACTORS.mT
WEIGHTS = [[1.0, 2.0, 5.0], [0.6, 0.1, 0.3]]
SHARES = np.array([0.25, 0.75])

TABLE = {
    "Normal": Row(jp.Normal, stats.norm, LOC | SCALE),
    "HalfNormal": Row(jp.HalfNormal, lambda s: stats.halfnorm(0, s), SCALE),
    "LogNormal": Row(jp.LogNormal, lambda m, s: stats.lognorm(s, 0, np.exp(m)), LOC | SCALE),
    "Cauchy": Row(jp.Cauchy, stats.cauchy, LOC | SCALE),
    "HalfCauchy": Row(jp.HalfCauchy, lambda s: stats.halfcauchy(0, s), SCALE),
    "StudentT": Row(jp.StudentT, stats.t, {"df": [1.5, 45.0]} | LOC | SCALE),
    "Exponential": Row(jp.Exponential, lambda r: stats.expon(0, 1 / r), {"rate": [0.3, 4.0]}),
    "Gamma": Row(
        jp.Gamma,
        lambda a, r: stats.gamma(a, 0, 1 / r),
        {"concentration": [0.6, 12.0], "rate": [2.0, 0.5]},
    ),
    "Beta": Row(jp.Beta, stats.beta, {"concentration1": [0.6, 14.0], "concentration0": [2.0, 3.5]}),
    "Uniform": Row(
        jp.Uniform, lambda a, b: stats.uniform(a, b - a), {"low": [-1.0, 2.0], "high": [0.5, 9.0]}
    ),
    "Poisson": Row(jp.Poisson, stats.poisson, {"rate": [0.8, 37.5]}, lacks=("entropy",)),
    "Bernoulli-probs": Row(jp.Bernoulli, stats.bernoulli, {"probs": [0.2, 0.7]}),
    "Bernoulli-logits": Row(
        jp.Bernoulli, lambda t: stats.bernoulli(special.expit(t)), {"logits": [0.0, -1.5]}
    ),
    "Categorical-probs": Row(jp.Categorical, categorical, {"probs": WEIGHTS}),
    "Categorical-logits": Row(
        jp.Categorical, lambda t: categorical(np.exp(t)), {"logits": np.log(WEIGHTS)}
    ),
    "OneHotCategorical": Row(jp.OneHotCategorical, one_hot, {"probs": WEIGHTS}),
    "Dirichlet": Row(jp.Dirichlet, dirichlet, {"concentration": [[1.5, 2, 5], [0.6, 3, 1]]}),
    "MultivariateNormal-covariance": Row(
        jp.MultivariateNormal, gaussian, CENTRES | {"covariance_matrix": MATRICES}
    ),
    "MultivariateNormal-precision": Row(
        jp.MultivariateNormal,
        lambda m, p: gaussian(m, np.linalg.inv(p)),
        CENTRES | {"precision_matrix": MATRICES},
    ),
    "MultivariateNormal-tril": Row(
        jp.MultivariateNormal, lambda m, f: gaussian(m, f @ f.T), CENTRES | {"scale_tril": FACTORS}
    ),
    "Independent": Row(
        lambda loc, scale: jp.Independent(jp.Normal(loc, scale[..., None]), 1),
        lambda m, s: gaussian(m, s**2 * np.eye(3)),
        CENTRES | SCALE,
    ),
    "Transformed-affine": Row(
        lambda loc, scale: jp.Transformed(jp.Gamma(2.5), jp.bijectors.Affine(loc, scale)),
        lambda m, s: stats.gamma(2.5, m, s),
        LOC | SCALE,
    ),
    "Transformed-decreasing": Row(
        lambda loc, scale: jp.Transformed(
            jp.Exponential(),
            jp.bijectors.Chain(
                [jp.bijectors.Inverse(jp.bijectors.Exp()), jp.bijectors.Affine(loc, -scale)]
            ),
        ),
        stats.gumbel_r,
        LOC | SCALE,
        lacks=("mean", "variance", "entropy", "mode"),
    ),
    "Masked": Row(
        lambda loc, scale: jp.Masked(jp.Normal(loc, scale), True), stats.norm, LOC | SCALE
    ),
    "LinearGaussianSSM": Row(
        lambda transition_matrix, scale: jp.LinearGaussianSSM(
            jp.Normal(1, 2),
            transition_matrix[..., None, None],
            jp.Normal(0, scale[..., None]),
            1,
            jp.Normal(0, 0.5),
            3,
        ),
        autoregression,
        {"transition_matrix": [0.6, -1.1]} | SCALE,
    ),
    "HiddenMarkov": Row(
        lambda probs, loc: jp.HiddenMarkov(
            jp.Categorical(probs=probs),
            jp.Categorical(probs=SWITCHES.astype(loc.dtype)),
            jp.Normal(loc, 1),
            2,
        ),
        two_regimes,
        {"probs": [[1.0, 3.0], [0.8, 0.2]], "loc": [[-1.0, 2.0], [0.5, 3.0]]},
        lacks=("entropy", "mode"),
    ),
    "Mixture-batched": Row(
        lambda probs, loc: jp.Mixture(jp.Categorical(probs=probs), jp.Normal(loc, 0.8)),
        lambda w, m: mixture(w / w.sum(), [stats.norm(k, 0.8) for k in m]),
        {"probs": WEIGHTS} | CENTRES,
        lacks=("entropy", "mode"),
    ),
    "Mixture-listed": Row(
        lambda loc, scale: jp.Mixture(
            jp.Categorical(logits=np.log(SHARES).astype(loc.dtype)),
            [jp.Normal(loc, 1), jp.HalfNormal(scale)],
        ),
        lambda m, s: mixture(SHARES, [stats.norm(m, 1), stats.halfnorm(0, s)]),
        LOC | SCALE,
        lacks=("entropy", "mode"),
    ),
}
