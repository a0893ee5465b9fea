"""What the loss of a network is made of: statistics, divergences and joint distributions."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import jaxprob as jp
from tests.distributions.table import TABLE, expected
from tests.helpers import KEY, assert_trees_close

OWN_STDDEV = "Normal Laplace Logistic Gumbel Exponential HalfNormal Gamma Uniform LogNormal"


@pytest.mark.parametrize("name", [*OWN_STDDEV.split(), "Poisson", "Dirichlet", "Independent"])
def test_stddev(name, x64):
    assert_allclose(TABLE[name].build().stddev() ** 2, expected(TABLE[name], "var"), rtol=1e-12)


def test_stddev_outlasts_the_range_of_the_variance():
    assert_allclose(jp.Normal(0, [1e-30, 1e30]).stddev(), [1e-30, 1e30], rtol=1e-6)


def test_median():
    for name in "Gamma", "Poisson":
        assert_allclose(TABLE[name].build().median(), expected(TABLE[name], "median"), rtol=1e-5)
    heavy = jp.MultivariateStudentT(1, [1, 2], scale_tril=np.eye(2))
    assert_array_equal(heavy.median(), [1, 2])
    policy = jp.Transformed(jp.Independent(jp.Normal([0.5, -2], 1), 1), jp.bijectors.Tanh())
    assert_allclose(policy.median(), np.tanh([0.5, -2]), rtol=1e-6)
    with pytest.raises(NotImplementedError, match="Dirichlet has no formula for median"):
        jp.Dirichlet([1, 2]).median()


def test_a_family_may_call_its_fields_median_and_stddev():
    class Own(jp.Distribution):
        median: jax.Array
        stddev: jax.Array = jp.parameter(jp.constraints.positive, default=2.0)

    assert (Own(1.0).median, Own(1.0).stddev) == (1, 2)


def test_a_poisson_keeps_its_density_and_slope_where_the_rate_underflows():
    log_rate, k = np.float32([-200, -200, 3, -np.inf, -np.inf]), np.array([0, 4, 17, 0, 1])
    values, slopes = jax.jvp(
        lambda t: jp.Poisson(log_rate=t).log_prob(k), (log_rate,), (np.ones(5, np.float32),)
    )
    right = [0, -800 - np.log(24), stats.poisson.logpmf(17, np.exp(3)), 0, -np.inf]
    assert_allclose(values, right, rtol=1e-6)
    assert_allclose(slopes, [0, 4, 17 - np.exp(3), 0, 0], rtol=1e-5)
    assert_allclose(jp.kl_divergence(jp.Poisson(1), jp.Poisson(log_rate=-200)), 199, rtol=1e-6)
    assert_array_equal(jp.Poisson(log_rate=[-np.inf, 100]).sample(KEY), [0, -1])
    with pytest.raises(ValueError, match="exactly one of rate=, log_rate="):
        jp.Poisson(1, log_rate=0)


def test_a_poisson_that_was_pickled_without_a_log_rate_opens():
    old = jp.Poisson._unchecked(rate=jnp.asarray(2.0))
    assert pickle.loads(pickle.dumps(old)).mean() == 2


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


def test_cross_entropy_with_soft_targets_and_its_slopes_at_0_and_1():
    def loss(pixels, logits):
        p, q = jp.Bernoulli(probs=pixels), jp.Bernoulli(logits=logits)
        return jp.cross_entropy(jp.Independent(p, 1), jp.Independent(q, 1))

    pixels, logits = np.float32([0, 0.3, 1, 1]), np.float32([2, -1, 0.5, -200])
    value, slopes = jax.value_and_grad(loss, (0, 1))(pixels, logits)
    assert_allclose(value, (np.logaddexp(0, logits) - pixels * logits).sum(), rtol=1e-6)
    assert_allclose(slopes, [-logits, special.expit(logits) - pixels], rtol=1e-5)
    masked = jp.Categorical(logits=[0, -np.inf, 1])
    found = jp.cross_entropy(jp.Categorical(probs=[[1, 0, 1], [1, 1, 1]]), masked)
    assert_allclose(found, [np.logaddexp(0, 1) - 0.5, np.inf], rtol=1e-6)


@pytest.mark.parametrize(
    "p, q, ours, theirs",
    [
        (jp.Normal, jp.Normal, stats.norm(3, 2), stats.norm(1, 4)),
        (jp.Gamma, jp.Normal, stats.gamma(3, 0, 1 / 2), stats.norm(1, 4)),
    ],
)
def test_cross_entropy_against_quadrature(p, q, ours, theirs):
    assert_allclose(jp.cross_entropy(p(3, 2), q(1, 4)), -ours.expect(theirs.logpdf), rtol=1e-6)


def assert_unbiased(f, theta, exact):
    """The value and the slope of `f(theta, key)`, averaged over keys."""
    program = jax.jit(jax.vmap(jax.value_and_grad(f), (None, 0)))
    found = np.array(program(theta, jax.random.split(KEY, 4000)), float)
    right = exact(theta), (exact(theta + 1e-4) - exact(theta - 1e-4)) / 2e-4
    errors = found.std(1) / np.sqrt(4000)
    assert np.all(abs(found.mean(1) - right) < 4.5 * errors) and np.all(errors < 0.02)


def test_an_estimate_is_unbiased_for_a_mixture_in_its_weights():
    def estimate(w, key):
        p = jp.Mixture(jp.Categorical(probs=[w, 1 - w]), jp.Normal([-1, 2], 1))
        return jp.kl_divergence(p, jp.Normal(0, 2), key=key)

    def exact(w):
        def term(x):
            p = w * stats.norm.pdf(x, -1) + (1 - w) * stats.norm.pdf(x, 2)
            return p * (np.log(p) - stats.norm.logpdf(x, 0, 2))

        return integrate.quad(term, -12, 12)[0]

    assert_unbiased(estimate, 0.3, exact)


def test_an_estimate_is_unbiased_for_counts_and_for_binomials_of_different_sizes():
    def estimate(t, key):
        p = jp.Binomial(4, probs=t)
        pair = jp.Binomial(7, probs=0.5), jp.Poisson(2)
        return jp.kl_divergence(p, pair[0], key=key) + jp.cross_entropy(p, pair[1], key=key)

    def exact(t):
        p, k = stats.binom(4, t), np.arange(5)
        return p.pmf(k) @ (p.logpmf(k) - stats.binom.logpmf(k, 7, 0.5) - stats.poisson.logpmf(k, 2))

    assert_unbiased(estimate, 0.6, exact)


def test_an_estimate_has_the_slope_in_a_bijector_that_happens_to_be_shared():
    def estimate(shift, key):
        p = jp.Transformed(jp.Normal(1, 1), jp.bijectors.Affine(shift))
        return jp.kl_divergence(p, jp.Transformed(jp.Normal(), jp.bijectors.Affine(0.0)), key=key)

    assert_unbiased(lambda shift, key: estimate(shift, key) + estimate(shift + 1, key), 0.0, _two)


def _two(shift):
    return ((1 + shift) ** 2 + (2 + shift) ** 2) / 2


def test_a_key_changes_nothing_where_there_is_a_rule():
    p, q = jp.Normal([0, 2], 1), jp.Normal()
    assert_array_equal(jp.kl_divergence(p, q, key=KEY), jp.kl_divergence(p, q))


def test_estimates_are_taken_before_a_draw_rounds_onto_an_edge():
    def between(family, temperature):
        p, q = (family(temperature, logits=np.float32(x)) for x in ([0, 1, 2], [1, 0, 0]))
        return jp.kl_divergence(p, q, key=KEY, num_samples=100)

    # One temperature is a bijector that both share.
    cold, warm = (between(jp.RelaxedOneHotCategorical, t) for t in (1e-3, 1.0))
    assert_allclose(cold, warm, rtol=1e-4)


def test_a_mass_is_never_compared_with_a_density():
    with pytest.raises(ValueError, match="cannot be compared"):
        jp.kl_divergence(jp.Poisson(2), jp.Normal(), key=KEY)
    assert jp.kl_divergence(jp.Censored(jp.Normal(), 1), jp.Normal(), key=KEY) == np.inf
    with pytest.raises(NotImplementedError, match=r"cross entropy from StudentT to Gumbel.*key="):
        jp.cross_entropy(jp.StudentT(3), jp.Gumbel())


PROBS = np.array([[0.2, 0.8], [0.5, 0.5], [0.9, 0.1]])


def policy(loc=1.0):
    aim = jp.Independent(jp.Normal([loc, 0], 2), 1)
    return jp.Joint({"move": jp.Categorical(probs=PROBS), "rest": jp.Joint((aim, jp.Poisson(4)))})


def test_a_joint_scores_batch_by_batch_and_draws_shared_parts_afresh():
    d = policy()
    x, found = jax.jit(lambda d: d.sample_and_log_prob(KEY, (5,)))(d)
    (aim, count), move = x["rest"], x["move"]
    assert d.batch_shape == (3,) and d.event_shape == {"move": (), "rest": ((2,), ())}
    assert aim.shape == (5, 3, 2) and len(np.unique(aim)) == 30 and not d.reparameterized
    right = np.log(PROBS[range(3), move]) + stats.poisson.logpmf(count, 4)
    right += stats.norm.logpdf(aim, [1, 0], 2).sum(-1)
    assert_allclose([found, d.log_prob(x)], [right, right], rtol=1e-5)
    assert_trees_close(d.sample(KEY, (5,)), x, rtol=1e-5)
    assert_allclose(d[1].log_prob(jax.tree.map(lambda v: v[:, 1], x)), right[:, 1], rtol=1e-5)


def test_a_joint_has_the_statistics_and_divergences_of_its_parts():
    d = policy()
    wanted = {"move": np.sqrt(PROBS.prod(-1)), "rest": (np.full((3, 2), 2), np.full(3, 2))}
    assert_trees_close(d.stddev(), wanted, rtol=1e-6)
    entropy = stats.entropy(PROBS, axis=1) + 2 * stats.norm(0, 2).entropy()
    entropy += stats.poisson(4).entropy()
    assert_allclose(d.entropy(), entropy, rtol=1e-5)
    assert_allclose(jp.kl_divergence(d, policy(3.0)), [0.5] * 3, rtol=1e-6)
    assert_allclose(jp.cross_entropy(d, policy(3.0)), entropy + 0.5, rtol=1e-5)


def test_an_expectation_over_a_joint_sums_its_outcomes():
    coins = jp.Joint([jp.Bernoulli(probs=[0.2, 0.5]), jp.Bernoulli(probs=0.4)])
    assert_allclose(jp.expectation(lambda x: x[0] * x[1], coins, KEY), [0.08, 0.2], rtol=1e-6)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: jp.Joint({}), "pytree of distributions"),
        (lambda: jp.Joint({"a": jp.Normal(), "b": 1}), r"parts\['b'\] must be a distribution"),
        (lambda: jp.Joint([jp.Normal([0, 1]), jp.Normal([0, 1, 2])]), "must broadcast"),
        (lambda: jp.Joint([jp.Normal()]).log_prob({"a": 1}), "x must have the structure"),
        (lambda: jp.Independent(jp.Joint((jp.Normal(),)), 0), "distribution over arrays"),
        (lambda: jp.kl_divergence(jp.Joint([jp.Normal()]), jp.Normal()), "one structure"),
    ],
)
def test_bad_joints_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
