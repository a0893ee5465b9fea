"""On a hard posterior the sampler is right, or says that it is not. All in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, compilations
from tests.rough import AGE, HEIGHT, growth, refused


def run_nuts(target, **options):
    """A small run with no NaN draws."""
    options = {"num_draws": 500, "num_warmup": 500, "num_chains": 4, "progress": False, **options}
    run = jp.nuts(target, KEY, **options)
    assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(run.draws))
    return run


def test_a_discrete_unknown_is_not_treated_as_continuous():
    @jp.model
    def herd(site):
        animals = site("animals", jp.Poisson(3.0))
        site("weight", jp.Normal(animals, 1.0))

    with refused("animals"):
        run_nuts(jp.condition(herd(), weight=2.0))


def test_a_discrete_unknown_with_a_bound_is_summed_out():
    @jp.model
    def herd(site):
        animals = site("animals", jp.Truncated(jp.Poisson(3.0), high=20))
        site("weight", jp.Normal(animals, 1.0))

    counts = np.arange(21)
    weights = stats.poisson.pmf(counts, 3) * stats.norm.pdf(2.0, counts)
    draws = run_nuts(jp.condition(herd(), weight=2.0)).draws["animals"]
    assert np.all(draws == np.round(draws))
    assert abs(np.mean(draws) - np.average(counts, weights=weights)) < 0.1


def test_a_model_with_no_unknowns():
    posterior = jp.condition(growth(AGE), slope=0.3, height=HEIGHT)
    with pytest.raises(ValueError, match=r"no unknowns.*slope.*height"):
        run_nuts(posterior)


def assert_near(draws, mean, sd):
    """Allows about four standard errors at an effective sample size of 400."""
    z = (np.asarray(draws, np.float64) - mean) / sd
    shift, spread = z.mean(axis=(0, 1)), z.std(axis=(0, 1))
    assert np.all(abs(shift) < 0.2) and np.all(abs(spread - 1) < 0.2), (shift, spread)


def test_an_easy_posterior_is_right_and_has_no_warnings():
    """Without this, warning about every run would pass the whole section."""
    run = run_nuts(jp.condition(growth(AGE), height=HEIGHT), num_draws=1000)
    precision = 1 + AGE @ AGE
    assert_near(run.draws["slope"], AGE @ HEIGHT / precision, precision**-0.5)
    assert not run.warnings


def assert_right_or_warned(run, name, mean, sd):
    if not run.warnings:
        assert_near(run.draws[name], mean, sd)


def test_centred_funnel():
    @jp.model
    def funnel(site):
        neck = site("neck", jp.Normal(0.0, 3.0))
        site("x", jp.Normal(0.0, jnp.exp(neck / 2)), shape=(9,))

    run = run_nuts(funnel())
    assert_near(run.draws["neck"], 0.0, 3.0)
    assert np.mean(run.draws["neck"] < -5) > 0.01  # the true share is 0.048


@pytest.mark.parametrize("flaw", ["only_the_sum_is_known", "never_used", "separation"])
def test_improper_posterior(flaw):
    @jp.model
    def improper(site):
        first, second = site("first", jp.Flat()), site("second", jp.Flat())
        if flaw == "only_the_sum_is_known":
            site("y", jp.Normal(first + second, 1.0))
        elif flaw == "never_used":
            site("y", jp.Normal(first, 1.0))
        else:
            site("y", jp.Bernoulli(logits=first + second * AGE))

    assert run_nuts(jp.condition(improper(), y=np.float32(AGE > 0)), max_tree_depth=8).warnings


def test_density_that_is_nan_in_a_region():
    def log_density(values):  # Gamma(2, 1), with its constraint forgotten
        return jnp.log(values["wait"]) - values["wait"]

    run = run_nuts(log_density, init={"wait": jnp.float32(1)})
    assert_right_or_warned(run, "wait", 2.0, np.sqrt(2))
    assert np.all(run.draws["wait"] > 0)
    with refused("init"):
        run_nuts(log_density, init={"wait": jnp.float32(-1)})


@pytest.mark.parametrize("factor", [-1.0, 0.5], ids=["wrong_sign", "half_the_size"])
def test_wrong_custom_gradient(factor):
    @jax.custom_jvp
    def bowl(x):
        return -0.5 * jnp.sum(x**2)

    bowl.defjvps(lambda dx, _, x: -factor * jnp.sum(x * dx))
    run = run_nuts(lambda values: bowl(values["x"]), init={"x": jnp.ones(3)}, max_tree_depth=8)
    assert_right_or_warned(run, "x", 0.0, 1.0)


def test_two_far_apart_modes():
    """With 16 chains, starts on either side of zero are all but sure to find both."""

    @jp.model
    def twin_peaks(site):
        weights = jp.Categorical(probs=jnp.array([0.1, 0.9]))
        site("x", jp.Mixture(weights, jp.Normal(jnp.array([-10.0, 10.0]), 1.0)))

    assert_right_or_warned(run_nuts(twin_peaks(), num_chains=16), "x", 8.0, np.sqrt(37))


def test_scales_eight_orders_of_magnitude_apart():
    scales = np.logspace(-4, 4, 5, dtype=np.float32)

    @jp.model
    def spread_out(site):
        site("x", jp.Normal(0.0, scales))

    assert_right_or_warned(run_nuts(spread_out()), "x", 0.0, scales)


def test_data_far_from_the_origin():
    n = 100
    y = np.float32(1e4 + np.random.default_rng(0).normal(size=n))

    @jp.model
    def gauge(site):  # both priors are as good as flat
        level, noise = site("level", jp.Normal(0.0, 1e5)), site("noise", jp.HalfNormal(1e3))
        site("y", jp.Normal(level, noise))

    run = run_nuts(jp.condition(gauge(), y=y))
    assert_right_or_warned(run, "level", y.mean(dtype=float), y.std(dtype=float) / np.sqrt(n - 4))


def test_nuts_on_new_data_does_not_recompile():
    first, second = (jp.condition(growth(AGE), height=HEIGHT + shift) for shift in (0, 1))
    run_nuts(first)
    with compilations() as compiled:
        run_nuts(second)
    assert not compiled
