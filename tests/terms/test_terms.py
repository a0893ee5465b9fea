"""Each term against its definition, in any units, on new rows, and with bad columns."""

import ast
import pathlib

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, special

import jaxprob as jp
from tests.helpers import KEY
from tests.models.fits import as_if_saved, checked, first_prediction, fit_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "x": RANDOM.uniform(0, 10, 24),
        "z": RANDOM.normal(size=24),
        "region": np.resize(["west", "east", "north"], 24),
    }
)
TERMS = {
    "linear": lambda site, df: jp.terms.linear(site, "t", df, ["x", "region"]),
    "varying": lambda site, df: jp.terms.varying(site, "t", df, "region", slopes=["x"]),
    "smooth": lambda site, df: jp.terms.smooth(site, "t", df["x"], size=8),
    "gp": lambda site, df: jp.terms.gp(site, "t", df[["x", "z"]], kernel="matern52", size=5),
    "seasonal": lambda site, df: jp.terms.seasonal(site, "t", df["x"], period=4),
}


@jp.model
def regression(site, df, term):
    site("y", jp.Normal(term(site, df), 1))


def a_draw(model):
    values = model.sample(KEY)
    return {name: np.asarray(values[name]) for name in model.event_shape if name != "y"}, values


@pytest.mark.parametrize("name", TERMS)
def test_one_new_row_gets_its_fitted_value(name):
    rows = ROWS.assign(x=1.7e9 + ROWS.x)  # whose digits float32 does not have
    model = regression(rows, TERMS[name])
    draw, values = a_draw(model)
    assert np.ptp(values["t.value"]) > 0.01
    fit = as_if_saved(fit_of(model, 1, **draw))
    new = regression(pl.DataFrame(rows[5:6].to_dict("list")), TERMS[name])
    assert_allclose(first_prediction("t.value", new, fit), values["t.value"][5:6], 1e-4, 1e-4)


@pytest.mark.parametrize("name", ["linear", "varying", "smooth", "gp"])
def test_the_prior_does_not_depend_on_a_columns_unit(name):
    values = [
        regression(rows, TERMS[name]).sample(KEY)["t.value"]
        for rows in (ROWS, ROWS.assign(x=3e-5 * ROWS.x - 1))
    ]
    assert_allclose(*values, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", TERMS)
@pytest.mark.parametrize(
    "x, fault", [(ROWS.x.where(ROWS.x < 9), "has a gap"), (3.0, "is constant")]
)
def test_a_bad_column_is_named(name, x, fault):
    with pytest.raises(ValueError, match=rf"term 't' {fault}") as error:
        checked(regression(ROWS.assign(x=x), TERMS[name]))
    assert "'x'" in str(error.value) or "'df.x'" in str(error.value)


@pytest.mark.parametrize(
    "table",
    [
        lambda df: df,
        lambda df: df.astype({"region": "category"}),
        lambda df: dict(df.astype({"region": "category"})),
    ],
)
def test_linear_is_a_design_matrix_with_a_baseline(table):
    model = regression(table(ROWS), TERMS["linear"])
    draw, values = a_draw(model)
    design = np.c_[ROWS.x, ROWS.region == "north", ROWS.region == "west"]
    assert_allclose(
        values["t.value"], values["t.intercept"] + design @ values["t.weights"], atol=1e-4
    )
    fit = fit_of(model, 1, **draw)
    assert dict(fit._memory.labels.coords)["t.column"] == ("x", "region:north", "region:west")
    with pytest.raises(
        ValueError, match=r"'region' of the term 't' has a level that the fit did not"
    ):
        jp.predict(
            regression(table(ROWS[:2].assign(region=["east", "abroad"])), TERMS["linear"]), KEY, fit
        )


def test_an_unseen_group_gets_correlated_effects():
    known = {
        "t.standard_scale": [2.0, 0.5],
        "t.correlation": [[1, 0.6], [0.6, 1]],
        "t.standard_effects": np.ones((3, 2)),
    }
    fit = fit_of(regression(ROWS, TERMS["varying"]), **known)
    new = pd.DataFrame(
        {
            "x": ROWS.x.mean() + ROWS.x.std(ddof=0) * np.array([0, 1, 1]),
            "region": ["new", "new", "east"],
        }
    )
    at_mean, further, seen = np.asarray(
        jp.predict(regression(new, TERMS["varying"]), KEY, fit)["t.value"]
    ).T
    assert_allclose(seen, 2, rtol=1e-5)
    assert_allclose(np.cov(at_mean, further - at_mean), [[4, 0.6], [0.6, 0.25]], rtol=0.1)


def test_a_smooth_is_a_centred_cubic_spline_that_goes_on_straight():
    model = regression(ROWS, TERMS["smooth"])
    draw, values = a_draw(model)
    assert abs(values["t.value"].mean()) < 1e-5
    low, high = ROWS.x.min(), ROWS.x.max()
    knots = low + (high - low) * np.arange(-3, 9) / 5
    order = np.argsort(ROWS.x.to_numpy())
    spline = interpolate.make_lsq_spline(
        ROWS.x.to_numpy()[order], np.asarray(values["t.value"])[order], knots
    )
    new = np.array([low - 5, 2.5, 7.1, high + 1, high + 20])
    inside = new.clip(low, high)
    found = first_prediction(
        "t.value",
        regression({"x": new}, TERMS["smooth"]),
        fit_of(regression({"x": ROWS.x}, TERMS["smooth"]), 1, **draw),
    )
    assert_allclose(
        found, spline(inside) + spline(inside, 1) * (new - inside), rtol=1e-3, atol=1e-3
    )


def test_a_season_is_a_fourier_series():
    draw, values = a_draw(regression(ROWS, TERMS["seasonal"]))
    angles = np.pi / 2 * ROWS.x.to_numpy()[:, None] * [1, 2, 3]
    sines, cosines = draw["t.weights"].reshape(3, 2).T
    assert_allclose(values["t.value"], np.sin(angles) @ sines + np.cos(angles) @ cosines, atol=1e-4)


def kernel_of(name, distance):
    if name == "squared_exponential":
        return np.exp(-(distance**2) / 2)
    nu = int(name[-2]) / 2
    scaled = np.sqrt(2 * nu) * np.maximum(distance, 1e-9)
    return 2 ** (1 - nu) / special.gamma(nu) * scaled**nu * special.kv(nu, scaled)


@pytest.mark.parametrize(
    "kernel, dimensions, length",
    [
        *[
            (kernel, 1, length)
            for kernel in ("squared_exponential", "matern52", "matern32")
            for length in (0.12, 0.4)
        ],
        ("squared_exponential", 2, 0.27),
        ("matern52", 2, 0.27),
        ("squared_exponential", 3, 0.38),
    ],
)
def test_a_gp_has_the_exact_posterior_to_a_tenth_of_a_deviation(kernel, dimensions, length):
    random, noise = np.random.default_rng(1), 0.3
    x = random.uniform(0, 50, (60, dimensions))
    model = regression(x, lambda site, x: jp.terms.gp(site, "t", x, kernel=kernel))
    shapes = model.event_shape
    count = shapes["t.weights"][0]
    draws = {"t.scale": np.ones(count), "t.weights": np.eye(count)}
    draws["t.relative_length"] = np.full((count, *shapes["t.relative_length"]), length)
    basis = np.asarray(jp.predict(model, KEY, draws)["t.value"], float)
    places = x / np.ptp(x, axis=0) / length
    exact = kernel_of(kernel, np.linalg.norm(places[:, None] - places, axis=-1))
    y = random.multivariate_normal(np.zeros(60), exact + noise**2 * np.eye(60))

    def posterior(covariance):
        gain = np.linalg.solve(covariance + noise**2 * np.eye(60), covariance).T
        return gain @ y, np.sqrt(np.diag(covariance - gain @ covariance))

    (mean, deviation), (exact_mean, exact_deviation) = posterior(basis.T @ basis), posterior(exact)
    assert np.max(abs(mean - exact_mean) / exact_deviation) < 0.1
    assert np.max(abs(deviation / exact_deviation - 1)) < 0.1


def test_a_point_beyond_a_gps_reach_is_refused():
    model = regression(ROWS, TERMS["gp"])
    fit = fit_of(model, 1, **a_draw(model)[0])
    assert np.isfinite(
        first_prediction("t.value", regression(ROWS[:1].assign(x=11.0), TERMS["gp"]), fit)
    )
    with pytest.raises(ValueError, match=r"Column 0 of the term 't' has a point beyond.*'df.x'"):
        jp.predict(regression(ROWS[:2].assign(x=[5, 30.0]), TERMS["gp"]), KEY, fit)


def test_a_basis_that_is_too_coarse_gets_the_size_to_use():
    def fit(size):
        x = np.linspace(0, 1, 80)
        model = regression(x, lambda site, x: 10 * jp.terms.gp(site, "t", x, size=size))
        return jp.nuts(jp.condition(model, y=10 * np.sin(30 * x)), KEY, num_chains=2, num_draws=500)

    with pytest.warns(UserWarning) as caught:
        fit(28)
    (message,) = (str(x.message) for x in caught if "too coarse" in str(x.message))
    assert int(message.split("size=")[1].split()[0]) > 28


def test_weights_are_fitted_and_reported_in_any_units():
    u = RANDOM.random((400, 3))
    df = pd.DataFrame([1.7e9, 0, 0] + u * (units := np.array([1e3, 1e6, 1e-7])), columns=[*"abc"])

    @jp.model
    def counts(site, df):
        site("y", jp.Poisson(log_rate=jp.terms.linear(site, "t", df, ["a", "b", "c"])))

    run = jp.nuts(jp.condition(counts(df), y=RANDOM.poisson(np.exp(2 + u @ [1, 0.5, -1]))), KEY)
    assert_allclose(run.draws["t.weights"].mean((0, 1)) * units, [1, 0.5, -1], atol=0.2)


def test_priors_can_be_replaced():
    def term(site, df):
        return jp.terms.linear(site, "t", df, "x", intercept=False, weights=jp.Uniform(2, 3))

    values = regression(ROWS, term).sample(KEY, (50,))
    assert np.all(abs(values["t.weights"] - 2.5) <= 0.5)
    assert_allclose(
        values["t.value"], values["t.weights"] * ROWS.x.to_numpy(), rtol=1e-5, atol=1e-5
    )


def test_terms_use_public_names_alone():
    for path in pathlib.Path(jp.terms.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxprob"):
                assert node.module.startswith("jaxprob.terms"), path
            elif isinstance(node, ast.Attribute):
                assert not node.attr.startswith("_"), path
