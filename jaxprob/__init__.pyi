from . import bijectors, constraints, debug, diagnostics, mcmc, safe, terms
from .core.parameters import parameter
from .distributions.combinators.censored import Censored
from .distributions.combinators.folded import Folded
from .distributions.combinators.gaussian_copula import GaussianCopula
from .distributions.combinators.hurdle import Hurdle
from .distributions.combinators.independent import Independent
from .distributions.combinators.joint import Joint
from .distributions.combinators.masked import Masked
from .distributions.combinators.mixture import Mixture
from .distributions.combinators.ordered import Ordered
from .distributions.combinators.transformed import Transformed
from .distributions.combinators.truncated import Truncated
from .distributions.combinators.zero_inflated import ZeroInflated
from .distributions.continuous.asymmetric_laplace import AsymmetricLaplace
from .distributions.continuous.beta import Beta
from .distributions.continuous.beta_proportion import BetaProportion
from .distributions.continuous.cauchy import Cauchy
from .distributions.continuous.chi2 import Chi2
from .distributions.continuous.continuous_bernoulli import ContinuousBernoulli
from .distributions.continuous.exponential import Exponential
from .distributions.continuous.fisher_snedecor import FisherSnedecor
from .distributions.continuous.flat import Flat
from .distributions.continuous.gamma import Gamma
from .distributions.continuous.generalized_extreme_value import GeneralizedExtremeValue
from .distributions.continuous.generalized_pareto import GeneralizedPareto
from .distributions.continuous.gompertz import Gompertz
from .distributions.continuous.gumbel import Gumbel
from .distributions.continuous.half_cauchy import HalfCauchy
from .distributions.continuous.half_normal import HalfNormal
from .distributions.continuous.half_student_t import HalfStudentT
from .distributions.continuous.inverse_gamma import InverseGamma
from .distributions.continuous.inverse_gaussian import InverseGaussian
from .distributions.continuous.kumaraswamy import Kumaraswamy
from .distributions.continuous.laplace import Laplace
from .distributions.continuous.log_normal import LogNormal
from .distributions.continuous.log_uniform import LogUniform
from .distributions.continuous.logistic import Logistic
from .distributions.continuous.normal import Normal
from .distributions.continuous.pareto import Pareto
from .distributions.continuous.skew_normal import SkewNormal
from .distributions.continuous.student_t import StudentT
from .distributions.continuous.uniform import Uniform
from .distributions.continuous.von_mises import VonMises
from .distributions.continuous.weibull import Weibull
from .distributions.discrete.bernoulli import Bernoulli
from .distributions.discrete.beta_binomial import BetaBinomial
from .distributions.discrete.binomial import Binomial
from .distributions.discrete.categorical import Categorical
from .distributions.discrete.delta import Delta
from .distributions.discrete.dirichlet_multinomial import DirichletMultinomial
from .distributions.discrete.discrete_uniform import DiscreteUniform
from .distributions.discrete.geometric import Geometric
from .distributions.discrete.multinomial import Multinomial
from .distributions.discrete.negative_binomial import NegativeBinomial
from .distributions.discrete.negative_binomial2 import NegativeBinomial2
from .distributions.discrete.one_hot_categorical import OneHotCategorical
from .distributions.discrete.ordered_logistic import OrderedLogistic
from .distributions.discrete.poisson import Poisson
from .distributions.distribution import Distribution
from .distributions.divergence.dispatch import cross_entropy, kl_divergence
from .distributions.flows.flow import flow
from .distributions.multivariate.dirichlet import Dirichlet
from .distributions.multivariate.gaussian_random_walk import GaussianRandomWalk
from .distributions.multivariate.inverse_wishart import InverseWishart
from .distributions.multivariate.lkj import LKJ
from .distributions.multivariate.lkj_cholesky import LKJCholesky
from .distributions.multivariate.low_rank_normal import LowRankMultivariateNormal
from .distributions.multivariate.matrix_normal import MatrixNormal
from .distributions.multivariate.multivariate_normal import MultivariateNormal
from .distributions.multivariate.multivariate_student_t import MultivariateStudentT
from .distributions.multivariate.projected_normal import ProjectedNormal
from .distributions.multivariate.wishart import Wishart
from .distributions.multivariate.wishart_cholesky import WishartCholesky
from .distributions.multivariate.zero_sum_normal import ZeroSumNormal
from .distributions.relaxed.exp_relaxed_categorical import ExpRelaxedCategorical
from .distributions.relaxed.relaxed_bernoulli import RelaxedBernoulli
from .distributions.relaxed.relaxed_one_hot_categorical import RelaxedOneHotCategorical
from .distributions.relaxed.straight_through import OneHotCategoricalStraightThrough
from .distributions.series.hidden_markov import HiddenMarkov
from .distributions.series.state_space import LinearGaussianSSM
from .distributions.spatial.car import CAR
from .distributions.spatial.icar import ICAR
from .distributions.trees import log_prob, sample
from .fitting.approximation import Approximation
from .fitting.estimators.elbo import negative_elbo
from .fitting.estimators.expectation import expectation
from .fitting.likelihood.fit import Fit, fit
from .fitting.likelihood.parameters import from_unconstrained, to_unconstrained
from .fitting.modes import Mode, laplace, optimize
from .fitting.variational.vi import vi
from .models.condition import condition
from .models.data.groups import Groups, groups, holds_labels
from .models.do import do
from .models.model import Model, model
from .models.observations import between, censored, impute, missing
from .models.predict import predict, prior_predictive
from .models.scores import log_likelihood
from .models.site import Site
from .sampling.cross_validation.loo import loo
from .sampling.cross_validation.result import CrossValidation
from .sampling.evidence.estimate import evidence
from .sampling.run import Run, load
from .sampling.samplers import hmc, nuts
from .targets.potential import potential

__all__ = [
    "CAR",
    "ICAR",
    "LKJ",
    "Approximation",
    "AsymmetricLaplace",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "BetaProportion",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "Chi2",
    "ContinuousBernoulli",
    "CrossValidation",
    "Delta",
    "Dirichlet",
    "DirichletMultinomial",
    "DiscreteUniform",
    "Distribution",
    "ExpRelaxedCategorical",
    "Exponential",
    "FisherSnedecor",
    "Fit",
    "Flat",
    "Folded",
    "Gamma",
    "GaussianCopula",
    "GaussianRandomWalk",
    "GeneralizedExtremeValue",
    "GeneralizedPareto",
    "Geometric",
    "Gompertz",
    "Groups",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "HiddenMarkov",
    "Hurdle",
    "Independent",
    "InverseGamma",
    "InverseGaussian",
    "InverseWishart",
    "Joint",
    "Kumaraswamy",
    "LKJCholesky",
    "Laplace",
    "LinearGaussianSSM",
    "LogNormal",
    "LogUniform",
    "Logistic",
    "LowRankMultivariateNormal",
    "Masked",
    "MatrixNormal",
    "Mixture",
    "Mode",
    "Model",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "NegativeBinomial2",
    "Normal",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "Ordered",
    "OrderedLogistic",
    "Pareto",
    "Poisson",
    "ProjectedNormal",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "Run",
    "Site",
    "SkewNormal",
    "StudentT",
    "Transformed",
    "Truncated",
    "Uniform",
    "VonMises",
    "Weibull",
    "Wishart",
    "WishartCholesky",
    "ZeroInflated",
    "ZeroSumNormal",
    "between",
    "bijectors",
    "censored",
    "condition",
    "constraints",
    "cross_entropy",
    "debug",
    "diagnostics",
    "do",
    "evidence",
    "expectation",
    "fit",
    "flow",
    "from_unconstrained",
    "groups",
    "hmc",
    "holds_labels",
    "impute",
    "kl_divergence",
    "laplace",
    "load",
    "log_likelihood",
    "log_prob",
    "loo",
    "mcmc",
    "missing",
    "model",
    "negative_elbo",
    "nuts",
    "optimize",
    "parameter",
    "potential",
    "predict",
    "prior_predictive",
    "safe",
    "sample",
    "terms",
    "to_unconstrained",
    "vi",
]
