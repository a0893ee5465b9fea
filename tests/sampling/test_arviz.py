import functools

import arviz as az
import jax
import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY

matplotlib.use("agg")
IS_OLD = az.__version__.startswith("0.")

X = np.linspace(-1, 1, 30)
Y = np.random.default_rng(0).normal(2 * X, 1)
ROWS = [f"row {i}" for i in range(30)]


@jp.model
def line(site, x):
    slope = site("slope", jp.Normal(0, 3))
    site("y", jp.Normal(site.record("fit", slope * x, dims="row"), 1), dims="row")


@functools.cache
def fitted(gaps=(), scale=1.0):
    y = jp.missing(np.where(np.isin(np.arange(30), gaps), np.nan, Y))
    posterior = jp.condition(line(scale * X), y=y)
    run = jp.nuts(posterior, KEY)
    return posterior, run, run.to_arviz({"row": ROWS}, jp.predict(posterior, KEY, run.draws))


@pytest.mark.parametrize("gaps", [(), (3, 29)])
def test_summary_loo_compare_and_plots_work(gaps):
    _, run, data = fitted(gaps)
    seen = ~np.isin(np.arange(30), gaps)
    assert_array_equal(data.posterior["fit"].sel(row="row 7"), run.draws["fit"][..., 7])
    assert "fit[row 7]" in az.summary(data).index
    for group in data.observed_data, data.log_likelihood, data.posterior_predictive:
        assert group["y"].coords["row"].values.tolist() == np.array(ROWS)[seen].tolist()

    # Leaving one point out of a conjugate model has a closed form.
    x, y = X[seen], Y[seen]
    precision = 1 / 9 + x @ x - x**2
    exact = stats.norm.logpdf(y, x * (x @ y - x * y) / precision, np.sqrt(1 + x**2 / precision))
    loo = az.loo(data)
    assert_allclose(loo.elpd_loo if IS_OLD else loo.elpd, exact.sum(), atol=0.15)
    assert az.compare({"flat": fitted(gaps, 0.01)[2], "line": data}).index[0] == "line"

    az.plot_trace(data, var_names=["slope"])
    az.plot_ppc(data, num_pp_samples=5) if IS_OLD else az.plot_ppc_dist(data, num_samples=5)
    az.plot_energy(data)
    matplotlib.pyplot.close("all")


def test_dims_follow_repeats_scans_events_and_gaps():
    @jp.model
    def mixed(site):
        mean = site("mean", jp.Normal(), shape=(2,), dims="axis")
        site.record("outer", mean * mean[:, None], dims=("axis", "axis"))
        site.scan(lambda site, c, _: (c, site.record("step", mean, dims="axis")), 0, None, 3)
        site("cells", jp.Normal(mean, 1), dims="axis")
        site("pairs", jp.MultivariateNormal(mean, scale_tril=np.eye(2)), dims="axis")

    table = [[1, np.nan], [np.nan, np.nan], [2, 3]]
    posterior = jp.condition(mixed(), cells=jp.missing(table), pairs=jp.missing([table[1], [4, 5]]))
    run = jp.nuts(posterior, KEY)
    data = run.to_arviz({"axis": ["u", "v"]}, jp.predict(posterior, KEY, run.draws))
    assert data.posterior["step"].dims[2:] == ("step_dim_0", "axis")
    assert data.posterior["outer"].sel(axis="u", axis_bis="v").shape == (4, 1000)
    assert_array_equal(data.observed_data["cells"].sel(cells_observed_2d=["0, u", "2, v"]), [1, 3])
    assert_array_equal(data.observed_data["pairs"].sel(axis="v"), [5])
    assert data.log_likelihood["cells"].shape == (4, 1000, 3)
    assert data.log_likelihood["pairs"].shape == (4, 1000, 1)
    assert data.posterior_predictive["pairs"].shape == (4, 1000, 1, 2)


def test_a_saved_run_and_new_inputs(tmp_path):
    posterior, run, data = fitted()
    run.save(tmp_path / "run.zip")
    bare = jp.load(tmp_path / "run.zip")
    assert not hasattr(bare.to_arviz(), "log_likelihood")
    assert_array_equal(
        bare.to_arviz(target=posterior).log_likelihood["y"], data.log_likelihood["y"]
    )
    new = run.to_arviz(
        {"row": ROWS}, jp.predict(line([2, 3]), KEY, run.draws), log_likelihood=False
    )
    assert new.predictions["y"].shape == (4, 1000, 2) and not hasattr(new, "log_likelihood")


def test_bad_input_is_named():
    run = fitted()[1]
    with pytest.raises(ValueError, match=r"coords\['row'\].*30 labels"):
        run.to_arviz({"row": ROWS[1:]})
    with pytest.warns(UserWarning, match="'rows'"):
        run.to_arviz({"rows": ROWS})
    with pytest.raises(ValueError, match="predictive's 'y'"):
        run.to_arviz(predictive={"y": Y})
    with pytest.raises(ValueError, match="batch of"):
        jax.tree.map(lambda x: x[None], run).to_arviz()
