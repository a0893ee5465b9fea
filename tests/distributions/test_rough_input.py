"""Distributions under awkward input and invalid parameters, in float32 unless a test says so."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxprob as jp
from tests.helpers import KEY
from tests.rough import INF, NAN, assert_close, cases, refused, right_or_refused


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
    with right_or_refused("shape"):
        assert jp.Normal(jnp.zeros(2), 1.0).sample(KEY, 5).shape == (5, 2)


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


# family, its other arguments, the argument under test, a good value, a bad one, a point to score
INVALID = cases(
    negative_scale=("Normal", {"loc": 0.0}, "scale", 1.0, -1.0, 0.5),
    zero_scale=("Normal", {"loc": 0.0}, "scale", 1.0, 0.0, 0.5),
    nan_rate=("Poisson", {}, "rate", 1.0, NAN, 0),
    negative_rate=("Poisson", {}, "rate", 1.0, -1.0, 0),
    negative_gamma=("Gamma", {"rate": 1.0}, "concentration", 1.0, -0.5, 0.5),
    negative_von_mises=("VonMises", {"loc": 0.0}, "concentration", 1.0, -1.0, 0.5),
    percentage=("Binomial", {"total_count": 3}, "probs", 0.3, 30.0, 3),
    fractional_total=("Binomial", {"probs": 0.5}, "total_count", 3.0, 2.5, 1),
    negative_weight=("Categorical", {}, "probs", [0.5, 0.5], [1.5, -0.5], 0),
    indefinite=(
        "MultivariateNormal",
        {"loc": np.zeros(2)},
        "covariance_matrix",
        [[2.0, 1.0], [1.0, 2.0]],
        [[1.0, 2.0], [2.0, 1.0]],
        np.zeros(2),
    ),
    factor_as_covariance=(
        "MultivariateNormal",
        {"loc": np.zeros(2)},
        "covariance_matrix",
        [[2.0, 1.0], [1.0, 2.0]],
        [[2.0, 0.0], [1.0, 2.0]],
        np.zeros(2),
    ),
)


@pytest.mark.parametrize("family, others, name, good, bad, x", INVALID)
def test_concrete_invalid_parameters_raise(family, others, name, good, bad, x):
    with pytest.raises(ValueError, match=name):
        getattr(jp, family)(**others, **{name: np.array([good, bad])})


@pytest.mark.parametrize("family, others, name, good, bad, x", INVALID)
def test_traced_invalid_parameters_give_nan_and_spare_the_rest(family, others, name, good, bad, x):
    def score(value):
        return getattr(jp, family)(**others, **{name: value}).log_prob(x)

    for transform in jax.jit, jax.vmap:
        result = transform(score)(jnp.array([good, bad]))
        assert np.isfinite(result[0]) and np.isnan(result[1]), result


@pytest.mark.parametrize(
    "family, others, name",
    cases(
        Poisson=("Poisson", {}, "rate"),
        Gamma_concentration=("Gamma", {"rate": 1.0}, "concentration"),
        Gamma_rate=("Gamma", {"concentration": 2.0}, "rate"),
        Binomial_probs=("Binomial", {"total_count": 100}, "probs"),
        Binomial_total=("Binomial", {"probs": 0.3}, "total_count"),
        VonMises=("VonMises", {"loc": 0.0}, "concentration"),
    ),
)
def test_sampling_with_traced_invalid_parameters_returns(family, others, name):
    """A rejection loop that never accepts would end the test run, with a traceback."""
    draw = jax.jit(lambda value: getattr(jp, family)(**others, **{name: value}).sample(KEY, (8,)))
    for extreme in 0.0, 1e-30, 1e30, INF:  # these need only return
        assert draw(extreme).block_until_ready().shape == (8,)
    draws = np.array([draw(-1.0), draw(NAN)])
    if draws.dtype.kind == "f":
        assert np.isnan(draws).all(), draws
    else:  # an integer cannot be NaN, but it must not pass for a count
        assert (draws < 0).all(), draws


@pytest.mark.parametrize(
    "make",
    cases(
        Normal=(lambda: jp.Normal(0.0, 1.0),),
        Uniform=(lambda: jp.Uniform(0.0, 1.0),),
        Gamma=(lambda: jp.Gamma(2.0, 1.0),),
        Poisson=(lambda: jp.Poisson(2.0),),
    ),
)
def test_nan_in_gives_nan_out(make):
    assert np.isnan(make().log_prob(NAN))
    assert np.isnan(jax.jit(lambda x: make().log_prob(x))(NAN))
