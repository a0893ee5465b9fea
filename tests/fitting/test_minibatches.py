"""Minibatches scale up exactly what is a sum over the rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprob as jp
from jaxprob.targets.minibatches import Minibatches
from tests.helpers import KEY

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

Y = np.random.default_rng(0).normal(size=1000)


@jp.model
def level(site, y, likelihood):
    mu = site("mu", jp.Normal(0, 10))
    site.factor("hinge", -jnp.maximum(mu - 5, 0))
    site.factor("likelihood", likelihood(mu, y))


def terms(mu, y):
    return -((y - mu) ** 2) / 2


def summed(mu, y):
    return terms(mu, y).sum()


def scaled(model):
    return Minibatches.of(model, "y", 100).scaled


def test_a_factor_that_is_already_summed_gives_the_right_posterior():
    fitted = jp.vi(level(Y, summed), KEY, batch_size=100, subsample="y")
    assert fitted.scale["mu"] == pytest.approx(1000**-0.5, rel=0.1)


def test_sums_are_scaled_and_means_and_priors_are_not():
    for likelihood in terms, summed, lambda mu, y: y @ (mu - y / 2) - len(y) * mu**2 / 2:
        assert scaled(level(Y, likelihood)) == ("likelihood",)
    assert scaled(level(Y, lambda mu, y: 1000 * terms(mu, y).mean())) == ()


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda mu, y: terms(mu, y - y.mean()),
        lambda mu, y: terms(mu * y[:-1], y[1:]),
        lambda mu, y: summed(mu, y) - 5 * mu**2,
        lambda mu, y: terms(mu, y.max()),
    ],
    ids=["centred", "lagged", "with a prior", "of a statistic"],
)
def test_what_no_scaling_makes_right_is_named(likelihood):
    with pytest.warns(UserWarning, match="since 'likelihood' could not be shown"):
        scaled(level(Y, likelihood))


def test_in_a_trace_a_summed_factor_is_taken_for_one_and_named():
    found = []
    with pytest.warns(UserWarning, match="since 'likelihood' could not be shown"):
        jax.eval_shape(lambda y: found.append(scaled(level(y, summed))), Y)
    assert found == [("likelihood",)]
