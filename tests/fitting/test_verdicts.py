"""A fit that is no maximum, or no good approximation, says so. All in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jaxprob as jp
from tests.helpers import KEY

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

Z = stats.zscore(np.random.default_rng(0).normal(size=200))
OTHER = np.random.default_rng(1).normal(size=200)


def assert_fails(fit, *args, saying="no maximum|stopped short", **options):
    with pytest.warns(UserWarning, match=saying):
        assert not fit(*args, **options).converged


def test_collinear_columns_have_no_maximum():
    start = jp.MultivariateNormal(np.zeros(2), scale_tril=np.eye(2))
    for slope, level in (0.3, 7), (2, 1), (1.8, 32), (1, 0), (-0.7, 3), (0, 0.1), (1e3, -5):
        assert_fails(jp.fit, start, np.c_[Z, slope * Z + level])
    close = np.c_[Z, 2 * Z + 1 + 0.01 * OTHER]
    assert_allclose(jp.fit(start, close).distribution.loc, close.mean(0), atol=1e-3)


@pytest.mark.parametrize("start", [lambda: jp.Gamma(1, 1), lambda: jp.Weibull(1, 1), jp.LogNormal])
def test_constant_data_has_no_maximum(start):
    for level in 5, 1, 0.3, 1e-3, 777.7, 1.5e6:
        assert_fails(jp.fit, start(), np.full(200, level))
    assert jp.fit(start(), 5 + 0.2 * Z).converged


def test_a_part_of_the_batch_with_no_data_is_named():
    with pytest.warns(UserWarning, match=r"part of Normal's batch, the first at \[1\]"):
        jp.fit(jp.Normal([0, 0], 1), jp.missing([[1, None], [2, None]]), fixed=("loc", "scale"))


def test_a_mixture_of_equal_components_leaves_its_saddle():
    for unit, centre, share in (1, 0, 0.5), (100, 0, 0.5), (1, 40, 0.3), (0.01, 1, 0.5):
        x = centre + unit * np.r_[Z[:100] - 5, Z[100:] + 5]
        weights = jp.Categorical(probs=[share, 1 - share])
        result = jp.fit(jp.Mixture(weights, jp.Normal([0, 0], [1, 1])), x)
        found = np.sort(result.distribution.components.loc)
        assert result.converged
        assert_allclose(found, [x[:100].mean(), x[100:].mean()], atol=0.01 * unit)


def test_a_saddle_that_no_axis_shows_is_left():
    def log_density(x):  # with maxima at x[0] = x[1] = 1 or -1
        return 3 * x[0] * x[1] - (x**2).sum() / 2 - (x**4).sum() / 2

    with pytest.warns(UserWarning, match="2 modes.*50%"):
        mode = jp.optimize(log_density, KEY, init=np.zeros(2))
    assert mode.converged
    assert_allclose(abs(mode.values), 1, rtol=1e-3)


@jp.model
def regression(site, x, link):
    site("y", link(x @ site("b", jp.Flat((x.shape[1],)))))


def logit(predictor):
    return jp.Bernoulli(logits=predictor)


def columns(*columns):
    return np.stack([np.ones(200), *columns], 1)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e2, 1e4, 1e6])
def test_separation_is_found_in_any_unit(unit):
    def posterior(x, y):
        return jp.condition(regression(columns(unit * x, OTHER), logit), y=y)

    mixed, is_treated = Z + OTHER[::-1] > 0, np.arange(200) < 30
    assert jp.optimize(posterior(Z, mixed), KEY).converged
    for x, y in (Z, Z > 0), (Z, Z > OTHER), (is_treated, mixed | is_treated):
        assert_fails(jp.optimize, posterior(x, y), KEY, saying="maximum.*'b'")


def test_collinear_and_constant_covariates_have_no_single_maximum():
    def posterior(second):
        return jp.condition(regression(columns(Z, second), jp.Normal), y=2 * Z + OTHER)

    for second in Z, 0.3 * Z + 7, 1e3 * Z, np.full(200, 3.0), np.zeros(200):
        assert_fails(jp.optimize, posterior(second), KEY, saying="maximum.*'b'")
    for second in Z + 0.03 * OTHER[::-1], 2000 + 10 * OTHER[::-1]:  # only correlated
        mode = jp.optimize(posterior(second), KEY)
        assert_allclose(
            mode.values["b"], np.linalg.lstsq(columns(Z, second), 2 * Z + OTHER)[0], 0.02
        )


def test_laplace_says_when_it_is_far_off():
    @jp.model
    def banana(site):
        site("y", jp.Normal(2 * site("x", jp.Normal()) ** 2, 0.3))

    with pytest.warns(UserWarning, match="far from this Gaussian"):
        jp.laplace(banana(), KEY)


def test_laplace_is_silent_on_a_small_regression():
    @jp.model
    def line(site, x):
        site("y", jp.Normal(site("b", jp.Normal(0, 3)) * x, site("noise", jp.HalfNormal(2))))

    x, y = Z[:12], Z[:12] + OTHER[:12]

    def marginal(noise):
        covariance = 9 * np.outer(x, x) + noise**2 * np.eye(12)
        return stats.halfnorm.pdf(noise, scale=2) * stats.multivariate_normal.pdf(y, cov=covariance)

    exact = np.log(integrate.quad(marginal, 0.1, 10, epsabs=0)[0])
    for key in jax.random.split(KEY, 5):
        assert abs(jp.laplace(jp.condition(line(x), y=y), key).log_evidence - exact) < 0.2


def test_options_that_do_not_apply_are_named():
    with pytest.warns(UserWarning, match="rank=2 is ignored"):
        jp.vi(jp.Normal(np.zeros(3)), KEY, rank=2)
    with pytest.warns(UserWarning, match="init is ignored"):
        jp.vi(jp.Normal(), KEY, guide=jp.Normal, guide_params=0.0, init=3.0)


class Shear(jp.bijectors.Bijector):
    weights: dict
    event_ndim = 1

    def forward_and_log_det(self, x):
        return x.at[..., 1].add(self.weights["slope"] * x[..., 0]), 0.0

    def inverse(self, y):
        return y.at[..., 1].add(-self.weights["slope"] * y[..., 0])


def test_the_arrays_of_a_users_bijector_are_fitted_unless_fixed():
    data, base = np.c_[Z, 3 * Z + OTHER], jp.Independent(jp.Normal(jnp.zeros(2), 1.0), 1)
    start = jp.Transformed(base, jp.bijectors.Chain([Shear({"slope": jnp.array(0.0)})]))
    (shear,) = jp.fit(start, data).distribution.bijector.bijectors
    assert_allclose(shear.weights["slope"], np.polyfit(*data.T, 1)[0], rtol=1e-3)
    assert "bijector.bijectors.0.weights.slope" in jp.to_unconstrained(start)
    assert len(jp.to_unconstrained(start, fixed="bijector")) == 2
