"""What holds for every row of the table.

Compiling takes nearly all the time, so each test makes one program and feeds it several inputs.
"""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxprob as jp
from tests.distributions.references import Vectors
from tests.distributions.table import STATISTICS, TABLE, expected, families, log_density
from tests.helpers import KEY, assert_follows, assert_frequencies, assert_trees_close, quick_jit

pytestmark = pytest.mark.usefixtures("x64")


def rows(keep=lambda row: True):
    return pytest.mark.parametrize(
        "row", [pytest.param(r, id=k) for k, r in TABLE.items() if keep(r)]
    )


def is_scalar(row):
    return not isinstance(row.frozen(0), Vectors)


def test_every_family_is_in_the_table():
    covered = {type(row.build()) for row in TABLE.values()}
    assert families() - covered == {jp.Flat, jp.Delta}  # no draws, or no spread


def moved(row, t):
    """The parameters, a step along a line that stays valid. Whole numbers stay as they are."""
    arrays = {name: np.asarray(value) for name, value in row.parameters.items()}
    return {k: v * (1 + t * np.cos(v) * (v.dtype.kind == "f")) for k, v in arrays.items()}


def slope_of(row, f):
    """The central difference of `f(row)` along that line."""
    above, below = (f(row._replace(parameters=moved(row, t))) for t in (1e-6, -1e-6))
    return (above - below) / 2e-6


def along(row, f):
    """`f(d, *args)` and its slope, as one program of a step along the line and of `args`."""
    return quick_jit(
        lambda t, *args: jax.jvp(lambda t: f(row.make(**moved(row, t)), *args), (t,), (1.0,))
    )


def spoilt(row):
    """The second element of the first parameter is NaN."""
    name, value = next(iter(row.parameters.items()))
    return name, np.array([value[0], np.nan * np.array(value[1])])


@rows()
def test_the_density_and_its_first_two_derivatives(row):
    def score(t, x):
        return row.make(**moved(row, t)).log_prob(x)

    def with_gradient(t, x):
        values, pull_back = jax.vjp(score, t, x)
        return values, *pull_back(jnp.ones_like(values))

    x = row.points().astype(float)
    program = quick_jit(lambda t, x: jax.jvp(lambda t: with_gradient(t, x), (t,), (1.0,)))
    (values, slope, _), (slopes, curvature, _) = program(0.0, x)
    assert_allclose(values, log_density(row, x), rtol=1e-11, atol=1e-11)
    assert_allclose(slopes, slope_of(row, lambda row: log_density(row, x)), rtol=1e-6, atol=1e-6)
    assert_allclose(slope, slopes.sum(), rtol=1e-9, atol=1e-10)
    difference = (program(1e-6, x)[0][1] - program(-1e-6, x)[0][1]) / 2e-6
    assert_allclose(curvature, difference, rtol=1e-5, atol=1e-6)
    for far in -np.inf, np.inf:
        values, *derivatives = jax.tree.leaves(program(0.0, np.full_like(x, far)))
        assert np.all(values == -np.inf) and all(np.all(leaf == 0) for leaf in derivatives)
    assert np.isnan(program(0.0, np.nan * x)[0][0]).all()


@rows()
def test_float32_and_a_nan_parameter(row):
    x, (name, value) = row.points(), spoilt(row)
    with pytest.raises(ValueError, match=name):
        row._replace(parameters=row.parameters | {name: value}).build()
    score = quick_jit(lambda parameters: row.make(**parameters).log_prob(x.astype(np.float32)))
    single = {k: np.float32(v) for k, v in row.parameters.items()}
    assert score(single).dtype == np.float32
    assert_allclose(score(single), log_density(row, x), rtol=3e-5, atol=3e-5)
    result = score(single | {name: np.float32(value)})
    assert np.isfinite(result[:, 0]).all() and np.isnan(result[:, 1]).all()


@rows()
def test_statistics(row):
    d, offered = row.build(), [name for name in STATISTICS if name not in row.lacks]
    for name in row.lacks:
        with pytest.raises(NotImplementedError, match=name):
            getattr(d, name)()

    def statistics(d):
        peak = d.log_prob(d.mode()) if "mode" in offered else None
        return {name: getattr(d, name)() for name in offered if name != "mode"}, peak

    found, peak = jax.device_get(quick_jit(statistics)(d))
    for name, value in found.items():
        assert value.shape == (2, *(() if name == "entropy" else d.event_shape))
        right = expected(row, name.replace("variance", "var")).reshape(value.shape)
        assert_allclose(value, right, rtol=row.tolerance, atol=1e-12)
    if peak is not None and row.make not in (jp.Uniform, jp.DiscreteUniform):
        best, defined = log_density(row, row.points(500)).max(0), ~np.isnan(peak)
        assert defined[0] and np.all(peak[defined] >= best[defined] - 1e-12)


@rows(is_scalar)
def test_tails_and_quantiles(row):
    def tails(d, x):
        own = {name: getattr(d, name)(x) for name in ("cdf", "sf") if d._defines(name)}
        return {"cdf": jnp.exp(d.log_cdf(x)), "sf": jnp.exp(d.log_sf(x))}, own

    inside = row.points().astype(float)
    x = np.concatenate([inside, [[-np.inf] * 2, [-3.5, 0.5], [np.inf] * 2, [np.nan] * 2]])
    values, slopes = along(row, tails)(0.0, x)
    for name, value in (*values[0].items(), *values[1].items()):
        assert_allclose(value, expected(row, name, x), rtol=1e-9, atol=1e-13)
    right = slope_of(row, lambda row: expected(row, "cdf", inside))
    assert_allclose(slopes[0]["cdf"][:7], right, rtol=1e-6, atol=1e-7)
    assert_allclose(slopes[0]["sf"][:7], -right, rtol=1e-6, atol=1e-7)

    q = np.array([1e-4, 0.031, 0.43, 0.52, 0.97, -0.1, 1.1, np.nan])[:, None] * np.ones(2)
    found = quick_jit(lambda d, q: (d.icdf(q), d.isf(q)))(row.build(), q)
    for name, value in zip(("ppf", "isf"), found, strict=True):
        assert_allclose(value[:5], expected(row, name, q[:5]), rtol=10 * row.tolerance, atol=1e-12)
        assert np.isnan(value[5:]).all()


@rows()
def test_draws_follow_the_density_and_carry_the_gradient_of_their_mean(row):
    d, count = row.build(), 8000
    program = along(row, lambda d: d.sample_and_log_prob(KEY, (count,)))
    (x, log_prob), (slopes, _) = jax.device_get(program(0.0))
    assert x.shape == (count, 2, *d.event_shape)
    is_whole = d.support.is_discrete and "Straight" not in type(d).__name__
    assert x.dtype == (np.int64 if is_whole else np.float64)
    assert_allclose(log_prob[:300], log_density(row, x[:300]), rtol=1e-8, atol=1e-8)
    for i in 0, 1:
        marginals = getattr(row.frozen(i), "marginals", [row.frozen(i)])
        for column, marginal in zip(x[:, i].reshape(count, -1).T, marginals, strict=False):
            if d.support.is_discrete:
                low, high = marginal.ppf([0.005, 0.995]).astype(int)
                probs = np.diff([0, *marginal.cdf(np.arange(low, high)), 1])
                assert_frequencies(np.bincount(column.astype(int).clip(low, high) - low), probs)
            elif marginal is not None:
                assert_follows(column, marginal.cdf)
    if "entropy" not in row.lacks:  # which depends on the joint law, not only on the marginals
        assert_average(-log_prob, expected(row, "entropy"))
    ranks = x.reshape(count, 2, -1)[..., 3 if d.event_shape == (3, 3) else 0].argsort(0).argsort(0)
    assert d.support.is_discrete or abs(np.corrcoef(ranks.T)[0, 1]) < 0.05
    has_plain_mean = "mean" not in row.lacks and row.make not in (
        jp.Cauchy,
        jp.HalfCauchy,
        jp.VonMises,
    )
    if d.reparameterized and has_plain_mean:
        right = slope_of(row, lambda row: expected(row, "mean")).reshape(slopes.shape[1:])
        assert_average(slopes[:, 1], right[1])
    nothing, _ = program(np.nan)[0]
    assert np.all(nothing == -1) if is_whole else np.isnan(nothing).all()


def assert_average(values, right):
    assert np.all(abs(values.mean(0) - right) < 5 * values.std(0) / np.sqrt(len(values)) + 1e-6)


@rows()
def test_shapes(row):
    d = row.build(0, np.float32)
    wide = d.broadcast_to((3, 1))
    assert d.batch_shape == () and wide.batch_shape == (3, 1)
    assert all(leaf.shape[:2] == (3, 1) for leaf in jax.tree.leaves(wide))
    x = jax.eval_shape(lambda: wide.sample(KEY, (4,)))
    assert x.shape == (4, 3, 1, *d.event_shape)
    assert d.support.is_discrete or x.dtype == np.float32
    score = jax.eval_shape(wide.log_prob, jnp.zeros((5, *d.event_shape), np.float32))
    assert (score.shape, score.dtype) == ((3, 5), np.float32)
    assert jax.eval_shape(lambda: d.sample(KEY, (0,))).shape == (0, *d.event_shape)
    with pytest.raises(ValueError, match=r"\bx\b"):
        wide.log_prob(np.zeros((2, 7, *d.event_shape)))


@rows()
def test_pickling_and_immutability(row):
    d = row.build()
    copy = pickle.loads(pickle.dumps(d))
    assert jax.tree.structure(copy) == jax.tree.structure(d)
    jax.tree.map(assert_array_equal, copy, d)
    assert type(d).__name__ in repr(d)
    with pytest.raises(AttributeError):
        d.anything = 1.0


# Eager calls go through the same compiled guards for every family, so a few stand for all.
@rows(
    lambda row: any(
        row is TABLE[name]
        for name in (
            "Gamma",
            "Categorical-probs",
            "MultivariateNormal-covariance",
            "Mixture-listed",
        )
    )
)
def test_eager_jit_and_vmap_agree_up_to_second_derivatives(row):
    x = row.points()[0]
    tangent = jax.tree.map(lambda leaf: jnp.cos(leaf) * leaf, row.build().broadcast_to((2,)))

    def derivatives(d, tangent, x):
        def total(d):
            return d.log_prob(x).sum()

        return d.log_prob(x), *jax.jvp(jax.grad(total), (d,), (tangent,))

    arguments = row.build().broadcast_to((2,)), tangent, x
    eager = derivatives(*arguments)
    assert_trees_close(jax.jit(derivatives)(*arguments), eager)
    assert_trees_close(jax.vmap(derivatives)(*arguments), eager)

    def at(t):
        d = jax.tree.map(lambda leaf, change: leaf + t * change, arguments[0], tangent)
        return derivatives(d, tangent, x)[1]

    differences = jax.tree.map(lambda a, b: (a - b) / 2e-6, at(1e-6), at(-1e-6))
    assert_trees_close(eager[2], differences, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", ["Normal", "Poisson", "Transformed-decreasing"])
def test_the_probability_between_two_points(name):
    row = TABLE[name]
    x = np.concatenate([row.points(), [[-np.inf] * 2, [-3.5, 0.5], [np.inf] * 2]])
    between = np.exp(row.build().log_prob_between(x[:-1], x[1:]))
    assert_allclose(
        between, np.diff(expected(row, "cdf", x), axis=0).clip(0), rtol=1e-8, atol=1e-14
    )
