"""Integers, lists, half precision and keys as arguments."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxprob as jp
from tests.helpers import KEY
from tests.rough import assert_close, cases, refused


@pytest.mark.parametrize(
    "make, x, expected",
    cases(
        ints=(lambda: jp.Gamma(2, 3), 1, stats.gamma.logpdf(1, 2, scale=1 / 3)),
        list_value=(lambda: jp.Normal(0, 1), [1, 2], stats.norm.logpdf([1, 2])),
        list_parameters=(
            lambda: jp.Normal([0, 1], [1, 2]),
            1,
            stats.norm.logpdf(1, [0, 1], [1, 2]),
        ),
        nested_list=(
            lambda: jp.MultivariateNormal([0, 0], covariance_matrix=[[2, 1], [1, 2]]),
            [1, 0],
            stats.multivariate_normal.logpdf([1, 0], cov=[[2, 1], [1, 2]]),
        ),
        integer_weights=(lambda: jp.Categorical(probs=np.array([1, 1, 2])), 2, np.log(0.5)),
    ),
)
def test_ints_and_lists_stand_for_float_arrays(make, x, expected):
    result = make().log_prob(x)
    assert result.dtype == jnp.float32
    assert_close(result, expected)


@pytest.mark.parametrize(
    "make, x, expected",
    cases(
        bool=(
            lambda: jp.Bernoulli(logits=1.0),
            np.array([True, False]),
            stats.bernoulli.logpmf([1, 0], special.expit(1)),
        ),
        uint8_plus_one=(
            lambda: jp.Poisson(250.0),
            np.uint8([255]),
            stats.poisson.logpmf([255], 250),
        ),
        uint8_total=(
            lambda: jp.Binomial(np.uint8([255]), probs=0.5),
            np.uint8([130]),
            stats.binom.logpmf([130], 255, 0.5),
        ),
        uint8_difference=(
            lambda: jp.Normal(np.uint8([200]), 50.0),
            np.uint8([100]),
            stats.norm.logpdf([100], 200, 50),
        ),
        int8_width=(lambda: jp.Uniform(np.int8([-100]), np.int8([100])), 0.0, np.log([1 / 200])),
        int64_timestamp=(
            lambda: jp.Normal(1.7e12, 1e10),
            np.int64([1_710_000_000_000]),
            stats.norm.logpdf([1.71e12], 1.7e12, 1e10),
        ),
    ),
)
def test_integer_arrays_do_not_wrap_around(make, x, expected):
    assert_close(make().log_prob(x), expected, tol=1e-3)


def test_numpy_float64_works_with_x64_off():
    x = np.linspace(0.5, 3.0, 4)
    d = jp.Gamma(np.float64(2.0), np.full(4, 3.0))
    assert d.log_prob(x).dtype == d.sample(KEY).dtype == d.mean().dtype == jnp.float32
    assert_close(d.log_prob(x), stats.gamma.logpdf(x, 2, scale=1 / 3))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("family", ["Normal", "Gamma"])
def test_python_scalars_do_not_widen(family, dtype):
    with jax.enable_x64(True):
        d = getattr(jp, family)(jnp.ones(2, dtype), 2.0)
        results = d.log_prob(0.5), d.sample(KEY), d.mean()
        assert [str(result.dtype) for result in results] == [dtype] * 3


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_logits_score_correctly(dtype):
    logits = jnp.zeros(70_000, dtype)  # more classes than the largest float16
    result = jp.Categorical(logits=logits).log_prob(69_999)
    assert_close(result, -np.log(70_000), tol=float(jnp.finfo(dtype).eps))
    assert result.dtype == dtype


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("family", ["Bernoulli", "Categorical"])
def test_half_precision_logits_draw_rare_events_at_their_rate(family, dtype):
    """Uniform noise drawn in half precision is too coarse for a probability of 1 in 8,000."""
    n, logits = 1_000_000, -9.0 if family == "Bernoulli" else [0.0, -9.0]
    draws = getattr(jp, family)(logits=jnp.asarray(logits, dtype)).sample(KEY, (n,))
    expected = n * special.expit(-9.0)
    assert abs(np.count_nonzero(draws) - expected) < 5 * np.sqrt(expected)


@pytest.mark.parametrize("not_a_key", [0, None, (2, 3)], ids=["seed", "none", "shape"])
def test_something_else_in_place_of_the_key_is_refused(not_a_key):
    with refused("key"):
        jp.Normal(0.0, 1.0).sample(not_a_key)


def test_an_int_in_place_of_a_shape():
    assert jp.Normal(jnp.zeros(2), 1.0).sample(KEY, 5).shape == (5, 2)
