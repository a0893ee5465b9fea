"""Each entry point under JAX's strict modes, on a posterior that is known in closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, assert_moments
from tests.strict import strictly

Y = np.array([[1.0, -2.0], [3.0, 0.0], [2.0, -2.0]])
MEAN, VARIANCE = Y.sum(0) / 4, 1 / 4


@jp.model
def means(site):
    site("y", jp.Normal(site("mean", jp.Normal(0, 1), shape=(2,)), 1), shape=(3,))


@pytest.mark.parametrize("sampler", [jp.nuts, jp.hmc])
def test_samplers(sampler):
    with strictly():
        run = sampler(jp.condition(means(), y=Y), KEY, num_chains=2)
    assert_moments(run.draws["mean"], MEAN, VARIANCE)


def test_a_mode_that_is_set_for_the_whole_process_reaches_no_worker_thread():
    jax.config.update("jax_transfer_guard", "disallow")
    try:
        run = jp.nuts(jp.condition(means(), y=Y), KEY, num_chains=2)
    finally:
        jax.config.update("jax_transfer_guard", None)
    assert_moments(run.draws["mean"], MEAN, VARIANCE)


def test_fitters():
    with strictly():
        posterior = jp.condition(means(), y=Y)
        mode = jp.optimize(posterior, KEY).values
        centres = [fitter(posterior, KEY).loc for fitter in (jp.laplace, jp.vi)]
        fitted = jp.fit(jp.Exponential([1, 1]), abs(Y)).distribution
    assert_allclose([x["mean"] for x in (mode, *centres)], [MEAN] * 3, atol=0.05)
    assert_allclose(fitted.rate, 1 / abs(Y).mean(0), rtol=1e-3)


def test_predictions_likelihoods_and_expectations():
    draws = {"mean": np.tile(MEAN, (2000, 1))}
    with strictly():
        posterior = jp.condition(means(), y=jp.censored(Y, right=[False, True]))
        predicted = jp.predict(posterior, KEY, draws)["y"]
        scores = jp.log_likelihood(posterior, draws)["y"]
        joint = means().log_prob({"mean": MEAN, "y": Y})
        total = jp.expectation(jnp.sum, jp.Bernoulli(probs=[0.2, 0.5]), KEY, num_samples=4000)
    assert_allclose(np.mean(predicted, (0, 1)), MEAN, atol=0.06)
    normal = stats.norm(MEAN)
    assert_allclose(scores[0], np.where([0, 1], normal.logsf(Y), normal.logpdf(Y)), rtol=1e-5)
    assert_allclose(joint, stats.norm.logpdf(MEAN).sum() + normal.logpdf(Y).sum(), rtol=1e-5)
    assert_allclose(total, 0.7, atol=0.05)


def test_a_slip_in_the_models_own_code_is_still_caught():
    @jp.model
    def slip(site, x):
        site("y", jp.Normal(x + site("offset", jp.Normal(), shape=(3,)), 1))

    with strictly(), pytest.raises(ValueError, match="rank_promotion"):
        jp.condition(slip(np.ones((3, 1))), y=np.ones((3, 3)))
