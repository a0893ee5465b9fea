"""A parameter that only a gap would use may be NaN, as a covariate at a missed visit is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from tests.helpers import quick_jit

COVARIATE, SEEN = np.array([0.1, np.nan, 0.3]), np.array([True, False, True])


def test_an_occupancy_covariate_may_be_nan_at_a_missed_visit():
    @jp.model
    def occupancy(site, w):
        absent = jp.Independent(jp.Bernoulli(probs=jnp.zeros(3)), 1)
        present = jp.Independent(jp.Bernoulli(logits=site("a", jp.Normal()) * w), 1)
        site("y", jp.Mixture(jp.Categorical(probs=[0.5, 0.5]), [absent, present]))

    posterior = jp.condition(occupancy(COVARIATE), y=jp.missing([1, np.nan, 0]))
    value, slope = quick_jit(jax.value_and_grad(posterior.log_prob))({"a": 0.5})
    p = stats.logistic.cdf(0.5 * COVARIATE)
    assert_allclose(value, stats.norm.logpdf(0.5) + np.log(0.5 * p[0] * (1 - p[2])), rtol=1e-5)
    assert_allclose(slope["a"], -0.5 + 0.1 * (1 - p[0]) - 0.3 * p[2], rtol=1e-5)


def white(loc):
    return jp.Independent(jp.Normal(loc, 1), 1)


NORMALS = {
    "Mixture": lambda m: jp.Mixture(jp.Categorical(probs=[1, 3]), white(jnp.stack([m, m]))),
    "Masked": lambda m: jp.Masked(white(m), True),
    "Transformed": lambda m: jp.Transformed(white(m), jp.bijectors.Identity()),
    "bijector": lambda m: jp.Transformed(white(np.zeros(3)), jp.bijectors.Affine(m)),
    "MultivariateNormal": lambda m: jp.MultivariateNormal(m, scale_tril=np.eye(3)),
    "LowRank": lambda m: jp.LowRankMultivariateNormal(m, np.zeros((3, 1)), 1),
}


@pytest.mark.parametrize("name", NORMALS)
def test_a_location_matters_only_where_it_is_observed(name):
    score = quick_jit(lambda m, seen: NORMALS[name](m).marginal_log_prob(jnp.ones(3), seen))
    assert_allclose(score(COVARIATE, SEEN), stats.norm.logpdf(1, COVARIATE[SEEN]).sum(), rtol=1e-6)
    assert np.isnan(score(COVARIATE, ~SEEN))
