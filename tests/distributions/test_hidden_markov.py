import itertools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, assert_frequencies, assert_trees_close, quick_jit

Y = np.array([0.3, np.nan, 1.8, 4.1, 2.5])
SEEN = ~np.isnan(Y)
PATHS = np.array(list(itertools.product(range(3), repeat=len(Y))))
LOC = np.array([0.0, 2.0, 4.0])
DENSE = np.array([0.5, 0.3, 0.2]), np.array([[7, 2, 1], [1, 6, 3], [2, 2, 6]]) / 10, LOC
ONE_WAY = np.array([1.0, 0, 0]), np.array([[0.6, 0.4, 0], [0, 0.7, 0.3], [0, 0, 1]]), LOC
both_chains = pytest.mark.parametrize("params", [DENSE, ONE_WAY], ids=["dense", "one way"])


def chain(params, length=5):
    initial, transition, loc = params
    parts = jp.Categorical(probs=initial), jp.Categorical(probs=transition), jp.Normal(loc, 1)
    return jp.HiddenMarkov(*parts, length)


def path_weights(params, seen=SEEN):
    """p(path, y) for every path, as a polynomial in the probabilities."""
    initial, transition, loc = params
    initial, transition = initial / initial.sum(), transition / transition.sum(1, keepdims=True)
    weights = initial[PATHS[:, 0]]
    for t in range(len(Y)):
        weights *= transition[PATHS[:, t - 1], PATHS[:, t]] if t else 1
        weights *= jax.scipy.stats.norm.pdf(Y[t], loc[PATHS[:, t]]) if seen[t] else 1
    return weights


def marginals(weights):
    return jnp.einsum("p,ptk->tk", weights / weights.sum(), np.eye(3)[PATHS])


@both_chains
def test_the_likelihood_matches_brute_force_to_second_order(x64, params):
    def derivatives(f):
        return quick_jit(lambda p: (jax.value_and_grad(f)(p), jax.hessian(f)(p)))(params)

    ours = derivatives(lambda p: chain(p).marginal_log_prob(Y, SEEN))
    assert_trees_close(ours, derivatives(lambda p: jnp.log(path_weights(p).sum())))


@both_chains
def test_the_states_and_the_forecast_match_brute_force(x64, params):
    d, smoothed = chain(params), marginals(path_weights(params))
    filtered = [marginals(path_weights(params, SEEN & (np.arange(5) <= t)))[t] for t in range(5)]
    assert_allclose(d.filter(Y).probs, filtered, rtol=1e-12)
    assert_allclose(d.smooth(Y).probs, smoothed, rtol=1e-12)
    ahead = np.stack([smoothed[-1] @ params[1], smoothed[-1] @ params[1] @ params[1]])
    assert_allclose(d.forecast(Y, 2).log_prob(1.0), np.log(ahead @ stats.norm.pdf(1.0, LOC)))
    slopes = quick_jit(jax.jacrev(lambda p: chain(p).smooth(Y).probs))(params)
    assert_trees_close(slopes, quick_jit(jax.jacfwd(lambda p: marginals(path_weights(p))))(params))


@both_chains
def test_drawn_paths_follow_the_posterior(x64, params):
    paths = np.asarray(chain(params).sample_states(KEY, np.broadcast_to(Y, (20_000, 5))))
    counts = np.bincount(paths @ 3 ** np.arange(5)[::-1], minlength=len(PATHS))
    probs = np.asarray(path_weights(params) / path_weights(params).sum())
    common = probs > 5e-4
    assert not counts[probs == 0].any()
    assert_frequencies(
        [*counts[common], counts[~common].sum()], [*probs[common], probs[~common].sum()]
    )


def test_logits_of_minus_infinity_have_the_gradient_of_their_probabilities(x64):
    def score(logits):
        d = chain(ONE_WAY).replace(transition=jp.Categorical(logits=logits))
        return d.marginal_log_prob(Y, SEEN)

    def brute_force(logits):
        return jnp.log(path_weights((ONE_WAY[0], jnp.exp(logits), LOC)).sum())

    logits = jnp.log(ONE_WAY[1])
    assert_trees_close(jax.value_and_grad(score)(logits), jax.value_and_grad(brute_force)(logits))


def test_a_state_that_underflows_keeps_its_value_and_its_gradient():
    """In float32. For 60 steps the first state is e^-480 times less likely, and then it returns."""
    y = np.float32([0] * 5 + [4] * 60 + [0] * 70 + [4] * 5)

    def exact(leave, back):
        matrix, past = (
            mpmath.matrix([[1 - leave, leave], [back, 1 - back]]),
            mpmath.matrix([[1, 0]]),
        )
        for value in y.tolist():
            past = past * mpmath.diag([mpmath.npdf(value, 0), mpmath.npdf(value, 4)]) * matrix
        return mpmath.log(sum(past))

    def ours(leave, back, y=y):
        matrix = jnp.array([[1 - leave, leave], [back, 1 - back]])
        return chain((np.float32([1, 0]), matrix, np.float32([0, 4])), len(y)).log_prob(y)

    value, slopes = jax.value_and_grad(ours, (0, 1))(0.1, 0.0)
    assert_allclose(value, float(exact(0.1, 0)), rtol=1e-5)
    assert_allclose(slopes[0], float(mpmath.diff(lambda p: exact(p, 0), 0.1)), rtol=1e-3)
    assert 1e20 < slopes[1] < np.inf  # it is e^470

    y = y[:65]  # now the way back has an ordinary slope, from paths that leave again
    with mpmath.workdps(40):
        expected = mpmath.diff(lambda p: exact(0.1, p), 0)
    assert_allclose(jax.grad(ours, 1)(0.1, 0.0, y), float(expected), rtol=1e-4)


def test_a_long_series_is_accurate_in_float32():
    def results(dtype):
        params = jax.tree.map(lambda x: x.astype(dtype), DENSE)
        return jax.value_and_grad(lambda p: chain(p, len(y)).log_prob(y.astype(dtype)))(params)

    y = np.random.default_rng(0).normal(1, 2, 100_000).astype(np.float32)
    with jax.enable_x64():
        expected = jax.device_get(results(float))
    assert_trees_close(results(np.float32), expected, rtol=1e-4, atol=0.1)


def test_vector_emissions_may_lack_single_coordinates(x64):
    loc, covariance = np.array([[0, 0], [2.0, 1.0]]), np.array([[1, 0.6], [0.6, 2]])
    emission = jp.MultivariateNormal(loc, covariance_matrix=covariance)
    d = jp.HiddenMarkov(jp.Categorical(probs=[1, 1]), jp.Categorical(probs=np.eye(2)), emission, 2)
    y = np.array([[0.5, 1.0], [np.nan, -1.0]])
    by_state = [
        stats.multivariate_normal.pdf(y[0], m, covariance) * stats.norm.pdf(-1, m[1], 2**0.5)
        for m in loc
    ]
    assert_allclose(d.marginal_log_prob(y, ~np.isnan(y)), np.log(np.mean(by_state)))
    assert d.sample(KEY, (3,)).shape == (3, 2, 2) and d.forecast(y, 4).mean().shape == (4, 2)


def test_an_impossible_series_has_no_density_and_no_states():
    stay = jp.Categorical(probs=np.eye(2))
    d = jp.HiddenMarkov(jp.Categorical(probs=[1, 1]), stay, stay, 3)
    value, gradient = jax.value_and_grad(lambda d: d.log_prob([0, 1, 0]))(d)
    assert value == -np.inf and all(np.all(leaf == 0) for leaf in jax.tree.leaves(gradient))
    assert np.isnan(d.smooth([0, 1, 0]).probs).all() and np.all(
        d.sample_states(KEY, [0, 1, 0]) == -1
    )
    assert d.smooth([None, 1, None]).probs.tolist() == [[0, 1]] * 3


def test_each_state_may_have_its_own_support():
    d = chain(DENSE, 2).replace(emission=jp.Uniform([0, 1, 2], [1, 2, 4]))
    assert_allclose(d.log_prob([[0.5, 3], [0.5, 5]]), [np.log(0.5 * 0.1 * 0.5), -np.inf], rtol=1e-6)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"initial": [0.5, 0.5]}, "initial must be a jp.Categorical"),
        ({"transition": jp.Categorical(probs=[1, 1, 1])}, "3 x 3 matrix"),
        ({"emission": jp.Normal([0, 1], 1)}, "emission must have a last batch axis of 3"),
        ({"length": 2.5}, "length must be a Python int"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        chain(DENSE).replace(**changes)
