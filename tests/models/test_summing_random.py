"""Random programs against brute force: each is summed rightly, or refused."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from jaxprob.models.enumeration import outcomes, search
from jaxprob.targets.target import Target
from tests.models.random_programs import BruteForce, random_posterior

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.slow]
DRAWS = 4000


@pytest.fixture(autouse=True)
def few_joint_outcomes(monkeypatch):
    """What brute force can check would otherwise always be within the limit."""
    monkeypatch.setattr(outcomes, "MOST_JOINT", 9)
    monkeypatch.setattr(search, "MOST_JOINT", 9)


def test_random_programs_are_right_or_refused():
    summed = []

    @settings(max_examples=16)
    @given(st.integers(0, 10_000))
    def run(seed):
        summed.append(check(seed))

    run()
    assert len(summed) / 2 < sum(summed) < len(summed)


def check(seed):
    """Whether it was summed."""
    posterior = random_posterior(seed)
    try:
        target = Target.of(posterior, check_indices=False)
    except ValueError as error:
        assert "random_programs.py:" in str(error) and "'z" in str(error)
        return False
    sites = posterior._outline().of_kind("unknown")
    counts = {n: x.fixed_support.high + 1 for n, x in sites.items() if x.is_discrete}
    brute, theta = BruteForce.of(posterior, counts), np.random.default_rng(seed).normal(size=3)

    @jax.jit
    def both(target, theta):
        z, keys = {"theta": theta}, jax.random.split(jax.random.key(seed), DRAWS)
        at_mode = posterior.log_prob(target.drawn_at(z, None).constrain(z))
        draws = jax.vmap(lambda key: target.drawn_at(z, key).discrete)(keys)
        return target.value_and_grad(theta), at_mode, draws, brute.each(theta)

    (total, gradient), at_mode, draws, (log_joint, slopes) = jax.device_get(both(target, theta))
    probs, is_possible = special.softmax(log_joint), log_joint > -np.inf
    np.testing.assert_allclose(total, special.logsumexp(log_joint), 1e-9)
    np.testing.assert_allclose(gradient, probs[is_possible] @ slopes[is_possible], 1e-9, 1e-9)
    np.testing.assert_allclose(at_mode, log_joint.max(), 1e-9)
    assert_same_distribution(draws, brute.outcomes, probs)
    return True


def assert_same_distribution(draws, outcomes, probs):
    """Of the whole joint outcome, so that a dependence that is lost shows."""

    def rows(values):
        return np.hstack([values[name].reshape(len(values[name]), -1) for name in outcomes])

    numbers = {tuple(row): number for number, row in enumerate(rows(outcomes))}
    counts = np.bincount([numbers[tuple(row)] for row in rows(draws)], minlength=len(probs))
    assert not counts[probs == 0].any()
    is_rare, size = probs * counts.sum() < 10, counts.sum()
    observed, expected = (np.append(x[~is_rare], x[is_rare].sum()) for x in (counts, probs * size))
    statistic = ((observed - expected) ** 2 / np.maximum(expected, 10)).sum()
    assert stats.chi2.sf(statistic, len(observed)) > 1e-5
