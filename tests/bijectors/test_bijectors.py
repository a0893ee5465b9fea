import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import jaxprob as jp
from jaxprob.bijectors import (
    Affine,
    Bijector,
    Chain,
    Exp,
    Identity,
    Inverse,
    Sigmoid,
    Softplus,
    Tanh,
)

ELEMENTWISE = {
    "Identity": (Identity, lambda x: x),
    "Exp": (Exp, np.exp),
    "Softplus": (Softplus, lambda x: np.logaddexp(0, x)),
    "Sigmoid": (Sigmoid, special.expit),
    "Tanh": (Tanh, np.tanh),
    "Affine": (lambda: Affine(1, -2), lambda x: 1 - 2 * x),
    "Inverse": (lambda: Inverse(Affine(1, -2)), lambda y: (1 - y) / 2),
    "Chain": (lambda: Chain([Affine(1, -2), Exp()]), lambda x: np.exp(1 - 2 * x)),
    "empty Chain": (lambda: Chain([]), lambda x: x),
}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_values_inverses_and_slopes(name):
    make, exact = ELEMENTWISE[name]
    bijector, x = make(), np.array([-4.0, -0.5, 0.0, 1.0, 3.0])
    y, log_det = bijector.forward_and_log_det(x)
    assert_allclose(y, exact(x), rtol=1e-13)
    assert_allclose(log_det, np.log(abs(exact(x + 1e-6) - exact(x - 1e-6)) / 2e-6), atol=1e-7)
    assert_allclose(bijector.inverse_and_log_det(y), (x, -log_det), atol=1e-10)
    assert bijector.codomain.contains(y).all()
    assert bijector.forward_and_log_det(np.float32(x))[1].dtype == np.float32


@pytest.mark.usefixtures("x64")
def test_a_chain_through_vectors_and_matrices_sums_over_whole_events():
    chain = Chain([Affine(0, [1, 2, 3]), jp.constraints.lower_cholesky.bijector(), Affine(0, 2)])
    y, log_det = chain.forward_and_log_det(np.zeros((5, 3)))
    assert chain.batch_shape == () and y.shape == (5, 2, 2)
    assert_allclose(log_det, np.full(5, np.log(6) + 4 * np.log(2)))
    assert_allclose(chain.inverse(y), np.zeros((5, 3)))


def test_a_chains_domain_comes_from_all_its_steps():
    assert_array_equal(Chain([Affine(1, -1), Inverse(Exp())]).domain.contains([0.5, 1.5]), [1, 0])


def test_a_users_constant_log_determinant_counts_for_every_element():
    class Double(Bijector):
        def forward_and_log_det(self, x):
            return 2 * x, jnp.log(2.0)

    assert_allclose(Double().forward_and_log_det([1, 2, 3])[1], np.full(3, np.log(2)))
    with pytest.raises(NotImplementedError, match="inverse"):
        Double().inverse(1.0)


def test_sigmoid_keeps_its_slope_where_it_rounds_to_one():
    assert_allclose(jax.grad(Sigmoid().forward)(30.0), np.exp(-30), rtol=1e-5)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="scale must be finite and not 0"):
        Affine(1, 0)
    with pytest.raises(TypeError, match="bijectors"):
        Chain([jnp.exp])
