import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxprob as jp
from jaxprob.diagnostics._pareto import pareto_k
from tests.helpers import KEY, assert_moments, assert_trees_close, compilations, quietly

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 3)) @ [[1, 0.9, 0], [0, 0.3, 0], [0, 0, 30]]
Y = X @ [10, -2, 0.1] + RANDOM.normal(size=400)
PRECISION = np.eye(3) / 25 + X.T @ X
COVARIANCE = np.linalg.inv(PRECISION)
MEAN, SD = COVARIANCE @ X.T @ Y, np.diag(COVARIANCE) ** 0.5
EVIDENCE = stats.multivariate_normal.logpdf(Y, cov=np.eye(400) + 25 * X @ X.T)


@jp.model
def regression(site, x):
    beta = site("beta", jp.Normal(0, 5), shape=(3,))
    site("y", jp.Normal(x @ beta, 1))
    site.record("total", beta.sum())


def posterior(y=Y):
    return jp.condition(regression(X), y=y)


def test_the_full_rank_guide_recovers_a_gaussian_and_its_evidence():
    fitted = jp.vi(posterior(), KEY, guide="full_rank")
    assert fitted.converged and not fitted.warnings and fitted.pareto_k < 0.5
    assert_allclose((fitted.mean()["beta"] - MEAN) / SD, 0, atol=0.01)
    assert_allclose((fitted.guide.covariance_matrix - COVARIANCE) / np.outer(SD, SD), 0, atol=0.01)
    assert_allclose(
        [fitted.elbo, fitted.log_evidence, fitted.elbo_history[-1]], EVIDENCE, atol=0.01
    )
    assert len(fitted.elbo_history) == fitted.num_steps < 1000
    assert_moments(fitted.sample(KEY, (4, 500))["total"], MEAN.sum(), COVARIANCE.sum())
    assert_moments(jp.nuts(posterior(), KEY, init=fitted).draws["beta"], MEAN, SD**2)


def test_the_mean_field_finds_its_known_optimum_and_warns():
    with pytest.warns(UserWarning, match="Importance weights leave.*'beta'"):
        fitted = jp.vi(posterior(), KEY, guide="mean_field")
    assert_allclose((fitted.loc["beta"] - MEAN) / SD, 0, atol=0.1)
    assert_allclose(fitted.scale["beta"], np.diag(PRECISION) ** -0.5, rtol=0.06)


@pytest.mark.parametrize("size", [6, 150])
def test_the_low_rank_guide_recovers_a_low_rank_gaussian(size):
    random = np.random.default_rng(0)
    target = jp.LowRankMultivariateNormal(5, random.normal(size=(size, 2)), np.full(size, 0.5))
    fitted = jp.vi(target, KEY, guide="low_rank", rank=2)
    assert fitted.converged and jp.kl_divergence(fitted.guide, target) < 0.002 * size


def test_an_optax_optimiser_and_many_data_sets():
    def fit(centre):
        return jp.vi(
            jp.Normal(centre, [1, 0.2]), KEY, guide="full_rank", optimizer=optax.adam(0.02)
        )

    results = jax.jit(jax.vmap(fit))(jnp.array([-1.0, 4.0]))
    assert results.converged.all() and not results.warnings
    assert_allclose(results.loc, [[-1, -1], [4, 4]], atol=0.02)
    assert_allclose(results.scale, [[1, 0.2]] * 2, rtol=0.02)


@jp.model
def coin(site):
    site("y", jp.Normal(site("side", jp.Bernoulli(probs=0.3)), 1))
    site("heads", jp.Bernoulli(probs=site("bias", jp.Beta(2, 2))), shape=(5,))


@jp.model
def coin_guide(site, params):
    site("side", jp.Bernoulli(logits=params["logit"]))
    site("bias", jp.Beta(*jnp.exp(params["shapes"])))


def test_a_guide_of_ones_own_with_a_discrete_site():
    target = jp.condition(coin(), y=2.0, heads=[1, 1, 0, 1, 1])
    fitted = jp.vi(target, KEY, guide=coin_guide, guide_params={"logit": 0, "shapes": [0, 0]})
    assert fitted.converged and not fitted.warnings
    assert_allclose(fitted.params["logit"], special.logit(0.3) + 1.5, atol=0.03)
    assert_allclose(np.exp(fitted.params["shapes"]), [6, 3], rtol=0.03)
    draws = fitted.sample(KEY, (3,))
    assert_allclose(fitted.log_prob(draws), coin_guide(fitted.params).log_prob(draws), rtol=1e-5)


def test_the_loss_has_an_unbiased_gradient_that_vanishes_at_the_posterior():
    def loss(loc, key):
        return jp.negative_elbo({"x": jp.Normal(3, 2)}, {"x": jp.Normal(loc, 2)}, key)

    slopes = jax.jit(jax.vmap(jax.grad(loss), (None, 0)))
    assert_allclose(slopes(3.0, jax.random.split(KEY, 5)), 0, atol=1e-6)
    assert_allclose(slopes(1.0, jax.random.split(KEY, 5)), -0.5, rtol=1e-5)


def test_minibatches_find_the_posterior_of_all_the_data():
    fitted = jp.vi(posterior(), KEY, guide="full_rank", batch_size=32, subsample=("x", "y"))
    assert fitted.converged and not fitted.warnings
    assert_allclose((fitted.loc["beta"] - MEAN) / SD, 0, atol=0.1)
    assert_allclose(fitted.scale["beta"], SD, rtol=0.08)


def test_a_hundred_batches_leave_no_bias():
    random = np.random.default_rng(0)
    x = np.eye(3)[random.integers(3, size=20_000)]
    y = random.normal(x @ [0, 1, 2])
    options = {"batch_size": 200, "subsample": ("x", "y")}
    fitted = jp.vi(jp.condition(regression(x), y=y), KEY, **options)
    precision = 1 / 25 + x.sum(0)
    assert_allclose((fitted.loc["beta"] - y @ x / precision) * precision**0.5, 0, atol=0.05)


@jp.model
def noisy(site, x, count):
    site("y", jp.Normal(x + site("own", jp.Normal(), shape=(count or len(x),))))


@pytest.mark.parametrize(
    "target, options, message",
    [
        (
            lambda: jp.condition(noisy(Y, 0), y=Y),
            {"batch_size": 9, "subsample": ("x", "y")},
            "'own' has an unknown for each row",
        ),
        (
            lambda: jp.condition(noisy(Y, 400), y=Y),
            {"batch_size": 9, "subsample": ("x", "y")},
            "'own' has an unknown for each row",
        ),
        (posterior, {"batch_size": 9, "subsample": "y"}, "every argument and observation"),
        (posterior, {"batch_size": 9, "subsample": "z"}, "'z'"),
        (posterior, {"batch_size": 401, "subsample": ("x", "y")}, "400 rows"),
        (posterior, {"batch_size": 9}, "go together"),
        (posterior, {"guide": "full"}, "guide must be"),
        (posterior, {"guide": lambda p: {"b": jp.Normal(p)}, "guide_params": 0.0}, "'b'"),
        (lambda: jp.Poisson(1), {}, "discrete unknown"),
    ],
)
def test_bad_input_is_named(target, options, message):
    with pytest.raises(ValueError, match=message):
        jp.vi(target(), KEY, **options)


def test_a_start_is_found_where_zero_is_impossible_and_a_wall_is_reported():
    @jp.model
    def tanks(site):
        site("y", jp.Uniform(0, site("most", jp.LogNormal(0, 3))))

    fitted = quietly(jp.vi, jp.condition(tanks(), y=[7.0, 30.0]), KEY)
    assert np.isfinite(fitted.loc["most"]) and "0 or NaN" in fitted.warnings[0]


def test_too_few_steps_are_reported():
    assert "max_steps" in quietly(jp.vi, jp.Normal(1e4, 1e-2), KEY, max_steps=10).warnings[0]


@pytest.mark.parametrize("k", [0.2, 0.9])
def test_pareto_k_recovers_a_known_tail(k):
    weights = stats.genpareto.rvs(k, size=(200, 4000), random_state=0)
    assert_allclose(pareto_k(np.log(weights)).mean(), k, atol=0.04)


@pytest.mark.parametrize("guide", ["mean_field", "full_rank"])
def test_numpy_takes_the_steps_that_jit_takes(guide, x64):
    target = {"x": jp.Gamma([2, 9], 3), "y": jp.StudentT(8, 40)}
    eager, traced = (
        quietly(jp.vi, target, KEY, guide=guide),
        jax.jit(lambda target: jp.vi(target, KEY, guide=guide))(target),
    )
    assert eager.num_steps == traced.num_steps
    assert_allclose(eager.elbo_history, traced.elbo_history[: eager.num_steps], atol=1e-8)
    assert_trees_close(*((x.guide, x.elbo, x.pareto_k) for x in (eager, traced)), rtol=1e-7)


def test_new_data_compiles_nothing_and_closed_over_tracers_work():
    quietly(jp.vi, posterior(), KEY)
    with compilations() as compiled:
        quietly(jp.vi, posterior(Y + 1), KEY)
    assert not compiled

    def centre(shift):
        return jp.vi(lambda x: -((x - shift) ** 2) / 2, KEY, init=0.0).loc

    assert_allclose(jax.vmap(centre)(jnp.array([-2.0, 5.0])), [-2, 5], atol=0.01)


def test_a_good_fit_with_a_faint_heavy_tail_is_not_doubted_and_a_poor_one_is():
    @jp.model
    def gauge(site):
        site("y", jp.Normal(site("level", jp.Normal(0, 100)), site("noise", jp.HalfCauchy(5))))

    for seed in range(5):
        assert not jp.vi(jp.condition(gauge(), y=Y), jax.random.key(seed)).warnings
        assert quietly(jp.vi, jp.condition(gauge(), y=Y[:2]), jax.random.key(seed)).warnings


@pytest.mark.parametrize("guide", ["mean_field", "full_rank"])
def test_an_improper_posterior_is_named(guide):
    with pytest.warns(UserWarning, match="infinity in 'free',"):
        fitted = jp.vi({"free": jp.Flat(), "tame": jp.Normal()}, KEY, guide=guide, max_steps=2000)
    assert not fitted.converged and np.isfinite(fitted.sample(KEY)["free"])
