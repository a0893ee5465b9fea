"""`jp.loo` against the closed forms of jointly Gaussian data."""

import arviz as az
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from jaxprob.diagnostics._pareto import smoothed
from tests.helpers import KEY, compilations, quietly

RANDOM = np.random.default_rng(0)
GROUP, X = np.repeat(np.arange(6), 4), np.linspace(0, 6, 24)
SAME, EYE = (GROUP[:, None] == GROUP) * 1.0, np.eye(24)
KERNEL = np.exp(-((X[:, None] - X) ** 2) / 2)
STEPS = np.minimum.outer(np.arange(24), np.arange(24))


def exact(y, covariance, units):
    """log p(unit | the rest), for a mean of 0."""

    def log_density(rows):
        return stats.multivariate_normal(cov=covariance[rows][:, rows]).logpdf(y[rows])

    return np.array([log_density(units >= 0) - log_density(units != u) for u in np.unique(units)])


def by_row(site, mean, group):
    return jp.Normal(site("effect", jp.Normal(mean, 2), shape=24), 0.3)


def by_group(site, mean, group):
    return jp.Normal(site("effect", jp.Normal(mean, 2), shape=group)[group.codes], 0.5)


def process(site, mean, group):
    return jp.MultivariateNormal(mean * jnp.ones(24), covariance_matrix=KERNEL + 0.1 * EYE)


def latent_process(site, mean, group):
    f = site("f", jp.MultivariateNormal(mean * jnp.ones(24), covariance_matrix=KERNEL + 0.02 * EYE))
    return jp.Normal(f, 0.4)


def series(site, mean, group):
    return jp.LinearGaussianSSM(jp.Normal(mean, 1), 1, jp.Normal(0, 0.5), 1, jp.Normal(0, 0.3), 24)


@jp.model
def gaussian(site, part, df):
    site("y", part(site, site("mean", jp.Normal(0, 2)), jp.groups(df, "g")))


CASES = {
    "an effect for each row": (by_row, 4.09 * EYE, None),
    "rows within groups": (by_group, 4 * SAME + 0.25 * EYE, None),
    "whole groups": (by_group, 4 * SAME + 0.25 * EYE, GROUP),
    "groups of rows with effects": (by_row, 4.09 * EYE, GROUP),
    "a Gaussian process": (process, KERNEL + 0.1 * EYE, None),
    "blocks of a Gaussian process": (process, KERNEL + 0.1 * EYE, GROUP),
    "a latent Gaussian process": (latent_process, KERNEL + 0.18 * EYE, None),
    "a series": (series, 1 + 0.25 * STEPS + 0.09 * EYE, None),
}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_the_closed_form(name):
    part, covariance, by = CASES[name]
    y = np.random.default_rng(1).multivariate_normal(np.zeros(24), covariance + 4)
    run = jp.nuts(jp.condition(gaussian(part, {"g": GROUP}), y=y), KEY)
    found = jp.loo(run, KEY, by=by)
    expected = exact(y, covariance + 4, np.arange(24) if by is None else by)
    assert_allclose(found.pointwise, expected, atol=0.15)
    assert_allclose(
        [found.elpd, found.error],
        [expected.sum(), np.sqrt(len(expected)) * expected.std()],
        atol=0.3,
    )
    assert not found.warnings and (found.refits == 0 or part in (latent_process, by_group))


@jp.model
def line(site, x):
    site("y", jp.Normal(site("slope", jp.Normal(0, 2)) * x, 1))


def test_outliers_are_refitted_by_one_program_and_arviz_compares_the_result():
    x, y = (
        np.r_[RANDOM.normal(size=(18, 2)), [[40, 0], [0, 40]]],
        np.r_[RANDOM.normal(size=18), 9, -9],
    )
    plane = jp.model(
        lambda site, x: site("y", jp.Normal(x @ site("w", jp.Normal(0, 2), shape=2), 1))
    )
    posterior = jp.condition(plane(x), y=jp.missing(np.where(np.arange(20) == 0, np.nan, y)))
    run = jp.nuts(posterior, KEY)
    found = jp.loo(run, KEY)
    assert found.refits == 2 and np.all(found.pareto_k[-2:] > 0.7) and not found.warnings
    assert_allclose(
        found.pointwise, exact(y[1:], 4 * x[1:] @ x[1:].T + np.eye(19), np.arange(19)), atol=0.2
    )
    with compilations() as compiled:
        jp.loo(run, KEY)
    assert not compiled

    rival = jp.loo(jp.nuts(jp.condition(line(np.zeros(19)), y=y[1:]), KEY), KEY)
    table = az.compare({"none": rival.to_arviz(), "plane": found.to_arviz()})
    assert list(table.index) == ["plane", "none"]
    assert_allclose(abs(table.elpd_diff["none"]), found.elpd - rival.elpd, rtol=0.1)


@pytest.mark.slow
def test_many_bad_units_are_refitted_in_folds():
    @jp.model
    def alone(site, x):
        site("y", jp.Normal(x @ site("w", jp.Normal(0, 1), shape=20), 0.1))

    y = RANDOM.normal(size=20)
    run = jp.nuts(jp.condition(alone(np.eye(20)[::-1]), y=y), KEY)
    with pytest.warns(UserWarning, match="refitted in 10 folds"):
        found = jp.loo(run, KEY)
    assert found.refits == 10
    assert_allclose(found.pointwise, stats.norm.logpdf(y, 0, np.hypot(1, 0.1)), atol=0.4)


def test_a_class_of_each_group_is_summed_out_when_the_group_is_left_out():
    @jp.model
    def classes(site, df):
        group = jp.groups(df, "g")
        site("x", jp.Normal(site("unrelated", jp.Normal()), 1))
        site("y", jp.Normal(3.0 * site("z", jp.Bernoulli(probs=0.3), shape=group)[group.codes], 1))

    df = {"g": list("aabbb"), "y": np.array([0.1, -0.5, 2.5, 3.5, 2])}
    run = jp.nuts(jp.condition(classes(df), x=0.0, y=df["y"]), KEY)
    with pytest.raises(
        ValueError, match=r"site= must name one of the observed sites, \['x', 'y'\]"
    ):
        jp.loo(run, KEY)
    with pytest.raises(ValueError, match="by has 2 labels"):
        jp.loo(run, KEY, site="y", by=["a", "b"])
    found = jp.loo(run, KEY, site="y", by=jp.groups(df, "g"))
    each = [stats.norm.pdf(y[:, None], [0, 3]).prod(0) @ [0.7, 0.3] for y in np.split(df["y"], [2])]
    assert found.labels == ("a", "b")
    assert_allclose(found.pointwise, np.log(each), atol=1e-3)


def test_censored_data_is_refitted_from_a_file(tmp_path):
    @jp.model
    def lamps(site):
        site("life", jp.Exponential(site("rate", jp.Gamma(2, 2))))

    life, is_bound = np.array([0.5, 1, 0.2, 0.7, 12]), np.array([0, 0, 0, 0, 1])
    posterior = jp.condition(lamps(), life=jp.censored(life, right=is_bound))
    jp.nuts(posterior, KEY).save(tmp_path / "run.zip")
    with pytest.raises(ValueError, match="target="):
        jp.loo(jp.load(tmp_path / "run.zip"), KEY)
    found = quietly(jp.loo, jp.load(tmp_path / "run.zip"), KEY, target=posterior)
    shape, rate = 2 + 4 - (1 - is_bound), 2 + life.sum() - life
    expected = np.where(
        is_bound, stats.lomax.logsf(life, shape, 0, rate), stats.lomax.logpdf(life, shape, 0, rate)
    )
    assert found.refits == 1
    assert_allclose(found.pointwise, expected, atol=0.1)


def test_smoothing_finds_the_shape_of_a_pareto_tail():
    weights = stats.genpareto([[0.2], [0.9]]).rvs((2, 40_000), random_state=0)
    log_weights, k = smoothed(np.log(weights))
    assert_allclose(k, [0.2, 0.9], atol=0.12)
    assert_allclose(np.exp(log_weights[0]).mean() * weights[0].max(), 1 / 0.8, rtol=0.02)
