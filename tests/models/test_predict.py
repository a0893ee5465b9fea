import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, assert_follows
from tests.rough import wards

X, Y = np.array([1.0, 2.0]), np.array([[0.5, 2.5], [1.0, 1.0], [0.0, 3.0]])
DRAWS = {"slope": np.linspace(-1, 1, 2000).reshape(4, 500)}


@jp.model
def line(site, x):
    mean = site.record("mean", site("slope", jp.Flat()) * x)
    site.factor("ignored", -100 * mean**2)
    site("y", jp.MultivariateNormal(mean, scale_tril=0.5 * np.eye(len(x))))


POSTERIOR = jp.condition(line(X), y=Y)


def test_predictions_have_independent_noise_around_each_draw():
    predicted = jp.predict(POSTERIOR, KEY, DRAWS)
    assert predicted.keys() == {"mean", "y"} and predicted["y"].shape == (4, 500, 3, 2)
    assert_allclose(predicted["mean"], DRAWS["slope"][..., None] * X, atol=1e-6)
    assert_follows((predicted["y"] - predicted["mean"][:, :, None]).ravel(), stats.norm(0, 0.5).cdf)
    assert_allclose(jax.jit(jp.predict)(POSTERIOR, KEY, DRAWS)["y"], predicted["y"], atol=1e-5)


def test_the_log_likelihood_has_one_term_for_each_event():
    exact = stats.norm.logpdf(Y, DRAWS["slope"][..., None, None] * X, 0.5).sum(-1)
    with pytest.warns(UserWarning, match="factor 'ignored' depends on data, but is left out"):
        result = jp.log_likelihood(POSTERIOR, DRAWS)
    assert result.keys() == {"y"}
    assert_allclose(result["y"], exact, rtol=1e-5)


def test_resampling_everything_keeps_the_draws_axes():
    model = jp.model(lambda site, n: site("z", jp.Normal(), shape=(n,)))
    assert jp.predict(model(5), KEY, {"z": np.zeros((2, 7, 3))}, resample="z")["z"].shape == (
        2,
        7,
        5,
    )


@pytest.mark.parametrize(
    "action, error, message",
    [
        (lambda: jp.predict(POSTERIOR, KEY, {"slop": np.ones((2, 3))}), ValueError, "'slop'"),
        (lambda: jp.predict(POSTERIOR, KEY, DRAWS, resample=("mean",)), ValueError, "'mean'"),
        (lambda: jp.predict(POSTERIOR, KEY, {"slope": np.ones((2, 3, 4))}), ValueError, "'slope'"),
        (lambda: jp.predict(POSTERIOR, KEY, {}), NotImplementedError, "'slope' is improper"),
        (lambda: jp.predict(POSTERIOR, DRAWS, KEY), TypeError, "draws must be a dict"),
        (lambda: jp.log_likelihood(POSTERIOR, {}), ValueError, "lacks.*'slope'"),
        (lambda: jp.log_likelihood(line(X), DRAWS), ValueError, "no observed site"),
    ],
)
def test_bad_input_is_named(action, error, message):
    with pytest.raises(error, match=message):
        action()


@jp.model
def nested(site):
    state, other = site("state", jp.Normal(0, 10)), site("other", jp.Normal())
    county = site("county", jp.Normal(site.record("mean", state), 0.1))

    def step(site, level, _):
        return site("walk", jp.Normal(level, 0.1)), None

    town, _ = site.scan(step, county, length=2)
    site("y", jp.Normal(town + other, 0.1))


NESTED = {name: np.zeros(2000) for name in ("state", "other", "county")} | {
    "walk": np.zeros((2000, 2))
}


@pytest.mark.filterwarnings("error::UserWarning")
def test_what_depends_on_a_resampled_site_is_drawn_again():
    predicted = jp.predict(nested(), KEY, NESTED, resample="state")
    assert predicted.keys() == {"state", "mean", "county", "walk", "y"}
    assert_follows(predicted["y"], stats.norm(0, np.sqrt(100.04)).cdf)
    assert jax.eval_shape(lambda: jp.predict(nested(), KEY, NESTED, resample="walk")).keys() == {
        "mean",
        "walk",
        "y",
    }


def test_a_draw_whose_parent_is_lacking_is_named():
    draws = {name: x for name, x in NESTED.items() if name != "state"}
    with pytest.raises(ValueError, match="has 'county' but lacks 'state'"):
        jax.eval_shape(lambda: jp.predict(nested(), KEY, draws))


@jp.model
def soft(site):
    x = site("x", jp.Normal(0, 10), shape=(5,))
    site.factor("sum to zero", jp.Normal(0, 0.01).log_prob(x.sum()))
    site("y", jp.Normal(x, 1))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_factor_is_left_out_in_silence_only_where_it_changes_nothing():
    posterior, draws = jp.condition(soft(), y=np.zeros(5)), {"x": np.zeros((3, 5))}
    assert jp.predict(posterior, KEY, draws)["y"].shape == (3, 5)
    assert jp.log_likelihood(posterior, draws)["y"].shape == (3, 5)
    for given, resample in ({}, ()), (draws, "x"):
        with pytest.raises(ValueError, match="draw 'x' as if the factor 'sum to zero'"):
            jp.predict(posterior, KEY, given, resample=resample)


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
