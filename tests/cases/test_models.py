"""Everyday modelling work, at the points where a library can be silently wrong. All in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp

KEY = jax.random.key(0)


class Rayleigh(jp.Distribution):
    scale: jax.Array = jp.parameter(jp.constraints.positive)
    support = jp.constraints.positive

    def log_prob(self, x):
        return jnp.log(x / self.scale**2) - 0.5 * (x / self.scale) ** 2

    def sample(self, key, shape=()):
        return self.scale * jnp.sqrt(2 * jax.random.exponential(key, shape + self.batch_shape))


@jp.model
def wards(site, ward, num_wards):
    spread = site("spread", jp.HalfNormal(1.0))
    effect = site("effect", jp.Normal(0.0, spread), shape=(num_wards,))
    site("stay", jp.Normal(effect[ward], 0.01))


def ward_draws(num_wards):
    return {"spread": jnp.full((2, 2000), 3.0), "effect": jnp.full((2, 2000, num_wards), 50.0)}


# ---- Distributions


def test_a_users_family_keeps_the_rules():
    d = Rayleigh([1, 2])
    assert_allclose(
        jax.jit(jp.log_prob)(d, 1.5), stats.rayleigh.logpdf(1.5, scale=[1, 2]).sum(), 1e-5
    )
    assert d.sample(KEY, (3,)).shape == (3, 2)
    value, slope = jax.value_and_grad(lambda scale: Rayleigh(scale).log_prob(-1.0))(2.0)
    assert value == -np.inf and slope == 0
    with pytest.raises(ValueError, match="scale"):
        Rayleigh(-1.0)
    draws = jp.nuts(Rayleigh(2.0), KEY).draws
    assert abs(np.mean(draws) - stats.rayleigh.mean(scale=2)) < 0.2


def test_a_broadcast_distribution_can_be_mapped_over():
    d, x = jp.Normal(jnp.arange(3.0), 2.0), jnp.array([1.0, -1.0, 0.5])
    mapped = jax.vmap(lambda d, x: d.log_prob(x))(d.broadcast_to(d.batch_shape), x)
    assert_allclose(mapped, stats.norm.logpdf(x, np.arange(3), 2), rtol=1e-5)


def test_class_weights_read_back_normalised():
    for d in jp.Categorical(probs=[1, 3]), jp.Categorical(logits=np.log([2, 6])):
        assert_allclose(d.probs, [0.25, 0.75], rtol=1e-5)
        assert_allclose(d.logits, np.log([0.25, 0.75]), rtol=1e-5)


# ---- Priors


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


# ---- Prediction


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


# ---- Data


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


# ---- Warnings


def test_a_run_returned_by_jit_still_has_its_warnings():
    @jp.model
    def unidentified(site):
        site.factor("sum", -0.5 * (site("first", jp.Flat()) + site("second", jp.Flat())) ** 2)

    run = jax.jit(lambda key: jp.nuts(unidentified(), key, num_draws=200, max_tree_depth=5))(KEY)
    assert run.warnings


def test_censored_times_are_scored_by_their_flags():
    @jp.model
    def survival(site):
        site("years", jp.Exponential(site("rate", jp.Gamma(2.0, 1.0))))

    years, event = np.array([30, 400, 400, 901]) / 365.25, np.array([True, True, False, False])
    posterior = jp.condition(survival(), years=jp.censored(years, right=~event))
    pointwise = jp.log_likelihood(posterior, {"rate": jnp.full((1, 1), 0.5)})["years"]
    assert_allclose(pointwise[0, 0], event * np.log(0.5) - 0.5 * years, rtol=1e-5)


def test_the_fixed_entries_of_a_correlation_factor_raise_no_alarm():
    @jp.model
    def correlations(site):
        site("factor", jp.LKJCholesky(3, 4.0))

    assert not jp.nuts(correlations(), KEY, target_accept=0.95).warnings
