"""A column that the model centres by its own rows means something else in other rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxprob as jp
from tests.helpers import KEY
from tests.models.test_groups import Fit

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

OLD = pd.DataFrame({"x": [1.0, 2.5, 4.0, 7.0, 9.5], "n": [3, 1, 4, 1, 5]})
NEW = pd.DataFrame({"x": [20.0, 21.0, 25.0], "n": [9, 2, 6]})


def both(frame):
    return frame[["x", "n"]]


BY_STATISTIC = {
    "mean": lambda f: f.x - f.x.mean(),
    "numpy's mean": lambda f: f.x - np.mean(f.x),
    "median": lambda f: f.x - jnp.median(f.x),
    "standardised": lambda f: (f.x - f.x.mean()) / f.x.std(),
    "logarithm": lambda f: jnp.log(f.x) - jnp.log(f.x).mean(),
    "largest": lambda f: f.x / f.x.max(),
    "integers": lambda f: f.n - f.n.max(),
    "matrix": lambda f: (both(f) - both(f).mean(0)).sum(1),
    "compiled": lambda f: jax.jit(lambda x: x - x.mean())(f.x),
    "knots": lambda f: abs(f.x[:, None] - jnp.linspace(f.x.min(), f.x.max(), 2)).sum(1),
}
ROW_BY_ROW = {
    "constants": lambda f: (f.x - 5) / 2,
    "two columns": lambda f: (f.x - f.n) / f.x,
    "shares of a row": lambda f: (both(f) / both(f).max(1, keepdims=True))[:, 0],
    "weights": lambda f: f.n / f.n.sum(),
    "distances": lambda f: abs(f.x[:, None] - f.x).max(1),
}


@jp.model
def line(site, frame, column):
    mean = site.record("mean", site("slope", jp.Normal()) * column(frame))
    site("y", jp.Normal(mean, 1))


def fit_of(model):
    return Fit(model, count=2, slope=2.0)


@pytest.mark.parametrize("column", BY_STATISTIC.values(), ids=list(BY_STATISTIC))
@pytest.mark.parametrize("rows", [NEW, NEW[:1], OLD * 2], ids=["three", "one", "as many"])
def test_a_statistic_of_other_rows_is_reported_with_its_line(column, rows):
    with pytest.warns(UserWarning, match=r"centres or scales .*frame.* at .*test_rescaling.py"):
        jp.predict(line(rows, column), KEY, fit_of(line(OLD, column)))


@pytest.mark.parametrize("column", BY_STATISTIC.values(), ids=list(BY_STATISTIC))
def test_the_fitted_rows_in_any_order_are_silent(column):
    fit = fit_of(line(OLD, column))
    forwards, backwards = (jp.predict(line(x, column), KEY, fit)["mean"] for x in (OLD, OLD[::-1]))
    assert_allclose(backwards[:, ::-1], forwards, atol=1e-5)


@pytest.mark.parametrize("column", ROW_BY_ROW.values(), ids=list(ROW_BY_ROW))
@pytest.mark.parametrize("rows", [NEW, NEW[:1], OLD * 2], ids=["three", "one", "as many"])
def test_what_needs_no_statistic_of_the_fit_is_silent(column, rows):
    found = jp.predict(line(rows, column), KEY, fit_of(line(OLD, column)))
    assert found["y"].shape == (2, len(rows))


def test_a_statistic_that_is_passed_in_gives_the_fitted_line():
    @jp.model
    def passed(site, x, low, high):
        site.record("mean", site("slope", jp.Normal()) * ((x - low) / (high - low)))

    found = jp.predict(passed(NEW.x, 1.0, 9.0), KEY, fit_of(passed(OLD.x, 1.0, 9.0)))
    assert_allclose(found["mean"][0], (NEW.x - 1) / 4)


def test_a_prior_may_be_scaled_by_the_data_unless_it_is_drawn_afresh():
    @jp.model
    def scaled(site, x):
        site("y", jp.Normal(site("slope", jp.Normal(0, 1 / x.std())) * x, 1))

    fit = fit_of(scaled(OLD.x))
    assert jp.predict(scaled(NEW.x), KEY, fit)["y"].shape == (2, 3)
    with pytest.warns(UserWarning, match="centres or scales 'x'"):
        jp.predict(scaled(NEW.x), KEY, fit, resample="slope")


def test_a_run_reports_it_when_it_scores_rows_that_were_held_out():
    column = BY_STATISTIC["mean"]
    run = jp.nuts(jp.condition(line(OLD, column), y=OLD.x - 5), KEY)
    with pytest.warns(UserWarning, match="centres or scales"):
        jp.log_likelihood(jp.condition(line(NEW, column), y=NEW.x - 5), run)
