"""Everyday modelling work, at the points where a library can be silently wrong. All in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, f64


@jp.model
def wards(site, ward, num_wards):
    spread = site("spread", jp.HalfNormal(1.0))
    effect = site("effect", jp.Normal(0.0, spread), shape=(num_wards,))
    site("stay", jp.Normal(effect[ward], 0.01))


def test_a_models_own_draws_score_one_by_one():
    """Three draws of three wards: the draws' axis must not be taken for the wards'."""
    prior = wards(np.arange(3), 3)
    values = jax.tree.map(np.float64, prior.sample(KEY, (3,)))
    spread, effect, stay = values["spread"], values["effect"], values["stay"]
    terms = stats.norm.logpdf(effect, 0, spread[:, None]) + stats.norm.logpdf(stay, effect, 0.01)
    assert_allclose(prior.log_prob(values), stats.halfnorm.logpdf(spread) + terms.sum(1), atol=1e-2)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_site_outside_its_support_makes_the_joint_impossible(wrap):
    values = {"spread": -1.0, "effect": jnp.zeros(2), "stay": jnp.zeros(2)}
    assert wrap(lambda values: wards(np.arange(2), 2).log_prob(values))(values) == -np.inf


def test_what_cannot_be_run_forward_is_not_sampled_that_way():
    @jp.model
    def tilted(site):
        site.factor("tilt", 5 * site("x", jp.Normal(0.0, 1.0)))

    with pytest.raises(NotImplementedError, match="tilt"):
        tilted().sample(KEY)
    with pytest.raises(NotImplementedError, match="stay"):
        jp.condition(wards(np.arange(2), 2), stay=[0.5, 1.0]).sample(KEY)


def test_the_weights_of_a_callable_argument_are_leaves():
    @jp.model
    def decoded(site, network):
        site("y", jp.Normal(network(2.0), 1.0))

    prior = decoded(jax.tree_util.Partial(jnp.multiply, jnp.float32(0.5)))
    gradient = jax.grad(lambda prior: prior.log_prob({"y": 4.0}))(prior)
    assert_allclose(jax.tree.leaves(gradient), [6.0], rtol=1e-5)  # (4 - 0.5 * 2) * 2


def ward_draws(num_wards):
    return {"spread": jnp.full((2, 2000), 3.0), "effect": jnp.full((2, 2000, num_wards), 50.0)}


def test_new_groups_get_new_effects():
    same = jp.predict(wards(np.arange(3), 3), KEY, ward_draws(3))["stay"]
    assert_allclose(same, 50, atol=0.1)
    new = jp.predict(wards(np.arange(5), 5), KEY, ward_draws(3), resample=("effect",))["stay"]
    assert new.shape == (2, 2000, 5) and abs(new.mean()) < 0.15 and abs(new.std() - 3) < 0.1
    with pytest.raises(ValueError, match="effect"):
        jp.predict(wards(np.arange(5), 5), KEY, ward_draws(3))


def test_repeated_observations_are_predicted_in_their_own_shape():
    @jp.model
    def gauge(site):
        site("y", jp.Normal(site("level", jp.Normal(0.0, 1.0)), 1.0))

    posterior, draws = jp.condition(gauge(), y=np.zeros(400)), {"level": jnp.full((2, 5), 7.0)}
    y = jp.predict(posterior, KEY, draws)["y"]
    assert y.shape == jp.log_likelihood(posterior, draws)["y"].shape == (2, 5, 400)
    assert abs(y.mean() - 7) < 0.1 and abs(y.std(axis=-1).mean() - 1) < 0.1


def test_groups_numbered_from_one_are_refused():
    """JAX clamps the index, which would silently merge the last two wards."""
    with pytest.raises((ValueError, IndexError), match=r"(?i)index"):
        jp.nuts(jp.condition(wards(np.array([1, 2, 3]), 3), stay=[0.5, 1.0, 1.5]), KEY)


def test_a_frame_with_other_columns_can_be_conditioned_on():
    frame = pd.DataFrame({"name": ["a", "b"], "ward": [0, 1], "stay": [0.5, 1.0]})
    posterior = jp.condition(wards(frame["ward"], 2), frame)
    draws = {"spread": jnp.ones((1, 1)), "effect": jnp.array([[[0.5, 1.0]]])}
    assert_allclose(
        jp.log_likelihood(posterior, draws)["stay"], stats.norm.logpdf(0, 0, 0.01), 1e-4
    )


def test_censored_times_are_scored_by_their_flags():
    @jp.model
    def survival(site):
        site("years", jp.Exponential(site("rate", jp.Gamma(2.0, 1.0))))

    years, event = np.array([30, 400, 400, 901]) / 365.25, np.array([True, True, False, False])
    posterior = jp.condition(survival(), years=jp.censored(years, right=~event))
    pointwise = jp.log_likelihood(posterior, {"rate": jnp.full((1, 1), 0.5)})["years"]
    assert_allclose(pointwise[0, 0], event * np.log(0.5) - 0.5 * years, rtol=1e-5)


def test_missing_rows_leave_no_trace_in_the_density_or_its_gradient():
    """Missing data: masked rows still move the posterior, or make its gradient NaN."""
    x = np.array([0.5, np.nan, -1.0, 2.0, 3.0], dtype=np.float32)
    y = np.array([1.0, np.nan, -0.5, np.nan, 2.0], dtype=np.float32)

    @jp.model
    def line(site, x):
        slope = site("slope", jp.Normal(0.0, 2.0))
        site("y", jp.Normal(slope * x, 0.5))

    U = jp.potential(jp.condition(line(x), y=jp.missing(y)))
    value, grad = jax.value_and_grad(lambda b: U.log_density(U.unconstrain({"slope": b})))(0.25)
    # Source: scipy.stats.norm on the complete rows, and its closed-form score.
    x, y = f64(x[~np.isnan(y)]), f64(y[~np.isnan(y)])
    expected = stats.norm.logpdf(0.25, 0, 2) + stats.norm.logpdf(y, 0.25 * x, 0.5).sum()
    assert_allclose(value, expected, rtol=1e-5)
    assert_allclose(grad, -0.25 / 4 + np.sum(x * (y - 0.25 * x)) / 0.25, rtol=1e-4)


def test_predict_recomputes_recorded_values_for_new_inputs():
    """Stale prediction: a value recorded during fitting is reused for new covariates."""

    @jp.model
    def line(site, x):
        slope = site("slope", jp.Normal(0.0, 1.0))
        site("y", jp.Normal(site.record("mean", slope * x), 0.01))

    slope = jnp.linspace(1.0, 2.0, 100).reshape(2, 50)
    draws = {"slope": slope, "mean": slope[..., None] * jnp.array([1.0, 2.0, 3.0])}
    for x in (jnp.array([-4.0, 0.0, 8.0]), jnp.array([5.0, -5.0])):
        y = jp.predict(line(x), jax.random.key(10), draws)["y"]
        assert y.shape == (2, 50, len(x))
        # Source: closed form, y = slope * x to within seven noise scales.
        assert_allclose(y, slope[..., None] * x, rtol=0, atol=0.07)
