"""Ordinary models on which samplers have gone wrong. All in float32."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, f64
from tests.rough import bowl_with_a_wrong_rule


def test_nuts_on_gamma_normal():
    y = np.float32(np.random.default_rng(0).normal(3.0, 0.5, 1000))

    @jp.model
    def gamma_normal(site):
        site("y", jp.Normal(3.0, jax.lax.rsqrt(site("precision", jp.Gamma(1.0, 1.0)))))

    run = jp.nuts(jp.condition(gamma_normal(), y=y), KEY)
    exact = stats.gamma(1 + len(y) / 2, scale=1 / (1 + np.sum((y - 3) ** 2) / 2))
    assert abs(np.mean(run.draws["precision"]) - exact.mean()) < 0.2 * exact.std()
    assert np.min(run.stats["step_size"]) > 1e-3 and not run.warnings


def test_nuts_on_dirichlet_categorical():
    y = np.random.default_rng(0).choice(3, 2000, p=[0.1, 0.6, 0.3])

    @jp.model
    def dirichlet_categorical(site):
        site("y", jp.Categorical(probs=site("p", jp.Dirichlet(jnp.ones(3)))))

    run = jp.nuts(jp.condition(dirichlet_categorical(), y=y), KEY)
    exact = stats.dirichlet(1 + np.bincount(y))
    error = np.mean(run.draws["p"], axis=(0, 1)) - exact.mean()
    assert np.all(abs(error) < 0.2 * np.sqrt(exact.var()))
    assert np.min(run.stats["step_size"]) > 1e-3 and not run.warnings


def test_a_wrong_gradient_is_named_instead_of_crawled_through():
    run = jp.nuts(bowl_with_a_wrong_rule, KEY, init=jnp.ones(3))
    assert "gradient" in " ".join(run.warnings).lower()


def test_a_run_returned_by_jit_still_has_its_warnings():
    @jp.model
    def unidentified(site):
        site.factor("sum", -0.5 * (site("first", jp.Flat()) + site("second", jp.Flat())) ** 2)

    run = jax.jit(lambda key: jp.nuts(unidentified(), key, num_draws=200, max_tree_depth=5))(KEY)
    assert run.warnings


def test_the_fixed_entries_of_a_correlation_factor_raise_no_alarm():
    @jp.model
    def correlations(site):
        site("factor", jp.LKJCholesky(3, 4.0))

    assert not jp.nuts(correlations(), KEY, target_accept=0.95).warnings


def test_nuts_follows_a_support_that_depends_on_another_site():
    """Biased sampler: a site's bounds are frozen at their initial values."""

    @jp.model
    def nested(site):
        top = site("top", jp.Uniform(1.0, 5.0))
        site("x", jp.Uniform(0.0, top))

    draws = jp.nuts(nested(), jax.random.key(9), num_draws=2000, num_chains=2).draws
    top, x = f64(draws["top"]), f64(draws["x"])
    assert np.all((x >= 0) & (x <= top))
    # Source: closed form. top and x / top are uniform; six standard errors at an ESS of 800.
    assert_allclose(top.mean(), 3.0, rtol=0, atol=0.25)
    assert_allclose((x / top).mean(), 0.5, rtol=0, atol=0.0625)
