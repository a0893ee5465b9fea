import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxprob as jp
from tests.distributions.table import TABLE, families, log_density
from tests.helpers import assert_trees_close, compilations, quietly

pytestmark = pytest.mark.usefixtures("x64")

# A plain start, SciPy's family and shapes, and what of SciPy's must be fixed to match.
AT_ZERO, UNIT = {"floc": 0}, {"floc": 0, "fscale": 1}
SHARED = {
    "Normal": (jp.Normal, stats.norm, (), {}),
    "LogNormal": (jp.LogNormal, stats.lognorm, (0.5,), AT_ZERO),
    "HalfNormal": (jp.HalfNormal, stats.halfnorm, (), AT_ZERO),
    "Cauchy": (jp.Cauchy, stats.cauchy, (), {}),
    "HalfCauchy": (jp.HalfCauchy, stats.halfcauchy, (), AT_ZERO),
    "StudentT": (lambda: jp.StudentT(5), stats.t, (3,), {}),
    "Laplace": (jp.Laplace, stats.laplace, (), {}),
    "AsymmetricLaplace": (
        lambda: jp.AsymmetricLaplace(0, 1, 1),
        stats.laplace_asymmetric,
        (2,),
        {},
    ),
    "Logistic": (jp.Logistic, stats.logistic, (), {}),
    "Gumbel": (jp.Gumbel, stats.gumbel_r, (), {}),
    "GeneralizedExtremeValue": (jp.GeneralizedExtremeValue, stats.genextreme, (-0.2,), {}),
    "GeneralizedPareto": (jp.GeneralizedPareto, stats.genpareto, (0.2,), {}),
    "SkewNormal": (lambda: jp.SkewNormal(0, 1, 1), stats.skewnorm, (-3,), {}),
    "Exponential": (jp.Exponential, stats.expon, (), AT_ZERO),
    "Gamma": (lambda: jp.Gamma(1, 1), stats.gamma, (2.5,), AT_ZERO),
    "InverseGamma": (lambda: jp.InverseGamma(1, 1), stats.invgamma, (3,), AT_ZERO),
    "InverseGaussian": (lambda: jp.InverseGaussian(1, 1), stats.invgauss, (0.5,), AT_ZERO),
    "Weibull": (lambda: jp.Weibull(1, 1), stats.weibull_min, (1.7,), AT_ZERO),
    "Gompertz": (lambda: jp.Gompertz(1, 1), stats.gompertz, (0.3,), AT_ZERO),
    "Pareto": (lambda: jp.Pareto(1, 1), stats.pareto, (2.5,), AT_ZERO),
    "Uniform": (jp.Uniform, stats.uniform, (), {}),
    "LogUniform": (lambda: jp.LogUniform(1, 2), stats.loguniform, (0.5, 3), UNIT),
    "Chi2": (lambda: jp.Chi2(1), stats.chi2, (3,), UNIT),
    "FisherSnedecor": (lambda: jp.FisherSnedecor(1, 1), stats.f, (4, 7), UNIT),
    "Beta": (lambda: jp.Beta(1, 1), stats.beta, (0.6, 3), UNIT),
    "VonMises": (lambda: jp.VonMises(0, 1), stats.vonmises, (2,), {"fscale": 1}),
}


def data_sets(name):
    """Near 1, and where the family allows it near a million: widely, and narrowly."""
    _, family, shapes, fixed = SHARED[name]
    x = family.rvs(*shapes, size=300, random_state=np.random.default_rng(0))
    if name in ("Beta", "FisherSnedecor", "VonMises"):
        return [x]
    if name == "Chi2":
        return [x, stats.chi2.rvs(1e6, size=300, random_state=0)]
    return [x, 1e6 * x] if fixed else [x + 1, 1e6 + 2e5 * x, 1e6 + x]


@pytest.mark.parametrize("name", SHARED)
def test_at_least_as_likely_as_scipys_fit(name):
    start, family, _, fixed = SHARED[name]
    for x in data_sets(name):
        result = jp.fit(start(), x)
        with warnings.catch_warnings(action="ignore"):
            theirs = family.logpdf(x, *family.fit(x, **fixed)).sum()
        assert result.converged and result.log_likelihood >= theirs - 1e-6
        assert_allclose(result.distribution.log_prob(x).sum(), result.log_likelihood, rtol=1e-9)


# The families that SciPy cannot fit, by their rows in the table of all families.
OTHERS = [
    "Bernoulli-logits",
    "Categorical-probs",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "Dirichlet",
    "HalfStudentT",
    "BetaProportion",
    "Kumaraswamy",
    "ContinuousBernoulli",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "ExpRelaxedCategorical",
    "Geometric",
    "NegativeBinomial",
    "BetaBinomial",
    "Multinomial",
    "DirichletMultinomial",
    "OrderedLogistic",
    "LowRankMultivariateNormal",
    "MultivariateStudentT",
    "MatrixNormal",
    "ZeroSumNormal",
    "GaussianRandomWalk",
    "LKJCholesky",
    "Wishart",
    "InverseWishart",
    "Censored",
    "ZeroInflated",
    "Hurdle",
    "Independent",
    "Transformed-decreasing",
    "Masked",
    "LinearGaussianSSM",
    "HiddenMarkov",
]
AGAINST_CLOSED_FORMS = {
    jp.Poisson,
    jp.NegativeBinomial2,
    jp.Binomial,
    jp.Truncated,
    jp.Mixture,
    jp.Ordered,
    jp.MultivariateNormal,
}
NOT_FITTED = {
    jp.Flat: "it has no parameter",
    jp.Delta: "its likelihood is 0 or 1, with no slope to follow",
    jp.DiscreteUniform: "its parameters are whole numbers",
}
# A fit needs only their gradients, which test_families.py checks, and takes long to compile.
BY_THEIR_GRADIENTS = {
    *(jp.CAR, jp.ICAR, jp.LKJ, jp.WishartCholesky),
    *(jp.Folded, jp.GaussianCopula, jp.ProjectedNormal),
}


def test_every_family_is_fitted_or_has_a_reason():
    by_scipy = {type(start()) for start, *_ in SHARED.values()}
    others = {type(TABLE[name].build()) for name in OTHERS}
    excused = BY_THEIR_GRADIENTS | set(NOT_FITTED)
    assert families() == by_scipy | others | AGAINST_CLOSED_FORMS | excused


@pytest.mark.parametrize("name", OTHERS)
def test_a_fit_from_afar_beats_the_truth_by_what_chance_allows(name):
    """Wilks: twice the gain is chi-squared, with at most a degree for each free number."""
    row = TABLE[name]
    start, x = row.build(1), row.points(500)
    result = jp.fit(start, x[:, 0])
    gain = result.log_likelihood - log_density(row, x)[:, 0].sum()
    free = jax.eval_shape(jp.to_unconstrained, start)
    degrees = sum(leaf.size for leaf in free.values())
    assert result.converged and 0 < 2 * gain < stats.chi2.isf(1e-4, degrees)


@pytest.mark.parametrize("name", ["Gamma", "StudentT"])
def test_float32_finds_the_same_maximum(name):
    for x in data_sets(name)[:2]:
        exact = jp.fit(SHARED[name][0](), x).distribution
        with jax.enable_x64(False):
            result = jp.fit(SHARED[name][0](), x)
        assert result.converged
        assert_trees_close(result.distribution, exact, rtol=2e-3)


def test_counts_against_closed_forms():
    x = np.random.default_rng(0).negative_binomial(3, 3e-6, 200)
    assert_allclose(jp.fit(jp.Poisson(1), x).distribution.rate, x.mean(), rtol=1e-7)
    spread = jp.fit(jp.NegativeBinomial2(1, 1), x).distribution
    r = float(spread.concentration)
    assert_allclose(spread.loc, x.mean(), rtol=1e-6)
    assert_allclose(special.digamma(x + r).mean() - special.digamma(r), np.log1p(x.mean() / r))
    trials = jp.fit(jp.Binomial(9, probs=0.0), [1, 2, 6]).distribution
    assert trials.total_count == 9 and trials.probs == pytest.approx(1 / 3)


def test_sorted_draws_are_fitted_like_plain_ones():
    x = np.sort(np.random.default_rng(0).exponential(3, (50, 4)))
    found = jp.fit(jp.Ordered(jp.Exponential(), 4), x).distribution
    assert_allclose(found.base.rate, 1 / x.mean(), rtol=1e-6)


def test_censored_weibull_matches_scipy():
    life = 900 * np.random.default_rng(0).weibull(1.6, 300)
    time, left, right = life.clip(200, 1000), life < 200, life > 1000
    data = stats.CensoredData(time[~left & ~right], left=time[left], right=time[right])
    shape, _, scale = stats.weibull_min.fit(data, floc=0)
    found = jp.fit(jp.Weibull(1, 1), jp.censored(time, left=left, right=right)).distribution
    assert_allclose([found.concentration, found.scale], [shape, scale], rtol=1e-4)


def test_weights_gaps_fixed_paths_and_shared_axes():
    x = np.array([[1, 10], [2, np.nan], [6, 13], [1e300, -np.inf]])
    result = jp.fit(jp.Normal([0, 0], 1), jp.missing(x), weights=[2, 1, 1, 0])
    assert_allclose(result.distribution.loc, [2.5, 11], rtol=1e-6)
    assert_allclose(result.distribution.scale, [np.sqrt((17 + 6) / 7)], rtol=1e-6)
    cut = jp.fit(jp.Truncated(jp.Normal(0, 1), low=0), [1, 2, 2], fixed="base.loc").distribution
    assert cut.low == 0 and cut.base.loc == 0 and cut.base.scale == pytest.approx(np.sqrt(3))


def test_a_mixture_a_covariance_and_a_family_of_ones_own():
    random = np.random.default_rng(0)
    x = np.concatenate([random.normal(-50, 1, 100), random.normal(40, 3, 300)])
    start = jp.Mixture(jp.Categorical(logits=[0, 0]), jp.Normal([-1, 1], [1, 1]))
    found = jp.fit(start, x).distribution
    assert_allclose(np.sort(found.weights.probs), [0.25, 0.75], rtol=1e-5)
    assert_allclose(np.sort(found.components.scale), [x[:100].std(), x[100:].std()], rtol=1e-5)

    y = random.normal(size=(50, 2)) @ [[1e3, 1], [0, 1e-2]] + 1e4
    found = jp.fit(jp.MultivariateNormal([0, 0], covariance_matrix=np.eye(2)), y).distribution
    assert_allclose(found.covariance_matrix, np.cov(y.T, ddof=0), rtol=1e-5)

    class Rayleigh(jp.Distribution):
        scale: jax.Array = jp.parameter(jp.constraints.positive)
        support = jp.constraints.positive

        def log_prob(self, x):
            return jnp.log(x / self.scale**2) - 0.5 * (x / self.scale) ** 2

    found = jp.fit(Rayleigh(1), [1, 7], optimizer=optax.adam(0.1))
    assert found.converged and found.distribution.scale == pytest.approx(np.sqrt(12.5), 1e-4)


def test_many_fits_at_once_and_nothing_compiles_twice():
    x = np.random.default_rng(0).gamma(3, 2, (50, 40))
    x[7] = 1.5
    results = jax.jit(jax.vmap(lambda x: jp.fit(jp.Gamma(1, 1), x)))(x)
    shapes = [stats.gamma.fit(row, floc=0)[0] for row in x[:7]]
    assert_allclose(results.distribution.concentration[:7], shapes, rtol=1e-6)
    assert results.converged.sum() == 49 and results.warnings[0].startswith("Result 7: ")
    jp.fit(jp.Gamma(1, 1), x[0])
    with compilations() as compiled:
        jp.fit(jp.Gamma(2, 3), x[1])
    assert not compiled


@pytest.mark.parametrize(
    "start, data, name",
    [
        (jp.Normal, [3, 3, 3], "'scale'"),
        (lambda: jp.Poisson(1), [0, 0], "'rate'"),
        (lambda: jp.StudentT(3), np.linspace(-1, 1, 30), "'df'"),
    ],
)
def test_a_fit_that_runs_off_names_the_parameter(start, data, name):
    with pytest.warns(UserWarning, match=f"{name} runs off") as issued:
        result = jp.fit(start(), data)
    assert not result.converged and issued[0].filename == __file__
    assert np.isfinite(jax.tree.leaves(result.distribution)).all()


@pytest.mark.parametrize(
    "data, options, message",
    [
        ([], {}, "empty"),
        ([1, -2], {}, r"support of Gamma.*-2.0 at index 1"),
        ([1, np.nan], {}, "jp.missing"),
        ([1, 2], {"weights": [0, 0]}, "no weight"),
        ([1, 2], {"weights": [1, -1]}, "weights must be non-negative"),
        ([1, 2], {"weights": [1, 1, 1]}, "weights has shape"),
        ([1, 2], {"fixed": "scale"}, "'scale'.*'rate'"),
        ([1, 2], {"optimizer": optax.adam}, "optimizer"),
        (["a"], {}, "data"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jp.fit(jp.Gamma(1, 1), data, **options)


def test_traced_data_outside_the_support_is_reported():
    result = quietly(jax.jit(lambda x: jp.fit(jp.Exponential(), x)), jnp.array([1.0, -1.0]))
    assert not result.converged and "'rate'" in result.warnings[0]


def test_every_family_comes_back_from_its_unconstrained_parameters():
    for name, row in TABLE.items():
        d, x = row.build(), row.points(2)

        def change(d, x):
            return jp.from_unconstrained(d, jp.to_unconstrained(d))

        jax.eval_shape(lambda d, x: change(d, x).log_prob(x), d, x)
        if name in ("Uniform", "Categorical-logits", "Wishart", "Mixture-listed", "Masked"):
            assert_allclose(jax.jit(change)(d, x).log_prob(x), d.log_prob(x), rtol=1e-9)
    assert set(jp.to_unconstrained({"a": TABLE["Masked"].build()})) == {
        "a.base.loc",
        "a.base.scale",
    }
    with pytest.raises(ValueError, match="'total_count'"):
        jp.from_unconstrained(jp.Binomial(3, probs=0.5), {"total_count": 1.0})
