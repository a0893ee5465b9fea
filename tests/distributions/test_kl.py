"""Each rule, against quadrature, a sum or a Monte Carlo average of the two densities."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import jaxprob as jp
from tests.distributions.table import TABLE
from tests.helpers import quick_jit

pytestmark = pytest.mark.usefixtures("x64")


def scalars():
    """Families with SciPy's twins. The narrower supports lie inside the wider ones."""
    beta, continuous = TABLE["Beta"], TABLE["ContinuousBernoulli"]
    kumaraswamy = TABLE["Kumaraswamy"]
    return {
        "Normal": (jp.Normal(0.5, 2), stats.norm(0.5, 2)),
        "Laplace": (jp.Laplace(0.3, 0.8), stats.laplace(0.3, 0.8)),
        "Gumbel": (jp.Gumbel(-0.4, 1.5), stats.gumbel_r(-0.4, 1.5)),
        "Exponential": (jp.Exponential(0.7), stats.expon(0, 1 / 0.7)),
        "Gamma": (jp.Gamma(2.5, 1.5), stats.gamma(2.5, 0, 1 / 1.5)),
        "Weibull": (jp.Weibull(2, 1.7), stats.weibull_min(1.7, 0, 2)),
        "Pareto": (jp.Pareto(0.1, 4.5), stats.pareto(4.5, 0, 0.1)),
        "Beta": (beta.build(1), beta.frozen(1)),
        "Kumaraswamy": (kumaraswamy.build(0), kumaraswamy.frozen(0)),
        "ContinuousBernoulli": (continuous.build(1), continuous.frozen(1)),
        "Uniform": (jp.Uniform(0.2, 0.9), stats.uniform(0.2, 0.7)),
    }


UNIT = "Beta ContinuousBernoulli Exponential Gamma Normal Pareto Uniform"
PAIRS = {
    "Beta": UNIT,
    "ContinuousBernoulli": "ContinuousBernoulli Exponential Normal Pareto Uniform",
    "Exponential": UNIT + " Gumbel",
    "Gamma": UNIT + " Gumbel",
    "Gumbel": UNIT + " Gumbel",
    "Laplace": UNIT,
    "Normal": UNIT + " Gumbel Laplace",
    "Pareto": UNIT,
    "Uniform": UNIT + " Gumbel",
    "Weibull": "Gamma",
    "Kumaraswamy": "Beta",
}


def by_quadrature(p, q):
    (low, high), (least, most) = p.support(), q.support()
    if low < least or high > most:
        return np.inf

    def integrand(u):
        x = p.ppf(u)
        return p.logpdf(x) - q.logpdf(x)

    return integrate.quad(integrand, 0, 1, points=[0.01, 0.5, 0.99], limit=200)[0]


@pytest.mark.parametrize("name", PAIRS)
def test_across_families(name):
    both, others = scalars(), PAIRS[name].split()
    divergences = quick_jit(lambda p, qs: [jp.kl_divergence(p, q) for q in qs])
    found = divergences(both[name][0], [both[other][0] for other in others])
    expected = [by_quadrature(both[name][1], both[other][1]) for other in others]
    assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


ALIKE = """Normal HalfNormal LogNormal Cauchy Exponential Gamma Chi2 Beta BetaProportion Laplace
Gumbel ContinuousBernoulli Poisson Bernoulli-probs Bernoulli-logits Binomial Geometric
Categorical-probs Categorical-logits OrderedLogistic"""


@pytest.mark.parametrize("name", ALIKE.split())
def test_within_a_family(name):
    row = TABLE[name]
    p, q = row.frozen(1), row.frozen(0)
    if row.build().support.is_discrete:
        k = np.arange(2000)[p.pmf(np.arange(2000)) > 1e-18]
        expected = p.pmf(k) @ (p.logpmf(k) - q.logpmf(k))
    else:
        expected = by_quadrature(p, q)
    program = quick_jit(jax.jacrev(lambda p, q: (jp.kl_divergence(p, q),) * 2, has_aux=True))
    slopes, found = program(row.build(1), row.build())
    assert_allclose(found, [expected, 0], rtol=1e-6, atol=1e-12)
    assert all(abs(leaf[1]).max() < 1e-10 for leaf in jax.tree.leaves(slopes))  # a minimum


GAUSSIANS = ["MultivariateNormal-precision", "LowRankMultivariateNormal", "Independent"]


@pytest.mark.parametrize("first", GAUSSIANS)
@pytest.mark.parametrize("second", GAUSSIANS)
def test_between_gaussians(first, second):
    p, q = (TABLE[name].frozen(i).logpdf.__self__ for i, name in enumerate([first, second]))
    ratio, gap = np.linalg.solve(q.cov, p.cov), p.mean - q.mean
    twice = np.trace(ratio) - np.linalg.slogdet(ratio)[1] - 3 + gap @ np.linalg.solve(q.cov, gap)
    found = quick_jit(jp.kl_divergence)(TABLE[first].build(0), TABLE[second].build())
    assert found.shape == (2,)
    assert_allclose(found[1], twice / 2, rtol=1e-10)


@pytest.mark.parametrize("name", ["Dirichlet", "OneHotCategorical"])
def test_vectors_by_monte_carlo(name):
    row = TABLE[name]
    x = row.frozen(0).rvs(size=200_000, random_state=np.random.default_rng(0))
    terms = row.frozen(0).logpdf(x) - row.frozen(1).logpdf(x)
    assert abs(jp.kl_divergence(row.build(0), row.build(1)) - terms.mean()) < 5 * stats.sem(terms)


def test_counts_points_and_masks():
    coin, count, normal = jp.Bernoulli(probs=0.3), jp.Poisson(2), jp.Normal(1, 1)
    expected = stats.entropy([0.7, 0.3], stats.poisson.pmf([0, 1], 2)) - np.log(3 / np.e**2)
    assert_allclose(jp.kl_divergence(coin, count), expected)
    assert (
        jp.kl_divergence(count, coin)
        == jp.kl_divergence(count, jp.Binomial(5, probs=0.3))
        == np.inf
    )
    assert_allclose(jp.kl_divergence(jp.Delta(0.0), normal), -stats.norm.logpdf(0, 1))
    masked = jp.Masked(jp.Normal(0, 1), [True, False])
    assert jp.kl_divergence(masked, jp.Masked(normal, True)).tolist() == [0.5, 0]
    never = jp.Categorical(probs=[[1, 0], [0.5, 0.5]])
    assert_allclose(
        jp.kl_divergence(never, never.replace(probs=[[0.5, 0.5], [1, 0]])), [np.log(2), np.inf]
    )
    assert_allclose(
        jp.kl_divergence(jp.Pareto(2, 3), jp.Pareto([1, 3], 3)), [3 * np.log(2), np.inf]
    )


def test_large_concentrations_do_not_cancel_in_float32():
    def both(a):
        return [jp.kl_divergence(f(a, a), f(a + 1000, a)) for f in (jp.Gamma, jp.Beta)]

    assert_allclose(quick_jit(both)(np.float32(1e6)), [0.49983358, 0.24987522], rtol=1e-3)


def test_a_users_family_adds_its_own_rules():
    class Point(jp.Distribution):
        at: jax.Array = jp.parameter(jp.constraints.real)

        def kl_to(self, q):
            return self.at + q.loc if isinstance(q, jp.Normal) else NotImplemented

        def kl_from(self, p):
            return jnp.inf

    assert jp.kl_divergence(Point([1, 2]), jp.Normal(3, 1)).tolist() == [4, 5]
    assert jp.kl_divergence(jp.Cauchy(), Point(1)) == np.inf
    with pytest.raises(NotImplementedError, match="from Point to Cauchy"):
        jp.kl_divergence(Point(1), jp.Cauchy())


def test_bad_pairs_are_named():
    def shifted(loc):
        return jp.Transformed(jp.Normal(), jp.bijectors.Affine(loc))

    with pytest.raises(NotImplementedError, match="share their bijector"):
        jp.kl_divergence(shifted(0), shifted(1))
    with pytest.raises(ValueError, match="one event shape"):
        jp.kl_divergence(jp.Normal(), jp.Dirichlet([1, 1]))
    with pytest.raises(ValueError, match="must broadcast"):
        jp.kl_divergence(jp.Normal([0, 1]), jp.Normal([0, 1, 2]))
    assert np.isnan(jax.jit(lambda s: jp.kl_divergence(jp.Normal(0, s), jp.Normal()))(-1.0))


def test_bernoulli_kl_and_its_gradient_survive_saturated_logits():
    """Infinite KL or NaN gradient: logits are rounded to probabilities of exactly 0 or 1."""
    s, t = np.array([25.0, -1.5, 0.5, -120.0]), np.array([0.25, 22.0, -110.0, 1.0])

    def kl(s, t):
        return jp.kl_divergence(jp.Bernoulli(logits=s), jp.Bernoulli(logits=t))

    args = jnp.asarray(s), jnp.asarray(t)
    ds, dt = jax.grad(lambda s, t: kl(s, t).sum(), argnums=(0, 1))(*args)
    # Source: closed form, in float64 with scipy.special.log_expit.
    p, log_p = special.expit, special.log_expit
    expected = p(s) * (log_p(s) - log_p(t)) + p(-s) * (log_p(-s) - log_p(-t))
    assert_allclose(kl(*args), expected, rtol=1e-5)
    assert_allclose(ds, p(s) * p(-s) * (s - t), rtol=1e-4, atol=1e-5)
    assert_allclose(dt, p(t) - p(s), rtol=1e-4, atol=1e-5)


def test_kl_of_transformed_vectors_has_one_value_per_batch_element():
    """Wrong KL shape: the batch axis is summed along with the event axis."""
    loc = np.arange(8.0).reshape(4, 2) / 4

    def positive_vector(loc, scale):
        base = jp.Independent(jp.Normal(jnp.asarray(loc), scale), 1)
        return jp.Transformed(base, jp.bijectors.Exp())

    kl = jp.kl_divergence(positive_vector(loc, 0.5), positive_vector(np.zeros(2), 2.0))
    assert kl.shape == (4,)
    # Source: closed form for normals; a shared bijector leaves the KL unchanged.
    assert_allclose(kl, np.sum(np.log(4) + (0.25 + loc**2) / 8 - 0.5, axis=-1), rtol=1e-5)
