"""Labels: numbering them, and matching a fit with new data by them."""

import datetime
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
from tests.helpers import KEY, assert_follows, compilations
from tests.models.fits import fit_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def arrays(columns):
    return {name: np.array(column) for name, column in columns.items()}


tables = pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, dict, arrays])
DAYS = [datetime.date(2020, 1, day) for day in (1, 2, 30)]


@jp.model
def numbered(site, frame):
    group = jp.groups(frame, "g")
    site("effect", jp.Normal(), shape=group)
    site.record("codes", group.codes)


@tables
@pytest.mark.parametrize(
    "labels",
    [["a, b", "z[1]", "北"], [1, 2, 10], [-0.5, 0.1, 3.0], DAYS, [2**40, 2**40 + 1, 2**41]],
)
def test_any_column_is_numbered_inside_a_model_and_outside(table, labels):
    frame = table({"g": [labels[i] for i in (2, 0, 2, 1)]})
    found = jp.groups(frame, "g")
    assert (found.name, len(found), found.labels) == ("g", 3, tuple(labels))
    assert_array_equal(found.codes, [2, 0, 2, 1])

    model = pickle.loads(pickle.dumps(numbered(frame)))
    assert "(g: 3)" in repr(model)
    assert_array_equal(jax.jit(lambda model: model.sample(KEY))(model)["codes"], [2, 0, 2, 1])


@pytest.mark.parametrize(
    "frame, labels, codes",
    [
        (pd.DataFrame({"g": pd.Categorical(list("ab"), list("cba"))}), "cba", [2, 1]),
        (pl.DataFrame({"g": pl.Series(list("ab"), dtype=pl.Enum(list("cba")))}), "cba", [2, 1]),
        (pl.DataFrame({"g": pl.Series(list("ba"), dtype=pl.Categorical)}), "ab", [1, 0]),
    ],
)
def test_a_categorical_keeps_its_order(frame, labels, codes):
    found = jp.groups(frame, "g")
    assert found.labels == tuple(labels) and found.codes.tolist() == codes


@tables
def test_several_columns_give_the_combinations_that_occur(table):
    found = jp.groups(table({"a": list("yxyx"), "b": [2, 9, 1, 9]}), "a", "b")
    assert found.name == "a:b" and found.labels == (("x", 9), ("y", 1), ("y", 2))
    assert_array_equal(found.codes, [2, 0, 1, 0])


@jp.model
def radon(site, df):
    county = jp.groups(df, "county")
    level = site("level", jp.Normal(site("mu", jp.Normal()), 2), shape=county)
    site.record("centred", level - level[:3].mean())
    site("radon", jp.Normal(site.record("mean", level[county.codes]), 1))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"county": ["a", None, "b"]}),
        pd.DataFrame({"county": pd.Categorical(["a", None, "b"])}),
        pd.DataFrame({"county": pd.to_datetime(["2020", None, "2021"])}),
        pd.DataFrame({"county": pd.array([1, None, 2], "Int64")}),
        pl.DataFrame({"county": ["a", None, "b"]}),
        pl.DataFrame({"county": [1.0, np.nan, 2.0]}),
        {"county": ["a", float("nan"), "b"]},
        {"county": [1, None, 2]},
        {"county": np.ma.masked_equal([1, 0, 2], 0)},
    ],
)
def test_a_gap_names_its_column_and_its_row(frame):
    for action in radon, lambda frame: jp.groups(frame, "county"):
        with pytest.raises(ValueError, match="'county' has a gap in row 1"):
            action(frame)


def sized(shape=(), dims=()):
    group = jp.groups({"g": list("abc")}, "g")
    options = {"shape": shape, "dims": dims}
    options = {k: tuple(group if x == "G" else x for x in v) for k, v in options.items()}
    return jp.model(lambda site: site("x", jp.Normal(np.zeros(2)), **options))()._outline()


@pytest.mark.parametrize("dims", [("coef",), ("G", "coef"), ("g", "coef"), (None, "coef")])
def test_dims_name_the_other_axes(dims):
    assert sized(("G",), dims).sites["x"].dims == ("g", "coef")


@pytest.mark.parametrize(
    "action, error, message",
    [
        (lambda: jp.groups({"a": [1]}, "b"), KeyError, "no column 'b'"),
        (lambda: jp.groups(pd.Series([1]), "b"), TypeError, "given a Series"),
        (lambda: jp.groups({"a": [1]}), TypeError, "Name each column"),
        (lambda: jp.groups({"a": [1, "1"]}, "a"), TypeError, "'a' holds labels that cannot"),
        (lambda: jp.groups({"a": [1], "b": [1, 2]}, "a", "b"), ValueError, "equally long"),
        (lambda: jp.groups({"a": np.eye(2)}, "a"), ValueError, "one label for each row"),
        (lambda: sized(dims=("G",)), ValueError, "size 2 runs over the 3 groups"),
        (lambda: sized(("G",), ("a", "b")), ValueError, "Groups in shape= need no dims"),
        (
            lambda: jax.jit(lambda x: radon({"county": x}).sample(KEY))(np.arange(3)),
            TypeError,
            "labels of 'county'",
        ),
    ],
)
def test_bad_input_is_named(action, error, message):
    with pytest.raises(error, match=message):
        action()


@tables
def test_other_rows_and_other_columns_compile_nothing(table):
    radon(table({"county": list("abca"), "id": list("pqrs"), "n": [1, 2, 3, 4]})).sample(KEY)
    with compilations() as compiled:
        radon(table({"county": list("cbba"), "id": list("wxyz"), "n": [5, 6, 7, 8]})).sample(KEY)
    assert not compiled


def test_two_frames_share_their_labels():
    @jp.model
    def both(site, survey, census):
        state, cells = jp.groups(survey, "state"), jp.groups(census, "state")
        site.record("sizes", [len(state), len(cells), len(survey)])
        site.record("codes", jnp.concatenate([state.codes, cells.codes]))

    values = both(pd.DataFrame({"state": list("db")}), {"state": list("abc")}).sample(KEY)
    assert values["sizes"].tolist() == [4, 4, 2] and values["codes"].tolist() == [3, 1, 0, 1, 2]


OLD = {"county": list("bdfd")}
LEVELS = np.array([10.0, 20, 60])


@tables
def test_prediction_matches_by_label_and_draws_an_unseen_group_once(table):
    fit = fit_of(radon(OLD), mu=5.0, level=LEVELS)
    found = jp.predict(radon(table({"county": list("fafcb")})), KEY, fit)
    assert_array_equal(found["mean"][:, [0, 2, 4]], np.tile([60, 60, 10], (4000, 1)))
    assert_array_equal(found["level"][:, [3, 0, 3, 2, 1]], found["mean"])
    for unseen in found["mean"][:, 1], found["mean"][:, 3]:
        assert_follows(unseen, stats.norm(5, 2).cdf)
    assert abs(np.corrcoef(found["mean"][:, 1], found["mean"][:, 3])[0, 1]) < 0.06
    assert_follows((found["radon"] - found["mean"]).ravel(), stats.norm.cdf)
    # What is computed across groups sees all the fitted ones.
    assert_allclose(found["centred"], found["level"] - 30, atol=1e-4)


def test_prediction_and_the_log_likelihood_match_under_jit():
    fit, new = fit_of(radon(OLD), 5, mu=5.0, level=LEVELS), radon({"county": list("fbf")})
    assert_array_equal(jax.jit(lambda m: jp.predict(m, KEY, fit))(new)["mean"][0], [60, 10, 60])
    held_out = jp.condition(new, radon=[61.0, 10, 58])
    assert_allclose(
        jp.log_likelihood(held_out, fit)["radon"][0], stats.norm.logpdf([1, 0, 2]), 1e-6
    )
    unseen = jp.condition(radon({"county": ["z"]}), radon=[0.0])
    assert_allclose(
        jp.log_likelihood(unseen, fit)["radon"], stats.norm.logpdf(0, 5, np.sqrt(5)), 1e-4
    )
    with pytest.raises(ValueError, match=r"'county' are numbers.* were text"):
        jp.predict(radon({"county": [1, 2]}), KEY, fit)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("labels", ["af", "abdf"])
def test_data_for_each_new_group_stays_with_it(labels, wrap):
    @jp.model
    def with_soil(site, df, soil):
        county = jp.groups(df, "county")
        level = site("level", jp.Normal(0, 1e-3), shape=county)
        site.record("mean", level[county.codes] + soil[county.codes])

    fit = fit_of(with_soil(OLD, [0.0, 0, 0]), 3, level=LEVELS)
    new = with_soil({"county": list(labels)}, 1.0 + np.arange(len(labels)))
    expected = [1, 62] if labels == "af" else [1, 12, 23, 64]
    assert_allclose(wrap(lambda m: jp.predict(m, KEY, fit))(new)["mean"][0], expected, atol=0.01)


def with_prior(prior):
    @jp.model
    def model(site, df):
        group = jp.groups(df, "g")
        site.record("rows", site("effect", prior(group), dims=group)[group.codes])

    return model


def test_joint_priors_keep_the_fitted_groups_and_condition_on_them():
    zero_sum = with_prior(lambda g: jp.ZeroSumNormal(1, (len(g),)))
    fit = fit_of(zero_sum({"g": list("abc")}), 2, effect=[1.0, 2, -3])
    assert_array_equal(jp.predict(zero_sum({"g": ["c"]}), KEY, fit)["rows"], [[-3], [-3]])
    with pytest.raises(NotImplementedError, match="unseen g 'z' of 'effect': ZeroSumNormal"):
        jp.predict(zero_sum({"g": ["z"]}), KEY, fit)

    walk = with_prior(lambda g: jp.GaussianRandomWalk(0.5, len(g)))
    fit = fit_of(walk({"g": [2001, 2002, 2003]}), effect=[1.0, 2, 7])
    ahead = jp.predict(walk({"g": [2005, 2004]}), KEY, fit)["rows"]
    assert_follows(ahead[:, 0], stats.norm(7, 0.5 * np.sqrt(2)).cdf)
    assert_follows(ahead[:, 1], stats.norm(7, 0.5).cdf)
    with pytest.raises(NotImplementedError, match=r"only go on after 2003.* '2000'"):
        jp.predict(walk({"g": [2000]}), KEY, fit)

    flat = with_prior(lambda g: jp.Flat((len(g),)))
    with pytest.raises(NotImplementedError, match="'effect', since its prior is improper"):
        jp.predict(flat({"g": [2]}), KEY, fit_of(flat({"g": [1]}), 2, effect=[0.0]))


def test_correlated_slopes_and_two_groupings():
    @jp.model
    def crossed(site, df):
        a, day = jp.groups(df, "a"), jp.groups(df, "day")
        pair = jp.MultivariateNormal([1, -1], covariance_matrix=[[1, 1.6], [1.6, 4]])
        site.record("pairs", site("pair", pair, shape=a)[a.codes])
        site.record("cells", site("cell", jp.Normal(), shape=(a, len(day)))[a.codes, day.codes])

    old = crossed(pd.DataFrame({"a": list("xy"), "day": pd.to_datetime(DAYS[:2])}))
    fit = fit_of(old, pair=[[5.0, 6], [7, 8]], cell=[[1.0, 2], [3, 4]])
    new = pl.DataFrame({"a": list("ywy"), "day": [DAYS[0], DAYS[1], DAYS[2]]})
    found = jp.predict(crossed(new), KEY, fit)
    assert_array_equal(found["pairs"][0, 0], [7, 8])
    assert_follows(found["pairs"][:, 1].sum(-1), stats.norm(0, np.sqrt(8.2)).cdf)
    assert np.all(found["cells"][:, 0] == 3)
    assert_follows(found["cells"][:, 1:].ravel(), stats.norm.cdf)


def test_a_frames_categoricals_are_matched_by_label():
    @jp.model
    def coded(site, df):
        site.record("rows", site("effect", jp.Normal(), shape=(3,))[df.g])

    def frame(labels, **others):
        return pd.DataFrame({"g": list(labels), **others}).astype("category")

    fit = fit_of(coded(frame("abc", unread=list("xyz"))), 1, effect=LEVELS)
    for new in frame("cb", unread=list("pq")), pl.DataFrame({"g": ["c", "b"]}).cast(pl.Categorical):
        assert_array_equal(jp.predict(coded(new), KEY, fit)["rows"], [[60, 20]])
    with pytest.raises(ValueError, match=r"'df\.g' has 'z', which the fit did not have"):
        jp.predict(coded(frame("abz")), KEY, fit)
    with pytest.raises(ValueError, match="do not pass through jit"):
        jax.eval_shape(lambda model: jp.predict(model, KEY, fit), coded(frame("bc")))


@jp.model
def tallies(site, frame):
    site("count", jp.Poisson(site("rate", jp.Exponential(1))), shape=jp.groups(frame, "g"))


@pytest.mark.parametrize("labels", [["a", "b", "c"], [0, 1, 2], DAYS])
def test_a_series_for_the_groups_is_matched_by_its_index(labels):
    frame = pd.DataFrame({"g": [labels[i] for i in (2, 0, 2, 1, 0, 2)]})
    model, counts = tallies(frame), frame.g.value_counts()
    assert_array_equal(jp.condition(model, count=counts).observed["count"].values, [2, 1, 3])
    assert_array_equal(jp.do(model, count=counts).sample(KEY)["count"], [2, 1, 3])
    rows = pd.Series([3, 2, 1], index=[2, 0, 1])
    assert_array_equal(jp.do(model, count=rows).sample(KEY)["count"], [3, 2, 1])
    with pytest.raises(ValueError, match=f"'count' is matched by its index.* lacks '{labels[1]}'"):
        jp.do(model, count=counts.iloc[:2])
    with pytest.raises(ValueError, match=f"each g, but its index repeats '{labels[2]}'"):
        jp.condition(model, count=counts.iloc[[0, 0, 1]])


@pytest.mark.parametrize(
    "observe",
    [
        lambda y: jp.missing(y.where(y < 5)),
        lambda y: jp.impute(y.where(y < 5)),
        lambda y: jp.censored(y, right=y > 4),
        lambda y: jp.between(0, y),
    ],
    ids=["missing", "impute", "censored", "between"],
)
def test_a_series_is_matched_by_its_index_inside_any_observation(observe):
    model, counts = tallies({"g": ["a", "b", "c"]}), pd.Series({"c": 5, "a": 1, "b": 3})
    found = jp.condition(model, count=observe(counts)).observed["count"]
    expected = observe(pd.Series([1, 3, 5]))
    jax.tree.map(assert_array_equal, found, expected)


def test_a_dict_that_the_model_groups_is_observed_like_a_frame():
    table = {"g": ["a", "b"], "count": [4, 5]}
    assert list(jp.condition(tallies(table), table).observed) == ["count"]
    with pytest.raises(ValueError, match="names 'rat'"):
        jp.condition(tallies(table), {"count": [4, 5], "rat": 1})


def test_one_row_for_each_group_needs_codes_unless_the_rows_are_sorted():
    @jp.model
    def schools(site, df, by_codes):
        school = jp.groups(df, "school")
        theta = site("theta", jp.Normal(), shape=school)
        site("y", jp.Normal(theta[school.codes] if by_codes else theta, 1))

    def check(frame, by_codes):
        posterior = jp.condition(schools(frame, by_codes), frame)
        posterior._check_data(posterior._outline())

    frame = pd.DataFrame({"school": ["a", "c", "b"], "y": [1.0, 2, 3]})
    with pytest.raises(ValueError, match=r"'theta'.* Row 1 is 'c', and would be taken for 'b'"):
        check(frame, False)
    check(frame, True)
    check(frame.sort_values("school"), False)
