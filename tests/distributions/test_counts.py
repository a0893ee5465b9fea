"""What passes for a count, and large counts in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY
from tests.rough import INF, assert_close, cases

COUNTS = cases(
    Poisson=(lambda p: jp.Poisson(10 * p), stats.poisson.logpmf(1, 3)),
    Binomial=(lambda p: jp.Binomial(10.0, probs=p), stats.binom.logpmf(1, 10, 0.3)),
    Bernoulli=(lambda p: jp.Bernoulli(probs=p), np.log(0.3)),
    Categorical=(lambda p: jp.Categorical(probs=jnp.array([1 - p, p])), np.log(0.3)),
)


@pytest.mark.parametrize("make, expected", COUNTS)
def test_whole_floats_are_counts(make, expected):
    assert_close(make(0.3).log_prob(1.0), expected)


@pytest.mark.parametrize("make, _", COUNTS)
def test_fractions_and_negative_counts_are_outside_the_support(make, _):
    score = jax.value_and_grad(lambda p, x: make(p).log_prob(x))
    for x in -1, 0.5:
        assert tuple(map(float, score(0.3, x))) == (-INF, 0.0)
        assert tuple(map(float, jax.jit(score)(0.3, x))) == (-INF, 0.0)


LARGE_COUNTS = cases(
    Poisson=(lambda: jp.Poisson(2.0**25), stats.poisson(2**25)),
    Binomial=(lambda: jp.Binomial(2**26, probs=0.5), stats.binom(2**26, 0.5)),
)


@pytest.mark.parametrize("make, reference", LARGE_COUNTS)
def test_large_counts_score_correctly(make, reference):
    x = 2**25 + np.array([0, 4096])  # exact in float32, although x + 1 is not
    assert_close(make().log_prob(x), reference.logpmf(x), tol=1e-2)


@pytest.mark.parametrize("make, reference", LARGE_COUNTS)
def test_large_counts_are_drawn_with_the_right_spread(make, reference):
    z = (np.asarray(make().sample(KEY, (20_000,)), float) - reference.mean()) / reference.std()
    assert abs(z.mean()) < 0.04 and abs(z.std() - 1) < 0.03, (z.mean(), z.std())


@pytest.mark.parametrize("half", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("count", [2049, [2049], jnp.array([2049])], ids=["int", "list", "array"])
def test_a_count_keeps_its_digits_beside_half_precision(half, count):
    logit, one = jnp.array([9], half), jnp.ones(1, half)
    for d, x, exact in [
        (
            jp.Binomial(count, logits=logit),
            2049,
            stats.binom(2049, 1 / (1 + np.exp(-9))).logpmf(2049),
        ),
        (jp.BetaBinomial(one, one, count), 2049, -np.log(2050)),
        (jp.Multinomial(count, probs=jnp.array([1, 0], half)), [2049, 0], 0),
    ]:
        found = d.log_prob(x)
        assert found.dtype == half
        np.testing.assert_allclose(np.asarray(found, float), exact, rtol=0.01, atol=1e-3)
