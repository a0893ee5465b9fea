import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, assert_moments, assert_trees_close, quick_jit

NILE = np.array(sm.datasets.nile.load_pandas().data["volume"], float)
NILE[20:40] = NILE[60:80] = np.nan


def local_level(error, drift):
    noises = jp.Normal(0, drift**0.5), jp.Normal(0, error**0.5)
    return jp.LinearGaussianSSM(jp.Normal(1000, 1000), 1, noises[0], 1, noises[1], len(NILE))


def reference(y, mean, variance, **components):
    model = sm.tsa.UnobservedComponents(y, loglikelihood_burn=0, **components)
    model.ssm.initialize_known(np.full(model.k_states, mean), variance * np.eye(model.k_states))
    model.ssm.tolerance = 0  # or it stops updating a covariance that has nearly converged
    return model


def test_the_nile_with_two_long_gaps_matches_statsmodels(x64):
    d = local_level(15099.0, 1469.1)
    theirs = reference(NILE, 1000.0, 1e6, level="llevel").smooth([15099.0, 1469.1])
    assert_allclose(d.marginal_log_prob(NILE, ~np.isnan(NILE)), theirs.llf_obs.sum(), rtol=1e-12)
    assert_allclose(d.filter(NILE).mean(), theirs.filtered_state.T, rtol=1e-11)
    assert_allclose(d.filter(NILE).covariance_matrix, theirs.filtered_state_cov.T, rtol=1e-11)
    assert_allclose(d.smooth(NILE).mean(), theirs.smoothed_state.T, rtol=1e-11)
    assert_allclose(d.smooth(NILE).covariance_matrix, theirs.smoothed_state_cov.T, rtol=1e-9)
    ahead = theirs.get_forecast(10)
    assert_allclose(d.forecast(NILE, 10).mean(), ahead.predicted_mean, rtol=1e-11)
    assert_allclose(d.forecast(NILE, 10).variance(), ahead.var_pred_mean, rtol=1e-11)


def test_nuts_recovers_both_variances_of_the_nile():
    @jp.model
    def river(site):
        error, drift = (site(name, jp.LogNormal(8, 2)) for name in ("error", "drift"))
        site("flow", local_level(error, drift))

    run = jp.nuts(jp.condition(river(), flow=jp.missing(NILE)), KEY)
    model = reference(NILE, 1000.0, 1e6, level="llevel")
    grid = np.stack(np.meshgrid(np.linspace(8.6, 11, 30), np.linspace(1, 11, 40)), -1).reshape(
        -1, 2
    )
    logs = [model.loglikeobs(np.exp(point)).sum() for point in grid]
    weights = np.exp(logs - np.max(logs)) * stats.norm.pdf(grid, 8, 2).prod(1)
    mean = np.average(grid, 0, weights)
    draws = np.log(np.stack([run.draws["error"], run.draws["drift"]], -1))
    assert_moments(draws, mean, np.average((grid - mean) ** 2, 0, weights))
    assert not run.warnings


def differences(f, x):
    return [(f(x + step) - f(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))]


def arma(params, length):
    phi, theta, variance = params
    shared = jnp.array(
        [[(1 + theta**2 + 2 * phi * theta) / (1 - phi**2), theta], [theta, theta**2]]
    )
    # The second state's variance is theta^2. A tiny addition keeps it valid at theta = 0.
    initial = jp.MultivariateNormal(covariance_matrix=variance * shared + 1e-14 * jnp.eye(2))
    noise = jp.Normal(0, variance**0.5)
    return jp.LinearGaussianSSM(
        initial, [[phi, 1], [0, 0]], noise, [1, 0], None, length, [1, theta]
    )


@pytest.mark.parametrize("theta", [0.4, 0.0])
def test_arma_matches_statsmodels_with_its_gradient(x64, theta):
    y, params = np.random.default_rng(0).normal(size=300), np.array([0.7, theta, 1.3])
    y[[0, 50, 51, 299]] = np.nan
    theirs = sm.tsa.SARIMAX(y, order=(1, 0, 1), tolerance=0)
    ours = quick_jit(jax.value_and_grad(lambda p: arma(p, 300).marginal_log_prob(y, ~np.isnan(y))))
    assert_allclose(ours(params)[0], theirs.loglike(params), rtol=1e-11)
    assert_allclose(ours(params)[1], differences(theirs.loglike, params), rtol=1e-6)


def trend_and_seasons(variances, length, vague=1e4):
    move = np.zeros((5, 5))
    move[:2, :2], move[2, 2:], move[3:, 2:4] = [[1, 1], [0, 1]], -1, np.eye(2)
    noise, error = jp.Normal(0, variances[1:] ** 0.5), jp.Normal(0, variances[0] ** 0.5)
    initial, view = jp.Normal(0, vague**0.5), [1, 0, 1, 0, 0]
    return jp.LinearGaussianSSM(
        initial, move.tolist(), noise, view, error, length, np.eye(5, 3).tolist()
    )


QUARTERS = 0.3 * np.arange(60) + np.tile([2, -1, 0, -1], 15) + np.sin(np.arange(60) ** 2) / 10
QUARTERS[[2, 30, 31]] = np.nan


def test_a_trend_with_seasons_matches_statsmodels_with_its_gradient(x64):
    y, params = QUARTERS, np.array([0.5, 0.2, 0.05, 0.1])
    theirs = reference(y, 0.0, 100.0, level="lltrend", seasonal=4)
    value, gradient = jax.value_and_grad(
        lambda p: trend_and_seasons(p, 60, 100.0).marginal_log_prob(y, ~np.isnan(y))
    )(params)
    assert_allclose(value, theirs.loglikeobs(params).sum(), rtol=1e-11)
    assert_allclose(gradient, differences(lambda p: theirs.loglikeobs(p).sum(), params), rtol=1e-6)
    states = trend_and_seasons(params, 60, 100.0).smooth(y)
    assert_allclose(states.mean(), theirs.smooth(params).smoothed_state.T, atol=1e-9)
    assert_allclose(states.covariance_matrix, theirs.smooth(params).smoothed_state_cov.T, atol=1e-8)


def test_a_vague_prior_costs_float32_few_digits():
    """The prior's variance is 1e8 times the noise's, so a covariance filter would keep none."""

    def results(variances):
        def score(variances):
            return trend_and_seasons(variances, 60, 1e6).marginal_log_prob(y, ~np.isnan(y))

        y = QUARTERS.astype(variances.dtype)
        states = trend_and_seasons(variances, 60, 1e6).smooth(y)
        return *jax.value_and_grad(score)(variances), states.mean(), states.variance()

    variances = np.array([1e-2, 1e-3, 1e-4, 1e-3])
    with jax.enable_x64():
        expected = jax.device_get(quick_jit(results)(variances))
    found = quick_jit(results)(variances.astype(np.float32))
    for a, b, atol in zip(found, expected, [0, 0, 2e-3, 0], strict=True):
        assert_allclose(a, b, rtol=1e-2, atol=atol)


def test_the_filter_stays_positive_definite_in_float32_over_100_000_steps():
    def tracker():
        noises = jp.Normal(0, 1e-4), jp.Normal(0, 1e-2)
        move = [[1, 1], [0, 1]]
        return jp.LinearGaussianSSM(
            jp.Normal(0, 1e3), move, noises[0], [1, 0], noises[1], 10**5, [0, 1]
        )

    y = np.float32(np.sin(np.arange(10**5) / 300) + np.random.default_rng(0).normal(0, 0.01, 10**5))
    covariances = np.asarray(tracker().filter(y).covariance_matrix, float)
    assert np.linalg.eigvalsh(covariances).min() > 0
    single = tracker().log_prob(y)
    with jax.enable_x64():
        assert_allclose(single, tracker().log_prob(y.astype(float)), rtol=1e-5)


LENGTH, rng = 4, np.random.default_rng(1)
PARTS = {
    "start": rng.normal(size=3),
    "spread": np.tril(rng.normal(size=(3, 3)), -1) + np.eye(3),
    "move": rng.normal(size=(3, 3)) * [[1], [1], [0]],  # the third state is 0 after the first step
    "shock": np.array([[1.0], [0.5], [0.0]]),
    "drift": np.array([0.3]),
    "view": rng.normal(size=(2, 3)),
    "bias": rng.normal(size=2),
    "blur": np.array([[0.7, 0.0], [0.4, 0.5]]),
}
Y = np.array([[0.5, np.nan], [np.nan, np.nan], [1.0, -2.0], [np.nan, 0.3]])


def general(p):
    return jp.LinearGaussianSSM(
        jp.MultivariateNormal(p["start"], scale_tril=jnp.tril(p["spread"])),
        p["move"],
        jp.Normal(p["drift"], 0.8),
        p["view"],
        jp.MultivariateNormal(p["bias"], scale_tril=jnp.tril(p["blur"])),
        LENGTH,
        p["shock"],
    )


def dense(p):
    """The log likelihood, and the moments of all the states and the next y, from one Gaussian."""

    def simulate(white):
        x, states, ys = p["start"] + jnp.tril(p["spread"]) @ white[:3], [], []
        for noise in white[3:].reshape(LENGTH + 1, 3):
            states.append(x)
            ys.append(p["view"] @ x + p["bias"] + jnp.tril(p["blur"]) @ noise[:2])
            x = p["move"] @ x + p["shock"] @ (p["drift"] + 0.8 * noise[2:])
        seen = jnp.stack(ys[:-1])[~np.isnan(Y)]
        return seen, jnp.concatenate([*states[:-1], ys[-1]])

    white = jnp.zeros(3 * LENGTH + 6)
    (expected, mean), (a, b) = simulate(white), jax.jacfwd(simulate)(white)
    gain, y = jnp.linalg.solve(a @ a.T, a @ b.T).T, Y[~np.isnan(Y)]
    score = jax.scipy.stats.multivariate_normal.logpdf(y, expected, a @ a.T)
    return score, mean + gain @ (y - expected), b @ b.T - gain @ a @ b.T


def test_gaps_in_single_coordinates_match_one_dense_gaussian_to_second_order(x64):
    def ours(p):
        d = general(p)
        states, ahead = d.smooth(Y), d.forecast(Y, 1)
        return (
            d.marginal_log_prob(Y, ~np.isnan(Y)),
            jnp.append(states.mean(), ahead.mean()),
            jnp.append(states.variance(), ahead.variance()),
        )

    def theirs(p):
        score, mean, covariance = dense(p)
        return score, mean, jnp.diag(covariance)

    def derivatives(f):
        def total(p):
            return sum(jnp.sin(x).sum() for x in f(p))

        direction = jax.tree.map(np.cos, PARTS)
        return quick_jit(lambda p: (f(p), jax.jvp(jax.grad(total), (p,), (direction,))))(PARTS)

    assert_trees_close(derivatives(ours), derivatives(theirs), rtol=1e-8, atol=1e-9)


def test_drawn_paths_have_the_joint_moments_of_the_posterior(x64):
    _, mean, covariance = jax.device_get(quick_jit(dense)(PARTS))
    paths = general(PARTS).sample_states(KEY, np.broadcast_to(Y, (40_000, *Y.shape)))
    paths, covariance = np.asarray(paths).reshape(40_000, -1), covariance[:-2, :-2]
    sizes = np.sqrt(np.diag(covariance).clip(1e-20))
    assert np.all(abs(paths.mean(0) - mean[:-2]) < 5 * sizes / 200)
    assert np.all(abs(np.cov(paths.T) - covariance) < 7 * np.outer(sizes, sizes) / 200 + 1e-14)


def test_a_singular_state_has_moments_and_draws(x64):
    states = general(PARTS).filter(Y)
    assert states.batch_shape == (LENGTH,) and states.event_shape == (3,)
    draws = np.asarray(states.sample(KEY, (20_000,)))[:, -1]
    assert np.all(draws[:, 2] == 0)
    assert_allclose(np.cov(draws.T), states.covariance_matrix[-1], rtol=0.1, atol=1e-3)
    assert np.isfinite(states.log_prob(states.mean())).tolist() == [True, False, False, False]


def test_batches_of_models_and_of_series_broadcast():
    def walk(scale):
        return jp.LinearGaussianSSM(jp.Normal(0, 1), 1, jp.Normal(0, scale), 1, jp.Normal(0, 1), 4)

    y = np.float32([[[1, 2, np.nan, 0]], [[np.nan, 1, 1, 3]], [[0, 0, 1, 1]]])
    d = walk(np.float32([[0.5], [2.0]]))
    assert d.batch_shape == (2,) and d.smooth(y).batch_shape == (3, 2, 4)
    assert d.forecast(y, 5).batch_shape == (3, 2, 5) and d.sample_states(KEY, y).shape == (
        3,
        2,
        4,
        1,
    )
    assert_allclose(d.smooth(y).mean()[1, 1], walk(2.0).smooth(y[1, 0]).mean(), rtol=1e-5)
    assert_allclose(jax.vmap(walk)(jnp.array([0.5, 2.0])).log_prob(y[2]), d.log_prob(y[2]))
    spoilt = quick_jit(lambda scale: walk(scale).smooth(y[0]).mean())(np.float32([[-1], [2]]))
    assert np.isnan(spoilt[0]).all() and np.isfinite(spoilt[1]).all()


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"transition_matrix": np.eye(2)}, r"transition_matrix has shape \(2, 2\)"),
        ({"noise_matrix": np.eye(2)}, "noise_matrix.*3 rows"),
        ({"transition_noise": jp.Normal([0, 0], 1)}, r"transition_noise draws.*\(2,\)"),
        ({"initial": jp.Cauchy(0, 1)}, "initial must be a Normal"),
        ({"observation_matrix": np.full((2, 3), np.nan)}, "observation_matrix must be"),
        ({"transition_matrix": None}, "transition_matrix must be"),
        ({"length": 0}, "length must be at least 1"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        general(PARTS).replace(**changes)


def test_a_series_of_another_length_is_refused():
    with pytest.raises(ValueError, match=r"y has shape \(3, 2\).*\(4, 2\)"):
        general(PARTS).filter(Y[:3])
