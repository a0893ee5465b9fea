"""Using a distribution changes nothing, and nothing else changes it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprob as jp
from tests.helpers import KEY
from tests.rough import assert_close, cases


@pytest.mark.parametrize(
    "make, derived",
    cases(
        probs=(lambda: jp.Bernoulli(logits=jnp.zeros(2)), "probs"),
        logits=(lambda: jp.Categorical(probs=jnp.array([0.25, 0.75])), "logits"),
        precision=(
            lambda: jp.MultivariateNormal(jnp.zeros(2), scale_tril=jnp.eye(2)),
            "precision_matrix",
        ),
    ),
)
def test_use_inside_jit_and_grad_leaves_no_trace(make, derived):
    d = make()
    before = jax.tree.structure(d)
    with jax.checking_leaks():
        jax.jit(jax.grad(lambda x: x * getattr(d, derived).sum()))(1.0)
    np.testing.assert_array_equal(getattr(d, derived), getattr(make(), derived))
    assert jax.tree.structure(d) == before


def test_changing_the_source_array_does_not_change_the_distribution():
    """On CPU, JAX may share memory with a NumPy array that starts on a 64-byte boundary."""
    memory = np.zeros(1024 + 16, np.float32)
    loc = memory[-memory.ctypes.data % 64 // 4 :][:1024]
    d = jax.block_until_ready(jp.Normal(loc, 1.0))
    loc += 100
    assert_close(d.mean(), np.zeros(1024))


@pytest.mark.parametrize(
    "make",
    cases(
        Normal=(lambda a: jp.Normal(a, 1.0),),
        MultivariateNormal=(
            lambda a: jp.MultivariateNormal(a[..., None] * jnp.ones(2), scale_tril=jnp.eye(2)),
        ),
    ),
)
def test_a_distribution_returned_by_vmap_is_the_batched_one(make):
    a = jnp.arange(3.0)
    mapped, batched = jax.vmap(make)(a), make(a)
    x = mapped.sample(KEY, (2000,))
    assert mapped.batch_shape == (3,) and x.shape == (2000, 3, *batched.event_shape)
    assert_close(mapped.log_prob(x), np.asarray(batched.log_prob(x)))
    assert abs(np.corrcoef(x[:, 0].ravel(), x[:, 1].ravel())[0, 1]) < 0.1  # no shared noise
