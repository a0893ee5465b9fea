"""Against mpmath, from tiny shapes to huge ones and far past underflow."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from jaxprob.special.bessel import log_i0e
from jaxprob.special.incomplete import log_beta_tail, log_gamma_tail
from tests.helpers import quick_jit

pytestmark = pytest.mark.usefixtures("x64")


@pytest.fixture(autouse=True)
def _many_digits():
    with mpmath.workdps(50):
        yield


def exact_gamma(a, x, upper):
    return mpmath.log(mpmath.gammainc(a, *((x, mpmath.inf) if upper else (0, x)), regularized=True))


def exact_beta(a, b, logit, upper):
    a, b, logit = (b, a, -logit) if upper else (a, b, logit)
    return mpmath.log(mpmath.betainc(a, b, 0, 1 / (1 + mpmath.exp(-logit)), regularized=True))


GAMMAS = [(1e-3, 1e-100), (1e-3, 5e-4), (1e-3, 3), (0.5, 1e-9), (1, 1), (3, 2), (3, 9), (2.5, 900),
          (40, 1e-30), (400, 390), (400, 520), (1e4, 9e3)]  # fmt: skip
BETAS = [(1e-3, 1e-3, 0), (1e-3, 2, -35), (2, 1e-3, 35), (0.5, 0.5, 3), (2, 3, -1), (3, 4, 9),
         (200, 0.5, 5), (0.5, 200, -4), (300, 500, -0.4), (5, 1e4, -12)]  # fmt: skip


@pytest.mark.parametrize(
    "ours, exact, points",
    [
        (lambda a, x, upper: log_gamma_tail(a, x, jnp.log(x), upper), exact_gamma, GAMMAS),
        (log_beta_tail, exact_beta, BETAS),
    ],
    ids=["gamma", "beta"],
)
def test_values_and_two_orders_of_derivatives(ours, exact, points):
    def derivatives(point, upper):
        def f(logs):
            return ours(*(point * jnp.exp(logs)), upper)

        zero = jnp.zeros_like(point)
        return f(zero), jax.grad(f)(zero), jax.grad(lambda z: jax.grad(f)(z).sum())(zero).sum()

    program = quick_jit(derivatives)
    for point, upper in ((point, upper) for point in points for upper in (False, True)):

        def f(*logs, point=point, upper=upper):
            return exact(*(x * mpmath.exp(t) for x, t in zip(point, logs, strict=True)), upper)

        def along(direction, order, f=f):
            return float(mpmath.diff(lambda t: f(*(t * k for k in direction)), 0, order, h=1e-12))

        value, slopes, curvature = program(np.array(point, float), upper)
        axes, scale = np.eye(len(point), dtype=int).tolist(), abs(float(value)) + abs(slopes).sum()
        assert_allclose(value, float(f(*[0] * len(point))), rtol=2e-12, atol=1e-40)
        assert_allclose(slopes, [along(axis, 1) for axis in axes], atol=1e-11 * scale + 1e-30)
        assert_allclose(curvature, along([1] * len(point), 2), atol=1e-8 * scale + 1e-20)


def test_the_bessel_function_and_its_slope():
    x = np.array([0, 5e-4, 0.3, 24.9, 25.1, 1e3, 1e9])
    values, slopes = quick_jit(jax.vmap(jax.value_and_grad(log_i0e)))(x)
    assert_allclose(values, [float(mpmath.log(mpmath.besseli(0, t)) - t) for t in x], rtol=1e-13)
    assert_allclose(
        slopes, [float(mpmath.besseli(1, t) / mpmath.besseli(0, t) - 1) for t in x], rtol=1e-12
    )


def integral(log_density, start, step):
    """The tail beyond `start`, over which the density falls by about e in each `step`."""
    points = [start + step * k for k in (0, 1, 4, 16, 64, 256)]
    area = mpmath.quad(lambda x: mpmath.exp(log_density(x) - log_density(start)), points)
    return log_density(start) + mpmath.log(abs(area))


def skew(c, x):
    return mpmath.log(2 * mpmath.npdf(x) * mpmath.ncdf(c * x))


def passage(c, x):
    return mpmath.log(c / (2 * mpmath.pi * x**3)) / 2 - c * (x - 1) ** 2 / (2 * x)


def circle(c, x):
    return c * mpmath.cos(x) - mpmath.log(2 * mpmath.pi * mpmath.besseli(0, c))


def fisher(n, x):
    return mpmath.log((3 / n) ** 1.5 * x**0.5 / mpmath.beta(1.5, n / 2)) - (
        n + 3
    ) / 2 * mpmath.log1p(3 * x / n)


def log_sum(terms):
    return mpmath.log(mpmath.fsum(terms))


def beta_binomial(a, k):
    return mpmath.binomial(200, k) * mpmath.beta(k + a, 203 - k) / mpmath.beta(a, 3)


FAR = {
    "SkewNormal, light": (
        lambda c: jp.SkewNormal(0, 1, c).log_cdf(-3.0),
        20,
        lambda c: integral(lambda x: skew(c, x), -3, -1e-3),
    ),
    "SkewNormal, heavy": (
        lambda c: jp.SkewNormal(0, 1, c).log_sf(45.0),
        0.05,
        lambda c: integral(lambda x: skew(c, x), 45, 0.03),
    ),
    "InverseGaussian": (
        lambda c: jp.InverseGaussian(1, c).log_sf(1e5),
        0.03,
        lambda c: integral(lambda x: passage(c, x), 1e5, 70),
    ),
    "VonMises": (
        lambda c: jp.VonMises(0, c).log_sf(1.0),
        3000,
        lambda c: integral(lambda x: circle(c, x), 1, 4e-4),
    ),
    "FisherSnedecor": (
        lambda n: jp.FisherSnedecor(3, n).log_sf(900.0),
        1e6,
        lambda n: integral(lambda x: fisher(n, x), 900, 1),
    ),
    "HalfStudentT": (
        lambda n: jp.HalfStudentT(n).log_cdf(1e-200),
        3,
        lambda n: mpmath.log(2e-200 / mpmath.sqrt(n) / mpmath.beta(0.5, n / 2)),
    ),
    "Gompertz": (
        lambda c: jp.Gompertz(c, 1).log_cdf(1e-200),
        1e-200,
        lambda c: mpmath.log(c * mpmath.mpf(1e-200)),
    ),
    "GeneralizedPareto": (
        lambda c: jp.GeneralizedPareto(0, 1, c).log_sf(900.0),
        1e-9,
        lambda c: -mpmath.log1p(900 * c) / c,
    ),
    "GeneralizedExtremeValue": (
        lambda c: jp.GeneralizedExtremeValue(0, 1, c).log_sf(900.0),
        -1e-9,
        lambda c: -mpmath.log1p(900 * c) / c,
    ),
    "ContinuousBernoulli": (
        lambda t: jp.ContinuousBernoulli(logits=t).log_cdf(0.25),
        2000,
        lambda t: mpmath.log(mpmath.expm1(t / 4) / mpmath.expm1(t)),
    ),
    "BetaBinomial": (
        lambda a: jp.BetaBinomial(a, 3, 200).log_cdf(70),
        1e6,
        lambda a: log_sum(beta_binomial(a, k) for k in range(71)),
    ),
    "OrderedLogistic": (
        lambda t: jp.OrderedLogistic(t, [0, 1]).log_prob(1),
        -900,
        lambda t: t + mpmath.log1p(-1 / mpmath.e),
    ),
    "DirichletMultinomial": (
        lambda a: jp.DirichletMultinomial([a, 3], 200).log_prob([199, 1]),
        1e9,
        lambda a: mpmath.log(beta_binomial(a, 199)),
    ),
    "Truncated": (
        lambda c: jp.Truncated(jp.Gamma(c), 2000, np.inf).log_prob(2001.0),
        2.5,
        lambda c: (c - 1) * mpmath.log(2001) - 2001 - mpmath.log(mpmath.gammainc(c, 2000)),
    ),
}


@pytest.mark.parametrize("name", FAR)
def test_far_tails_and_extreme_parameters_of_the_families(name):
    ours, point, exact = FAR[name]
    value, slope = quick_jit(jax.value_and_grad(ours))(float(point))
    right = mpmath.diff(lambda t: exact(point * mpmath.exp(t)), 0, h=1e-12)
    assert_allclose(value, float(exact(mpmath.mpf(point))), rtol=1e-12)
    assert_allclose(slope * point, float(right), rtol=1e-8, atol=1e-12 * abs(value))


def test_float32_quantiles_recover_from_a_step_far_into_a_tail():
    shapes = np.geomspace(1e-3, 1e-2, 400, dtype=np.float32)
    found = jp.Gamma(shapes).isf(np.float32(1e-6))
    assert_allclose(found, stats.gamma.isf(1e-6, shapes.astype(float)), rtol=1e-5)
