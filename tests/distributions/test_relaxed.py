"""Relaxed categorical distributions in log space."""

import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy import special

import jaxprob as jp
from tests.helpers import KEY


def test_relaxed_draws_in_log_space_are_right_at_low_temperatures():
    def scores(logits, temperature):
        d = jp.ExpRelaxedCategorical(temperature, logits=logits)
        y = d.sample(KEY, (2000,))
        return d.log_prob(y).mean(), (y, d.log_prob(y))

    logits, program = np.float32([0.5, -np.inf, 2, -1]), jax.jit(jax.grad(scores, (0, 1), True))
    for t in 1e-1, 1e-4:
        slopes, (y, found) = jax.device_get(program(logits, np.float32(t)))
        live = np.float64(y[:, [0, 2, 3]])
        shares = special.log_softmax(logits[[0, 2, 3]] - t * live, -1)
        assert np.all(y[:, 1] == -np.inf)
        assert_allclose(found, np.log(2 * t**2) + shares.sum(-1), rtol=1e-5)
        assert_allclose(slopes[0], 0, atol=1e-4)  # the entropy does not depend on the logits
        assert_allclose(slopes[1], 2 / t, rtol=1e-4)


def test_the_log_simplex_has_the_volume_that_the_density_assumes(x64):
    d, axis = jp.ExpRelaxedCategorical(2, probs=[1, 2, 3]), np.linspace(-12, 12, 121)
    y, log_det = d.support.bijector().forward_and_log_det(np.stack(np.meshgrid(axis, axis), -1))
    assert_allclose(np.exp(d.log_prob(y) + log_det).sum() * 0.2**2, 1, rtol=1e-6)
