import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxprob as jp
from jaxprob.sampling import session
from jaxprob.sampling.engine import placement
from tests.helpers import (
    KEY,
    assert_mean,
    assert_moments,
    assert_trees_close,
    compilations,
    f64,
    quietly,
)

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 3)) @ [[1, 0.9, 0], [0, 0.3, 0], [0, 0, 30]]
Y = X @ [1, -2, 0.1] + RANDOM.normal(size=40)
COVARIANCE = np.linalg.inv(np.eye(3) / 25 + X.T @ X)


@jp.model
def regression(site, x):
    beta = site("beta", jp.Normal(0, 5), shape=(3,))
    site("y", jp.Normal(x @ beta, 1))
    site.record("total", beta.sum())


def posterior(y=Y):
    return jp.condition(regression(X), y=y)


def assert_conjugate(draws, y=Y):
    assert_moments(draws["beta"], COVARIANCE @ X.T @ y, np.diag(COVARIANCE))
    assert_moments(draws["total"], (COVARIANCE @ X.T @ y).sum(), COVARIANCE.sum())


@pytest.mark.parametrize("sampler", [jp.nuts, jp.hmc])
@pytest.mark.parametrize("metric, x64", [("dense", False), ("dense", True), ("diagonal", False)])
def test_a_conjugate_regression(sampler, metric, x64):
    with jax.enable_x64(x64):
        run = sampler(posterior(), KEY, metric=metric)
    assert run.draws["beta"].dtype == (np.float64 if x64 else np.float32)
    assert_conjugate(run.draws)
    assert not run.warnings


def test_what_a_run_holds():
    run = jp.nuts(posterior(), KEY, num_chains=3, num_draws=750)
    assert all(values.shape == (3, 750) for values in run.stats.values())
    assert {"lp", "energy", "n_steps", "tree_depth", "step_size", "diverging"} < run.stats.keys()
    assert_allclose(run.stats["lp"], posterior().log_prob(run.draws), rtol=1e-5)
    assert np.all(run.stats["energy"] >= -run.stats["lp"])
    assert np.all(run.stats["step_size"] == run.stats["step_size"][:, :1])
    assert_trees_close(pickle.loads(pickle.dumps(run)), run)
    summary = run.summary()
    assert list(summary) == ["beta[0]", "beta[1]", "beta[2]", "total"]
    assert_allclose(
        summary["beta[1]"]["95%"], np.quantile(run.draws["beta"][..., 1], 0.95), rtol=1e-6
    )
    assert f"{summary['total']['rhat']:.3f}" in str(summary).splitlines()[-1]


def test_a_dense_metric_makes_a_narrow_ridge_cheap():
    factor = np.linalg.cholesky([[1, 0.99999], [0.99999, 1]]) * [[1e3], [1e-3]]
    run = jp.nuts(jp.MultivariateNormal([5e3, 0], scale_tril=factor), KEY)
    assert_moments(run.draws, np.array([5e3, 0]), [1e6, 1e-6])
    assert jp.diagnostics.ess_bulk(run.draws).min() / run.num_gradients > 0.1


def test_many_unknowns_of_many_scales():
    scales = np.geomspace(1e-3, 1e3, 300)
    run = jp.nuts(jp.Normal(0, scales), KEY)
    assert_moments(run.draws, 0, scales**2)
    assert not run.warnings and run.stats["tree_depth"].max() <= 5


@pytest.mark.parametrize("target_accept", [0.6, 0.8, 0.97])
def test_the_acceptance_rate_meets_its_target(target_accept):
    run = jp.nuts(jp.Normal(np.zeros(10)), KEY, target_accept=target_accept)
    assert_allclose(1 - run.stats["acceptance_rate"].mean(), 1 - target_accept, rtol=0.3)


def test_a_tree_of_constrained_distributions():
    target = {"p": jp.Dirichlet([2, 3, 5]), "rest": (jp.HalfNormal(2), jp.Uniform(-1, 3))}
    run = jp.nuts(target, KEY)
    references = stats.dirichlet([2, 3, 5]), stats.halfnorm(0, 2), stats.uniform(-1, 4)
    for draws, reference in zip((run.draws["p"], *run.draws["rest"]), references, strict=True):
        assert_moments(draws, reference.mean(), reference.var())


def test_a_potential_and_its_bound_method_are_targets():
    U = jp.potential(jp.LogNormal(1, 0.5))
    assert_moments(np.log(jp.nuts(U, KEY).draws), 1, 0.25)
    assert_moments(jp.nuts(U.log_density, KEY, init=U.init(KEY)).draws, 1, 0.25)


def test_every_gradient_is_counted_and_appears_once_in_one_program():
    calls, traces = [], []

    @jax.custom_vjp
    def bowl(x):
        return -(x**2) / 2

    def backward(x, cotangent):
        traces.append(None)
        jax.debug.callback(lambda: calls.append(None))
        return (-x * cotangent,)

    bowl.defvjp(lambda x: (bowl(x), x), backward)
    with compilations() as compiled:
        run = quietly(
            jp.nuts, bowl, KEY, init=0.5, num_draws=30, num_warmup=50, num_chains=2, modes="ignore"
        )
    jax.effects_barrier()
    assert run.num_gradients == len(calls) > run.stats["n_steps"].sum()
    assert len(traces) == 2 and len(compiled) <= 4  # one trace is for the rule's fingerprint


def test_the_draws_depend_on_the_key_and_not_on_the_cores(monkeypatch):
    first = jp.nuts(posterior(), KEY).draws["beta"]
    monkeypatch.setattr(session, "usable_cores", lambda: 1)
    assert_array_equal(jp.nuts(posterior(), jax.random.PRNGKey(0)).draws["beta"], first)
    assert not np.any(jp.nuts(posterior(), jax.random.key(1)).draws["beta"] == first)
    assert not np.any(first[0] == first[1])


@pytest.mark.parametrize("as_accelerator", [False, True])
def test_many_chains_in_groups_or_in_one_batch(as_accelerator, monkeypatch):
    monkeypatch.setattr(placement, "_on_cpu", lambda: not as_accelerator)
    assert_conjugate(jp.nuts(posterior(), KEY, num_chains=48, num_draws=200).draws)


def test_many_data_sets_under_jit_and_vmap(recwarn):
    ys = np.stack([Y, -Y, 0 * Y])
    runs = jax.jit(jax.vmap(lambda y: jp.nuts(posterior(y), KEY, thin=2, num_draws=600)))(ys)
    assert runs.num_gradients.shape == (3,) and runs.stats["lp"].shape == (3, 4, 600)
    assert not runs.warnings and not recwarn
    for i, y in enumerate(ys):
        assert_conjugate(jax.tree.map(lambda x, i=i: x[i], runs.draws), y)
    with pytest.raises(ValueError, match="batch of"):
        runs.summary()


def test_a_target_that_closes_over_a_tracer():
    def mean(centre):
        return jp.nuts(lambda x: -((x - centre) ** 2) / 2, KEY, init=centre + 1).draws.mean()

    assert_allclose(jax.vmap(mean)(jnp.array([-5.0, 20.0])), [-5, 20], atol=0.15)


def test_thinning_keeps_every_third_transition():
    whole = jp.nuts(posterior(), KEY, num_draws=1050)
    thinned = jp.nuts(posterior(), KEY, num_draws=350, thin=3)
    assert_array_equal(thinned.draws["beta"], whole.draws["beta"][:, 2::3])
    assert_array_equal(thinned.stats["lp"], whole.stats["lp"][:, 2::3])


@pytest.mark.parametrize("num_warmup", [0, 1, 7, 30, 2500])
def test_any_length_of_warm_up(num_warmup):
    run = quietly(
        jp.nuts, jp.Normal([0, 1]), KEY, num_warmup=num_warmup, num_chains=1, num_draws=4000
    )
    assert_moments(run.draws, np.array([0, 1]), 1)


def test_init_chooses_the_mode_for_all_chains_or_for_each():
    @jp.model
    def twin_peaks(site):
        top = site("top", jp.Uniform(50, 51))
        site("x", jp.Uniform(0, top))
        site("side", jp.Mixture(jp.Categorical(probs=[1, 1]), jp.Normal([-30, 30], [1, 1e-3])))

    def sides(init):
        run = quietly(jp.nuts, twin_peaks(), KEY, init=init, modes="ignore")
        return np.round(run.draws["side"].mean(1)).tolist(), run.warnings

    assert sides({"side": 30, "x": 49})[0] == [30] * 4
    found, warnings = sides({"side": [30, -30, -30, 30]})
    assert found == [30, -30, -30, 30] and any("disagree about 'side'" in w for w in warnings)


def test_a_chain_in_a_mode_without_mass_is_restarted():
    target = jp.Mixture(jp.Categorical(logits=[-200, 0]), jp.Normal([-50, 50], 1))
    assert_moments(jp.nuts(target, KEY, init=np.array([-50, 50, -50, -50])).draws, 50, 1)


def test_a_broad_mode_of_low_density_is_not_hidden():
    parts = jp.Independent(jp.Normal(np.zeros((2, 20)), [[1], [1e4]]), 1)
    starts = np.repeat([[0.5], [0.5], [0.5], [1e4]], 20, 1)
    run = quietly(
        jp.nuts, jp.Mixture(jp.Categorical(probs=[1, 1]), parts), KEY, init=starts, num_draws=100
    )
    assert abs(run.draws[3]).max() > 1e3 and run.warnings


@pytest.mark.parametrize(
    "target, options, message",
    [
        (jp.Normal(), {"num_draws": 0}, "num_draws must be at least 1"),
        (jp.Normal(), {"num_chains": 2.0}, "num_chains must be a Python int"),
        (jp.Normal(), {"num_warmup": -1}, "num_warmup"),
        (jp.Normal(), {"thin": 0}, "thin"),
        (jp.Normal(), {"target_accept": 80}, "target_accept"),
        (jp.Normal(), {"max_tree_depth": 99}, "max_tree_depth"),
        (jp.Normal(), {"metric": "full"}, "metric"),
        (jp.Normal(), {"init": np.zeros(3)}, r"init's value of 'x' has shape \(3,\)"),
        (jp.HalfNormal(), {"init": -1}, "init's value of 'x' must be non-negative"),
        (jp.HalfNormal(), {"init": 0}, "'x' must lie strictly inside"),
        (jp.Poisson(1), {}, "discrete unknown.*Truncated"),
        (posterior(), {"init": {"bta": 0}}, "'bta'"),
        (posterior(), {"init": np.zeros(3)}, "init must be a dict"),
        (regression, {}, "Call it first"),
        (jnp.sum, {}, "init="),
        (jnp.sin, {"init": [1, 2]}, "must be a scalar"),
        (3.0, {}, "target must be"),
    ],
)
def test_bad_input_is_named(target, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jp.nuts(target, KEY, **options)


def test_draws_that_cannot_fit_are_refused_at_once():
    @jp.model
    def wide(site):
        site.record("copies", site("x", jp.Normal()) + jnp.zeros(10**9))

    for target, num_draws in (jp.Normal(), 10**13), (wide(), 10**4):
        with pytest.raises(ValueError, match=r"GB.*thin="):
            jp.nuts(target, KEY, num_draws=num_draws)


def test_a_funnel_is_right_with_adaptive_steps():
    @jp.model
    def funnel(site):
        site("x", jp.Normal(0, jnp.exp(site("neck", jp.Normal(0, 3)) / 2)), shape=(9,))

    options = {"adaptive_steps": True, "reparameterize": False}
    run = quietly(jp.nuts, funnel(), KEY, num_draws=10_000, thin=2, **options)
    assert_moments(run.draws["neck"], 0, 9)
    assert_mean(run.draws["neck"] < -5, stats.norm.cdf(-5, 0, 3))
    assert run.stats["diverging"].mean() < 1e-3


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
