import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxprob as jp
from jaxprob.bijectors import Affine, Chain, Exp, Inverse
from tests.helpers import KEY, assert_follows, assert_moments

HALVES = jp.Categorical(probs=[1, 1])
SIMPLEX = jp.constraints.simplex.bijector()


@pytest.mark.parametrize(
    "make, shape",
    [
        (lambda t: jp.Transformed(jp.Normal(jnp.arange(3.0)), Affine(t, 2)), (3,)),
        (
            lambda t: jp.Transformed(jp.Normal(t), Chain([Exp(), Affine(-9, jnp.arange(1, 4))])),
            (3,),
        ),
        (lambda t: jp.Transformed(jp.Independent(jp.Normal(jnp.zeros(3)), 1), Affine(t)), ()),
        (
            lambda t: jp.Mixture(
                jp.Categorical(logits=jnp.stack([t, 0])), jp.Normal(jnp.eye(3, 2))
            ),
            (3,),
        ),
        (lambda t: jp.Mixture(HALVES, [jp.Normal(t), jp.Cauchy(jnp.arange(3.0))]), (3,)),
    ],
)
def test_a_combinator_returned_by_vmap_is_the_stacked_batch(make, shape):
    ts = jnp.array([-1.0, 0.5, 2.0])
    d = jax.vmap(make)(ts)
    x = jnp.full(d.event_shape, 0.3)
    assert d.batch_shape == (3, *shape)
    assert_allclose(d.log_prob(x), np.stack([make(t).log_prob(x) for t in ts]), rtol=1e-5)


def test_a_bijector_of_vectors_takes_the_last_batch_axis():
    d = jp.Transformed(jp.Normal(jnp.zeros((4, 1)), 1), SIMPLEX)
    assert (d.batch_shape, d.event_shape) == ((4,), (2,))
    # Its logit is sqrt(2) times a standard normal.
    logit_normal = stats.norm.logpdf(np.log(0.3 / 0.7), 0, np.sqrt(2)) - np.log(0.3 * 0.7)
    assert_allclose(d.log_prob([0.3, 0.7]), np.full(4, logit_normal), rtol=1e-5)
    assert_array_equal(d.log_prob([0.3, 0.8]), -np.inf)


def test_a_simplex_pulled_back_integrates_to_one():
    d, z = jp.Transformed(jp.Dirichlet([2, 3]), Inverse(SIMPLEX)), np.linspace(-9, 9, 2001)
    assert_allclose(np.trapezoid(np.exp(d.log_prob(z[:, None])), z), 1, rtol=1e-4)


def test_a_transformed_support_follows_the_bijectors_parameters():
    d = jp.Transformed(jp.Exponential(1), Affine([2, 2], [1, -3]))
    assert_array_equal(d.support.contains(0.0), [False, True])
    assert_allclose(d.icdf(np.array([[0], [1]])), [[2, -np.inf], [np.inf, 2]])
    assert_moments(jp.nuts(d, KEY).draws, np.array([3, -1]), np.array([1, 9]))
    slope = jax.grad(lambda s: jp.Transformed(jp.Exponential(1), Affine(0, s)).icdf(0.5))(2.0)
    assert_allclose(slope, np.log(2), rtol=1e-6)


def test_a_mixture_of_disjoint_intervals():
    d = jp.Mixture(HALVES, jp.Uniform([0, 2], [1, 4]))
    assert_allclose(np.exp(d.log_prob([-1, 0.5, 1.5, 3, 5])), [0, 0.5, 0, 0.25, 0], rtol=1e-6)
    assert_follows(d.sample(KEY, (5000,)), lambda x: np.interp(x, [0, 1, 2, 4], [0, 0.5, 0.5, 1]))
    for leaf in jax.tree.leaves(jax.grad(lambda d: d.log_prob(1.5))(d)):
        assert_array_equal(leaf, 0)


def test_a_mixture_of_counts_with_a_point_mass_at_zero():
    def score(rate):
        return (
            jp.Mixture(HALVES, jp.Poisson(jnp.stack([0, rate]))).log_prob(jnp.array([0, 3])).sum()
        )

    assert_allclose(jax.grad(score)(2.0), -1 / (1 + np.exp(2)) + 3 / 2 - 1, rtol=1e-5)
    d = jp.Mixture(HALVES, [jp.Bernoulli(probs=0.5), jp.Poisson(2)])
    assert d.support.is_discrete and d.sample(KEY).dtype == jnp.int32 and not d.reparameterized


def test_a_component_of_zero_weight_does_no_harm():
    d = jp.Mixture(jp.Categorical(probs=[1, 0]), [jp.Normal(), jp.Cauchy(50)])
    assert_allclose(d.log_prob(50.0), stats.norm.logpdf(50), rtol=1e-6)
    assert_allclose(jax.grad(d.log_prob)(50.0), -50, rtol=1e-6)
    assert (d.mean(), d.variance()) == (0, 1)


def test_shared_components_are_drawn_independently():
    weights = jp.Categorical(probs=np.ones((3, 1, 2)))
    d = jp.Mixture(weights, jp.Normal(np.zeros((2, 2))))
    x = np.asarray(d.sample(KEY, (4000,))).reshape(4000, 6)
    assert_allclose(np.corrcoef(x.T), np.eye(6), atol=0.08)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: jp.Independent(jp.Normal([0, 1]), 2), "ndims is 2"),
        (lambda: jp.Independent(1.0, 0), "base must be a distribution"),
        (lambda: jp.Transformed(jp.Normal(), jnp.exp), "bijector must be a bijector"),
        (lambda: jp.Transformed(jp.Poisson(1), Exp()), "base must be continuous"),
        (
            lambda: jp.Transformed(jp.Normal(), Inverse(Exp())),
            "bijector needs values that are positive",
        ),
        (lambda: jp.Transformed(jp.Normal(), SIMPLEX), "bijector acts on 1 axes"),
        (lambda: jp.Transformed(jp.Dirichlet([1, 1]), Exp()), "no volume"),
        (lambda: jp.Transformed(jp.Independent(jp.Normal([0]), 1), Affine([1, 2])), "event shape"),
        (lambda: jp.Mixture([0.5, 0.5], jp.Normal([0, 1])), "weights must be a jp.Categorical"),
        (lambda: jp.Mixture(HALVES, jp.Normal([0, 1, 2])), "components must number 2"),
        (lambda: jp.Mixture(HALVES, [jp.Normal()]), "components must number 2"),
        (
            lambda: jp.Mixture(HALVES, [jp.Normal(), jp.Poisson(1)]),
            "all discrete or all continuous",
        ),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_mixture_gradient_is_exact_at_a_zero_weight():
    """NaN or dropped gradient: the logarithm of a weight that is exactly zero."""
    locs = np.array([0.5, -1.0, 2.0])

    def log_prob(t):
        weights = jp.Categorical(probs=jnp.stack([t, 0.25 * (1 - t), 0.75 * (1 - t)]))
        return jp.Mixture(weights, jp.Normal(jnp.asarray(locs), 1.0)).log_prob(0.75)

    # Source: closed form. The density is t * first + (1 - t) * rest.
    pdf = stats.norm.pdf(0.75, locs)
    first, rest = pdf[0], 0.25 * pdf[1] + 0.75 * pdf[2]
    assert_allclose(jax.value_and_grad(log_prob)(0.0), (np.log(rest), first / rest - 1), rtol=1e-4)


def test_mixture_of_different_supports_uses_only_the_components_that_apply():
    """NaN value or gradient: a component is evaluated outside its own support."""

    def log_prob(loc):
        positive = jp.Transformed(jp.Normal(loc, 1.0), jp.bijectors.Softplus())
        weights = jp.Categorical(probs=jnp.array([0.25, 0.75]))
        return jp.Mixture(weights, [jp.Normal(loc, 2.0), positive]).log_prob(-1.5)

    # Source: scipy.stats.norm; only the first component reaches negative numbers.
    expected = np.log(0.25) + stats.norm.logpdf(-1.5, 0.5, 2.0), (-1.5 - 0.5) / 4
    assert_allclose(jax.value_and_grad(log_prob)(0.5), expected, rtol=1e-5)
