"""`optimize`, `laplace` and `vi` on models with latent effects, against quadrature."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import jaxprob as jp
from tests.helpers import KEY, quietly
from tests.targets import latent_models

RANDOM = np.random.default_rng(0)
GROUP = np.repeat(np.arange(60), 4)
Y = RANDOM.normal(0, 0.5, 60)[GROUP] + RANDOM.normal(size=240)


def centred(site, mu, tau):
    return site("u", jp.Normal(mu, tau), shape=60)


def non_centred(site, mu, tau):
    return site.record("u", mu + tau * site("z", jp.Normal(), shape=60))


def nearly_normal(site, mu, tau):
    return site("u", jp.StudentT(1000.0, mu, tau), shape=60)


def one_way(effects=centred, y=Y):
    @jp.model
    def model(site, group):
        u = effects(site, site("mu", jp.Normal(0, 5)), site("tau", jp.HalfNormal(1)))
        site("y", jp.Normal(u[group], site("sigma", jp.HalfNormal(2))))

    return jp.condition(model(GROUP), y=y)


def log_marginal(mu, tau, sigma, y=Y):
    """Each group's mean is independent of the deviations from it."""
    means, squares = y.reshape(60, 4).mean(1), 4 * y.reshape(60, 4).var(1).sum()
    spread = np.sqrt(tau**2 + sigma**2 / 4)
    between = sum(stats.norm.logpdf(mean, mu, spread) for mean in means)
    within = -squares / sigma**2 / 2 - 180 * np.log(sigma * np.sqrt(2 * np.pi)) - 60 * np.log(2)
    scales = stats.halfnorm.logpdf(tau) + stats.halfnorm.logpdf(sigma, 0, 2)
    return between + within + scales + stats.norm.logpdf(mu, 0, 5)


@functools.cache
def exact():
    """The evidence, and the mean and variance of log tau, of mu, and of the first effect."""
    axes = np.linspace(-0.7, 0.7, 41), np.linspace(-6, 0.5, 131), np.linspace(-0.4, 0.4, 41)
    mu, log_tau, log_sigma = np.meshgrid(*axes, indexing="ij", sparse=True)
    heights = log_marginal(mu, np.exp(log_tau), np.exp(log_sigma)) + log_tau + log_sigma
    weights, share = special.softmax(heights), special.expit(2 * (log_tau - log_sigma) + np.log(4))
    effect = mu + share * (Y[:4].mean() - mu), share * np.exp(2 * log_sigma) / 4
    moments = {}
    for name, (mean, variance) in {"tau": (log_tau, 0), "mu": (mu, 0), "u": effect}.items():
        first = np.sum(weights * mean)
        moments[name] = first, np.sum(weights * (mean**2 + variance)) - first**2
    return special.logsumexp(heights) + sum(np.log(x[1] - x[0]) for x in axes), moments


def assert_is_the_posterior(fit):
    draws = fit.sample(KEY, (4000,))
    found = {"tau": np.log(draws["tau"]), "mu": draws["mu"], "u": draws["u"][:, 0]}
    for name, (mean, variance) in exact()[1].items():
        assert abs(found[name].mean() - mean) < 0.15 * variance**0.5, name
        assert abs(np.log(found[name].var() / variance)) < 2 * np.log(1.2), name
    assert float(fit.log_evidence) == pytest.approx(exact()[0], abs=0.15)
    assert fit.warnings == []


def best(y=Y):
    found = optimize.minimize(
        lambda p: -log_marginal(*p, y), [0, 1, 1], method="Nelder-Mead", tol=1e-8
    )
    return found.x, -found.fun


@pytest.mark.parametrize("effects", [centred, non_centred])
def test_optimize_integrates_the_effects_out(effects):
    mode, ((mu, tau, sigma), height) = jp.optimize(one_way(effects), KEY), best()
    assert_allclose([mode.values[n] for n in ("mu", "tau", "sigma")], [mu, tau, sigma], atol=2e-3)
    shrunk = mu + (Y.reshape(60, 4).mean(1) - mu) / (1 + sigma**2 / 4 / tau**2)
    assert_allclose(mode.values["u"], shrunk, atol=5e-3)
    assert mode.converged and float(mode.log_density) == pytest.approx(height, abs=1e-2)


def test_laplace_follows_the_tail_of_a_scale_that_may_be_0():
    @jp.model
    def pairs(site):
        u = site("u", jp.Normal(0, site("tau", jp.HalfNormal(1))), shape=60)
        site("y", jp.Normal(jnp.stack([u, u], 1), site("sigma", jp.HalfNormal(1))))

    random = np.random.default_rng(0)
    y = random.normal(0, 0.7, (60, 1)) + random.normal(size=(60, 2))
    log_tau, log_sigma = np.meshgrid(np.linspace(-14, 1, 300), np.linspace(-1, 1, 100))
    tau, sigma = np.exp(log_tau), np.exp(log_sigma)
    sums = stats.norm.logpdf(y.sum(1)[:, None, None], 0, np.sqrt(2 * sigma**2 + 4 * tau**2))
    differences = stats.norm.logpdf(np.diff(y)[..., None], 0, np.sqrt(2) * sigma)
    priors = log_tau + log_sigma - (tau**2 + sigma**2) / 2
    weights = special.softmax(sums.sum(0) + differences.sum(0) + priors)
    mean = np.sum(weights * log_tau)
    spread = np.sqrt(np.sum(weights * (log_tau - mean) ** 2))

    found = np.log(jp.laplace(jp.condition(pairs(), y=y), KEY).sample(KEY, (20_000,))["tau"])
    assert_allclose([found.mean(), found.std()], [mean, spread], atol=0.1 * spread)


def test_the_joint_mode_is_still_there():
    mode = jp.optimize(one_way(non_centred), KEY, marginal=False)
    assert mode.values["tau"] > 2 * best()[0][1]


def test_a_scale_whose_maximum_is_at_0_is_reported_as_such():
    y = Y - 0.7 * Y.reshape(60, 4).mean(1)[GROUP]
    with pytest.warns(UserWarning, match="highest where 'tau', or an element of it, is 0"):
        mode = jp.optimize(one_way(y=y), KEY)
    assert mode.converged and mode.values["tau"] < 1e-6
    assert float(mode.values["sigma"]) == pytest.approx(y.std(), rel=5e-3)


@pytest.mark.slow
def test_optimize_with_gaps_and_under_vmap():
    data = np.stack([Y, 2 * Y[::-1] + 1])
    modes = jax.vmap(lambda y: jp.optimize(one_way(y=y), KEY))(data)
    assert_allclose(modes.values["tau"], [best(y)[0][1] for y in data], rtol=1e-2)

    is_seen = np.arange(240) % 3 > 0

    def loss(p):
        covariance = (p[1] ** 2 * (GROUP[:, None] == GROUP) + p[2] ** 2 * np.eye(240))[is_seen][
            :, is_seen
        ]
        prior = p[0] ** 2 / 50 + p[1] ** 2 / 2 + p[2] ** 2 / 8
        return prior - stats.multivariate_normal(cov=covariance).logpdf(Y[is_seen] - p[0])

    mode = jp.optimize(one_way(y=jp.missing(np.where(is_seen, Y, np.nan))), KEY)
    assert float(mode.values["tau"]) == pytest.approx(
        abs(optimize.minimize(loss, [0, 1, 1]).x[1]), 1e-2
    )


@pytest.mark.slow
def test_few_binary_rows_in_each_group_get_quadrature():
    random, group = np.random.default_rng(1), np.repeat(np.arange(300), 3)
    x = random.normal(size=900)
    y = random.random(900) < special.expit(x + random.normal(-0.5, 2, 300)[group])

    @jp.model
    def model(site, x):
        u = site("u", jp.Normal(0, site("tau", jp.HalfNormal(100))), shape=300)
        b = site("b", jp.Normal(0, 100), shape=2)
        site("y", jp.Bernoulli(logits=b[0] + b[1] * x + u[group]))

    def loss(p):
        grid = np.linspace(-7, 7, 141)[:, None]
        rows = special.log_expit((2 * y - 1) * (p[0] + p[1] * x + p[2] * grid))
        return -special.logsumexp(rows.reshape(141, 300, 3).sum(-1) - grid**2 / 2, 0).sum()

    mode = jp.optimize(jp.condition(model(x), y=y), KEY)
    assert_allclose(
        [*mode.values["b"], mode.values["tau"]], optimize.minimize(loss, [0, 1, 1]).x, 5e-3
    )


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("predictor", ["walk", "map_with_noise"])
def test_the_marginal_of_counts_has_the_gradient_of_its_values(predictor):
    from jaxprob.fitting.hierarchical.nested import Nested
    from jaxprob.targets.analysis import Analysis
    from jaxprob.targets.effects import latent_effects

    analysis = Analysis.of(latent_models.counted(getattr(latent_models, predictor)))
    marginal = Nested.for_a_mode(analysis, latent_effects(analysis)).marginal
    start, theta = np.zeros(marginal.coordinates.structure.size), np.array([1.5, -1.0])
    evaluate = jax.jit(lambda theta: marginal.evaluate(analysis.target, theta, start, 1.0))
    rises = [evaluate(theta + h).value - evaluate(theta - h).value for h in 1e-4 * np.eye(2)]
    assert_allclose(evaluate(theta).gradient, np.array(rises) / 2e-4, rtol=1e-4)


FITS = [
    (jp.laplace, centred),
    (jp.vi, non_centred),
    *(pytest.param(jp.laplace, x, marks=pytest.mark.slow) for x in (non_centred, nearly_normal)),
    pytest.param(jp.vi, nearly_normal, marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("method", "effects"), FITS, ids=lambda f: f.__name__)
def test_an_approximation_of_random_intercepts(method, effects):
    assert_is_the_posterior(fit := method(one_way(effects), KEY))
    values, log_prob = fit.sample_and_log_prob(KEY, (3,))
    assert_allclose(jax.jit(lambda own: own.log_prob(values))(fit), log_prob, atol=2e-2)


@pytest.mark.slow
def test_effects_of_another_family_are_not_maximised_jointly():
    mode = jp.optimize(one_way(nearly_normal), KEY)
    assert float(mode.values["tau"]) == pytest.approx(best()[0][1], rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("method", [jp.laplace, jp.vi])
def test_an_approximation_under_vmap(method):
    fits = jax.vmap(lambda y: method(one_way(y=y), KEY))(np.stack([Y, Y + 1]))
    assert_is_the_posterior(jax.tree.map(lambda x: x[0], fits))


@pytest.mark.slow
def test_minibatches_get_the_coordinates_too():
    fit = quietly(jp.vi, one_way(), KEY, batch_size=60, subsample=("group", "y"))
    mean, variance = exact()[1]["tau"]
    assert abs(np.log(fit.sample(KEY, (4000,))["tau"]).mean() - mean) < 0.5 * variance**0.5


@jp.model
def levels(site):
    u = site("u", jp.Normal(0, site("tau", jp.HalfNormal(1))), shape=60)
    shift = 3 * site("shifted", jp.Bernoulli(probs=0.5))
    site("y", jp.Normal(u[GROUP], 1))
    site("check", jp.Normal(shift, 1))


@jp.model
def by_argument(site, group):
    u = site("u", jp.Normal(0, site("tau", jp.HalfNormal(1))), shape=60)
    site("y", jp.Normal(site("mu", jp.Normal(0, 5)) + u[group], 1))


@pytest.mark.slow
def test_a_fit_with_a_discrete_unknown_goes_through_pickle():
    fit = jp.laplace(jp.condition(levels(), y=Y, check=2.0), KEY)
    draws, again = (x.sample(KEY, (4000,)) for x in (fit, pickle.loads(pickle.dumps(fit))))
    assert_allclose(draws["u"], again["u"], atol=1e-6)
    assert float(draws["shifted"].mean()) == pytest.approx(special.expit(1.5), abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("method", [jp.laplace, jp.vi])
def test_a_fit_whose_groups_are_an_argument_goes_through_pickle(method):
    fit = method(jp.condition(by_argument(GROUP), y=Y), KEY)
    for draw in (lambda x: x.sample(KEY, (9,))), jax.jit(lambda x: x.sample(KEY, (9,))):
        again = pickle.loads(pickle.dumps(fit))
        assert_allclose(draw(again)["u"], draw(fit)["u"], atol=1e-5)


@pytest.mark.slow
def test_a_guide_that_misses_a_dependence_warns():
    @jp.model
    def curved(site):
        site("u", jp.Normal(0, site("tau", jp.HalfNormal(1))), shape=5)
        site.factor(
            "bend", jp.Normal(2 * site("a", jp.Normal()) ** 2, 0.2).log_prob(site("b", jp.Flat(())))
        )

    with pytest.warns(UserWarning, match="misses the shape of the posterior in 'a'"):
        jp.vi(curved(), KEY)


@pytest.mark.slow
def test_a_factor_too_dear_for_each_draw_is_frozen():
    first, second = np.random.default_rng(0).integers(300, size=(2, 4000))
    y = jnp.asarray(np.cos(first) + np.sin(second) + np.random.default_rng(1).normal(size=4000))

    @jp.model
    def crossed(site):
        a, b = (site(n, jp.Normal(0, site(f"{n}_scale", jp.HalfNormal())), shape=300) for n in "ab")
        site("y", jp.Normal(site("mu", jp.Normal()) + a[first] + b[second], 1))

    fit = jp.laplace(jp.condition(crossed(), y=y), KEY)
    assert type(fit.guide.density.density.coordinates).__name__ == "FrozenCoordinates"
    draws = fit.sample(KEY, (2000,))
    design = np.c_[np.eye(300)[first], np.eye(300)[second], np.ones(4000)]
    prior = (
        np.repeat([np.mean(draws["a_scale"]), np.mean(draws["b_scale"]), 1], [300, 300, 1]) ** -2.0
    )
    covariance = np.linalg.inv(design.T @ design + np.diag(prior))
    found, spreads = np.c_[draws["a"], draws["b"], draws["mu"]], np.sqrt(covariance.diagonal())
    assert np.all(abs(found.mean(0) - covariance @ design.T @ y) < 0.12 * spreads)
    assert_allclose(found.std(0), spreads, rtol=0.08)
