"""`Joint`: a pytree of distributions as one."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, assert_trees_close

PROBS = np.array([[0.2, 0.8], [0.5, 0.5], [0.9, 0.1]])


def policy(loc=1.0):
    aim = jp.Independent(jp.Normal([loc, 0], 2), 1)
    return jp.Joint({"move": jp.Categorical(probs=PROBS), "rest": jp.Joint((aim, jp.Poisson(4)))})


def test_a_joint_scores_batch_by_batch_and_draws_shared_parts_afresh():
    d = policy()
    x, found = jax.jit(lambda d: d.sample_and_log_prob(KEY, (5,)))(d)
    (aim, count), move = x["rest"], x["move"]
    assert d.batch_shape == (3,) and d.event_shape == {"move": (), "rest": ((2,), ())}
    assert aim.shape == (5, 3, 2) and len(np.unique(aim)) == 30 and not d.reparameterized
    right = np.log(PROBS[range(3), move]) + stats.poisson.logpmf(count, 4)
    right += stats.norm.logpdf(aim, [1, 0], 2).sum(-1)
    assert_allclose([found, d.log_prob(x)], [right, right], rtol=1e-5)
    assert_trees_close(d.sample(KEY, (5,)), x, rtol=1e-5)
    assert_allclose(d[1].log_prob(jax.tree.map(lambda v: v[:, 1], x)), right[:, 1], rtol=1e-5)


def test_a_joint_has_the_statistics_and_divergences_of_its_parts():
    d = policy()
    wanted = {"move": np.sqrt(PROBS.prod(-1)), "rest": (np.full((3, 2), 2), np.full(3, 2))}
    assert_trees_close(d.stddev(), wanted, rtol=1e-6)
    entropy = stats.entropy(PROBS, axis=1) + 2 * stats.norm(0, 2).entropy()
    entropy += stats.poisson(4).entropy()
    assert_allclose(d.entropy(), entropy, rtol=1e-5)
    assert_allclose(jp.kl_divergence(d, policy(3.0)), [0.5] * 3, rtol=1e-6)
    assert_allclose(jp.cross_entropy(d, policy(3.0)), entropy + 0.5, rtol=1e-5)


def test_an_expectation_over_a_joint_sums_its_outcomes():
    coins = jp.Joint([jp.Bernoulli(probs=[0.2, 0.5]), jp.Bernoulli(probs=0.4)])
    assert_allclose(jp.expectation(lambda x: x[0] * x[1], coins, KEY), [0.08, 0.2], rtol=1e-6)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: jp.Joint({}), "pytree of distributions"),
        (lambda: jp.Joint({"a": jp.Normal(), "b": 1}), r"parts\['b'\] must be a distribution"),
        (lambda: jp.Joint([jp.Normal([0, 1]), jp.Normal([0, 1, 2])]), "must broadcast"),
        (lambda: jp.Joint([jp.Normal()]).log_prob({"a": 1}), "x must have the structure"),
        (lambda: jp.Independent(jp.Joint((jp.Normal(),)), 0), "distribution over arrays"),
        (lambda: jp.kl_divergence(jp.Joint([jp.Normal()]), jp.Normal()), "one structure"),
    ],
)
def test_bad_joints_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
