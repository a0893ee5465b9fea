"""Columns and frames of pandas and polars give what clean arrays give."""

import datetime
import decimal
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxprob as jp
from tests.helpers import compilations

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
