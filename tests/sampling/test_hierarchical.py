"""Hierarchical models, as they are written."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxprob as jp
from tests.helpers import (
    KEY,
    assert_frequencies,
    assert_mean,
    assert_moments,
    assert_trees_close,
    compilations,
    quietly,
)

Y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


@jp.model
def schools(site, errors, by_hand=False):
    mu, tau = site("mu", jp.Normal(0, 5)), site("tau", jp.HalfCauchy(5))
    if by_hand:
        theta = site.record("theta", mu + tau * site("z", jp.Normal(), shape=(8,)))
    else:
        theta = site("theta", jp.Normal(mu, tau), shape=(8,))
    site("y", jp.Normal(theta, errors))


def posterior(errors=ERRORS, by_hand=False):
    return jp.condition(schools(errors, by_hand), y=Y)


def moments_of_log_scale(prior, covariance_at, y):
    """By quadrature, for data that is Gaussian given the scale."""
    logs = np.linspace(-12, 7, 1500)
    weights = [stats.multivariate_normal.logpdf(y, cov=covariance_at(s)) for s in np.exp(logs)]
    weights = weights + prior.logpdf(np.exp(logs)) + logs
    weights = np.exp(weights - weights.max())
    mean = np.average(logs, weights=weights)
    return mean, np.average((logs - mean) ** 2, weights=weights)


def assert_schools(draws, errors=ERRORS):
    moments = moments_of_log_scale(
        stats.halfcauchy(0, 5), lambda s: 25 + np.diag(errors**2 + s**2), Y
    )
    assert_moments(np.log(draws["tau"]), *moments)


def efficiency(run, draws):
    """Effective draws for each 1,000 gradients."""
    return 1000 * jp.diagnostics.ess_bulk(draws).min() / run.num_gradients


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize(
    "errors", [ERRORS, ERRORS / 300, np.geomspace(0.01, 100, 8)], ids=["weak", "strong", "uneven"]
)
def test_either_form_is_right_and_quick_whatever_the_data(errors, by_hand):
    run = jp.nuts(posterior(errors, by_hand), KEY)
    assert_schools(run.draws, errors)
    assert not run.warnings and efficiency(run, run.draws["tau"]) > 40


def test_neals_funnel():
    @jp.model
    def funnel(site):
        site("x", jp.Normal(0, jnp.exp(site("neck", jp.Normal(0, 3)) / 2)), shape=(9,))

    run = jp.nuts(funnel(), KEY)
    assert_moments(run.draws["neck"], 0, 9)
    assert_mean(run.draws["neck"] < -6, stats.norm.cdf(-2))
    assert not run.warnings


@pytest.mark.parametrize("by_hand", [False, True])
def test_nothing_shows_the_samplers_coordinates(by_hand):
    model = posterior(by_hand=by_hand)
    run, U = jp.nuts(model, KEY), jp.potential(model)
    roomy = np.asarray(run.draws["tau"]) > 0.1  # below, float32 rounds the effects away
    expected = U.log_density(U.unconstrain(run.draws))
    assert_allclose(run.stats["lp"][roomy], expected[roomy], atol=2e-3)
    assert set(run.draws) == {"mu", "tau", "theta"} | ({"z"} if by_hand else set())


def test_init_is_in_the_models_own_terms():
    @jp.model
    def twin_peaks(site):
        x = site("x", jp.Normal(site("mu", jp.Normal(0, 1)), site("tau", jp.LogNormal(3, 0.1))))
        site("y", jp.Normal(x**2, 3))

    starts = np.array([30.0, -30, -30, 30])
    run = quietly(
        jp.nuts, jp.condition(twin_peaks(), y=900), KEY, init={"x": starts}, modes="ignore"
    )
    assert_allclose(run.draws["x"].mean(1), starts, atol=0.1)
    assert any("disagree about 'x'" in warning for warning in run.warnings)
    with pytest.raises(ValueError, match="'tau' must lie strictly inside"):
        jp.nuts(posterior(), KEY, init={"tau": 0})


def test_the_evidence_is_data_and_false_leaves_the_model_as_it_stands():
    jp.nuts(posterior(), KEY)
    other_key = jax.random.key(1)  # which compiles, unless an earlier test has made one
    with compilations() as compiled:
        jp.nuts(posterior(ERRORS / 50), other_key)
    assert not compiled
    plain = quietly(jp.nuts, posterior(), KEY, reparameterize=False, thin=1)
    # The funnel always shows in the energy. Whether a transition diverges is a matter of chance.
    assert any("energy fraction" in warning for warning in plain.warnings)
    with pytest.raises(TypeError, match="reparameterize"):
        jp.nuts(posterior(), KEY, reparameterize="auto")


def test_a_model_with_nothing_to_move_runs_the_same_programs():
    @jp.model
    def regression(site, x):
        beta = site("beta", jp.Normal(jnp.zeros(2), 1))
        site("y", jp.Normal(x @ beta, site("noise", jp.HalfNormal())))

    model = jp.condition(regression(np.c_[Y, ERRORS] / 10), y=Y / 10)
    plain = quietly(jp.nuts, model, KEY, reparameterize=False)
    with compilations() as compiled:
        assert_trees_close(quietly(jp.nuts, model, KEY).draws, plain.draws, rtol=0, atol=0)
    assert not compiled


def test_a_location_may_be_nan_in_a_missing_row():
    @jp.model
    def noisy(site, x):
        mean = site("b", jp.Normal()) * x + site("tau", jp.HalfNormal()) * site(
            "z", jp.Normal(), shape=(4,)
        )
        site("y", jp.Normal(mean, 0.5))

    x, y = np.array([1, np.nan, -2, 0.5]), np.array([1.5, np.nan, -1, 2])
    run = jp.nuts(jp.condition(noisy(x), y=jp.missing(y)), KEY)
    x, y = x[[0, 2, 3]], y[[0, 2, 3]]
    expected = moments_of_log_scale(
        stats.halfnorm(), lambda s: np.outer(x, x) + (s**2 + 0.25) * np.eye(3), y
    )
    assert_moments(np.log(run.draws["tau"]), *expected)


def test_hmc_moves_in_the_same_coordinates():
    assert_schools(quietly(jp.hmc, posterior(), KEY, num_steps=6).draws)


def test_files_pickles_and_extend_keep_the_coordinates(tmp_path):
    whole = jp.nuts(posterior(), KEY, checkpoint=tmp_path / "checkpoint")
    short = quietly(jp.nuts, posterior(), KEY, num_draws=130)
    short.save(tmp_path / "run")
    for again in (
        short.extend(870),
        jp.load(tmp_path / "run", posterior()).extend(870),
        pickle.loads(pickle.dumps(short)).extend(870),
        jp.nuts(posterior(), KEY, checkpoint=tmp_path / "checkpoint"),
    ):
        assert_array_equal(again.draws["theta"], whole.draws["theta"])
        assert_array_equal(again.stats["lp"], whole.stats["lp"])
    with pytest.raises(ValueError, match="another reparameterize"):
        jp.nuts(posterior(), KEY, checkpoint=tmp_path / "checkpoint", reparameterize=False)
    with pytest.raises(ValueError, match="not that of"):
        jp.load(tmp_path / "run", posterior(ERRORS + 1))


@pytest.mark.parametrize("in_a_scan", [False, True])
def test_a_random_walk_under_noise(in_a_scan):
    @jp.model
    def level(site):
        scale = site("scale", jp.HalfNormal(1))
        if in_a_scan:
            _, x = site.scan(
                lambda site, x, _: (site("x", jp.Normal(x, scale)),) * 2, 0.0, None, 40
            )
        else:
            x = site("x", jp.GaussianRandomWalk(scale, 40))
        site("y", jp.Normal(x, 1))

    y, times = np.random.default_rng(0).normal(np.linspace(0, 1, 40)), np.arange(1, 41)
    run = quietly(jp.nuts, jp.condition(level(), y=y), KEY)
    covariance = lambda s: s**2 * np.minimum.outer(times, times) + np.eye(40)  # noqa: E731
    assert_moments(
        np.log(run.draws["scale"]), *moments_of_log_scale(stats.halfnorm(), covariance, y)
    )
    assert efficiency(run, run.draws["scale"]) > 10


@pytest.mark.parametrize("noise", [0.3, 0.01])
def test_a_latent_gaussian_process(noise):
    t = np.linspace(0, 5, 12)
    kernel = np.exp(-(np.subtract.outer(t, t) ** 2)) + 1e-3 * np.eye(12)

    @jp.model
    def process(site, kernel, noise):
        scale = site("scale", jp.HalfNormal(1))
        f = site("f", jp.MultivariateNormal(covariance_matrix=scale**2 * kernel))
        site("y", jp.Normal(f, noise))

    y = np.random.default_rng(0).normal(0.3 * np.sin(t), noise)
    run = jp.nuts(jp.condition(process(kernel, noise), y=y), KEY)
    expected = moments_of_log_scale(
        stats.halfnorm(), lambda s: s**2 * kernel + noise**2 * np.eye(12), y
    )
    assert_moments(np.log(run.draws["scale"]), *expected)
    assert efficiency(run, run.draws["scale"]) > 60


def test_simulation_based_calibration_with_groups_of_very_different_sizes():
    errors = np.array([1, 3, 30, 1000, 100_000]) ** -0.5

    @jp.model
    def groups(site):
        mean, spread = site("mean", jp.Normal()), site("spread", jp.HalfNormal())
        site("y", jp.Normal(site("level", jp.Normal(mean, spread), shape=(5,)), errors))

    def ranks(key, truth):
        options = {"num_chains": 1, "num_warmup": 150, "num_draws": 9, "thin": 10}
        options["max_tree_depth"] = 5  # the whole batch waits for its slowest chain
        draws = jp.nuts(jp.condition(groups(), y=truth["y"]), key, **options).draws
        return jnp.concatenate([(draws[name][0] < truth[name]).sum(0).ravel() for name in draws])

    truths = groups().sample(jax.random.key(1), (250,))
    for column in np.asarray(jax.jit(jax.vmap(ranks))(jax.random.split(KEY, 250), truths)).T:
        assert_frequencies(np.bincount(column, minlength=10), np.ones(10))


@pytest.mark.parametrize("turn", [0.0, 0.3, 2.0])
def test_an_angle_is_a_circle(turn, tmp_path):
    @jp.model
    def compass(site):
        site("y", jp.VonMises(site("heading", jp.VonMises(0.0, 0.0)), 8.0))

    y = np.exp(1j * (turn + np.array([2.75, -3.0, 3.0, 2.9, -2.9, 3.1, 2.8, -3.1, 3.05, 2.95])))
    run = jp.nuts(jp.condition(compass(), y=np.angle(y)), KEY)
    # The posterior is the von Mises of the resultant.
    direction, grid = np.angle(y.sum()), np.linspace(-np.pi, np.pi, 1001)
    variance = np.average(grid**2, weights=stats.vonmises.pdf(grid, 8 * abs(y.sum())))
    offsets = np.angle(np.exp(1j * (np.asarray(run.draws["heading"]) - direction)))
    assert_moments(offsets, 0, variance)
    run.save(tmp_path / "run")
    for row in run.summary()["heading"], jp.load(tmp_path / "run").summary()["heading"]:
        assert_allclose([row["mean"], row["sd"]], [direction, variance**0.5], atol=0.015)
    assert not run.warnings


def test_an_angle_without_data_goes_all_the_way_round():
    run = jp.nuts(jp.VonMises(3.0, np.array([0.0, 0.7])), KEY)
    assert_mean(np.cos(run.draws - 3), [0, 0.3302])  # I1(0.7) / I0(0.7)
    assert_mean(np.sin(run.draws - 3), 0)


def test_gamma_effects_that_the_data_hardly_tells_apart():
    counts = np.random.default_rng(0).poisson(2.0, 30)

    @jp.model
    def pumps(site):
        alike = site("alike", jp.Exponential(0.02))
        site("y", jp.Poisson(site("rate", jp.Gamma(alike, alike / 2), shape=counts.shape)))

    run = jp.nuts(jp.condition(pumps(), y=counts), KEY)
    logs = np.linspace(-3, 7, 2000)
    sizes = np.exp(logs)
    summed = stats.nbinom.logpmf(counts[:, None], sizes, sizes / (sizes + 2)).sum(0)
    weights = np.exp(summed + logs - 0.02 * sizes)
    mean = np.average(logs, weights=weights)
    assert_moments(np.log(run.draws["alike"]), mean, np.average((logs - mean) ** 2, None, weights))
    assert not run.warnings
