"""The five gradient faults that jaxprob exists to remove, each with its right answer.

Every case must hold eagerly and under `jit`. Everything runs in float32.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxprob as jp

KEY = jax.random.key(0)
eager_and_jit = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])


# ---- 1. A distribution built without gradients loses them for good.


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


# ---- 2. Reading a derived parameter changes later gradients.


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


# ---- 3. Compiled gradients differ from eager ones, and the sampler crawls.


@eager_and_jit
def test_gamma_prior_plus_broadcast_likelihood(wrap):
    def log_density(z):
        return jp.Gamma(1, 1).log_prob(z) + (jnp.log(z) - jnp.zeros(1000)).sum()

    assert_allclose(wrap(jax.value_and_grad(log_density))(1.0), (-1.0, 999.0), rtol=1e-6)


def test_nuts_on_gamma_normal():
    y = np.float32(np.random.default_rng(0).normal(3.0, 0.5, 1000))

    @jp.model
    def gamma_normal(site):
        site("y", jp.Normal(3.0, jax.lax.rsqrt(site("precision", jp.Gamma(1.0, 1.0)))))

    run = jp.nuts(jp.condition(gamma_normal(), y=y), KEY)
    exact = stats.gamma(1 + len(y) / 2, scale=1 / (1 + np.sum((y - 3) ** 2) / 2))
    assert abs(np.mean(run.draws["precision"]) - exact.mean()) < 0.2 * exact.std()
    assert np.min(run.stats["step_size"]) > 1e-3 and not run.warnings


def test_nuts_on_dirichlet_categorical():
    y = np.random.default_rng(0).choice(3, 2000, p=[0.1, 0.6, 0.3])

    @jp.model
    def dirichlet_categorical(site):
        site("y", jp.Categorical(probs=site("p", jp.Dirichlet(jnp.ones(3)))))

    run = jp.nuts(jp.condition(dirichlet_categorical(), y=y), KEY)
    exact = stats.dirichlet(1 + np.bincount(y))
    error = np.mean(run.draws["p"], axis=(0, 1)) - exact.mean()
    assert np.all(abs(error) < 0.2 * np.sqrt(exact.var()))
    assert np.min(run.stats["step_size"]) > 1e-3 and not run.warnings


@jax.custom_jvp
def bowl_with_a_wrong_rule(x):
    return -0.5 * jnp.sum(x**2)


bowl_with_a_wrong_rule.defjvps(lambda dx, _, x: jnp.sum((1000 - x) * dx))


def test_a_wrong_gradient_is_named_instead_of_crawled_through():
    run = jp.nuts(bowl_with_a_wrong_rule, KEY, init=jnp.ones(3))
    assert "gradient" in " ".join(run.warnings).lower()


def test_check_grads_tells_right_from_wrong():
    assert jp.debug.check_grads(lambda z: jp.Gamma(2.0, 1.0).log_prob(z), 1.5).ok
    assert not jp.debug.check_grads(bowl_with_a_wrong_rule, jnp.ones(3)).ok


# ---- 4. Products with several zeros have wrong second derivatives.


@eager_and_jit
def test_products_with_two_zeros(wrap):
    x = jnp.array([2.0, 3.0, 0.0, 0.0])
    first = jax.grad(lambda x: jp.safe.cumprod(x).sum())
    assert_allclose(wrap(first)(x), [4, 2, 6, 0])
    assert_allclose(wrap(jax.grad(lambda x: first(x).sum()))(x), [4, 3, 11, 6])
    hessian = np.zeros((4, 4))
    hessian[2, 3] = hessian[3, 2] = 6
    for outer in jax.jacfwd, jax.jacrev:
        for inner in jax.jacfwd, jax.jacrev:
            assert_allclose(wrap(outer(inner(jp.safe.prod)))(x), hessian)


# ---- 5. Elements that were thrown away still poison the gradient.

# Each loss takes the square root to use.
mended = pytest.mark.parametrize(
    "mend",
    [
        lambda loss: lambda x: loss(jp.safe.sqrt, x),
    ],
    ids=["safe_sqrt"],
)


@eager_and_jit
@mended
def test_indexing_after_a_square_root(wrap, mend):
    loss = mend(lambda sqrt, x: sqrt(x)[1])
    assert_allclose(wrap(jax.grad(loss))(jnp.array([0.0, 1.0])), [0.0, 0.5])


@eager_and_jit
@mended
def test_masking_after_a_square_root(wrap, mend):
    @mend
    def loss(sqrt, theta):
        roots = sqrt(jnp.arange(10.0) - theta)
        return jnp.where(roots > 0, roots, 0).sum()

    def exact(theta, factor, power):
        return factor * np.sum(np.arange(1.0, 10 - theta) ** power)

    assert_allclose(wrap(jax.grad(loss))(1.0), exact(1, -0.5, -0.5), rtol=1e-5)  # -2.1857
    for second in jax.jacfwd, jax.jacrev:
        assert_allclose(wrap(second(jax.grad(loss)))(1.0), exact(1, -0.25, -1.5), rtol=1e-5)
    batch = wrap(jax.vmap(jax.grad(loss)))(jnp.array([1.0, 4.0]))
    assert_allclose(batch, [exact(1, -0.5, -0.5), exact(4, -0.5, -0.5)], rtol=1e-5)


@mended
def test_boolean_indexing_after_a_square_root(mend):
    """Eager only: JAX cannot compile a boolean index."""

    @mend
    def loss(sqrt, theta):
        roots = sqrt(jnp.arange(10.0) - theta)
        return roots[roots > 0].sum()

    assert_allclose(jax.grad(loss)(1.0), -0.5 * np.sum(np.arange(1.0, 9) ** -0.5), rtol=1e-5)


@eager_and_jit
@mended
@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_a_singularity_that_matters_is_not_papered_over(wrap, mend, mode):
    """This is the identity: its derivative at 0 may be 1, or NaN, but never 0."""

    @mend
    def identity(sqrt, x):
        return sqrt(jnp.where(x < 0, 0, x) ** 2) - sqrt(jnp.where(x > 0, 0, x) ** 2)

    slopes = np.diag(wrap(mode(identity))(jnp.array([-2.0, 0.0, 1.0])))
    assert np.all(np.isnan(slopes) | np.isclose(slopes, 1))
    if mode is jax.jacrev:  # plain JAX gets these two right in reverse mode only
        assert_allclose(slopes[[0, 2]], 1)
