"""A gradient does not depend on what was done with a distribution before, nor on compiling."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import jaxprob as jp
from tests.helpers import KEY, eager_and_jit


@eager_and_jit
def test_categorical_scores_a_detached_draw_differentiably(wrap):
    probs = np.array([[0.2, 0.8], [0.3, 0.7]], np.float32)
    draw = jp.Categorical(probs=probs).sample(KEY)
    grad = wrap(jax.grad(lambda p: jp.Categorical(probs=p).log_prob(draw).mean()))(probs)
    assert_allclose(grad, (np.eye(2)[draw] / probs - 1) / 2, rtol=1e-5)  # probs are weights


@eager_and_jit
def test_one_object_serves_for_the_draw_and_for_the_gradient(wrap):
    def loss(d):
        draw = jax.lax.stop_gradient(d).sample(KEY)
        return d.log_prob(draw).sum(), draw

    grad, draw = wrap(jax.grad(loss, has_aux=True))(jp.Normal(jnp.array([0.2, 0.3]), 1.0))
    assert_allclose(grad.loc, draw - np.array([0.2, 0.3]), rtol=1e-5)


@eager_and_jit
@pytest.mark.parametrize("peek", [False, True])
def test_reading_logits_without_gradients_changes_nothing(wrap, peek):
    scores, draw = np.float32([[1, 4, 2], [8, 4, 4]]), np.float32([[0, 1, 0], [0, 0, 1]])

    def loss(scores):
        d = jp.OneHotCategorical(probs=jax.nn.softmax(scores))
        if peek:
            assert jax.lax.stop_gradient(d.logits).shape == (2, 3)
        return d.log_prob(draw).sum()

    assert_allclose(wrap(jax.grad(loss))(scores), draw - special.softmax(scores, -1), atol=1e-6)


@eager_and_jit
def test_gamma_prior_plus_broadcast_likelihood(wrap):
    def log_density(z):
        return jp.Gamma(1, 1).log_prob(z) + (jnp.log(z) - jnp.zeros(1000)).sum()

    assert_allclose(wrap(jax.value_and_grad(log_density))(1.0), (-1.0, 999.0), rtol=1e-6)
