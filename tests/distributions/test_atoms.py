"""Point masses, seen through everything that can wrap them. The references are closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from jaxprob.bijectors import Affine, Exp
from tests.helpers import KEY, assert_follows, assert_frequencies, quick_jit

NORMAL = stats.norm(0.5)
COIN = {"probs": [0.25, 0.75]}


def tobit(loc=0.5):
    return jp.Censored(jp.Normal(loc, 1.0), low=0.0)


def spike_and_slab(spike=0.0):
    return jp.Mixture(jp.Categorical(**COIN), [jp.Delta(spike), jp.Normal(0.5, 1.0)])


def scores(d, x):
    return np.exp(quick_jit(lambda d: d.log_prob(x))(d))


def test_zero_inflation_adds_to_a_mass_that_the_base_already_has_at_zero():
    d = jp.ZeroInflated(tobit(), gate=0.2)
    expected = 0.2 + 0.8 * NORMAL.cdf(0)
    assert_allclose(scores(d, [0, 1]), [expected, 0.8 * NORMAL.pdf(1)], rtol=1e-5)
    x = np.asarray(d.sample(KEY, (4000,)))
    assert_frequencies([np.sum(x == 0), np.sum(x > 0)], [expected, 1 - expected])
    twice = jp.ZeroInflated(jp.ZeroInflated(jp.Normal(), gate=0.5), gate_logits=0.0)
    assert_allclose(scores(twice, 0), 0.75, rtol=1e-6)
    assert_allclose(scores(jp.ZeroInflated(jp.Delta([0, 1]), gate=0.2), 0), [1, 0.2], rtol=1e-6)


def test_a_hurdle_takes_the_bases_own_zeros_out():
    d = jp.Hurdle(tobit(), gate=0.2)
    assert_allclose(scores(d, [0, 1]), [0.2, 0.8 * NORMAL.pdf(1) / NORMAL.sf(0)], rtol=1e-5)
    x = np.asarray(quick_jit(lambda d: d.sample(KEY, (3000,)))(d))
    assert_frequencies([np.sum(x == 0), np.sum(x > 0)], [1, 4])
    assert_follows(x[x > 0], stats.truncnorm(-0.5, np.inf, 0.5).cdf)


def test_a_censored_entry_includes_a_point_mass_on_its_bound():
    @jp.model
    def meter(site):
        level = site("level", jp.Normal(0, 1))
        site("clipped", jp.Censored(jp.Normal(level, 1.0), high=2.0))
        site("gated", jp.ZeroInflated(jp.Normal(level, 1.0), gate=0.2))

    posterior = jp.condition(
        meter(),
        clipped=jp.censored([1.0, 2.0], right=True),
        gated=jp.censored([0.0, 0.0], left=[1, 0], right=[0, 1]),
    )
    found = jp.log_likelihood(posterior, {"level": 0.5})
    assert_allclose(found["clipped"], NORMAL.logsf([1, 2]), rtol=1e-5)
    tails = np.array([NORMAL.cdf(0), NORMAL.sf(0)])
    assert_allclose(np.exp(found["gated"]), 0.2 + 0.8 * tails, rtol=1e-5)


def test_a_mixture_does_not_add_a_density_to_a_mass():
    assert_allclose(scores(spike_and_slab(), [0, 1]), [0.25, 0.75 * NORMAL.pdf(1)], rtol=1e-5)
    limits = jp.Mixture(jp.Categorical(**COIN), jp.Censored(jp.Normal(0.5, 1), low=[0, 1]))
    expected = [0.25 * NORMAL.cdf(0), 0.75 * NORMAL.cdf(1), NORMAL.pdf(2)]
    assert_allclose(scores(limits, [0, 1, 2]), expected, rtol=1e-5)
    assert_allclose(quick_jit(lambda d: d.cdf(0))(limits), expected[0], rtol=1e-5)
    assert quick_jit(lambda d: d.sample(KEY, (200,)))(limits).min() == 0


def test_over_vectors_and_series_the_most_masses_prevail():
    each = jp.Censored(jp.Normal(0.5, 1), low=[[0, 0], [1, 0]])
    pairs = jp.Mixture(jp.Categorical(**COIN), jp.Independent(each, 1))
    expected = [0.75 * NORMAL.cdf(1) * NORMAL.cdf(0), NORMAL.pdf(2) * NORMAL.cdf(0)]
    assert_allclose(scores(pairs, [[1, 0], [2, 0]]), expected, rtol=1e-5)
    emission = jp.Censored(jp.Normal(0.5, 1), low=[0, 1])
    chain = jp.HiddenMarkov(jp.Categorical(**COIN), jp.Categorical(probs=np.eye(2)), emission, 2)
    assert_allclose(scores(chain, [1, 2]), 0.75 * NORMAL.cdf(1) * NORMAL.pdf(2), rtol=1e-5)


def test_bounds_include_a_point_mass_on_them():
    clipped = jp.Censored(spike_and_slab(), high=0.0)
    kept = 0.25 + 0.75 * NORMAL.sf(0)
    assert_allclose(scores(clipped, 0), kept, rtol=1e-5)
    cut = jp.Truncated(spike_and_slab(), low=0.0)
    assert_allclose(scores(cut, [0, 1]) * kept, [0.25, 0.75 * NORMAL.pdf(1)], rtol=1e-5)
    x = np.asarray(quick_jit(lambda d: d.sample(KEY, (3000,)))(cut))
    assert_frequencies([np.sum(x == 0), np.sum(x > 0)], [0.25, kept - 0.25])
    mean = 0.75 * NORMAL.expect(lb=0) / kept
    assert_allclose(quick_jit(lambda d: d.mean())(cut), mean, rtol=1e-4)


def test_a_bijector_moves_a_point_mass_and_does_not_stretch_it():
    def rising(d):
        return d.log_prob([jnp.exp(d.base.components[0].v), 2.0]), d.sample_and_log_prob(KEY, (99,))

    at_points, (x, log_prob) = quick_jit(rising)(jp.Transformed(spike_and_slab(0.3), Exp()))
    density = 0.75 * stats.lognorm(1, scale=np.exp(0.5)).pdf(2)
    assert_allclose(np.exp(at_points), [0.25, density], rtol=1e-5)
    assert_allclose(np.exp(log_prob[np.isclose(x, np.exp(0.3))].max()), 0.25, rtol=1e-5)
    point = jp.Transformed(jp.Delta(0.1), Affine(7, 3))
    assert point.log_prob(point.sample(KEY)) == point.entropy() == 0


def test_a_falling_bijector_turns_the_tails_around_a_point_mass():
    def tails(d):
        return d.cdf([-1e-6, 0.0]), jnp.exp(d.log_prob_between([-1, 0], [0, 1])), d.icdf([0, 1])

    d = jp.Transformed(jp.ZeroInflated(jp.Normal(0.5, 1), gate=0.2), Affine(0, -2))
    cdf, between, ends = quick_jit(tails)(d)
    assert_allclose(cdf, 0.8 * NORMAL.sf(0) + np.array([0, 0.2]), rtol=1e-5)
    slab = 0.8 * np.diff(NORMAL.cdf([-0.5, 0, 0.5]))
    assert_allclose(between, [0.2 + slab[1], slab[0]], rtol=1e-5)
    assert ends.tolist() == [-np.inf, np.inf]


def test_a_quantile_on_a_point_mass_moves_with_it_alone():
    def quantile(spike):
        return spike_and_slab(spike).icdf(0.3)

    assert quick_jit(jax.value_and_grad(quantile))(0.0) == (0, 1)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: jp.Ordered(jp.Delta(0.0), 2), "continuous scalars"),
        (lambda: jp.potential(spike_and_slab()), "discrete"),
    ],
)
def test_what_needs_a_density_refuses_a_point_mass(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
