"""A statistic of a model's rows that feeds a site is the fit's, whatever rows come later."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, compilations
from tests.models.fits import as_if_saved, first_prediction, fit_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

OLD = pd.DataFrame({"x": [1.0, 2.5, 4.0, 7.0, 9.5], "n": [3, 1, 4, 1, 5]})
NEW = pd.DataFrame({"x": [20.0, 3.0, 25.0], "n": [9, 2, 6]})


def both(frame):
    return frame[["x", "n"]]


def matrix(frame):
    return both(frame).to_numpy(float)


def direction(table, xp):
    return abs(xp.linalg.eigh(xp.cov(table.T))[1][:, -1])


# Each as the model writes it, and in NumPy with the statistics of the old rows.
FEATURES = {
    "mean": (lambda f: f.x - np.mean(f.x), lambda f: f.x - OLD.x.mean()),
    "median": (lambda f: 1.0 * (f.x > jnp.median(f.x)), lambda f: f.x > 4),
    "standardised": (
        lambda f: jax.jit(lambda x: (x - x.mean()) / x.std())(f.x),
        lambda f: (f.x - OLD.x.mean()) / OLD.x.std(ddof=0),
    ),
    "logarithm": (
        lambda f: jnp.log(f.x) - jnp.log(f.x).sum() / len(f),
        lambda f: np.log(f.x) - np.log(OLD.x).mean(),
    ),
    "integers": (lambda f: f.n - f.n.max(), lambda f: f.n - 5),
    "weights": (lambda f: f.n / f.n.sum(), lambda f: f.n / 14),
    "weighted mean": (
        lambda f: f.x - jnp.average(f.x, weights=f.n),
        lambda f: f.x - np.average(OLD.x, weights=OLD.n),
    ),
    "first row": (lambda f: f.x - f.x[0], lambda f: f.x - 1),
    "matrix": (
        lambda f: (both(f) - both(f).mean(0)).sum(1),
        lambda f: (matrix(f) - matrix(OLD).mean(0)).sum(1),
    ),
    "knots": (
        lambda f: abs(f.x[:, None] - jnp.linspace(f.x.min(), f.x.max(), 3)).sum(1),
        lambda f: abs(f.x.to_numpy()[:, None] - [1, 5.25, 9.5]).sum(1),
    ),
    "quantiles": (
        lambda f: 1.0 * jnp.digitize(f.x, jnp.quantile(f.x, jnp.array([0.3, 0.6, 0.9]))),
        lambda f: np.digitize(f.x, np.quantile(OLD.x, [0.3, 0.6, 0.9])),
    ),
    "range": (
        lambda f: jnp.sin(f.x / (1.5 * abs(f.x).max())) / jnp.ptp(f.x),
        lambda f: np.sin(f.x / 14.25) / 8.5,
    ),
    "principal component": (
        lambda f: both(f) @ direction(both(f), jnp),
        lambda f: matrix(f) @ direction(matrix(OLD), np),
    ),
    "constants": (lambda f: (f.x - 5) / 2, lambda f: (f.x - 5) / 2),
    "shares of a row": (
        lambda f: (both(f) / both(f).sum(1, keepdims=True))[:, 0],
        lambda f: f.x / (f.x + f.n),
    ),
}


@jp.model
def line(site, frame, column):
    mean = site.record("mean", site("slope", jp.Normal()) * column(frame))
    site("y", jp.Normal(mean, 1))


def fit_with(column):
    return fit_of(jp.condition(line(OLD, column), y=OLD.x), 1, slope=2.0)


@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.parametrize("rows", [NEW, NEW[:1], NEW[:2], OLD * 2], ids=["3", "1", "2", "as many"])
def test_new_rows_get_the_fits_statistics(name, rows):
    column, exact = FEATURES[name]
    found = first_prediction("mean", line(rows, column), as_if_saved(fit_with(column)))
    assert_allclose(found, 2.0 * exact(rows), rtol=1e-5, atol=1e-5)


def test_so_do_held_out_rows_and_traced_ones():
    column, exact = FEATURES["standardised"]
    fit = pickle.loads(pickle.dumps(fit_with(column)))
    posterior = jp.condition(line(NEW, column), y=NEW.n)
    for score in jp.log_likelihood, jax.jit(jp.log_likelihood):
        assert_allclose(
            score(posterior, fit)["y"][0], stats.norm.logpdf(NEW.n, 2 * exact(NEW)), 1e-5
        )


def test_other_statistics_compile_nothing():
    column = FEATURES["mean"][0]
    jp.predict(line(NEW, column), KEY, fit_with(column))
    with compilations() as compiled:
        jp.predict(line(NEW, column), KEY, fit_of(line(OLD * 3, column), 1, slope=2.0))
    assert not compiled


@pytest.mark.parametrize(
    "column, message",
    [
        (lambda f: 1.0 * jnp.argsort(jnp.argsort(f.x)), "ranks the rows of 'frame.x'"),
        (lambda f: (f.x[:, None] > f.x).mean(1), "compares the rows of 'frame.x'"),
        (lambda f: jnp.linalg.qr(both(f))[0][:, 1], "factorises the rows"),
        (lambda f: jnp.linalg.svd(both(f), full_matrices=False)[0][:, 0], "factorises the rows"),
    ],
)
def test_ranks_and_factorisations_serve_only_the_fitted_rows(column, message):
    fit = fit_with(column)
    assert first_prediction("mean", line(OLD, column), fit).shape == (5,)
    with pytest.raises(ValueError, match=f"{message}.* at .*test_statistics_of_rows.py"):
        jp.predict(line(NEW, column), KEY, fit)


def test_a_mean_that_depends_on_unknowns_is_refused():
    @jp.model
    def centred(site, x):
        curve = jnp.exp(site("rate", jp.Normal()) * x)
        site("y", jp.Normal(curve - curve.mean(), 1))

    with pytest.raises(ValueError, match="centres a value that depends on its unknowns"):
        jp.predict(centred(NEW.x), KEY, fit_of(centred(OLD.x), 1, rate=0.1))


def test_what_feeds_only_records_or_has_no_rows_is_computed_afresh():
    @jp.model
    def survey(site, frame, settings):
        mean = site("slope", jp.Normal()) * (frame.x - frame.x.mean()) + settings[0]
        site.record("average", mean @ (frame.n / frame.n.sum()))
        site("y", jp.Normal(mean, settings.sum()))

    fit = fit_of(survey(OLD, [0.0, 1]), 1, slope=2.0)
    expected = np.average(2 * (NEW.x - OLD.x.mean()) + 7, weights=NEW.n)
    assert_allclose(first_prediction("average", survey(NEW, [7.0, 1]), fit), expected, 1e-6)


def test_a_prior_that_is_drawn_afresh_keeps_the_fits_scale():
    @jp.model
    def scaled(site, x, level=0.5):
        site("y", jp.Normal(site("slope", jp.Normal(0, 1 / jnp.quantile(x, level))) * x, 1))

    slopes = jp.predict(scaled(NEW.x), KEY, fit_of(scaled(OLD.x), slope=0.0), resample="slope")
    assert_allclose(slopes["slope"].std(), 1 / 4, rtol=0.05)


def test_the_mean_of_each_group_is_the_fits_and_an_unseen_groups_is_its_own():
    @jp.model
    def within(site, df):
        g = jp.groups(df, "g")
        means = jax.ops.segment_sum(df.x, g.codes, len(g)) / jnp.bincount(g.codes, length=len(g))
        site("y", jp.Normal(site.record("mean", site("b", jp.Normal()) * (df.x - means[g.codes]))))

    fit = fit_of(within(pd.DataFrame({"g": list("aabb"), "x": [1.0, 3, 10, 30]})), 1, b=1.0)
    new = within(pd.DataFrame({"g": list("bzz"), "x": [25.0, 4, 6]}))
    assert_allclose(first_prediction("mean", new, fit), [5, -1, 1])


def test_effects_are_centred_over_the_fitted_groups():
    @jp.model
    def centred(site, df):
        g = jp.groups(df, "g")
        raw = site("raw", jp.Normal(0, 5), shape=g)
        site("y", jp.Normal(site.record("mean", (raw - raw.mean())[g.codes]), 1))

    fit = fit_of(centred({"g": list("abc")}), raw=[1.0, 2, 6])
    new = {"g": ["a", "new"], "y": [-2.0, 0]}
    means = jp.predict(centred(new), KEY, fit)["mean"]
    assert_allclose(means[:, 0], -2, rtol=1e-6)
    assert_allclose([means[:, 1].mean(), means[:, 1].std()], [-3, 5], atol=0.3)


@pytest.mark.slow
def test_a_run_keeps_its_statistics_in_its_file_and_under_vmap(tmp_path):
    column, exact = FEATURES["mean"]
    jp.nuts(jp.condition(line(OLD, column), y=OLD.x), KEY).save(tmp_path / "run.zip")
    run = jp.load(tmp_path / "run.zip")
    found = jp.predict(line(NEW, column), KEY, run)["mean"]
    assert_allclose(found, run.draws["slope"][..., None] * exact(NEW).to_numpy(), rtol=1e-5)

    @jp.model
    def centred(site, x):
        site("y", jp.Normal(site.record("mean", site("b", jp.Normal(0, 9)) * (x - x.mean())), 0.1))

    def fit(x):
        return jp.optimize(jp.condition(centred(x), y=x - x.mean()), KEY)

    rows = jnp.array([[1.0, 2, 3], [5, 7, 9]])
    ahead = jax.vmap(lambda x: jp.predict(centred([10.0]), KEY, fit(x))["mean"])(rows)
    assert_allclose(ahead, [[8], [3]], rtol=1e-3)
    with pytest.raises(ValueError, match="lost when they left jit"):
        jp.predict(centred([10.0]), KEY, jax.jit(lambda x: fit(x).values)(rows[0]))


def test_so_is_the_mean_of_a_covariate_that_is_modelled():
    @jp.model
    def joint(site):
        x = site("x", jp.Normal(0, 9))
        site("y", jp.Normal(site.record("mean", site("b", jp.Normal()) * (x - x.mean())), 1))

    fit = as_if_saved(fit_of(jp.condition(joint(), x=[1.0, 2, 3], y=np.zeros(3)), 1, b=1.0))
    new = jp.condition(joint(), x=[5.0, 6], y=[3.0, 4])
    assert_allclose(jp.log_likelihood(new, fit)["y"], stats.norm.logpdf([[0, 0]]), rtol=1e-6)
    assert_allclose(first_prediction("mean", new, fit, keep="x"), [3, 4])


def test_a_statistic_inside_a_scan_is_refused():
    @jp.model
    def stepwise(site, x):
        b = site("b", jp.Normal())
        site.scan(lambda site, _, now: (None, site("y", jp.Normal(b * (now - x.mean())))), None, x)

    with pytest.raises(ValueError, match=r"inside a loop.* the rows of 'x'"):
        jp.predict(stepwise(NEW.x), KEY, fit_of(stepwise(OLD.x), 1, b=1.0))


@pytest.mark.parametrize(
    "centre",
    [
        lambda x, b: jax.lax.cond(b > 0, lambda: x - x.mean(), lambda: x),
        lambda x, b: jax.lax.while_loop(lambda s: s[0] < b, lambda s: (b, x / x.std()), (0.0, x))[
            1
        ],
        lambda x, b: jax.lax.fori_loop(
            0, 2, lambda _, s: jax.lax.cond(b > 0, lambda: x - x.max(), lambda: s), x
        ),
    ],
    ids=["cond", "while", "nested"],
)
def test_a_statistic_inside_a_branch_or_a_loop_is_refused(centre):
    @jp.model
    def branching(site, x):
        b = site("b", jp.Normal())
        site("y", jp.Normal(b * centre(1.0 * x, b)))

    with pytest.raises(ValueError, match=r"inside a loop or a branch.* the rows of 'x'"):
        jp.predict(branching(NEW.x), KEY, fit_of(branching(OLD.x), 1, b=1.0))


def test_a_branch_that_keeps_the_rows_apart_predicts_new_ones():
    @jp.model
    def branching(site, x):
        b = site("b", jp.Normal())
        mean = jax.lax.cond(b > 0, lambda: (x * x).sum(1), lambda: x[:, 0])
        site("y", jp.Normal(site.record("mean", mean)))

    fit = fit_of(branching(np.ones((5, 2))), 1, b=1.0)
    assert_allclose(first_prediction("mean", branching(np.array([[1.0, 2], [3, 4]])), fit), [5, 25])


def centred_under(rule):
    centred = rule(lambda x: x - x.mean())
    if rule is jax.custom_jvp:
        centred.defjvp(lambda x, dx: (centred(*x), *dx))
    else:
        centred.defvjp(lambda x: (centred(x), None), lambda _, g: (g,))
    return lambda f: centred(f.x)


@pytest.mark.parametrize("rule", [jax.custom_jvp, jax.custom_vjp])
@pytest.mark.parametrize("rows", [NEW, NEW[:1]], ids=["3", "1"])
def test_a_statistic_under_a_derivative_rule_is_refused(rule, rows):
    column = centred_under(rule)
    with pytest.raises(ValueError, match=r"under a derivative rule.* the rows of 'frame.x'"):
        jp.predict(line(rows, column), KEY, fit_with(column))


@pytest.mark.parametrize("rows", [NEW[:2], NEW[:1]], ids=["square", "1"])
def test_a_softmax_within_each_row_predicts_new_ones(rows):
    def column(frame):
        return jax.nn.softmax(both(frame) / 9, axis=1)[:, 0]

    found = first_prediction("mean", line(rows, column), fit_with(column))
    assert_allclose(found, 2 / (1 + np.exp((rows.n - rows.x) / 9)), rtol=1e-5)


@pytest.mark.parametrize(
    "column, count",
    [
        (lambda f: f.x / f.x[f.x.argmax()], 1),
        (lambda f: f.x / jax.lax.top_k(f.x, 1)[0][0], 1),
        (lambda f: f.x * jnp.polyfit(f.x, f.x**2, 1)[0], 2),
    ],
)
def test_a_statistic_that_few_rows_hide_is_refused(column, count):
    with pytest.raises(ValueError, match=f"where there are just {count}"):
        jp.predict(line(NEW[:count], column), KEY, fit_with(column))
