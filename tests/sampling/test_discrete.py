"""Samplers and fitters on models with discrete unknowns, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxprob as jp
from tests.helpers import KEY, assert_frequencies, assert_mean, assert_trees_close, quietly

pytestmark = pytest.mark.slow
YEAR = np.arange(20)
COUNT = np.array([4, 5, 2, 3, 6, 2, 4, 3, 1, 2, 0, 1, 2, 0, 1, 1, 0, 2, 1, 0])


@jp.model
def disasters(site, year):
    change = site("change", jp.DiscreteUniform(1, 19))
    rate = site("rate", jp.Exponential(1), shape=(2,))
    site("count", jp.Poisson(site.record("now", jnp.where(year < change, rate[0], rate[1]))))


POSTERIOR, CHANGES = jp.condition(disasters(YEAR), count=COUNT), np.arange(1, 20)
# Given the change, each rate has a gamma posterior with these shapes and rates.
SHAPES = 1 + np.stack([COUNT.cumsum()[:-1], COUNT.sum() - COUNT.cumsum()[:-1]])
RATES = 1 + np.stack([CHANGES, 20 - CHANGES])
LOG_WEIGHTS = (special.gammaln(SHAPES) - SHAPES * np.log(RATES)).sum(0)
PROBS = special.softmax(LOG_WEIGHTS)


@pytest.fixture(scope="module")
def run():
    return jp.nuts(POSTERIOR, KEY)


def test_a_change_point_and_its_rates(run):
    change, rate = run.draws["change"], run.draws["rate"]
    assert change.dtype.kind == "i" and not run.warnings
    assert_mean(change[..., None] <= np.array([7, 8, 10]), PROBS.cumsum()[[6, 7, 9]])
    assert_mean(rate, SHAPES / RATES @ PROBS)
    assert_mean(rate[..., 1] * change, SHAPES[1] / RATES[1] * CHANGES @ PROBS)
    expected = np.where(change[..., None] > YEAR, rate[..., :1], rate[..., 1:])
    np.testing.assert_array_equal(run.draws["now"], expected)
    assert "change" in str(run.summary())


def test_a_shared_unknown_is_at_its_draws_in_predictions_and_likelihoods(run):
    expected = stats.poisson.logpmf(COUNT, run.draws["now"])
    data = run.to_arviz()
    np.testing.assert_allclose(data["log_likelihood"]["count"], expected, 1e-4)
    np.testing.assert_array_equal(data["posterior"]["change"], run.draws["change"])
    np.testing.assert_array_equal(jp.predict(POSTERIOR, KEY, run)["now"], run.draws["now"])


def test_the_evidence_sums_it_out(run):
    expected = special.logsumexp(LOG_WEIGHTS) - np.log(19) - special.gammaln(COUNT + 1).sum()
    found = jp.evidence(run, KEY)
    assert abs(found.log_evidence - expected) < 4 * found.error < 0.1


def test_saved_extended_and_resumed_runs_keep_their_draws(run, tmp_path):
    run.save(tmp_path / "run.npz")
    assert_trees_close(jp.load(tmp_path / "run.npz").draws, run.draws, 0, 0)
    longer = run.extend(1000)
    assert_trees_close({name: x[:, :1000] for name, x in longer.draws.items()}, run.draws, 0, 0)
    for _ in range(2):
        again = jp.nuts(POSTERIOR, KEY, checkpoint=tmp_path / "checkpoint")
        assert_trees_close(again.draws, run.draws, 0, 0)


def test_hmc_under_jit_and_vmap():
    def change_of(count):
        posterior = jp.condition(disasters(YEAR), count=count)
        return jp.hmc(posterior, KEY, num_steps=4, num_chains=2).draws["change"]

    forward, backward = jax.jit(jax.vmap(change_of))(np.stack([COUNT, COUNT[::-1]]))
    assert_mean(forward, CHANGES @ PROBS)
    assert_mean(20 - backward, CHANGES @ PROBS)


def test_optimize_gives_the_likeliest_change_at_the_mode_of_the_sum():
    def log_joint(rate):
        means = np.where(CHANGES[:, None] > YEAR, *rate)
        return stats.poisson.logpmf(COUNT, means).sum(1) - rate.sum()

    mode = jp.optimize(POSTERIOR, KEY).values
    rate = np.asarray(mode["rate"], float)
    shares = special.softmax(log_joint(rate))
    np.testing.assert_allclose(rate, (SHAPES - 1) @ shares / (RATES @ shares), 1e-3)
    assert mode["change"] == CHANGES[shares.argmax()]


@pytest.mark.parametrize("fit", [jp.laplace, jp.vi], ids=["laplace", "vi"])
def test_approximations_draw_it_too(fit):
    draws = quietly(fit, POSTERIOR, KEY).sample(KEY, (2000,))
    assert abs(draws["change"].mean() - CHANGES @ PROBS) < 0.3
    np.testing.assert_allclose(draws["rate"].mean(0), SHAPES / RATES @ PROBS, 0.1)


def test_without_a_continuous_unknown_the_draws_are_exact():
    @jp.model
    def lawn(site):
        rain = site("rain", jp.Bernoulli(probs=0.2))
        sprinkler = site("sprinkler", jp.Bernoulli(probs=jnp.where(rain, 0.1, 0.4)))
        site("wet", jp.Bernoulli(probs=jnp.array([[0.0, 0.9], [0.8, 0.99]])[rain, sprinkler]))

    run = jp.nuts(jp.condition(lawn(), wet=1), KEY)
    counts = np.bincount((2 * run.draws["rain"] + run.draws["sprinkler"]).ravel())
    assert counts[0] == 0 and not run.warnings
    assert_frequencies(counts[1:], [0.8 * 0.4 * 0.9, 0.2 * 0.9 * 0.8, 0.2 * 0.1 * 0.99])
    assert run.extend(10).draws["rain"].shape == (4, 1010)


def test_effects_whose_scale_or_support_depends_on_a_discrete_unknown():
    @jp.model
    def spiked(site):
        wide = site("wide", jp.Bernoulli(probs=0.3), shape=(15,))
        site("effect", jp.Normal(site("mu", jp.Normal(0, 1)), jnp.where(wide, 1.5, 1)))
        site("other", jp.Normal(0, site("tau", jp.HalfNormal(1))), shape=(3,))
        site("u", jp.Uniform(0, 1 + wide))

    draws = jp.nuts(spiked(), KEY).draws
    assert_mean(draws["wide"], 0.3)
    assert_mean((draws["effect"] - draws["mu"][..., None]) ** 2, 0.7 + 0.3 * 1.5**2)
    assert_mean(draws["u"], 0.65)
    assert_mean(draws["tau"], np.sqrt(2 / np.pi))


def test_an_angle_whose_mean_is_chosen_by_a_class_for_each_row():
    @jp.model
    def headings(site):
        z = site("z", jp.Bernoulli(probs=0.5), shape=(20,))
        site("y", jp.VonMises(site("angle", jp.VonMises(jnp.array([0.0, 2.0])[z], 4.0)), 10.0))

    run = jp.nuts(jp.condition(headings(), y=np.repeat([0.0, 2.0], 10)), KEY)
    odds = special.i0(abs(10 + 4 * np.exp(2j))) / special.i0(14)
    assert_mean(run.draws["z"][..., :10].mean(-1), odds / (1 + odds))
