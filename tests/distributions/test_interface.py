"""Construction, errors, and families that users write."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, assert_moments, compilations


class Logistic(jp.Distribution):
    loc: jax.Array = jp.parameter(jp.constraints.real)

    def log_prob(self, x):
        return jax.nn.log_sigmoid(x - self.loc) + jax.nn.log_sigmoid(self.loc - x)

    def cdf(self, x):
        return jax.nn.sigmoid(x - self.loc)

    def sample(self, key, shape=()):
        return self.loc + jax.random.logistic(key, shape + self.batch_shape)


class Exponentials(jp.Distribution):
    rates: jax.Array = jp.parameter(jp.constraints.positive, event_ndim=1)
    power: int = 1
    support = jp.constraints.positive

    @property
    def event_shape(self):
        return self.rates.shape[-1:]

    def log_prob(self, x):
        assert isinstance(self.power, int)
        return (jnp.log(self.rates) - self.rates * x).sum(-1)

    def sample(self, key, shape=()):
        return jax.random.exponential(key, shape + self.batch_shape + self.event_shape) / self.rates


@pytest.mark.parametrize(
    "make, error, message",
    [
        (
            lambda: jp.Normal(0, [1, -2, -3]),
            ValueError,
            r"Normal's scale must be positive.*-2.0 at index 1 \(and 1 more",
        ),
        (lambda: jp.Normal(np.inf, 1), ValueError, "loc must be finite, but is inf"),
        (lambda: jp.Normal(0, np.float64(1e-60)), ValueError, "scale must be positive.*is 0.0"),
        (lambda: jp.Normal([0, 1], [1, 2, 3]), ValueError, r"loc \(2,\), scale \(3,\)"),
        (lambda: jp.Normal("1", 1), TypeError, "loc must be a real number"),
        (lambda: jp.Normal(None, 1), TypeError, "loc must be a real number"),
        (lambda: jp.Normal(1j, 1), TypeError, "loc must be a real number"),
        (lambda: jp.Normal([[1], [1, 2]], 1), ValueError, "loc must be a rectangular"),
        (lambda: jp.Normal(pd.Series(["1", "2"]), 1), TypeError, "loc must be a real number"),
        (lambda: jp.Normal(np.ma.array([1, 2], mask=[0, 1])), ValueError, "loc.*nan at index 1"),
        (lambda: jp.Uniform(2, 1), ValueError, "high must be greater than 2"),
        (lambda: jp.Bernoulli(), ValueError, "exactly one of probs=, logits="),
        (lambda: jp.Bernoulli(probs=0.5, logits=0), ValueError, "given probs and logits"),
        (lambda: jp.Bernoulli(0.5), TypeError, "positional"),
        (lambda: jp.Categorical(probs=0.5), ValueError, "probs must be a vector"),
        (lambda: jp.Categorical(probs=[0, 0]), ValueError, "probs.*not all 0"),
        (lambda: jp.Categorical(logits=[0, np.inf]), ValueError, "logits"),
        (
            lambda: jp.MultivariateNormal(np.zeros(3), scale_tril=np.eye(2)),
            ValueError,
            "loc.*end in 2",
        ),
        (
            lambda: jp.MultivariateNormal(scale_tril=np.ones((2, 2))),
            ValueError,
            "scale_tril.*lower",
        ),
        (
            lambda: jp.MultivariateNormal(covariance_matrix=np.ones((2, 3))),
            ValueError,
            "covariance",
        ),
        (lambda: jp.Flat((), jp.constraints.simplex), ValueError, "shape"),
        (lambda: jp.Flat().sample(KEY), NotImplementedError, "improper"),
        (lambda: jp.Dirichlet([1, 1]).log_prob([0.2, 0.3, 0.5]), ValueError, r"x has shape \(3,\)"),
        (lambda: jp.Dirichlet([1, 1]).cdf([0.5, 0.5]), NotImplementedError, "cdf"),
        (lambda: jp.Normal().sample(KEY, (-1,)), ValueError, "shape"),
        (lambda: jp.Normal().sample(jax.random.split(KEY)), TypeError, "key must be one"),
        (lambda: jp.Normal([0, 1]).broadcast_to((3,)), ValueError, "batch_shape"),
        (lambda: jp.Normal().replace(scale=-1), ValueError, "scale"),
        (lambda: jp.log_prob({"a": jp.Normal()}, {"b": 1.0}), ValueError, "values"),
        (lambda: jp.sample({"a": 1.0}, KEY), TypeError, r"tree\['a'\]"),
    ],
)
def test_bad_input_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_concrete_parameter_is_checked_inside_jit_too():
    with pytest.raises(ValueError, match="scale"):
        jax.jit(lambda loc: jp.Normal(loc, -1.0).mean())(jnp.zeros(2))


def test_only_the_given_alternative_is_a_leaf():
    d = jp.Bernoulli(logits=[0.0, 2.0])
    assert [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(d)] == [".logits"]
    assert_allclose(jax.grad(lambda d: d.log_prob(1).sum())(d).logits, 1 - d.probs, rtol=1e-6)
    assert_allclose(d.replace(probs=0.25).logits, np.log(1 / 3), rtol=1e-6)


@pytest.mark.parametrize("given", ["covariance_matrix", "precision_matrix", "scale_tril"])
def test_each_form_of_a_covariance_gives_the_others(given):
    covariance = np.array([[4.0, 1, 0.5], [1, 3, -1], [0.5, -1, 2]])
    forms = {
        "covariance_matrix": covariance,
        "precision_matrix": np.linalg.inv(covariance),
        "scale_tril": np.linalg.cholesky(covariance),
    }
    d = jp.MultivariateNormal(**{given: forms[given]})
    for name, matrix in forms.items():
        assert_allclose(getattr(d, name), matrix, atol=1e-5)


def test_a_covariance_shared_along_some_batch_axes():
    random = np.random.default_rng(0)
    factors = np.tril(random.uniform(0.5, 1, (2, 1, 3, 3)))
    loc, x = random.normal(size=(4, 3)), random.normal(size=(5, 1, 1, 3))
    result = jp.MultivariateNormal(loc, scale_tril=factors).log_prob(x)
    for n, i, j in np.ndindex(5, 2, 4):
        exact = stats.multivariate_normal(loc[j], factors[i, 0] @ factors[i, 0].T).logpdf(x[n])
        assert_allclose(result[n, i, j], exact, rtol=1e-4)


def test_arguments_by_keyword_and_parameters_keep_their_size_one_axes():
    d = jp.Normal(np.zeros((4, 3)), [1, 2, 3])
    assert d.scale.shape == (1, 3)
    assert d.log_prob(x=0).shape == d.log_prob_between(0, high=1).shape == (4, 3)
    assert d.sample(key=KEY, shape=[2]).shape == (2, 4, 3)


def test_new_numbers_compile_nothing():
    jp.Gamma([1.0, 2.0], 3).log_prob([1, 2])
    with compilations() as compiled:
        jp.Gamma([4, 5], 0.5).log_prob(np.array([0.5, 7]))
    assert not compiled


def test_flat_maps_and_broadcasts():
    d = jp.Flat((2,), jp.constraints.interval(0, [1, 2]))
    assert (d.batch_shape, d.event_shape) == ((), (2,))
    x = jnp.array([[0.5, 1.5], [1.5, 0.5], [0, 0]])
    assert_array_equal(jax.vmap(jp.Flat.log_prob)(d.broadcast_to((3,)), x), [0, -np.inf, 0])


def test_trees_of_distributions():
    tree = {"a": [jp.Normal(), jp.Normal()], "b": jp.Poisson([1, 2])}
    values = jp.sample(tree, KEY, (500,))
    assert abs(np.corrcoef(*values["a"])[0, 1]) < 0.2
    exact = stats.norm.logpdf(values["a"]).sum() + stats.poisson.logpmf(values["b"], [1, 2]).sum()
    assert_allclose(jp.log_prob(tree, values), exact, rtol=1e-5)


def test_one_tail_gives_a_family_all_the_others():
    d, x = Logistic(1), np.array([-2.0, 0.5, 3.0])
    assert_allclose(d.log_sf(x), stats.logistic.logsf(x, 1), rtol=1e-5)
    assert_allclose(d.log_cdf(x), stats.logistic.logcdf(x, 1), rtol=1e-5)
    assert_allclose(d.icdf([0.1, 0.8]), stats.logistic.ppf([0.1, 0.8], 1), rtol=1e-5)
    assert d.reparameterized
    with pytest.raises(NotImplementedError, match="Logistic has no formula for mean"):
        d.mean()


def test_a_users_family_over_vectors_works_in_combinators_and_samplers():
    rates = np.array([[1.0, 2.0], [4.0, 0.5]])
    d = jp.Mixture(jp.Categorical(probs=[1, 1]), Exponentials(rates))
    assert (d.batch_shape, d.event_shape) == ((), (2,))
    exact = stats.expon.pdf([0.5, 1], scale=1 / rates).prod(1).mean()
    assert_allclose(d.log_prob([[0.5, 1], [0.5, -1]]), [np.log(exact), -np.inf], rtol=1e-5)
    mean = (1 / rates).mean(0)
    assert_moments(d.sample(KEY, (4, 1000)), mean, (2 / rates**2).mean(0) - mean**2)
    assert_moments(jp.nuts(Exponentials(rates[0]), KEY).draws, 1 / rates[0], rates[0] ** -2)


def test_a_family_with_the_wrong_shapes_is_told_so():
    class Careless(Logistic):
        def sample(self, key, shape=()):
            return self.loc + jax.random.logistic(key)

    with pytest.raises(ValueError, match=r"Careless.sample must return.*\(5,\)"):
        Careless(0).sample(KEY, (5,))


def test_a_poisson_that_was_pickled_without_a_log_rate_opens():
    old = jp.Poisson._unchecked(rate=jnp.asarray(2.0))
    assert pickle.loads(pickle.dumps(old)).mean() == 2


class Rayleigh(jp.Distribution):
    scale: jax.Array = jp.parameter(jp.constraints.positive)
    support = jp.constraints.positive

    def log_prob(self, x):
        return jnp.log(x / self.scale**2) - 0.5 * (x / self.scale) ** 2

    def sample(self, key, shape=()):
        return self.scale * jnp.sqrt(2 * jax.random.exponential(key, shape + self.batch_shape))


def test_a_users_family_keeps_the_rules():
    d = Rayleigh([1, 2])
    assert_allclose(
        jax.jit(jp.log_prob)(d, 1.5), stats.rayleigh.logpdf(1.5, scale=[1, 2]).sum(), 1e-5
    )
    assert d.sample(KEY, (3,)).shape == (3, 2)
    value, slope = jax.value_and_grad(lambda scale: Rayleigh(scale).log_prob(-1.0))(2.0)
    assert value == -np.inf and slope == 0
    with pytest.raises(ValueError, match="scale"):
        Rayleigh(-1.0)
    draws = jp.nuts(Rayleigh(2.0), KEY).draws
    assert abs(np.mean(draws) - stats.rayleigh.mean(scale=2)) < 0.2


def test_a_broadcast_distribution_can_be_mapped_over():
    d, x = jp.Normal(jnp.arange(3.0), 2.0), jnp.array([1.0, -1.0, 0.5])
    mapped = jax.vmap(lambda d, x: d.log_prob(x))(d.broadcast_to(d.batch_shape), x)
    assert_allclose(mapped, stats.norm.logpdf(x, np.arange(3), 2), rtol=1e-5)


def test_class_weights_read_back_normalised():
    for d in jp.Categorical(probs=[1, 3]), jp.Categorical(logits=np.log([2, 6])):
        assert_allclose(d.probs, [0.25, 0.75], rtol=1e-5)
        assert_allclose(d.logits, np.log([0.25, 0.75]), rtol=1e-5)


def test_distribution_returned_by_vmap_is_the_stacked_batch():
    """Silent shape error: the mapped axis of one parameter lines up with another's own axis."""
    locs, scales = np.array([-1.0, 0.0, 4.0]), np.array([0.5, 1.0, 2.0])
    d = jax.vmap(lambda loc: jp.Normal(loc, jnp.asarray(scales)))(jnp.asarray(locs))
    # Source: scipy.stats.norm, with the mapped axis first.
    assert_allclose(d.log_prob(0.25), stats.norm.logpdf(0.25, locs[:, None], scales), rtol=1e-5)
    assert d.batch_shape == (3, 3)
    assert_allclose(d.mean(), np.broadcast_to(locs[:, None], (3, 3)))
    assert d.sample(jax.random.key(7), (2,)).shape == (2, 3, 3)
