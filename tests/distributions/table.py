"""Every family, with an independent reference. A new family adds its rows here.

Each parameter has a leading batch axis of length 2, and the reference describes one element.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import jaxprob as jp
from tests.distributions import references as ref
from tests.distributions.references import (
    SWITCHES,
    autoregression,
    categorical,
    dirichlet,
    gaussian,
    mixture,
    one_hot,
    two_regimes,
)


class Row(NamedTuple):
    make: Callable
    reference: Callable
    parameters: dict
    lacks: tuple = ()  # statistics without a formula
    tolerance: float = 1e-9  # of the reference's statistics and quantiles

    def build(self, index=..., dtype=float):
        return self.make(**{k: np.asarray(v, dtype)[index] for k, v in self.parameters.items()})

    def frozen(self, index):
        return self.reference(*(np.asarray(v, float)[index] for v in self.parameters.values()))

    def points(self, count=7):
        """Values of shape (count, 2, *event_shape), drawn from the reference."""
        random = np.random.default_rng(0)
        return np.stack([self.frozen(i).rvs(size=count, random_state=random) for i in (0, 1)], 1)


def expected(row, method, x=None):
    """The reference's values, with the batch axis where ours is."""
    if x is None:
        return np.stack([getattr(row.frozen(i), method)() for i in (0, 1)]).astype(float)
    return np.stack([getattr(row.frozen(i), method)(x[:, i]) for i in (0, 1)], 1)


def log_density(row, x):
    discrete = hasattr(getattr(row.frozen(0), "dist", None), "pmf")
    return expected(row, "logpmf" if discrete else "logpdf", x)


def families():
    """Every public one."""
    public = (getattr(jp, name) for name in jp.__all__)
    classes = {f for f in public if isinstance(f, type) and issubclass(f, jp.Distribution)}
    return classes - {jp.Approximation, jp.Distribution, jp.Joint, jp.Model}


LOC, SCALE = {"loc": [-0.5, 2.0]}, {"scale": [0.7, 3.0]}
CENTRES = {"loc": [[0.5, -1.0, 2.0], [0.0, 3.0, 1.0]]}
FACTORS = np.array([[[1, 0, 0], [0.5, 2, 0], [-1, 0.3, 0.7]], [[3, 0, 0], [-2, 1, 0], [0, 1, 0.5]]])
MATRICES = FACTORS @ FACTORS.mT
WEIGHTS = [[1.0, 2.0, 5.0], [0.6, 0.1, 0.3]]
SHARES = np.array([0.25, 0.75])

STATISTICS = ("mean", "variance", "entropy", "mode")

TABLE = {
    "Normal": Row(jp.Normal, stats.norm, LOC | SCALE),
    "HalfNormal": Row(jp.HalfNormal, lambda s: stats.halfnorm(0, s), SCALE),
    # The second element's draws are averaged, and at a scale of 3 their mean is far from normal.
    "LogNormal": Row(
        jp.LogNormal, lambda m, s: stats.lognorm(s, 0, np.exp(m)), LOC | {"scale": [3.0, 0.7]}
    ),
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
    "Poisson": Row(jp.Poisson, stats.poisson, {"rate": [0.8, 37.5]}),
    "Poisson-log_rate": Row(
        jp.Poisson, lambda t: stats.poisson(np.exp(t)), {"log_rate": [-0.3, 3.5]}
    ),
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
    "Laplace": Row(jp.Laplace, stats.laplace, LOC | SCALE),
    "AsymmetricLaplace": Row(
        jp.AsymmetricLaplace,
        lambda m, s, k: stats.laplace_asymmetric(k, m, s),
        LOC | SCALE | {"asymmetry": [0.4, 2.0]},
    ),
    "Logistic": Row(jp.Logistic, stats.logistic, LOC | SCALE),
    "Gumbel": Row(jp.Gumbel, stats.gumbel_r, LOC | SCALE),
    "GeneralizedExtremeValue": Row(
        jp.GeneralizedExtremeValue,
        lambda m, s, c: stats.genextreme(-c, m, s),
        LOC | SCALE | {"concentration": [-0.3, 0.05]},
    ),
    "GeneralizedPareto": Row(
        jp.GeneralizedPareto,
        lambda m, s, c: stats.genpareto(c, m, s),
        LOC | SCALE | {"concentration": [-0.3, 0.05]},
    ),
    "HalfStudentT": Row(jp.HalfStudentT, ref.half_t, {"df": [3.5, 45.0]} | SCALE, tolerance=1e-7),
    "InverseGamma": Row(
        jp.InverseGamma,
        lambda a, b: stats.invgamma(a, 0, b),
        {"concentration": [1.5, 12.0], "rate": [2.0, 0.5]},
    ),
    "Chi2": Row(jp.Chi2, stats.chi2, {"df": [3.0, 25.0]}),
    "FisherSnedecor": Row(jp.FisherSnedecor, stats.f, {"df1": [3.0, 8.0], "df2": [5.0, 30.0]}),
    "BetaProportion": Row(
        lambda loc, concentration: jp.BetaProportion(mean=loc, concentration=concentration),
        lambda m, c: stats.beta(m * c, (1 - m) * c),
        {"loc": [0.3, 0.8], "concentration": [5.0, 20.0]},
    ),
    "Kumaraswamy": Row(
        jp.Kumaraswamy,
        ref.kumaraswamy,
        {"concentration1": [1.5, 4.0], "concentration0": [2.0, 3.5]},
        tolerance=1e-7,
    ),
    "Weibull": Row(
        jp.Weibull, lambda s, k: stats.weibull_min(k, 0, s), SCALE | {"concentration": [0.8, 15.0]}
    ),
    "Gompertz": Row(
        jp.Gompertz,
        lambda c, r: stats.gompertz(c, 0, 1 / r),
        {"concentration": [0.05, 3.0], "rate": [2.0, 0.5]},
        tolerance=1e-7,
    ),
    "Pareto": Row(jp.Pareto, lambda s, a: stats.pareto(a, 0, s), SCALE | {"alpha": [1.5, 9.0]}),
    "InverseGaussian": Row(
        jp.InverseGaussian,
        lambda m, c: stats.invgauss(m / c, 0, c),
        {"loc": [2.0, 0.5], "concentration": [0.6, 12.0]},
    ),
    "SkewNormal": Row(
        jp.SkewNormal,
        lambda m, s, c: stats.skewnorm(c, m, s),
        LOC | SCALE | {"concentration": [-0.7, 5.0]},
        tolerance=1e-7,
    ),
    "LogUniform": Row(jp.LogUniform, stats.loguniform, {"low": [0.01, 2.0], "high": [5.0, 3.0]}),
    "VonMises": Row(jp.VonMises, ref.VonMises, LOC | {"concentration": [0.4, 6.0]}, tolerance=1e-7),
    "ContinuousBernoulli": Row(
        jp.ContinuousBernoulli, lambda t: stats.truncexpon(-t, 0, -1 / t), {"logits": [-0.3, -6.0]}
    ),
    "RelaxedBernoulli": Row(
        jp.RelaxedBernoulli,
        ref.relaxed_bernoulli,
        {"temperature": [0.7, 2.0], "probs": [0.2, 0.7]},
        lacks=STATISTICS,
    ),
    "Binomial": Row(
        lambda logits: jp.Binomial(300, logits=logits),
        lambda t: stats.binom(300, special.expit(t)),
        {"logits": [-4.0, 0.5]},
    ),
    "Geometric": Row(jp.Geometric, lambda p: stats.geom(p, -1), {"probs": [0.05, 0.7]}),
    "NegativeBinomial": Row(
        jp.NegativeBinomial,
        lambda r, p: stats.nbinom(r, 1 - p),
        {"total_count": [0.7, 12.0], "probs": [0.8, 0.3]},
    ),
    "NegativeBinomial2": Row(
        jp.NegativeBinomial2,
        lambda m, c: stats.nbinom(c, c / (c + m)),
        {"loc": [2.0, 30.0], "concentration": [0.6, 12.0]},
    ),
    "BetaBinomial": Row(
        lambda **both: jp.BetaBinomial(**both, total_count=70),
        lambda a, b: stats.betabinom(70, a, b),
        {"concentration1": [0.6, 14.0], "concentration0": [2.0, 3.5]},
    ),
    "DiscreteUniform": Row(
        jp.DiscreteUniform, lambda a, b: stats.randint(a, b + 1), {"low": [-2, 3], "high": [4, 5]}
    ),
    "OrderedLogistic": Row(
        jp.OrderedLogistic,
        lambda t, c: categorical(np.diff([0, *special.expit(c - t), 1])),
        {"predictor": [0.3, -1.0], "cutpoints": [[-1.0, 0.5, 2.0], [-3.0, -2.0, 1.0]]},
    ),
    "Multinomial": Row(
        lambda probs: jp.Multinomial(9, probs=probs),
        lambda p: one_hot(p, 9),
        {"probs": WEIGHTS},
    ),
    "DirichletMultinomial": Row(
        lambda concentration: jp.DirichletMultinomial(concentration, 9),
        ref.dirichlet_multinomial,
        {"concentration": WEIGHTS},
    ),
    "OneHotCategoricalStraightThrough": Row(
        jp.OneHotCategoricalStraightThrough, one_hot, {"probs": WEIGHTS}
    ),
    "RelaxedOneHotCategorical": Row(
        jp.RelaxedOneHotCategorical,
        ref.relaxed_one_hot,
        {"temperature": [0.9, 2.0], "probs": [[1.0, 3.0], [0.8, 0.2]]},
        lacks=STATISTICS,
    ),
    "ExpRelaxedCategorical": Row(
        jp.ExpRelaxedCategorical,
        ref.exp_relaxed,
        {"temperature": [0.5, 2.0], "probs": [[1.0, 3.0], [0.8, 0.2]]},
        lacks=STATISTICS,
    ),
    "LowRankMultivariateNormal": Row(
        jp.LowRankMultivariateNormal,
        lambda m, w, d: gaussian(m, w @ w.T + np.diag(d)),
        CENTRES | {"cov_factor": FACTORS[..., :2], "cov_diag": WEIGHTS},
    ),
    "MultivariateStudentT": Row(
        jp.MultivariateStudentT,
        ref.multivariate_t,
        {"df": [5.0, 30.0]} | CENTRES | {"scale_tril": FACTORS},
    ),
    "MatrixNormal": Row(
        jp.MatrixNormal,
        ref.matrix_normal,
        {
            "loc": MATRICES[..., :2],
            "scale_tril_row": FACTORS,
            "scale_tril_column": FACTORS[::-1, :2, :2],
        },
    ),
    "ZeroSumNormal": Row(lambda scale: jp.ZeroSumNormal(scale, (2, 3)), ref.zero_sums, SCALE),
    "GaussianRandomWalk": Row(
        lambda scale: jp.GaussianRandomWalk(scale, 3),
        lambda s: gaussian(np.zeros(3), s**2 * np.tri(3) @ np.tri(3).T),
        SCALE,
    ),
    "LKJCholesky": Row(
        lambda concentration: jp.LKJCholesky(3, concentration),
        ref.lkj,
        {"concentration": [1.6, 4.0]},
        tolerance=1e-7,
    ),
    "Wishart": Row(
        jp.Wishart,
        ref.wishart(stats.wishart),
        {"concentration": [4.5, 9.0], "scale_matrix": MATRICES},
    ),
    "WishartCholesky": Row(
        jp.WishartCholesky,
        ref.wishart_factor,
        {"concentration": [4.5, 9.0], "scale_matrix": MATRICES},
    ),
    "LKJ": Row(
        lambda concentration: jp.LKJ(3, concentration),
        ref.lkj_matrix,
        {"concentration": [1.6, 4.0]},
        tolerance=1e-7,
    ),
    "CAR": Row(
        lambda **given: jp.CAR(**given, edges=ref.BORDERS, nodes=6),
        ref.car,
        {"correlation": [0.95, -0.4], "conditional_precision": [2.0, 0.5]}
        | {"loc": np.reshape(MATRICES[:, :2], (2, 6))},
    ),
    "ICAR": Row(lambda scale: jp.ICAR(scale, ref.BORDERS, 6), ref.icar, SCALE),
    "ProjectedNormal": Row(
        jp.ProjectedNormal,
        ref.projected_normal,
        {"concentration": CENTRES["loc"]},
        lacks=STATISTICS[:3],
    ),
    "GaussianCopula": Row(
        lambda rate, r: jp.GaussianCopula(
            jp.Exponential(rate), np.eye(3, dtype="f4") + r[..., None, None] * ref.LINKS
        ),
        ref.linked_exponentials,
        {"rate": WEIGHTS, "r": [0.6, -0.3]},
        lacks=("mode",),
    ),
    "Folded": Row(
        lambda loc, scale: jp.Folded(jp.Normal(loc, scale)),
        lambda m, s: stats.foldnorm(abs(m) / s, 0, s),
        LOC | SCALE,
        lacks=("entropy", "mode"),
        tolerance=1e-7,
    ),
    "InverseWishart": Row(
        jp.InverseWishart,
        ref.wishart(stats.invwishart),
        {"concentration": [7.5, 19.0], "scale_matrix": MATRICES},
    ),
    "Truncated-normal": Row(
        lambda loc, low, high: jp.Truncated(jp.Normal(loc, 1), low, high),
        lambda m, a, b: stats.truncnorm(a - m, b - m, m),
        LOC | {"low": [-1.0, 7.0], "high": [0.5, 9.0]},
        tolerance=1e-7,
    ),
    "Truncated-poisson": Row(
        lambda rate: jp.Truncated(jp.Poisson(rate), 2),
        lambda r: categorical(stats.poisson.pmf(range(60), r) * (np.arange(60) > 1)),
        {"rate": [0.8, 7.5]},
        lacks=STATISTICS[:3],
    ),
    "Censored": Row(
        lambda probs: jp.Censored(jp.Geometric(probs=probs), 1, 3),
        lambda p: categorical(np.array([0, 1 - (1 - p) ** 2, p * (1 - p) ** 2, (1 - p) ** 3])),
        {"probs": [0.2, 0.5]},
        lacks=STATISTICS,
    ),
    "ZeroInflated": Row(
        lambda gate, probs: jp.ZeroInflated(jp.Categorical(probs=probs), gate=gate),
        lambda g, w: categorical((1 - g) * w / w.sum() + [g, 0, 0]),
        {"gate": [0.2, 0.7], "probs": WEIGHTS},
        lacks=("entropy", "mode"),
    ),
    "Hurdle": Row(
        lambda gate, probs: jp.Hurdle(jp.Categorical(probs=probs), gate=gate),
        lambda g, w: categorical(np.array([g, *(1 - g) * w[1:] / w[1:].sum()])),
        {"gate": [0.2, 0.7], "probs": WEIGHTS},
        lacks=("entropy", "mode"),
    ),
    "Ordered": Row(
        lambda low, high: jp.Ordered(jp.Uniform(low, high), 3),
        ref.sorted_uniforms,
        {"low": [-1.0, 2.0], "high": [0.5, 9.0]},
        lacks=("mean", "variance", "mode"),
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
