"""Invalid parameters raise if they are concrete, and give NaN if they are traced."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprob as jp
from tests.helpers import KEY
from tests.rough import INF, NAN, cases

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
