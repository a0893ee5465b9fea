"""Under a series, times are at their true number of steps."""

import datetime

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxprob as jp
from tests.helpers import KEY
from tests.models.fits import as_if_saved, fit_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def by_family(site, t):
    return site("h", jp.GaussianRandomWalk(1.0, len(t)), dims=t)


def by_scan(site, t):
    def step(site, previous, _):
        return (h := site("h", jp.Normal(previous, 1))), h

    return site.scan(step, 0.0, None, len(t))[1]


def by_sum(site, t):
    return jnp.cumsum(site("h", jp.Normal(), shape=t))


def by_recursion(site, t):
    return jax.lax.scan(lambda h, e: (h + e, h + e), 0.0, site("h", jp.Normal(), shape=t))[1]


def no_series(site, t):
    return site("h", jp.Normal(), shape=t) + site("other", jp.GaussianRandomWalk(1.0, 3)).sum()


@jp.model
def series(site, df, path=by_family):
    t = jp.groups(df, "t")
    site("y", jp.Normal(site.record("level", path(site, t)[t.codes]), 1))


def steps_of(labels, path=by_family):
    (found,) = series({"t": labels}, path).arguments.groupings_by_array().values()
    return found.codes.tolist()


def dates(*texts):
    return pd.Series(pd.to_datetime(texts))


STEPS_0_1_4 = {
    "years": [2001, 2002, 2005],
    "elections": [1996, 2000, 2012],
    "twelfths": [2020.0, 2020.083, 2020.333],
    "days": [datetime.date(2020, 2, day) for day in (25, 26, 29)],
    "weeks": dates("2020-01-06", "2020-01-13", "2020-02-03"),
    "months": dates("2020-12-01", "2021-01-01", "2021-04-01"),
    "ends of quarters": dates("2020-03-31", "2020-06-30", "2021-03-31"),
    "days as clocks go forward": dates("2024-03-09", "2024-03-10", "2024-03-13").dt.tz_localize(
        "US/Eastern"
    ),
    "hours": dates("2020-01-01 23:00", "2020-01-02 00:00", "2020-01-02 03:00"),
    "durations": pd.Series(pd.to_timedelta([10, 20, 50], "min")),
    "periods": pd.Series(pd.PeriodIndex(["2020-11", "2020-12", "2021-03"], freq="M")),
    "quarters": ["2020Q3", "2020Q4", "2021Q3"],
    "ISO dates": ["2020-12-30", "2020-12-31", "2021-01-03"],
    "visits": ["visit 08", "visit 09", "visit 12"],
    "a categorical in any order": pd.Categorical([1, 2, 5], [5, 1, 2]),
}


@pytest.mark.parametrize("name", STEPS_0_1_4)
def test_a_gap_is_steps_without_rows(name):
    assert steps_of(STEPS_0_1_4[name]) == [0, 1, 4]


@pytest.mark.parametrize("path", [by_family, by_scan, by_sum, by_recursion])
def test_a_distant_time_is_forecast_at_its_distance(path):
    old = series({"t": [2001, 2002, 2004]}, path)
    fit = as_if_saved(fit_of(old, h=np.zeros(4)))
    level = jp.predict(series({"t": [2013, 2003]}, path), KEY, fit)["level"]
    assert_allclose(level.std(0), [3, 0], rtol=0.05)
    for labels, error in ([2000], NotImplementedError), ([2005.5], ValueError):
        with pytest.raises(error, match=f"'t'.*'{labels[0]}'"):
            jp.predict(series({"t": labels}, path), KEY, fit)


def test_periods_go_on_after_a_file():
    months = pd.period_range("2020-10", periods=7, freq="M")
    fit = as_if_saved(fit_of(series(pd.DataFrame({"t": months[:3]})), h=[1.0, 2, 3]))
    level = jp.predict(series(pd.DataFrame({"t": months[[1, 6]]})), KEY, fit)["level"]
    assert_allclose([level.mean(0), level.std(0)], [[2, 3], [0, 2]], atol=0.1)


@pytest.mark.parametrize(
    "labels, message",
    [
        (["visit 1", "visit 2", "visit 10"], "'visit 10' is sorted before 'visit 2'"),
        (["11/01/2023", "12/01/2023", "01/01/2024"], "its labels are text"),
        (["Jan", "Feb", "Mar"], "its labels are text"),
        ([202311, 202312, 202401], "202311 looks like a date"),
        ([0, 1, 2.37], "no one length of step fits"),
    ],
)
def test_times_in_doubt_are_refused_unless_their_order_is_given(labels, message):
    with pytest.raises(ValueError, match=f"each 't'.*{message}"):
        steps_of(labels)
    assert steps_of(pd.Categorical(labels, labels, ordered=True)) == [0, 1, 2]
    assert sorted(steps_of(labels, no_series)) == [0, 1, 2]


def test_data_for_each_step_must_have_them_all():
    def with_drift(site, t):
        return by_family(site, t) + np.ones(3)

    assert_array_equal(steps_of([1, 2, 3], with_drift), [0, 1, 2])
    with pytest.raises(ValueError, match="so also for '3', for which its other data has no rows"):
        steps_of([1, 2, 4], with_drift)
