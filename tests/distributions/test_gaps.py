"""`Masked` and `marginal_log_prob`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxprob as jp
from tests.distributions.table import MATRICES, TABLE
from tests.helpers import KEY

MASK = np.array([True, False, True, False])
X = np.array([0.5, np.nan, 2.0, -7.0])


@pytest.mark.parametrize("join", [False, True])
def test_what_is_masked_leaves_no_trace(x64, join):
    def score(shape, rate):
        d = jp.Masked(jp.Gamma(shape, rate), MASK)
        return (jp.Independent(d, 1) if join else d).log_prob(X).sum()

    rate = np.array([1.0, np.nan, 3.0, -1.0])
    value, slopes = jax.jit(jax.value_and_grad(score, (0, 1)))(2.0, rate)
    assert_allclose(value, stats.gamma.logpdf([0.5, 2], 2, scale=[1, 1 / 3]).sum())
    assert_allclose(slopes[0], np.log([0.5, 6]).sum() - 2 * special.digamma(2))
    assert_allclose(slopes[1], [1.5, 0, 2 / 3 - 2, 0])


def test_a_mask_broadcasts_and_may_be_traced(x64):
    d = jp.Masked(jp.Dirichlet([1, 1, 1]), MASK)
    assert d.batch_shape == (4,) and d.mask.dtype == bool and len(np.unique(d.sample(KEY))) == 12
    assert_allclose(d.log_prob([0.2, 0.3, 0.5]), MASK * np.log(2))
    score = jax.jit(lambda mask: jp.Masked(jp.Exponential(1), mask).log_prob(X))
    assert score(~np.isnan(X)).tolist() == [-0.5, 0, -2, -np.inf]
    assert np.isnan(score(~MASK)[1])


@pytest.mark.parametrize("mask", [[0.5, 1], [np.nan, 1], None])
def test_a_mask_must_be_true_or_false(mask):
    with pytest.raises((TypeError, ValueError), match="mask must be"):
        jp.Masked(jp.Normal(0, 1), mask)


SEEN = np.array([[1, 1, 1], [1, 0, 1], [0, 1, 0], [0, 0, 0]], bool)
POINTS = np.where(SEEN, [0.3, 1.2, 2.5], np.nan)


def gaussian_marginals(loc, covariance, points=POINTS):
    return np.array(
        [
            stats.multivariate_normal.logpdf(x[o], loc[o], covariance[np.ix_(o, o)])
            if any(o)
            else 0
            for x, o in zip(points, SEEN, strict=True)
        ]
    )


@pytest.mark.parametrize(
    "name",
    [name for name in TABLE if "MultivariateNormal" in name]
    + ["GaussianRandomWalk", "Independent"],
)
def test_gaussians_integrate_out_any_coordinates(x64, name):
    row = TABLE[name]

    def expected(t):
        moved = row._replace(
            parameters={k: (1 + t) * np.array(v) for k, v in row.parameters.items()}
        )
        d = moved.frozen(0).logpdf.__self__
        return gaussian_marginals(d.mean, d.cov)

    def ours(t):
        return jax.tree.map(lambda leaf: (1 + t) * leaf, row.build(0)).marginal_log_prob(
            POINTS, SEEN
        )

    assert_allclose(ours(0.0), expected(0.0), rtol=1e-12)
    assert_allclose(jax.jacrev(ours)(0.0), (expected(1e-6) - expected(-1e-6)) / 2e-6, rtol=1e-6)


def test_combinators_pass_the_gaps_on(x64):
    loc = np.array([[0, 1, 2], [1, 0, -1.0]])
    parts = jp.MultivariateNormal(loc, covariance_matrix=MATRICES)
    each = [gaussian_marginals(*pair) for pair in zip(loc, MATRICES, strict=True)]
    mixture = jp.Mixture(jp.Categorical(probs=[1, 3]), parts)
    expected = special.logsumexp(each, 0, [[0.25], [0.75]])
    assert_allclose(mixture.marginal_log_prob(POINTS, SEEN), expected, atol=1e-12)
    masked = jp.Masked(mixture, MASK).marginal_log_prob(POINTS, SEEN)
    assert_allclose(masked, MASK * expected, atol=1e-12)
    positive = jp.Transformed(mixture, jp.bijectors.Exp()).marginal_log_prob(np.exp(POINTS), SEEN)
    assert_allclose(positive, expected - np.nansum(POINTS, 1), atol=1e-12)


def test_the_observed_part_keeps_its_edges():
    d = jp.Independent(jp.Exponential([1, 1]), 1)
    scores = d.marginal_log_prob([[1, -5], [-1, 1], [np.nan, 1]], [True, False])
    assert_allclose(scores, [-1, -np.inf, np.nan])


def test_other_families_can_only_lose_whole_events(x64):
    d, x = jp.Dirichlet([1, 1, 1]), np.array([[0.2, 0.3, 0.5], [np.nan] * 3])
    assert_allclose(d.marginal_log_prob(x, ~np.isnan(x)), [np.log(2), 0])
    with pytest.raises(NotImplementedError, match=r"Dirichlet.*only some"):
        d.marginal_log_prob(x[0], [True, False, True])
    assert np.isnan(jax.jit(d.marginal_log_prob)(x[0], jnp.array([True, False, True])))
    with pytest.raises(ValueError, match=r"observed has shape \(2,\)"):
        d.marginal_log_prob(x, [True, False])
