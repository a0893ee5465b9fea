"""Data that carries names, labels or an index is matched by them, in the fit and after it."""

import datetime
import io
import unicodedata

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY
from tests.models.fits import as_if_saved, checked, first_prediction, fit_of, held_out_score

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
libraries = pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])


@jp.model
def regression(site, design):
    weights = site("weights", jp.Normal(0, 10), shape=(design.shape[1],))
    site("y", jp.Normal(site.record("mean", design @ weights), 1))


@libraries
def test_columns_are_matched_by_name(library):
    old = pd.DataFrame({"age": [1.0, 2, 3], "dose": [0.0, 5, 1]})
    fit = as_if_saved(fit_of(regression(old), 1, weights=[2.0, -3]))
    new = library.DataFrame({"id": [7.0], " dose": [10.0], "age ": [1.0]})
    assert_allclose(first_prediction("mean", regression(new), fit), [-28])
    with pytest.raises(ValueError, match=r"lacks \['dose'\]. It has \['age', 'Dose'\]"):
        jp.predict(regression(library.DataFrame({"age": [1.0], "Dose": [1.0]})), KEY, fit)


def test_the_columns_of_an_outcome_are_matched_by_name():
    pair = jp.model(lambda site: site("y", jp.Normal(site("mean", jp.Normal(), shape=2), 1)))
    old = pd.DataFrame({"u": [0.0, 1, 2], "v": [5.0, 5, 5]})
    fit = as_if_saved(fit_of(jp.condition(pair(), y=old), 1, mean=[0.0, 5]))
    scores = held_out_score("y", jp.condition(pair(), y=old[["v", "u"]][:2]), fit)
    assert_allclose(scores, stats.norm.logpdf([[0, 0], [1, 0]]), rtol=1e-6)


@jp.model
def triage(site):
    pain = site("pain", jp.Categorical(probs=site("shares", jp.Dirichlet(jnp.ones(3)))))
    site.record("code", pain)


def test_a_categorical_outcome_has_the_fits_codes():
    old = pd.DataFrame({"pain": ["mild", "none", "severe"]}, dtype="category")
    posterior = jp.condition(triage(), old)
    fit = as_if_saved(fit_of(posterior, 1, shares=[0.7, 0.2, 0.1]))
    for new in (
        pd.Categorical(["severe", "None "]),
        pl.Series(["severe", "none"], dtype=pl.Categorical),
    ):
        scores = held_out_score("pain", jp.condition(triage(), pain=new), fit)
        assert_allclose(np.exp(scores), [0.1, 0.2], rtol=1e-5)
    with pytest.raises(ValueError, match="'pain' has 'awful', which the fit did not have"):
        jp.log_likelihood(jp.condition(triage(), pain=pd.Categorical(["awful"])), fit)
    for value in "severe", pd.Categorical(["severe"] * 3):
        assert_array_equal(first_prediction("code", jp.do(posterior, pain=value), fit), 2)


def test_numbers_stay_numbers_and_categories_stay_codes():
    echo = jp.model(lambda site, df: site.record("dose", site("b", jp.Normal()) * df.dose))
    plain = pd.DataFrame({"dose": [10, 20]})
    for old, new, expected in (
        (plain, plain.astype("category"), 20),
        (plain.astype("category"), plain, 1),
    ):
        assert first_prediction("dose", echo(new[1:]), fit_of(echo(old), 1, b=1.0)) == expected


def test_an_ordinal_outcome_needs_an_order():
    survey = jp.model(lambda site: site("rating", jp.OrderedLogistic(0, jnp.arange(2.0))))
    rating = pd.Series(["low", "medium", "high"])
    ranked = rating.astype(pd.CategoricalDtype(rating, ordered=True))
    assert_array_equal(jp.condition(survey(), rating=ranked).observed["rating"].values, [0, 1, 2])
    with pytest.raises(ValueError, match=r"'rating' is ordinal.* 'high', 'low', 'medium'"):
        jp.condition(survey(), rating=rating.astype("category"))


@jp.model
def counties(site, df):
    county = jp.groups(df, "county")
    level = site("level", jp.Normal(0, 5), shape=county)
    site("y", jp.Normal(site.record("mean", level[county.codes]), 1))


NAMES = ["Cook", "Doña Ana", "St. Louis Co."]
FILES = {
    "spaces": "county\n Cook\nDoña Ana \n\N{NO-BREAK SPACE}St. Louis Co.\n",
    "inner spaces": "county\nCook\nDoña\N{NO-BREAK SPACE}Ana\nSt.  Louis Co.\n",
    "header": "\N{ZERO WIDTH NO-BREAK SPACE} county \nCook\nDoña Ana\nSt. Louis Co.\n",
    "decomposed": unicodedata.normalize("NFD", "county\nCook\nDoña Ana\nSt. Louis Co.\n"),
    "case": "county\nCOOK\ndoña ana\nSt. Louis Co\n",
    "width": "county\n\N{FULLWIDTH LATIN CAPITAL LETTER C}ook\nDoña Ana.\nSt. Louis Co.\n",
}


@libraries
@pytest.mark.parametrize("name", FILES)
def test_a_fitted_label_is_known_in_another_spelling(library, name):
    fit = fit_of(counties({"county": NAMES}), 1, level=[1.0, 2, 3])
    new = library.read_csv(io.StringIO(FILES[name]))
    assert_array_equal(first_prediction("mean", counties(new), fit), [1, 2, 3])


@pytest.mark.parametrize(
    "make",
    [list, pd.Series, pd.Categorical, pl.Series, lambda x: pl.Series(x, dtype=pl.Categorical)],
)
def test_spaces_and_accents_make_no_second_group(make):
    found = jp.groups({"g": make([" é", "e\N{COMBINING ACUTE ACCENT}", "b", "b "])}, "g")
    assert (found.labels, found.codes.tolist()) == (("b", "é"), [1, 1, 0, 0])
    with pytest.raises(ValueError, match="gap in row 1"):
        jp.groups({"g": make(["a", " "])}, "g")


def test_labels_that_look_alike_stay_apart_in_a_fit():
    df = pd.DataFrame({"county": ["MS", "Ms", "MS"]})
    with pytest.warns(UserWarning, match="'MS', 'Ms' of 'county' differ only in letter case"):
        checked(counties(df))
    fit = fit_of(checked(counties(df.astype("category"))), level=[100.0, 200])
    found = jp.predict(counties({"county": ["Ms", "ms"]}), KEY, fit)["mean"]
    assert np.all(found[:, 0] == 200) and abs(found[:, 1].mean()) < 1


@libraries
def test_an_hour_that_is_repeated_is_two_labels(library):
    hours = [datetime.datetime(2024, 11, 3, h, tzinfo=datetime.UTC) for h in (4, 5, 6, 7)]
    if library is pd:
        column = pd.Series(hours).dt.tz_convert("America/New_York")
    else:
        column = pl.Series(hours).dt.convert_time_zone("America/New_York")
    model = counties(library.DataFrame({"county": column}))
    fit = as_if_saved(fit_of(model, 1, level=[5.0, 6, 7, 8]))
    for new in model, counties({"county": hours}):
        assert_array_equal(first_prediction("mean", new, fit), [5, 6, 7, 8])


def test_an_arrow_dictionary_is_a_categorical():
    pa = pytest.importorskip("pyarrow")
    column = pa.DictionaryArray.from_arrays([2, 0, 1], ["low", "mid", "high", "top"], ordered=True)
    found = jp.groups(pd.DataFrame({"g": pd.arrays.ArrowExtensionArray(column)}), "g")
    assert (found.labels, found.codes.tolist()) == (("low", "mid", "high", "top"), [2, 0, 1])


REGIONS = pd.DataFrame({"region": ["north", "south", "east"] * 2, "year": [1, 1, 1, 2, 2, 2]})
BY_REGION = pd.Series([1.0, 2, 3], ["north", "south", "east"])


@jp.model
def panel(site, df, columns, axis):
    groups = jp.groups(df, *columns)
    site("y", jp.Normal(), shape=[(groups,), (groups, 2), (2, groups)][axis])


@pytest.mark.parametrize(
    "observe", [lambda y: y, jp.missing, jp.impute], ids=["plain", "missing", "impute"]
)
def test_labelled_rows_and_columns_of_an_observation_are_matched(observe):
    def values(axis, y, columns=("region",)):
        return jp.condition(panel(REGIONS, columns, axis), y=observe(y)).observed["y"].values

    tall = pd.DataFrame({"first": BY_REGION, "second": 10 * BY_REGION})
    assert_array_equal(values(1, tall), [[3, 30], [1, 10], [2, 20]])
    for wide in tall.T, pl.DataFrame(tall.T.to_dict("list")):
        assert_array_equal(values(2, wide), [[3, 1, 2], [30, 10, 20]])
    assert_array_equal(values(0, REGIONS[:4][["region"]].value_counts()), [1, 2, 1])
    swapped = REGIONS.assign(y=range(6)).groupby(["year", "region"]).y.sum()
    assert_array_equal(values(0, swapped, ("region", "year")), [2, 5, 0, 3, 1, 4])


def test_an_argument_that_is_labelled_by_the_groups_is_matched():
    @jp.model
    def informed(site, df, read, guess):
        site.record("rows", read(guess)[jp.groups(df, "region").codes])

    def rows(read, guess):
        return informed(REGIONS, read, guess).sample(KEY)["rows"]

    assert_array_equal(rows(lambda x: x, BY_REGION), [1, 2, 3] * 2)
    assert_array_equal(rows(lambda x: x.u, BY_REGION.to_frame("u")), [1, 2, 3] * 2)
    assert_array_equal(rows(lambda x: jnp.asarray(x)[0], BY_REGION.to_frame().T), [1, 2, 3] * 2)
    with pytest.raises(ValueError, match="'guess' is matched by its index, which lacks 'east'"):
        rows(lambda x: x, BY_REGION.rename({"east": "west"}))


ROWS = pd.DataFrame({"x": [3.0, 1, 2], "y": [6.0, 2, 4], "lost": [True, False, False]})
SORTED = ROWS.sort_values("x")
LINE = jp.model(lambda site, df, z=0.0: site("y", jp.Normal(df.x + z, 1)))


@pytest.mark.parametrize(
    "action",
    [
        lambda: jp.condition(LINE(SORTED), y=ROWS.y),
        lambda: jp.condition(LINE(SORTED), ROWS),
        lambda: jp.condition(LINE(SORTED), y=jp.missing(ROWS.y)),
        lambda: LINE(SORTED, ROWS.y),
        lambda: jp.do(LINE(SORTED), y=ROWS.y),
        lambda: jp.censored(SORTED.y, right=ROWS.lost),
        lambda: jp.between(SORTED.x, ROWS.y),
        lambda: jp.fit(jp.Normal(), SORTED.y, weights=ROWS.x),
    ],
)
def test_the_same_index_in_another_order_is_refused(action):
    with pytest.raises(ValueError, match=r"another order.*\.loc\[.*\.to_numpy\(\)"):
        action()


def test_any_other_index_is_read_by_position():
    for y in SORTED.y, SORTED.y.to_numpy(), SORTED.y.set_axis([7, 8, 9]):
        assert_array_equal(jp.condition(LINE(SORTED), y=y).observed["y"].values, [2, 4, 6])


@jp.model
def league(site, df, is_shared):
    home = jp.groups(df, "home", shared="away" if is_shared else ())
    away = jp.groups(df, "away", shared="home" if is_shared else ())
    skill = 2 * site("skill", jp.Normal(), shape=home)
    site("margin", jp.Normal(site.record("edge", skill[home.codes] - skill[away.codes]), 1))


def test_two_columns_share_one_site():
    games = {"home": list("ABC"), "away": list("BDB")}
    with pytest.raises(ValueError, match=r"'skill'.* jp.groups\(df, 'home', shared='away'\)"):
        checked(league(games | {"away": list("BCB")}, False))
    fit = fit_of(checked(league(games, True)), skill=[1.0, 2, 4, 8])
    new = league({"home": list("DXY"), "away": list("AYX")}, True)
    edge = jp.predict(new, KEY, fit)["edge"]
    assert np.all(edge[:, 0] == 14) and np.all(edge[:, 1] == -edge[:, 2])
    assert_allclose(edge[:, 1].std(), np.sqrt(8), rtol=0.05)

    all_play = {"home": list("AB"), "away": list("BA")}
    fit = fit_of(checked(league(all_play, False)), 1, skill=[1.0, 2])
    with pytest.raises(ValueError, match="indexed by the codes of 'away'"):
        jp.predict(league({"home": ["X"], "away": ["Y"]}, False), KEY, fit)


def test_a_flow_reads_rows_by_name_and_categories_by_label():
    random = np.random.default_rng(0)
    context = pd.DataFrame(
        {"arm": pd.Categorical(["control", "drug"] * 300), "age": random.normal(size=600)}
    )
    data = pd.DataFrame(
        {"u": random.normal(20.0 * (context.arm == "drug")), "v": random.normal(50, 5, 600)}
    )
    start = jp.flow(KEY, 2, 2, layers=1, hidden=(4,))
    with pytest.warns(UserWarning, match="max_steps"):
        flow = jp.fit(start, data, context=context, key=KEY, max_steps=5).distribution
    rows = pd.Series({"age": 0.5, "arm": "drug"}), pd.DataFrame({"age": [0.5], "arm": ["drug"]})
    for row in *rows, rows[1].astype({"arm": "category"}):
        assert_array_equal(flow.given(row).context.ravel(), [1, 0.5])
    given = flow.given([1, 0.5])
    assert given.log_prob(pd.Series({"v": 50.0, "u": 20.0})) == given.log_prob([20, 50])
    with pytest.raises(ValueError, match="context has 'placebo', which the fit did not have"):
        flow.given(rows[1].assign(arm="placebo"))
