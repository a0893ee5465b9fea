"""Columns and frames of pandas and polars give what clean arrays give."""

import datetime
import decimal
import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, compilations
from tests.rough import (
    AGE,
    HEIGHT,
    assert_close,
    clinic,
    clinic_density,
    density_at,
    growth,
    growth_density,
    wards,
)

COLUMNS = {
    "name": ["Ann", "Bo", "Cy"],
    "born": [datetime.datetime(2000, 1, day) for day in (1, 2, 3)],
    "waited": [datetime.timedelta(days) for days in (1, 2, 3)],
    "ward": ["west", "east", "west"],
    "age": [1, 2, 4],
    "unused": [None, 1.5, None],
    "stay": [0.5, 1.0, 3.0],
}


def frame_of(library, **changes):
    if library is pd:
        return pd.DataFrame(COLUMNS | changes, index=[2, 0, 1]).astype({"ward": "category"})
    pl.Series(["some", "other", "west"], dtype=pl.Categorical)  # which takes the first codes
    return pl.DataFrame(COLUMNS | changes).cast({"ward": pl.Categorical})


both = pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])


@jp.model
def stays(site, data, column="age"):
    effect = site("effect", jp.Normal(), shape=(2,))
    site("stay", jp.Normal(effect[data.ward] + data[column], 1))


@both
def test_a_frame_is_an_argument_and_the_observations(library):
    def density(frame):
        posterior = pickle.loads(pickle.dumps(jp.condition(stays(frame), frame)))
        return posterior.log_prob({"effect": [0.0, 1.0]})

    expected = stats.norm.logpdf([0, 1, 0.5 - 2, 1 - 2, 3 - 5]).sum()
    assert_allclose(density(frame_of(library)), expected, rtol=1e-6)
    with compilations() as compiled:
        density(frame_of(library, name=["a", "b", "c"], age=[7, 8, 9]))
    assert not compiled


@both
def test_columns_make_a_matrix(library):
    @jp.model
    def design(site, data, x):
        site.record("picked", data[["age", "stay"]] @ jnp.ones(2) + len(data))
        site.record("whole", x @ jnp.ones(2) + jnp.dot(x, jnp.ones(2)))

    frame = frame_of(library)
    values = design(frame, frame[["age", "stay"]]).sample(jax.random.key(0))
    assert_allclose([values["picked"], values["whole"]], [[4.5, 6, 10], [3, 6, 14]])


@both
@pytest.mark.parametrize("column", ["name", "born", "waited", "height"])
def test_reading_strings_dates_or_nothing_names_the_column(library, column):
    frame = frame_of(library)
    with pytest.raises((TypeError, KeyError), match=f"column '{column}'"):
        jp.potential(stays(frame, column))
    if column in COLUMNS:
        with pytest.raises(TypeError, match=f"column '{column}'"):
            jp.Normal().log_prob(frame[column])


@pytest.mark.parametrize(
    "column, expected",
    [
        (pd.Categorical([30, 10, None], categories=[30, 20, 10]), [0, 2, np.nan]),
        (pd.Series(["b", "a"], dtype="category"), [1, 0]),
        (pl.Series(["b", None, "c"], dtype=pl.Enum(["c", "a", "b"])), [2, np.nan, 0]),
        (pl.Series(["b", None, "a"], dtype=pl.Categorical), [1, np.nan, 0]),
        (pl.Series([1, None]), [1, np.nan]),
        (pl.Series([True, None]), [1, np.nan]),
        (pd.Series([decimal.Decimal("1.5"), None]), [1.5, np.nan]),
    ],
)
def test_categories_are_codes_and_nulls_are_gaps(column, expected):
    assert_array_equal(jp.missing(column).values, expected)


def test_an_unread_column_may_hold_anything():
    odd = {
        "id": pl.Series([1, 2], dtype=pl.Int128),
        "list": [[1], [2, 3]],
        "struct": [{"a": 1}, {"a": 2}],
        "bytes": [b"a", b"b"],
        "nothing": [None, None],
        "time": [datetime.time(1), datetime.time(2)],
        "stamp": [1.7e9, 1.7e9 + 1],
    }
    others = {
        "period": pd.period_range("2000", periods=2),
        "complex": [1j, 2],
        "cut": pd.cut([1, 2], 2),
    }
    model = jp.model(lambda site, frame, column: site.record("y", frame[column]))
    for frame in pl.DataFrame(odd | {"x": [1.0, 2]}), pd.DataFrame(others | {"x": [1.0, 2]}):
        with warnings.catch_warnings(action="error", category=UserWarning):
            assert_array_equal(model(frame, "x").sample(KEY)["y"], [1, 2])
    assert_array_equal(model(pl.DataFrame(odd), "id").sample(KEY)["y"], [1, 2])


@jp.model
def by_group(site, frame, pick=lambda effect, frame: effect[frame.g]):
    site("y", jp.Normal(pick(site("effect", jp.Normal(0, 50), shape=(3,)), frame), 1e-3))


EFFECTS = {"effect": np.array([[10.0, 20, 30]])}


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"g": pd.Categorical(["a", None, "b", "c"])}),
        pd.DataFrame({"g": pd.array([0, None, 1], "Int64")}),
        pl.DataFrame({"g": [0, None, 1]}),
    ],
)
def test_a_gap_in_a_column_of_codes_is_named(frame):
    with pytest.raises(TypeError, match=r"A gap has turned 'frame\.g' into floats"):
        jp.predict(by_group(frame), KEY, EFFECTS)


@pytest.mark.parametrize(
    "prior",
    [
        lambda: by_group(pd.DataFrame({"g": pd.Categorical(["c"])})),
        lambda: by_group(pd.DataFrame({"g": pd.Categorical(["b"], ["0", "a", "b", "c"])})),
        lambda: by_group(pl.DataFrame({"g": pl.Series(["c"], dtype=pl.Categorical)})),
        lambda: by_group(pd.Categorical(["c"]), lambda effect, g: effect[g]),
        lambda: by_group(pd.Categorical(["c"]), lambda effect, g: jax.nn.one_hot(g, 3) @ effect),
    ],
)
def test_new_data_with_other_categories_is_not_silently_recoded(prior):
    with pytest.warns(UserWarning, match="categories of 'frame.*choose among 3"):
        jp.predict(prior(), KEY, EFFECTS)
    with pytest.warns(UserWarning, match="categories of 'frame.*choose among 3"):
        jp.log_likelihood(jp.condition(prior(), y=[30.0]), EFFECTS)


@pytest.mark.filterwarnings("error::UserWarning")
def test_new_data_with_the_fitted_categories_is_predicted():
    fitted, new = pd.DataFrame({"g": pd.Categorical(list("abc"))}), pd.DataFrame({"g": ["c"]})
    predicted = jp.predict(by_group(new.astype(fitted.dtypes)), KEY, EFFECTS)
    assert_allclose(predicted["y"], 30, atol=0.1)


ROWS = pd.DataFrame({"x": [1.0, 2, 4], "y": [0.5, 1, 3]})


@pytest.mark.parametrize(
    "data, mean",
    [
        (ROWS, lambda site, data: site("x", jp.Normal()) * data.x),
        (ROWS, lambda site, data: site("x", jp.Normal(0, site("tau", jp.HalfNormal()))) * data.x),
        (ROWS.to_numpy(), lambda site, data: site("x", jp.Normal()) * data[:, 0]),
        (None, lambda site, _: site("x", jp.Normal()) * np.array([-1.0, 0, 2])),
    ],
    ids=["plain", "hierarchical", "matrix", "closed over"],
)
def test_a_coefficient_named_after_its_column_is_not_silently_observed(data, mean):
    prior = jp.model(lambda site, data: site("y", jp.Normal(mean(site, data))))(data)
    with pytest.raises(ValueError, match="Site 'x' looks like a parameter"):
        jp.condition(prior, ROWS)
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert set(jp.condition(prior, ROWS, x=ROWS.x).observed) == {"x", "y"}


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_covariate_that_is_modelled_is_observed_in_silence():
    @jp.model
    def joint(site, weight):
        x = site("x", jp.Normal(site("centre", jp.Normal())))
        site("y", jp.Normal(site("slope", jp.Normal()) * x, weight))

    assert set(jp.condition(joint(np.ones(3)), ROWS).event_shape) == {"centre", "slope"}


def test_a_frame_with_other_columns_can_be_conditioned_on():
    frame = pd.DataFrame({"name": ["a", "b"], "ward": [0, 1], "stay": [0.5, 1.0]})
    posterior = jp.condition(wards(frame["ward"], 2), frame)
    draws = {"spread": jnp.ones((1, 1)), "effect": jnp.array([[[0.5, 1.0]]])}
    assert_allclose(
        jp.log_likelihood(posterior, draws)["stay"], stats.norm.logpdf(0, 0, 0.01), 1e-4
    )


def test_pandas_columns_with_other_indices_are_read_by_position():
    age = pd.Series(AGE, index=[3, 0, 4, 1, 2])
    height = pd.Series(HEIGHT, index=[4, 2, 1, 0, 5])
    posterior = jp.condition(growth(age), height=height)
    assert_close(density_at(posterior, slope=0.3), growth_density(0.3, AGE, HEIGHT))


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "boolean"])
def test_nullable_columns_without_gaps_are_plain_arrays(dtype):
    posterior = jp.condition(clinic(), visits=pd.Series([1, 0, 1], dtype=dtype))
    assert_close(density_at(posterior, load=0.3), clinic_density(0.3, [1, 0, 1]))
