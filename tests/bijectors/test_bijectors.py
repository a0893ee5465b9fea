import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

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
from tests.helpers import f64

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


def test_batched_bijector_over_a_scalar_base_gets_independent_noise():
    """Wrong samples and shapes: one base draw is shared by the whole batch."""
    shift, n = np.array([-2.0, 0.0, 5.0]), 10_000
    d = jp.Transformed(jp.Exponential(2.0), jp.bijectors.Affine(jnp.asarray(shift), 1.0))
    assert d.batch_shape == (3,)
    x = f64(d.sample(jax.random.key(4), (n,)))
    assert x.shape == (n, 3)
    # Source: closed form. Mean shift + 1/2, standard deviation 1/2, no correlation.
    assert_allclose(x.mean(axis=0), shift + 0.5, rtol=0, atol=6 * 0.5 / np.sqrt(n))
    assert_allclose(np.corrcoef(x.T), np.eye(3), rtol=0, atol=6 / np.sqrt(n))


def test_tanh_squashed_normal_gives_its_own_draws_a_finite_density():
    """Bijector instability: draws round to +-1, where the inverse is infinite."""
    d = jp.Transformed(jp.Normal(1.0, 6.0), jp.bijectors.Tanh())
    x = d.sample(jax.random.key(6), (2000,))
    assert np.all(np.isfinite(d.log_prob(x)))
    assert np.all(np.abs(x) < 1)
    # Source: change of variables in float64, at the draws as they were returned.
    y = f64(x)
    expected = stats.norm.logpdf(np.arctanh(y), 1.0, 6.0) - np.log1p(y) - np.log1p(-y)
    assert_allclose(d.log_prob(x), expected, rtol=1e-4, atol=1e-4)


def test_decreasing_bijector_swaps_the_tails():
    """Wrong values: cdf and quantiles run backwards under a negative scale."""
    d = jp.Transformed(jp.Exponential(1.5), jp.bijectors.Affine(2.0, -3.0))
    x, q = np.array([-6.0, 0.0, 1.5]), np.array([0.125, 0.5, 0.875])
    # Source: closed form. X = 2 - 3 E has cdf exp((x - 2) / 2) for x <= 2.
    assert_allclose(d.cdf(jnp.asarray(x)), np.exp((x - 2) / 2), rtol=1e-5)
    assert_allclose(d.icdf(jnp.asarray(q)), 2 + 2 * np.log(q), rtol=1e-5)
    assert_allclose(d.log_prob(jnp.asarray(x)), (x - 2) / 2 - np.log(2), rtol=1e-5)


def test_simplex_log_det_is_accurate_near_a_corner():
    """Bijector instability: clipping, or 1 - sum(x), gives a wrong or infinite log Jacobian."""
    z = np.array([19.0, -2.0, 1.0])
    x, log_det = jp.constraints.simplex.bijector().forward_and_log_det(jnp.asarray(z))
    assert x.shape == (4,)
    # Source: the float64 Jacobian of forward, without the largest (redundant) coordinate.
    with jax.enable_x64(True):
        jacobian = f64(jax.jacfwd(jp.constraints.simplex.bijector().forward)(jnp.asarray(z)))
    expected = np.linalg.slogdet(np.delete(jacobian, np.argmax(x), axis=0))[1]
    assert_allclose(log_det, expected, rtol=1e-4)
    assert np.all(f64(x) > 0)
