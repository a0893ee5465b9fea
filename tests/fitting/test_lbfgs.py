"""L-BFGS on plain functions of an array."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxprob.fitting.minimizing.landscape import Landscape
from jaxprob.fitting.minimizing.lbfgs import lbfgs

pytestmark = pytest.mark.usefixtures("x64")


def descent(loss, size, max_steps=1000):
    landscape = Landscape(lambda _, params: loss(params["x"]), None, {"x": np.zeros((1, size))})
    return lbfgs(landscape, max_steps)


def rosenbrock(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_a_curved_valley_and_too_few_steps_for_it():
    start = np.array([-1.2, 1.0])
    stop = descent(rosenbrock, 2)(start)
    assert stop.settled
    assert_allclose(stop.x, 1, atol=1e-7)
    assert not descent(rosenbrock, 2, max_steps=3)(start).settled


def test_a_kink_beside_a_wall_and_scales_far_apart():
    def loss(x):
        inside = abs(x[0] - 2) + (1e6 * x[1] - 3) ** 2 + (1e-6 * x[2] - 4) ** 2
        return jnp.where(x[0] < 2.5, inside, jnp.inf)

    assert_allclose(descent(loss, 3)(np.zeros(3)).x, [2, 3e-6, 4e6], rtol=1e-5)


def test_too_many_unknowns_for_a_hessian():
    weights = np.geomspace(1, 100, 300)
    stop = descent(lambda x: weights @ (x - np.arange(300)) ** 2, 300)(np.zeros(300))
    assert stop.settled
    assert_allclose(stop.x, np.arange(300), atol=1e-6)
