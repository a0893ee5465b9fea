import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprob as jp
from jaxprob.sampling.adaptation.metric_shape import MetricShape
from tests.helpers import KEY, assert_frequencies, assert_moments


def spiked(size, widths):
    """A Gaussian that is round but for a few oblique directions, and those directions."""
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(size, len(widths))))[0]
    gains = np.float32(np.array(widths) ** -2.0 - 1)
    return lambda x: -(x @ x + gains @ (x @ np.float32(basis)) ** 2) / 2, basis


@pytest.mark.parametrize(("size", "metric"), [(60, "auto"), (400, "auto"), (400, "low_rank")])
def test_a_few_narrow_directions_cost_few_steps(size, metric):
    widths = np.array([0.01, 0.03, 0.1])
    target, basis = spiked(size, widths)
    run = jp.nuts(target, KEY, init=np.ones(size, np.float32), metric=metric, num_draws=500)
    assert_moments(np.asarray(run.draws) @ basis, 0, widths**2)
    assert_moments(run.draws[..., :5], 0, 1 + (basis[:5] ** 2) @ (widths**2 - 1))
    assert run.stats["n_steps"].mean() < 32  # a diagonal metric needs over 100
    assert 3 <= run._state.chains.metric.low_rank.rank.max() <= 64


def test_auto_keeps_no_direction_of_a_round_target():
    run = jp.nuts(jp.Logistic(np.zeros(200)), KEY)
    assert not run._state.chains.metric.low_rank.rank.any()


def test_auto_makes_room_for_all_directions_only_beside_a_costly_gradient():
    assert (
        MetricShape.choose("auto", 300, 1e7).max_rank
        >= 300
        > 2 * MetricShape.choose("auto", 300, 1e3).max_rank
    )
    assert not MetricShape.choose("auto", 10_000, 1e12).learns_matrices


@pytest.mark.parametrize("metric", ["diagonal", "low_rank", "dense"])
def test_simulation_based_calibration(metric):
    """Where the truth falls among the draws is uniform, over data sets from the prior."""

    @jp.model
    def groups(site):
        mean, spread = site("mean", jp.Normal()), site("spread", jp.HalfNormal())
        site("y", jp.Normal(mean + spread * site("z", jp.Normal(), shape=(3,)), 0.7))

    def ranks(key, truth):
        posterior = jp.condition(groups(), y=truth["y"])
        options = {"num_chains": 1, "num_warmup": 150, "num_draws": 9, "thin": 10}
        draws = jp.nuts(posterior, key, metric=metric, reparameterize=False, **options).draws
        below = [(draws[name][0] < truth[name]).sum(0).ravel() for name in draws]
        joint = posterior.log_prob(draws) < groups().log_prob(truth)
        return jnp.concatenate([*below, joint.sum(1)])

    truths = groups().sample(jax.random.key(1), (500,))
    for column in np.asarray(jax.jit(jax.vmap(ranks))(jax.random.split(KEY, 500), truths)).T:
        assert_frequencies(np.bincount(column, minlength=10), np.ones(10))


def test_in_a_batch_no_chain_waits_for_the_deeper_tree_of_another():
    calls = []

    @jax.custom_vjp
    def bowl(x):
        return -jnp.sum((x / jnp.array([1, 30])) ** 2) / 2

    def backward(x, cotangent):
        jax.debug.callback(lambda _: calls.append(None), x[0])
        return (-x / jnp.array([1, 900]) * cotangent,)

    bowl.defvjp(lambda x: (bowl(x), x), backward)

    def sample(key):
        return jp.nuts(bowl, key, init=jnp.ones(2), num_chains=1, num_warmup=0, num_draws=30)

    steps = np.asarray(jax.vmap(sample)(jax.random.split(KEY, 8)).stats["n_steps"][:, 0])
    jax.effects_barrier()
    probes = 64 + 100  # for the start, and for the check of the gradient
    assert len(calls) / 8 - probes <= steps.sum(1).max() < 0.7 * steps.max(0).sum()
