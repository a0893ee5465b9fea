"""Minibatches scale up exactly what is a sum over the rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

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
    return Minibatches.of(model, "y", 100)[0].scaled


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
        lambda mu, y: terms(mu * y[:-1], y[1:]),
        lambda mu, y: summed(mu, y) - 5 * mu**2,
        lambda mu, y: terms(mu, jnp.argsort(jnp.argsort(y))),
        lambda mu, y: terms(mu, y.max()),
    ],
    ids=["lagged", "with a prior", "of ranks", "of a statistic"],
)
def test_what_no_scaling_makes_right_is_refused(likelihood):
    with pytest.raises(ValueError, match="since 'likelihood' is no sum"):
        scaled(level(Y, likelihood))


def test_in_a_trace_a_summed_factor_is_taken_for_one_and_named():
    found = []
    with pytest.warns(UserWarning, match="since 'likelihood' could not be shown"):
        jax.eval_shape(lambda y: found.append(scaled(level(y, summed))), Y)
    assert found == [("likelihood",)]


@jp.model
def centred(site, x):
    slope = site("slope", jp.Normal(0, 10))
    site("y", jp.Normal(slope * (x - x.mean()) / (x.max() - x.min()), 1))


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_batch_takes_the_statistics_of_all_the_rows(is_traced):
    def mean_over_an_epoch(x):
        posterior = jp.condition(centred(x), y=2 * Y)
        batches, statistics = Minibatches.of(posterior, ("x", "y"), 250)
        whole, row, total = posterior._with(_precomputed=statistics), jnp.uint32(0), 0
        for _ in range(4):
            total += batches.log_joint(batches.take(whole, row), {"slope": jnp.asarray(3.0)})
            row = batches.after(row)
        return total / 4

    mean = 3 * (Y - Y.mean()) / np.ptp(Y)
    exact = stats.norm(mean).logpdf(2 * Y).sum() + stats.norm(0, 10).logpdf(3)
    found = jax.jit(mean_over_an_epoch)(Y) if is_traced else mean_over_an_epoch(Y)
    assert found == pytest.approx(exact, rel=1e-5)


def test_a_model_that_scales_its_data_gives_the_right_posterior():
    x = (Y - Y.mean()) / np.ptp(Y)
    posterior = jp.condition(centred(Y), y=5 * x + np.cos(np.arange(1000)))
    fitted = jp.vi(posterior, KEY, batch_size=20, subsample=("x", "y"))
    exact = x @ (5 * x + np.cos(np.arange(1000))) / (x @ x + 0.01)
    assert fitted.loc["slope"] == pytest.approx(exact, abs=0.05)


def test_arithmetic_that_needs_64_bits_is_refused():
    with pytest.raises(ValueError, match="needs 64 bits"):
        scaled(level(1.7e9 + Y, lambda mu, y: terms(mu, y - y.mean())))
