"""What is found in a latent Gaussian model, and that its coordinates are exact."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.coordinates import LATENT
from jaxprob.targets.prepare import Passes, prepare
from tests.targets import latent_models as models
from tests.targets.latent_models import MEASURED, N

pytestmark = pytest.mark.usefixtures("x64")


def density_of(posterior):
    return prepare(Analysis.of(posterior), Passes())


def random_point(size, seed=0):
    return np.random.default_rng(seed).normal(0, 0.5, size)


@pytest.mark.parametrize("predictor", models.PREDICTORS, ids=lambda f: f.__name__)
def test_given_gaussian_data_the_effects_are_exactly_standard(predictor):
    """So the joint density, in these coordinates, is the marginal's times a standard normal's."""
    density = density_of(models.measured(predictor))
    target, coordinates, blank = density.target, density.coordinates, density.blank()
    assert coordinates.num_integrated >= N and density.size <= 3
    theta, noise = random_point(density.size), 2 * random_point(coordinates.num_integrated)

    @jax.jit
    def measure(theta, u):
        view = coordinates.view(target, blank, blank, u, u)
        return density.log_density(theta, blank), target.log_density(view.position) + view.log_det

    marginal, joint = measure(theta, np.concatenate([theta, noise]))
    assert_allclose(joint, marginal + stats.norm.logpdf(noise).sum(), atol=1e-5)


@pytest.mark.parametrize("gaps", [False, True])
def test_the_marginal_and_its_gradient_are_those_of_the_dense_covariance(gaps):
    is_seen, times = ~(gaps & (np.arange(N) % 5 < 2)), np.arange(1, N + 1)
    y = jp.missing(np.where(is_seen, MEASURED, np.nan)) if gaps else MEASURED
    density = density_of(models.measured(models.walk, y))

    def exact(log_sigma, log_tau):
        covariance = 4 + np.exp(2 * log_tau) * np.minimum.outer(times, times)
        covariance = (covariance + np.exp(2 * log_sigma) * np.eye(N))[is_seen][:, is_seen]
        prior = stats.halfnorm.logpdf(np.exp(log_tau), 0, 0.5) + stats.norm.logpdf(log_sigma, -1)
        return stats.multivariate_normal(cov=covariance).logpdf(MEASURED[is_seen]) + prior + log_tau

    theta, steps = np.array([-1.0, -2.0]), 1e-5 * np.eye(2)
    value, gradient = jax.jit(density.value_and_grad)(theta, density.blank())
    assert_allclose(value, exact(*theta), rtol=1e-9)
    assert_allclose(gradient, [(exact(*theta + h) - exact(*theta - h)) / 2e-5 for h in steps], 1e-5)


OTHER_DATA = {
    "counts": lambda: models.counted(models.autoregression),
    "overdispersed": lambda: models.overdispersed(models.summed_noise),
    "map": lambda: models.counted(models.map_with_noise),
}


@pytest.mark.parametrize("name", OTHER_DATA)
def test_given_other_data_the_map_is_an_exact_change_of_variables(name):
    density = density_of(OTHER_DATA[name]())
    target, coordinates, first = density.target, density.coordinates, density.blank()
    reference = first[LATENT]
    second = {LATENT: reference._replace(weights=2 * reference.weights)}
    u, spare = random_point(density.size), density.size - target.size

    @jax.jit
    def measure(u):
        def position_at(u):
            view = coordinates.view(target, first, second, u, u)
            return view.position, view

        jacobian, view = jax.jacfwd(position_at, has_aux=True)(u)
        values = target.constrain(target.packing.unpack(view.position))
        imposed = coordinates.impose(target, second, values, view.moved)
        own = target.log_density(view.position)
        return jacobian, view, density.log_density(u, first), own, imposed

    jacobian, view, value, own, imposed = measure(u)
    assert_allclose(value, own + view.log_det, rtol=1e-9)
    assert_allclose(imposed, view.moved, atol=1e-7)
    if not spare:  # a constraint leaves directions over, which the test above covers
        assert_allclose(view.log_det, np.linalg.slogdet(jacobian)[1], rtol=1e-9)


def test_a_factor_that_would_fill_in_is_split():
    first, second = np.random.default_rng(0).integers(400, size=(2, 3000))

    @jp.model
    def crossed(site):
        a, b = (site(n, jp.Normal(0, site(f"{n}_scale", jp.HalfNormal())), shape=400) for n in "ab")
        site("y", jp.Normal(site("mu", jp.Normal()) + a[first] + b[second], 1))

    density = density_of(jp.condition(crossed(), y=np.cos(first)))
    assert LATENT in density.blank() and density.size == 803


def products(site, tau):
    left, right = (site(name, jp.Normal(0, tau), shape=(N, 2)) for name in ("left", "right"))
    return (left * right[::-1]).sum(1)


def heavy_tailed(site, tau):
    return models.walk(site, tau) + site("t", jp.StudentT(3, 0, tau), shape=20)[models.GROUP]


def independent(site, tau):
    return site("x", jp.Normal(0, tau), shape=N)


@pytest.mark.parametrize("predictor", [products, heavy_tailed, independent])
def test_it_steps_aside_where_it_would_not_pay(predictor):
    assert LATENT not in density_of(models.counted(predictor)).blank()


def test_a_scan_over_earlier_sites_leaves_no_loop_in_the_density():
    target = Analysis.of(models.counted(models.seasons)).target
    z = target.packing.unpack(jnp.asarray(random_point(target.size)))
    parallel = lambda z: sum(x.sum() for x in target.terms_in_parallel(z))  # noqa: E731
    assert "scan" not in str(jax.make_jaxpr(parallel)(z))
    assert_allclose(jax.jit(parallel)(z), jax.jit(target.total)(z), rtol=1e-12)
