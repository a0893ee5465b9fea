import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from jaxprob.bijectors import Permute, Power, RationalQuadraticSpline, Reshape
from tests.helpers import KEY, quick_jit


def test_a_spline_passes_through_its_knots_and_inverts(x64):
    spline = RationalQuadraticSpline([-1, 0, 0.1, 3], [0, 2, 2.5, 2.6], [0.5, 30, 0.01, 2])
    x = np.concatenate([[-1, 0, 0.1, 3], np.linspace(-3, 5, 200)])

    def both_ways(x):
        (y, log_det), (slope, _) = jax.jvp(spline.forward_and_log_det, (x,), (jnp.ones_like(x),))
        back, (back_slope, _) = jax.jvp(spline.inverse_and_log_det, (y,), (slope,))
        return y, log_det, slope, back, back_slope

    y, log_det, slope, back, back_slope = quick_jit(both_ways)(x)
    assert_allclose([y[:4], slope[:4]], [spline.y_knots, spline.slopes])
    assert_allclose(log_det, np.log(slope), atol=1e-10)
    assert_allclose(back, (x, -log_det), atol=1e-10)
    assert_allclose(back_slope, 1)


def test_a_spline_from_a_network_is_the_identity_at_zero_and_beyond_its_bound():
    values, x = np.stack([np.zeros(11), 9 * np.cos(np.arange(11))]), np.array([[-7], [0.3], [2.5]])
    y = quick_jit(lambda v: RationalQuadraticSpline.from_unconstrained(v, bound=2).forward(x))(
        values
    )
    assert_allclose(y[:, 0], x[:, 0], rtol=1e-5)
    assert_allclose(y[::2, 1], x[::2, 0], rtol=1e-5)


def test_moving_elements_keeps_the_density():
    flow = jp.bijectors.Chain([Permute([2, 0, 1, 3]), Reshape((2, 2), (4,))])
    d = jp.Transformed(jp.Normal([0, 1, 2, 3], 1), flow)
    assert d.event_shape == (2, 2) and d.sample(KEY, (5,)).shape == (5, 2, 2)
    assert_allclose(d.log_prob([[2, 0], [1, 3]]), 4 * stats.norm.logpdf(0), rtol=1e-6)


def test_a_power_of_an_exponential_is_weibull():
    d = jp.Transformed(jp.LogNormal(0, 1), Power([2, -0.5]))
    assert_allclose(d.log_prob(3), stats.lognorm.logpdf(3, [2, 0.5]), rtol=1e-6)
    assert_allclose(d.cdf(3), stats.lognorm.cdf(3, [2, 0.5]), rtol=1e-6)
    weibull = jp.Transformed(jp.Exponential(1), Power(0.5))
    assert_allclose(weibull.log_prob(2), stats.weibull_min.logpdf(2, 2), rtol=1e-6)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: Permute([0, 2]), "each of 0, 1"),
        (lambda: Permute([1, 0]).forward([1, 2, 3]), r"ends in \(2,\)"),
        (lambda: Reshape((2, 2), (3,)), "one size"),
        (lambda: RationalQuadraticSpline([0, 1], [0, 1, 2], [1, 1]), "one length"),
        (lambda: RationalQuadraticSpline([1, 0], [0, 1], [1, 1]), "x_knots must be"),
        (lambda: RationalQuadraticSpline.from_unconstrained(np.zeros(6)), "3 bins - 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
