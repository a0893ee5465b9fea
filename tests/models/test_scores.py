"""Pointwise scores, with effects integrated out, against closed forms and SciPy's quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jaxprob as jp
from tests.helpers import KEY, eager_and_jit
from tests.models.fits import as_if_saved, fit_of, held_out_score

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X, Y = np.array([0.5, -1.0, 2.0, 0.1]), np.array([1.0, -4.0, 30.0, 0.0])


@jp.model
def noisy(site, x, prior=lambda: jp.Normal(0, 3), family=lambda mean: jp.Normal(mean, 0.2)):
    site("y", family(site("slope", jp.Normal()) * x + site("row", prior(), shape=len(x))))


def fit_with_rows(posterior, count=2):
    return as_if_saved(fit_of(posterior, count, slope=2.0, row=np.ones(4)))


@eager_and_jit
def test_a_rows_own_effect_is_integrated_out(wrap):
    posterior = jp.condition(noisy(X), y=Y)
    found = wrap(jp.log_likelihood)(posterior, fit_with_rows(posterior))["y"]
    assert_allclose(found[0], stats.norm.logpdf(Y, 2 * X, np.hypot(3, 0.2)), rtol=1e-4)


def test_it_stays_where_it_is_kept_or_the_users_own():
    posterior = jp.condition(noisy(X), y=Y)
    fit, exact = fit_with_rows(posterior), stats.norm.logpdf(Y, 2 * X + 1, 0.2)
    assert_allclose(held_out_score("y", posterior, fit, keep="row"), exact, rtol=1e-5)
    assert_allclose(held_out_score("y", posterior, dict(fit)), exact, rtol=1e-5)


EFFECTS = {
    "counts": (
        (lambda: jp.Normal(0, 3), lambda mean: jp.Poisson(log_rate=mean)),
        [0, 3, 5000, 1],
        lambda u, mean, y: stats.norm.pdf(u, 0, 3) * stats.poisson.pmf(y, np.exp(mean + u)),
    ),
    "positive": (
        (lambda: jp.Gamma(2, 1), lambda mean: jp.Normal(mean, 0.5)),
        [1, -4, 12, 0],
        lambda u, mean, y: stats.gamma.pdf(u, 2) * stats.norm.pdf(y, mean + u, 0.5),
    ),
    "heavy tails": (
        (lambda: jp.Normal(0, 1), lambda mean: jp.StudentT(3, mean, 0.5)),
        [1, -6, 12, 0],
        lambda u, mean, y: stats.norm.pdf(u) * stats.t.pdf(y, 3, mean + u, 0.5),
    ),
}


@pytest.mark.parametrize("name", EFFECTS)
def test_other_rows_have_effects_of_their_own(name):
    parts, y, joint = EFFECTS[name]
    fit = fit_with_rows(jp.condition(noisy(-X, *parts), y=np.ones(4)))
    grid = np.linspace(-15, 15, 300_001)[:, None]
    exact = np.log(integrate.trapezoid(joint(grid, 2 * X, np.array(y)), grid, axis=0))
    assert_allclose(held_out_score("y", jp.condition(noisy(X, *parts), y=y), fit), exact, atol=2e-3)
    one_row = jp.condition(noisy(X[:1], *parts), y=y[:1])
    assert_allclose(held_out_score("y", one_row, fit), exact[:1], atol=2e-3)


def test_predict_asks_what_other_rows_are():
    fit = fit_with_rows(jp.condition(noisy(X), y=Y), 4000)
    for rows in -X, X[:3]:
        with pytest.raises(ValueError, match=r"'row'.* keep='row'.* resample='row'.* extend='row'"):
            jp.predict(noisy(rows), KEY, fit)
    assert_allclose(jp.predict(noisy(X), KEY, fit)["y"].mean(0), 2 * X + 1, atol=0.02)
    assert_allclose(jp.predict(noisy(-X), KEY, fit, keep="row")["y"].mean(0), 1 - 2 * X, atol=0.02)
    assert_allclose(jp.predict(noisy(-X), KEY, fit, resample="row")["y"].std(0), 3, rtol=0.05)


def kernel(x, xp=jnp):
    return xp.exp(-((x[:, None] - x) ** 2) / 2) + 0.1 * xp.eye(len(x))


@pytest.mark.parametrize("is_centred", [True, False])
def test_a_latent_curve_is_not_reused_at_other_inputs(is_centred):
    @jp.model
    def curve(site, x):
        if is_centred:
            f = site("f", jp.MultivariateNormal(covariance_matrix=kernel(x)))
        else:
            f = jnp.linalg.cholesky(kernel(x)) @ site("f", jp.Normal(), shape=len(x))
        site("y", jp.Normal(f, 0.2))

    fit = fit_of(jp.condition(curve(X), y=Y), 1, f=np.ones(4))
    assert jp.log_likelihood(jp.condition(curve(X), y=Y), fit)["y"].shape == (1, 4)
    with pytest.raises(ValueError, match="'f' has an element for each row"):
        jp.predict(curve(X + 1), KEY, fit)
    with pytest.raises(ValueError, match=r"'f'.* cannot be integrated out"):
        jp.log_likelihood(jp.condition(curve(X + 1), y=Y), fit)


def test_as_many_weights_as_rows_are_no_rows():
    line = jp.model(lambda site, x: site("y", jp.Normal(x @ site("w", jp.Normal(), shape=2), 1)))
    fit = fit_of(jp.condition(line(np.eye(2)), y=[0.0, 1]), 1, w=[1.0, 2])
    scores = held_out_score("y", jp.condition(line(2 * np.eye(2)), y=[2.0, 3]), fit)
    assert_allclose(scores, stats.norm.logpdf([0, 1]), rtol=1e-6)


COVARIANCE = np.array([[4.0, 1], [1, 1]])


@jp.model
def slopes(site, df):
    shop, day = jp.groups(df, "shop"), jp.groups(df, "day")
    pair = site("pair", jp.MultivariateNormal([1, 0], covariance_matrix=COVARIANCE), shape=shop)
    shift = 3 * site("shift", jp.Normal(), shape=day)
    mean = pair[shop.codes, 0] + pair[shop.codes][:, 1] * df["x"] + shift[day.codes]
    site("y", jp.Normal(mean, 0.1))


def test_unseen_groups_are_integrated_out_for_each_row():
    old = {"shop": list("abab"), "day": list("ppqq"), "x": X, "y": Y}
    fit = fit_of(jp.condition(slopes(old), old), 1, pair=[[1.0, 2], [3, 4]], shift=[0.0, 1])
    new = {"shop": list("bzzb"), "day": list("qqrr"), "x": X, "y": np.array([8.0, 2, 3, 4])}
    of_a_shop = 4 + 2 * X + X**2
    means, variances = [8, 4, 1, 3.4], np.array([0, of_a_shop[1], of_a_shop[2] + 9, 9])
    exact = stats.norm.logpdf(new["y"], means, np.sqrt(variances + 0.01))
    assert_allclose(held_out_score("y", jp.condition(slopes(new), new), fit), exact, atol=1e-3)


def test_an_effect_with_a_label_for_each_row_is_that_rows_own():
    @jp.model
    def schools(site, df):
        school = jp.groups(df, "school")
        site(
            "y", jp.Normal(site("theta", jp.Normal(1, 3), shape=school)[school.codes], df["x"] ** 2)
        )

    df = {"school": list("dbca"), "x": X, "y": Y / 10}
    posterior = jp.condition(schools(df), df)
    scores = held_out_score("y", posterior, fit_of(posterior, 1, theta=np.zeros(4)))
    assert_allclose(scores, stats.norm.logpdf(Y / 10, 1, np.hypot(3, X**2)), atol=1e-3)


def test_later_steps_and_new_gaps_are_integrated_out_by_simulation():
    @jp.model
    def walk(site, df):
        t = jp.groups(df, "t")
        site("y", jp.Normal(site("h", jp.GaussianRandomWalk(1.0, len(t)), dims=t)[t.codes], 1))

    fit = fit_of(walk({"t": [1, 2]}), 200, h=[0.0, 5])
    scores = held_out_score("y", jp.condition(walk({"t": [2, 6]}), y=[4.0, 7]), fit)
    assert_allclose(scores, stats.norm.logpdf([4, 7], 5, np.sqrt([1, 5])), atol=0.02)

    crop = jp.model(lambda site: site("y", jp.Normal(site("rain", jp.Normal(0, 3)), 0.5)))
    old = jp.condition(crop(), rain=jp.impute([1, None]), y=[1.0, 5])
    fit = as_if_saved(fit_of(old, 200, **{"rain.imputed": [5.0]}))
    scores = held_out_score("y", jp.condition(crop(), rain=jp.impute([None, 1]), y=[-1.0, 1]), fit)
    assert_allclose(scores, stats.norm.logpdf([-1, 0], 0, [np.hypot(3, 0.5), 0.5]), atol=0.03)
    assert_allclose(held_out_score("y", old, fit), stats.norm.logpdf(0, 0, 0.5), rtol=1e-5)


def test_a_groups_class_is_the_fits_and_a_new_rows_is_summed_out():
    @jp.model
    def classes(site, df):
        g = jp.groups(df, "g")
        z = site("z", jp.Bernoulli(probs=0.3), shape=g)[g.codes]
        site("y", jp.Normal(8.0 * z + site("own", jp.Bernoulli(probs=0.5), shape=len(z)), 2))

    old = {"g": list("aab"), "y": [0.0, 0, 8]}
    fit = fit_of(jp.condition(classes(old), old), 100, z=[0, 1], own=[0, 0, 0])

    def density(mean):
        return stats.norm.pdf(8, [mean, mean + 1], 2).mean()

    for labels, exact, error in [
        ("ab", [density(0), density(8)], 1e-4),
        ("az", [density(0), 0.7 * density(0) + 0.3 * density(8)], 0.03),
    ]:
        new = {"g": list(labels), "y": [8.0, 8]}
        assert_allclose(
            held_out_score("y", jp.condition(classes(new), new), fit), np.log(exact), atol=error
        )


T = np.linspace(0, 3, 6)
SERIES = np.array([0.3, 1.2, -0.4, 2.0, 1.1, 0.5])
JOINT = {
    "normal": lambda: jp.MultivariateNormal(T, covariance_matrix=kernel(T, np)),
    "student": lambda: jp.MultivariateStudentT(4, T, np.linalg.cholesky(kernel(T, np))),
    "low rank": lambda: jp.LowRankMultivariateNormal(T, np.c_[T, np.ones(6)], 0.1 + T),
    "walk": lambda: jp.GaussianRandomWalk(0.7, 6),
    "state space": lambda: jp.LinearGaussianSSM(
        jp.Normal(0, 100), [[1, 1], [0, 0.5]], jp.Normal(0.1, 1), [1, 0], jp.Normal(0, 0.01), 6
    ),
    "two coordinates": lambda: jp.LinearGaussianSSM(
        jp.Normal(),
        0.8,
        jp.Normal(),
        [[1], [2]],
        jp.MultivariateNormal(covariance_matrix=COVARIANCE),
        3,
    ),
    "hidden Markov": lambda: jp.HiddenMarkov(
        jp.Categorical(probs=[1, 0]),
        jp.Categorical(probs=[[0.8, 0.2], [0.3, 0.7]]),
        jp.Normal([0, 2], 1),
        6,
    ),
}


@pytest.mark.parametrize("name", JOINT)
def test_a_vector_or_a_series_is_scored_element_by_element(name):
    """The reference takes differences of marginal densities, which have their own tests."""
    d, known = JOINT[name](), np.arange(6) != 3
    y = np.where(known, SERIES, np.nan).reshape(d.event_shape)
    posterior = jp.condition(jp.model(lambda site: site("y", d))(), y=jp.missing(y))
    masks = np.vstack([known, known & ~np.eye(6, dtype=bool)]).reshape(7, *d.event_shape)
    whole, *without = d.marginal_log_prob(SERIES.reshape(d.event_shape), masks)
    found = jp.log_likelihood(posterior, {})["y"]
    assert_allclose(found.ravel(), whole - np.array(without), atol=1e-4)


def test_rows_that_are_vectors_are_scored_whole():
    rows = jp.model(lambda site: site("y", JOINT["normal"]()))()
    assert jax.eval_shape(jp.log_likelihood, jp.condition(rows, y=np.ones((5, 6))), {})[
        "y"
    ].shape == (5,)
