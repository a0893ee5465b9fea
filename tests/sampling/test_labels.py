"""Labels reach the summary, the warnings, ArviZ and a saved run."""

import datetime
import functools
import pickle

import arviz as az
import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxprob as jp
from jaxprob.core import labels
from jaxprob.models.axis_labels import AxisLabels
from jaxprob.results.summary import Summary
from tests.helpers import KEY

matplotlib.use("agg")

COUNTIES = ("Lac qui Parle", "St. Louis, MN", "a[0]", "Łódź/北京")
DAYS = pd.to_datetime(["2020-01-01", "2020-03-05"])
ROWS = pd.DataFrame(
    {
        "county": COUNTIES[::-1] * 4,
        "day": DAYS.repeat(8),
        "floor": pd.Categorical(["up", "down"] * 8),
        "radon": np.random.default_rng(0).normal(size=16),
    }
)


@jp.model
def radon(site, df):
    county, day = jp.groups(df, "county"), jp.groups(df, "day")
    level = site("level", jp.Normal(0, 2), shape=county)
    shift = site("day", jp.Normal(0, 0.5), shape=(day, 2), dims="storey")
    mean = site.record("mean", level[county.codes] + shift[day.codes, df.floor])
    site("radon", jp.Normal(mean, 1))


@functools.cache
def fitted():
    posterior = jp.condition(radon(ROWS), radon=ROWS.radon)
    return posterior, jp.nuts(posterior, KEY)


def test_a_summary_has_the_labels_of_the_sites_that_are_named():
    run = fitted()[1]
    assert run.coords == {"county": COUNTIES, "day": tuple(DAYS)}
    assert run.dims == {"level": ("county",), "day": ("day", "storey")}
    summary = run.summary("level", "day")
    assert list(summary)[:5] == [*(f"level[{name}]" for name in COUNTIES), "day[2020-01-01, 0]"]
    assert_allclose(summary["level[a[0]]"]["mean"], run.draws["level"][..., 2].mean(), rtol=1e-4)
    assert "level[Łódź/北京]" in repr(run)
    with pytest.raises(ValueError, match="summary names 'levl'"):
        run.summary("levl")


def test_a_saved_run_predicts_by_label(tmp_path):
    run = fitted()[1]
    run.save(tmp_path / "run.zip")
    new = radon(ROWS[:1].astype({"floor": str}).astype({"floor": "category"}))
    for copy in jp.load(tmp_path / "run.zip"), pickle.loads(pickle.dumps(run)):
        assert (copy.coords, copy.dims) == (run.coords, run.dims)
        assert list(copy.summary()) == list(run.summary())
        found = jp.predict(new, KEY, copy)["mean"]
        assert_allclose(found, run.draws["mean"][..., :1], atol=1e-6)
        assert copy.to_arviz().posterior["level"].county.values.tolist() == list(COUNTIES)
    assert jax.tree.map(lambda x: x, run).coords == run.coords


def test_every_kind_of_label_is_matched_after_it_is_saved():
    kinds = (
        *("1", 1, 0.1, False, 2**70, ("a", 2), datetime.date(2020, 1, 1), pd.Interval(0, 1)),
        *(pd.Timestamp("2020-01-02 03:00", tz="Asia/Tokyo"), pd.Timedelta(3, "h")),
    )
    assert_array_equal(labels.places(kinds, labels.from_json(labels.to_json(kinds))), range(10))


def test_a_warning_names_the_group():
    run = fitted()[1]
    (kept,) = run._state.kept
    stuck = np.array(kept.position)
    stuck[0, :, 4 + 1] += 50
    state = run._state.replace(kept=(kept._replace(position=stuck),))
    assert "disagree about 'level[St. Louis, MN]':" in run._with(_state=state).warnings[0]


def test_arviz_has_the_labels_the_prior_and_the_log_prior():
    posterior, run = fitted()
    prior = jp.prior_predictive(posterior, KEY, (50,))
    data = run.to_arviz(prior=prior)
    assert_array_equal(data.posterior["level"].sel(county=COUNTIES[1]), run.draws["level"][..., 1])
    assert_array_equal(data.prior["day"].sel(day_label="2020-03-05")[0], prior["day"][:, 1])
    assert data.prior_predictive["radon"].shape == (1, 50, 16)
    assert_allclose(data.log_prior["level"], stats.norm.logpdf(run.draws["level"], 0, 2), rtol=1e-5)
    assert "level[St. Louis, MN]" in az.summary(data, var_names=["level"]).index
    if az.__version__.startswith("0."):
        az.plot_ppc(data, group="prior", num_pp_samples=5)
        sensitivity = az.psens(data, component="prior", var_names=["level"])
        assert np.isfinite(sensitivity.sel(county=list(COUNTIES))).all()
    else:
        az.plot_ppc_dist(data, group="prior_predictive", num_samples=5)
        assert np.isfinite(az.psense(data, group="prior", var_names=["level"])["level"]).all()
    matplotlib.pyplot.close("all")
    with pytest.raises(ValueError, match="'level' has shape"):
        run.to_arviz(prior={"level": np.zeros((50, 3))})


def test_a_long_summary_prints_few_rows_with_the_worst_among_them():
    draws = np.random.default_rng(0).normal(size=(2, 20, 10_000))
    draws[0, :, 7777] += 50
    legend = AxisLabels((("level", ("g",)),), (("g", tuple(f"g{i}" for i in range(10_000))),))
    summary = Summary.of({"level": draws, "tau": draws[..., 0]}, legend=legend)
    lines = repr(summary).splitlines()
    assert len(summary) == 10_001 and len(lines) < 15 and "of 10,001 rows" in lines[-1]
    assert {"level[g0]", "level[g7777]", "tau"} <= {line.split()[0] for line in lines}


def test_labels_that_would_give_one_name_are_quoted():
    legend = AxisLabels((("x", ("a", "b")),), (("a", ("p", "p, q")), ("b", ("q, r", "r"))))
    summary = Summary.of({"x": np.zeros((1, 1, 2, 2))}, legend=legend)
    assert len(summary) == 4 and "x['p, q', 'r']" in summary
