"""Distributions, models and samplers for JAX, as pure functions over pytrees."""

from jaxprob import bijectors, constraints, debug, diagnostics, mcmc, safe
from jaxprob._parameters import parameter
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.combinators.masked import Masked
from jaxprob.distributions.combinators.mixture import Mixture
from jaxprob.distributions.combinators.transformed import Transformed
from jaxprob.distributions.continuous.beta import Beta
from jaxprob.distributions.continuous.cauchy import Cauchy
from jaxprob.distributions.continuous.exponential import Exponential
from jaxprob.distributions.continuous.flat import Flat
from jaxprob.distributions.continuous.gamma import Gamma
from jaxprob.distributions.continuous.half_cauchy import HalfCauchy
from jaxprob.distributions.continuous.half_normal import HalfNormal
from jaxprob.distributions.continuous.log_normal import LogNormal
from jaxprob.distributions.continuous.normal import Normal
from jaxprob.distributions.continuous.student_t import StudentT
from jaxprob.distributions.continuous.uniform import Uniform
from jaxprob.distributions.discrete.bernoulli import Bernoulli
from jaxprob.distributions.discrete.categorical import Categorical
from jaxprob.distributions.discrete.one_hot_categorical import OneHotCategorical
from jaxprob.distributions.discrete.poisson import Poisson
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.multivariate.dirichlet import Dirichlet
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.distributions.series.hidden_markov import HiddenMarkov
from jaxprob.distributions.series.state_space import LinearGaussianSSM
from jaxprob.distributions.trees import log_prob, sample
from jaxprob.mcmc._run import Run
from jaxprob.mcmc._samplers import hmc, nuts
from jaxprob.models.condition import condition
from jaxprob.models.model import Model, model
from jaxprob.models.observations import impute, missing
from jaxprob.models.potential import potential
from jaxprob.models.predict import log_likelihood, predict
from jaxprob.models.site import Site

__all__ = [
    "Bernoulli",
    "Beta",
    "Categorical",
    "Cauchy",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "HiddenMarkov",
    "Independent",
    "LinearGaussianSSM",
    "LogNormal",
    "Masked",
    "Mixture",
    "Model",
    "MultivariateNormal",
    "Normal",
    "OneHotCategorical",
    "Poisson",
    "Run",
    "Site",
    "StudentT",
    "Transformed",
    "Uniform",
    "bijectors",
    "condition",
    "constraints",
    "debug",
    "diagnostics",
    "hmc",
    "impute",
    "log_likelihood",
    "log_prob",
    "mcmc",
    "missing",
    "model",
    "nuts",
    "parameter",
    "potential",
    "predict",
    "safe",
    "sample",
]
