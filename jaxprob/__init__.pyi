from jaxprob import bijectors, constraints, debug, diagnostics, mcmc, safe
from jaxprob.core.parameters import parameter
from jaxprob.distributions.combinators.censored import Censored
from jaxprob.distributions.combinators.folded import Folded
from jaxprob.distributions.combinators.gaussian_copula import GaussianCopula
from jaxprob.distributions.combinators.hurdle import Hurdle
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.combinators.joint import Joint
from jaxprob.distributions.combinators.masked import Masked
from jaxprob.distributions.combinators.mixture import Mixture
from jaxprob.distributions.combinators.ordered import Ordered
from jaxprob.distributions.combinators.transformed import Transformed
from jaxprob.distributions.combinators.truncated import Truncated
from jaxprob.distributions.combinators.zero_inflated import ZeroInflated
from jaxprob.distributions.continuous.asymmetric_laplace import AsymmetricLaplace
from jaxprob.distributions.continuous.beta import Beta
from jaxprob.distributions.continuous.beta_proportion import BetaProportion
from jaxprob.distributions.continuous.cauchy import Cauchy
from jaxprob.distributions.continuous.chi2 import Chi2
from jaxprob.distributions.continuous.continuous_bernoulli import ContinuousBernoulli
from jaxprob.distributions.continuous.exponential import Exponential
from jaxprob.distributions.continuous.fisher_snedecor import FisherSnedecor
from jaxprob.distributions.continuous.flat import Flat
from jaxprob.distributions.continuous.gamma import Gamma
from jaxprob.distributions.continuous.generalized_extreme_value import GeneralizedExtremeValue
from jaxprob.distributions.continuous.generalized_pareto import GeneralizedPareto
from jaxprob.distributions.continuous.gompertz import Gompertz
from jaxprob.distributions.continuous.gumbel import Gumbel
from jaxprob.distributions.continuous.half_cauchy import HalfCauchy
from jaxprob.distributions.continuous.half_normal import HalfNormal
from jaxprob.distributions.continuous.half_student_t import HalfStudentT
from jaxprob.distributions.continuous.inverse_gamma import InverseGamma
from jaxprob.distributions.continuous.inverse_gaussian import InverseGaussian
from jaxprob.distributions.continuous.kumaraswamy import Kumaraswamy
from jaxprob.distributions.continuous.laplace import Laplace
from jaxprob.distributions.continuous.log_normal import LogNormal
from jaxprob.distributions.continuous.log_uniform import LogUniform
from jaxprob.distributions.continuous.logistic import Logistic
from jaxprob.distributions.continuous.normal import Normal
from jaxprob.distributions.continuous.pareto import Pareto
from jaxprob.distributions.continuous.skew_normal import SkewNormal
from jaxprob.distributions.continuous.student_t import StudentT
from jaxprob.distributions.continuous.uniform import Uniform
from jaxprob.distributions.continuous.von_mises import VonMises
from jaxprob.distributions.continuous.weibull import Weibull
from jaxprob.distributions.discrete.bernoulli import Bernoulli
from jaxprob.distributions.discrete.beta_binomial import BetaBinomial
from jaxprob.distributions.discrete.binomial import Binomial
from jaxprob.distributions.discrete.categorical import Categorical
from jaxprob.distributions.discrete.delta import Delta
from jaxprob.distributions.discrete.dirichlet_multinomial import DirichletMultinomial
from jaxprob.distributions.discrete.discrete_uniform import DiscreteUniform
from jaxprob.distributions.discrete.geometric import Geometric
from jaxprob.distributions.discrete.multinomial import Multinomial
from jaxprob.distributions.discrete.negative_binomial import NegativeBinomial
from jaxprob.distributions.discrete.negative_binomial2 import NegativeBinomial2
from jaxprob.distributions.discrete.one_hot_categorical import OneHotCategorical
from jaxprob.distributions.discrete.ordered_logistic import OrderedLogistic
from jaxprob.distributions.discrete.poisson import Poisson
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.divergence.dispatch import cross_entropy, kl_divergence
from jaxprob.distributions.flows.flow import flow
from jaxprob.distributions.multivariate.dirichlet import Dirichlet
from jaxprob.distributions.multivariate.gaussian_random_walk import GaussianRandomWalk
from jaxprob.distributions.multivariate.inverse_wishart import InverseWishart
from jaxprob.distributions.multivariate.lkj import LKJ
from jaxprob.distributions.multivariate.lkj_cholesky import LKJCholesky
from jaxprob.distributions.multivariate.low_rank_normal import LowRankMultivariateNormal
from jaxprob.distributions.multivariate.matrix_normal import MatrixNormal
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.distributions.multivariate.multivariate_student_t import MultivariateStudentT
from jaxprob.distributions.multivariate.projected_normal import ProjectedNormal
from jaxprob.distributions.multivariate.wishart import Wishart
from jaxprob.distributions.multivariate.wishart_cholesky import WishartCholesky
from jaxprob.distributions.multivariate.zero_sum_normal import ZeroSumNormal
from jaxprob.distributions.relaxed.exp_relaxed_categorical import ExpRelaxedCategorical
from jaxprob.distributions.relaxed.relaxed_bernoulli import RelaxedBernoulli
from jaxprob.distributions.relaxed.relaxed_one_hot_categorical import RelaxedOneHotCategorical
from jaxprob.distributions.relaxed.straight_through import OneHotCategoricalStraightThrough
from jaxprob.distributions.series.hidden_markov import HiddenMarkov
from jaxprob.distributions.series.state_space import LinearGaussianSSM
from jaxprob.distributions.spatial.car import CAR
from jaxprob.distributions.spatial.icar import ICAR
from jaxprob.distributions.trees import log_prob, sample
from jaxprob.fitting.approximation import Approximation
from jaxprob.fitting.estimators.elbo import negative_elbo
from jaxprob.fitting.estimators.expectation import expectation
from jaxprob.fitting.likelihood.fit import Fit, fit
from jaxprob.fitting.likelihood.parameters import from_unconstrained, to_unconstrained
from jaxprob.fitting.modes import Mode, laplace, optimize
from jaxprob.fitting.variational.vi import vi
from jaxprob.models.condition import condition
from jaxprob.models.do import do
from jaxprob.models.groups import groups
from jaxprob.models.model import Model, model
from jaxprob.models.observations import between, censored, impute, missing
from jaxprob.models.predict import predict, prior_predictive
from jaxprob.models.scores import log_likelihood
from jaxprob.models.site import Site
from jaxprob.sampling.evidence.estimate import evidence
from jaxprob.sampling.run import Run, load
from jaxprob.sampling.samplers import hmc, nuts
from jaxprob.targets.potential import potential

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
    "impute",
    "kl_divergence",
    "laplace",
    "load",
    "log_likelihood",
    "log_prob",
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
    "to_unconstrained",
    "vi",
]
