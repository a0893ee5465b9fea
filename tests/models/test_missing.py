import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, assert_moments, compilations, f64
from tests.rough import (
    AGE,
    HEIGHT,
    NAN,
    assert_close,
    cases,
    clinic,
    clinic_density,
    density_at,
    growth,
    growth_density,
    refused,
)

X, Y = np.array([0.5, np.nan, -1, 2, 3]), np.array([1, np.nan, -0.5, np.nan, 2])
SEEN = ~np.isnan(Y)


@jp.model
def line(site, x, scale=0.5):
    site("y", jp.Normal(site("slope", jp.Normal(0, 2)) * x, scale))


def test_the_posterior_is_that_of_the_complete_rows_and_new_gaps_compile_nothing():
    def check(y):
        seen = ~np.isnan(y)
        run = jp.nuts(jp.condition(line(X), y=jp.missing(y)), KEY)
        precision = 0.25 + 4 * X[seen] @ X[seen]
        return np.asarray(run.draws["slope"]), 4 * X[seen] @ y[seen] / precision, 1 / precision

    first = check(Y)
    with compilations() as compiled:
        second = check(np.array([np.nan, np.nan, 1, 0.5, np.nan]))
    assert not compiled
    assert_moments(*first)
    assert_moments(*second)


def test_a_parameter_may_have_gaps_where_the_data_has():
    scale = np.where(SEEN, 0.5, np.nan)
    posterior = jp.condition(line(X, scale), y=jp.missing(Y))
    slope = jax.grad(lambda b: posterior.log_prob({"slope": b}))(0.3)
    assert_allclose(slope, -0.3 / 4 + 4 * np.nansum(X * (Y - 0.3 * X)), rtol=1e-5)
    assert_allclose(jax.hessian(jp.potential(posterior))({"slope": 0.3})["slope"]["slope"], 41.25)


def test_a_gap_in_a_row_that_is_kept_is_an_error():
    with pytest.raises(ValueError, match="argument 'x' holds nan at index 1"):
        jp.nuts(jp.condition(line(X), y=jp.missing([1, 1, 1, None, 1])), KEY)


def test_the_data_may_be_traced():
    def score(y):
        return jp.condition(line(X), y=jp.missing(y)).log_prob({"slope": 0.0})

    both = np.stack([Y, Y * np.nan])
    expected = stats.norm.logpdf(0, 0, 2) + np.nansum(stats.norm.logpdf(both, 0, 0.5), 1)
    assert_allclose(jax.jit(jax.vmap(score))(both), expected, rtol=1e-6)


@pytest.mark.parametrize("wrap", [jp.missing, jp.impute])
def test_predict_fills_the_gaps_and_log_likelihood_scores_them_zero(wrap):
    x = np.nan_to_num(X)
    posterior = pickle.loads(pickle.dumps(jp.condition(line(x), y=wrap(Y))))
    draws = {name: np.ones((2000, *shape)) for name, shape in posterior.event_shape.items()}
    assert_allclose(jp.predict(posterior, KEY, draws)["y"].mean(0), x, atol=0.05)
    expected = np.nan_to_num(stats.norm.logpdf(Y, x, 0.5))
    assert_allclose(jp.log_likelihood(posterior, draws)["y"][0], expected, rtol=1e-6)


@jp.model
def pairs(site):
    site("y", jp.MultivariateNormal(site("mean", jp.Normal(0, 1)), scale_tril=[[1, 0], [0.8, 0.6]]))


def test_a_gap_inside_an_event_is_integrated_out():
    y = [[1, 2], [None, 3], [None, None]]
    scores = jp.log_likelihood(jp.condition(pairs(), y=jp.missing(y)), {"mean": 0.0})["y"]
    whole = stats.multivariate_normal.logpdf([1, 2], cov=[[1, 0.8], [0.8, 1]])
    assert_allclose(scores, [whole, stats.norm.logpdf(3), 0], rtol=1e-6)


def test_imputed_values_follow_their_conditional_distribution():
    posterior = jp.condition(pairs(), mean=1.0, y=jp.impute([[None, 3], [0, 1], [-1, None]]))
    assert_moments(jp.nuts(posterior, KEY).draws["y.imputed"], np.array([2.6, -0.6]), 0.36)


def test_imputed_values_keep_to_a_support_that_differs_by_element():
    @jp.model
    def bounded(site):
        x = site("x", jp.Uniform(0, site("top", jp.Exponential(1)) * jnp.array([1, 2, 4])))
        site.record("total", x.sum())

    U = jp.potential(jp.condition(bounded(), x=jp.impute([None, 0.5, None])))
    z = {"top": 0.0, "x.imputed": np.zeros(2)}
    values = U.constrain(z)
    assert values["x.imputed"].tolist() == [0.5, 2] and values["total"] == 3
    assert_allclose(U.unconstrain(values)["x.imputed"], 0, atol=1e-6)
    assert_allclose(U.log_density(z), -1 - np.log(8) + np.log(1 / 4 * 4 / 4), rtol=1e-6)
    assert U.model.log_prob({"top": 1.0, "x.imputed": [1.5, 1]}) == -np.inf


def test_imputing_complete_data_adds_an_empty_unknown():
    run = jp.nuts(jp.condition(line([1, 2]), y=jp.impute([1, 2])), KEY, num_draws=400)
    assert run.draws["y.imputed"].shape == (4, 400, 0) and "slope" in str(run.summary())


def test_a_model_can_ask_to_exclude_what_it_discards():
    def roots(site):
        scales = jnp.sqrt(site("a", jp.Exponential(1)) * np.array([-1, 0, 1]))
        site.factor("last", scales[2])

    excluding = jp.model(exclude_unused=True)(roots)
    assert jax.grad(jp.potential(excluding()).log_density)({"a": 0.0})["a"] == 0.5
    assert jax.grad(excluding().log_prob)({"a": 1.0})["a"] == -0.5
    assert np.isnan(jax.grad(jp.model(roots)().log_prob)({"a": 1.0})["a"])
    assert excluding != jp.model(roots)


@jp.model
def survey(site):
    site("shares", jp.Dirichlet([1, 1, 1]))
    site("count", jp.Poisson(3))


@pytest.mark.parametrize(
    "name, wrap, data, message",
    [
        ("shares", jp.missing, [0.2, None, 0.5], "'shares' has a gap inside an event.*Dirichlet"),
        ("shares", jp.impute, [None] * 3, "'shares' cannot be imputed.*jp.missing"),
        ("count", jp.missing, [None, -1], "'count' must be.*-1.0 at index 1"),
    ],
)
def test_bad_data_is_named(name, wrap, data, message):
    with pytest.raises(ValueError, match=message):
        jp.condition(survey(), {name: wrap(data)})


def test_impute_needs_concrete_data():
    with pytest.raises(TypeError, match="impute needs concrete data"):
        jax.jit(jp.impute)(Y)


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


GAPS = cases(
    nan=(np.array([1.0, NAN, 0.0]),),
    Int64=(pd.Series([1, pd.NA, 0], dtype="Int64"),),
    Float64=(pd.Series([1, pd.NA, 0], dtype="Float64"),),
    boolean=(pd.Series([True, pd.NA, False], dtype="boolean"),),
)


@pytest.mark.parametrize("visits", GAPS)
def test_a_bare_gap_in_an_observation_is_refused(visits):
    with refused("visits"):
        density_at(jp.condition(clinic(), visits=visits), load=0.3)


@pytest.mark.parametrize("visits", GAPS)
def test_a_declared_gap_is_left_out(visits):
    posterior = jp.condition(clinic(), visits=jp.missing(visits))
    assert_close(density_at(posterior, load=0.3), clinic_density(0.3, [1, 0]))


@pytest.mark.parametrize("hidden", [40, -999, NAN])
def test_what_lies_under_a_mask_does_not_matter(hidden):
    visits = np.ma.array([1, hidden, 0], mask=[False, True, False])
    posterior = jp.condition(clinic(), visits=visits)
    assert_close(density_at(posterior, load=0.3), clinic_density(0.3, [1, 0]))


def test_nan_covariates_in_dropped_rows_do_no_harm():
    kept = np.array([True, False, True, True, False])
    age, height = np.where(kept, AGE, NAN), np.where(kept, HEIGHT, NAN)
    posterior = jp.condition(growth(age), height=jp.missing(height))
    value, gradient = jax.value_and_grad(jp.potential(posterior).log_density)({"slope": 0.3})
    assert_close(value, growth_density(0.3, AGE[kept], HEIGHT[kept]))
    assert_close(gradient["slope"], -0.3 + AGE[kept] @ (HEIGHT - 0.3 * AGE)[kept])
