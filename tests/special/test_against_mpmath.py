import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxprob.special.gamma_ratios import log_beta, log_gamma_half_step
from jaxprob.special.kernels import log_poisson
from jaxprob.special.logistic import log_sigmoid
from jaxprob.special.logs import log1mexp, log1p_square
from jaxprob.special.normal_tail import log_ndtr

# Each is a function of one variable, with points on both sides of every switch.
CASES = {
    "log_ndtr": (log_ndtr, lambda z: mp.log(mp.ncdf(z)), [-300, -8.01, -7.99, -1, 0, 2, 9]),
    "log1mexp": (log1mexp, lambda x: mp.log(1 - mp.exp(x)), [-1e-12, -0.69, -0.7, -30]),
    "log_sigmoid": (log_sigmoid, lambda x: -mp.log(1 + mp.exp(-x)), [-50, -1, 0, 50]),
    "log1p_square": (
        lambda x: log1p_square(x, 2.0),
        lambda x: mp.log(1 + x**2 / 4),
        [0, 1e-9, -3, 1.9e9, -2.1e9],
    ),
    "log_beta": (
        lambda a: log_beta(a, jnp.asarray(2.5)),
        lambda a: mp.log(mp.beta(a, 2.5)),
        [1e-3, 2.5, 9.9, 10.1, 1e4],
    ),
    "log_gamma_half_step": (
        log_gamma_half_step,
        lambda x: mp.loggamma(x + 0.5) - mp.loggamma(x) - mp.log(x) / 2,
        [1e-3, 1, 9.9, 10.1, 100],
    ),
    "log_poisson": (
        lambda rate: log_poisson(jnp.asarray(1e9), rate),
        lambda rate: 10**9 * mp.log(rate) - rate - mp.loggamma(10**9 + 1),
        [1, 4.9e8, 5.1e8, 1e9 + 3e4, 1e11],
    ),
}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", CASES)
def test_values_and_two_derivatives(name):
    ours, exact, points = CASES[name]
    for order in range(3):
        with mp.workdps(80):
            expected = [float(mp.diff(exact, mp.mpf(x), order)) for x in points]
        assert_allclose(
            jax.jit(jax.vmap(ours))(np.array(points, float)), expected, rtol=1e-10, atol=1e-70
        )
        ours = jax.grad(ours)
