import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from jaxprob.mcmc._noise import Noise, uniform
from jaxprob.mcmc._nuts import _merge
from tests.helpers import KEY, assert_follows, assert_frequencies


@pytest.mark.parametrize(
    "options",
    [
        {"step_size": 0.15},
        {"step_size": 1.1},
        {"step_size": 0.3, "max_tree_depth": 2},
        {"step_size": 0.6, "inverse_mass_matrix": [[1, 0.7], [0.7, 2]]},
        {"step_size": 0.8, "num_steps": 4, "inverse_mass_matrix": [0.5, 1.5]},
    ],
    ids=str,
)
def test_exact_draws_stay_exact(options):
    """A skewed target, with steps long enough for a wrong weight or stopping rule to show."""
    U, count = jp.potential(jp.Gamma([0.8, 3], 1)), 100_000
    start = np.log(np.random.default_rng(0).gamma([0.8, 3], size=(count, 2)))

    def chain(position, key):
        state = jp.mcmc.init(U, position, **options)
        return jax.lax.scan(jp.mcmc.step, state, jax.random.split(key, 4))[0].position

    end = jax.jit(lambda *xs: jax.lax.map(lambda x: chain(*x), xs))(
        start, jax.random.split(KEY, count)
    )
    assert np.corrcoef(start[:, 1], end[:, 1])[0, 1] < 0.7
    assert_follows(end[:, 0], stats.loggamma(0.8).cdf)
    assert_follows(end[:, 1], stats.loggamma(3).cdf)


def test_adaptive_steps_keep_exact_draws_exact():
    """Steps so long that most are split, on a target whose curvature varies a hundredfold."""
    U = jp.potential(jp.Gamma(0.8, 1))
    start = np.log(np.random.default_rng(0).gamma(0.8, size=100_000))

    def chain(inputs):
        state = jp.mcmc.init(U, inputs[0], step_size=2.5, adaptive_steps=True)
        state, info = jax.lax.scan(jp.mcmc.step, state, jax.random.split(inputs[1], 4))
        return state.position, info.n_steps > 2**info.tree_depth

    end, split = jax.jit(jax.lax.map, static_argnums=0)(
        chain, (start, jax.random.split(KEY, 10**5))
    )
    assert split.mean() > 0.3 and np.corrcoef(start, end)[0, 1] < 0.5
    assert_follows(end, stats.loggamma(0.8).cdf)


def has_turn(momenta):
    """The textbook recursion, on a trajectory whose length is a power of two."""
    if len(momenta) == 1:
        return False
    half = len(momenta) // 2
    stretches = momenta, momenta[: half + 1], momenta[half - 1 :]
    here = any(min(s[0] @ s.sum(0), s[-1] @ s.sum(0)) <= 0 for s in stretches)
    return here or has_turn(momenta[:half]) or has_turn(momenta[half:])


def test_the_counter_finds_the_same_turns_as_the_recursion():
    merge, random, outcomes = jax.jit(_merge), np.random.default_rng(0), []
    for _ in range(200):
        momenta = np.float32(1 + np.cumsum(random.normal(0, 0.5, (16, 2)), 0))
        spans, found = np.tile(momenta[0], (5, 3, 1)), False
        for index in range(1, 16):
            spans, turned, _ = merge(spans, momenta[index], momenta[0], index, False)
            found |= bool(turned)
        assert found == has_turn(momenta)
        outcomes.append(found)
    assert 0.2 < np.mean(outcomes) < 0.8


def test_neighbouring_coin_flips_are_independent():
    noise = Noise.draw(KEY, (100_000, 1), 1, np.dtype("float32"))
    cells = (np.asarray(uniform(noise.seed, np.arange(7), np.float32)) * 8).astype(int)
    for first in range(5):
        triple = cells[:, first : first + 3] @ [64, 8, 1]
        assert_frequencies(np.bincount(triple, minlength=512), np.ones(512))


def test_a_state_shows_its_point_and_is_the_same_eagerly_and_compiled():
    def log_density(p):
        return -jnp.sum(p["b"] ** 2) / 2 - p["a"][0] ** 2

    state = jp.mcmc.init(log_density, {"a": (1.0,), "b": [1, 2]}, step_size=0.3)
    assert state.log_density == -3.5 and state.gradient["a"] == (-2,)
    moved, info = jp.mcmc.step(state, KEY)
    assert_allclose(moved.log_density, log_density(moved.position), rtol=1e-6)
    assert_allclose(
        jax.jit(jp.mcmc.step)(state, KEY)[0].position["b"], moved.position["b"], rtol=1e-5
    )
    assert 2 ** (info.tree_depth - 1) <= info.n_steps < 2**info.tree_depth
    stuck, info = jp.mcmc.step(state.replace(step_size=1e4), KEY)
    assert info.diverging and stuck.log_density == state.log_density


@pytest.mark.parametrize(
    "position, options, message",
    [
        (1.0, {"step_size": -1}, "step_size must be positive"),
        (
            1.0,
            {"step_size": 1, "inverse_mass_matrix": [1, 1]},
            "inverse_mass_matrix must have shape",
        ),
        (1.0, {"step_size": 1, "inverse_mass_matrix": [0]}, "inverse_mass_matrix must be positive"),
        (-1.0, {"step_size": 1}, "log density.*nan"),
    ],
)
def test_bad_input_is_named(position, options, message):
    with pytest.raises(ValueError, match=message):
        jp.mcmc.init(jnp.log, position, **options)
