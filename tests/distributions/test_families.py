"""What holds for every row of the table."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxprob as jp
from tests.distributions.table import TABLE, Vectors
from tests.helpers import KEY, assert_follows, assert_frequencies, assert_trees_close

pytestmark = pytest.mark.usefixtures("x64")


def rows(keep=lambda row: True):
    return pytest.mark.parametrize(
        "row", [pytest.param(r, id=k) for k, r in TABLE.items() if keep(r)]
    )


def is_scalar(row):
    return not isinstance(row.frozen(0), Vectors)


def expected(row, method, x=None):
    """The reference's values, with the batch axis where ours is."""
    if x is None:
        return np.stack([getattr(row.frozen(i), method)() for i in (0, 1)])
    return np.stack([getattr(row.frozen(i), method)(x[:, i]) for i in (0, 1)], 1)


def log_density(row, x):
    discrete = hasattr(getattr(row.frozen(0), "dist", None), "pmf")
    return expected(row, "logpmf" if discrete else "logpdf", x)


def test_every_family_is_in_the_table():
    public = (getattr(jp, name) for name in jp.__all__)
    families = {f for f in public if isinstance(f, type) and issubclass(f, jp.Distribution)}
    covered = {type(row.build()) for row in TABLE.values()}
    assert families - covered == {jp.Distribution, jp.Model, jp.Flat}  # these have no draws


@rows()
@pytest.mark.parametrize("dtype, tolerance", [(np.float64, 1e-11), (np.float32, 3e-5)])
def test_log_prob(row, dtype, tolerance):
    x = row.points()
    x = x.astype(dtype) if x.dtype.kind == "f" else x
    result = row.build(dtype=dtype).log_prob(x)
    assert result.dtype == dtype
    # SciPy wants a simplex that sums to 1 in float64.
    exact = row.points() if row is TABLE["Dirichlet"] else x.astype(float)
    assert_allclose(result, log_density(row, exact), rtol=tolerance, atol=tolerance)


@rows(is_scalar)
def test_tails(row):
    d, x = row.build(), np.concatenate([row.points(), [[-np.inf] * 2, [-3.5, 0.5], [np.inf] * 2]])
    cdf, sf = expected(row, "cdf", x), expected(row, "sf", x)
    assert_allclose(d.cdf(x), cdf, rtol=1e-9)
    assert_allclose(d.sf(x), sf, rtol=1e-9, atol=1e-15)
    assert_allclose(np.exp(d.log_cdf(x)), cdf, rtol=1e-9)
    assert_allclose(np.exp(d.log_sf(x)), sf, rtol=1e-9, atol=1e-15)
    between = np.exp(d.log_prob_between(x[:-1], x[1:]))
    assert_allclose(between, np.maximum(np.diff(cdf, axis=0), 0), rtol=1e-8, atol=1e-14)
    assert np.isnan(d.cdf(np.nan)).all()


@rows(is_scalar)
def test_quantiles(row):
    d, q = row.build(), np.array([1e-4, 0.031, 0.43, 0.52, 0.97])[:, None] * np.ones(2)
    assert_allclose(d.icdf(q), expected(row, "ppf", q), rtol=1e-8, atol=1e-12)
    assert_allclose(d.isf(q), expected(row, "isf", q), rtol=1e-8, atol=1e-12)
    assert np.isnan(d.icdf(np.array([-0.1, 1.1, np.nan, 2, 3])[:, None] * np.ones(2))).all()


@rows()
def test_statistics(row):
    d = row.build()
    for ours, theirs in ("mean", "mean"), ("variance", "var"), ("entropy", "entropy"):
        if ours in row.lacks:
            with pytest.raises(NotImplementedError, match=ours):
                getattr(d, ours)()
        else:
            assert getattr(d, ours)().shape == np.shape(expected(row, theirs))
            assert_allclose(getattr(d, ours)(), expected(row, theirs), rtol=1e-10)


@rows(lambda row: "mode" not in row.lacks and row is not TABLE["Uniform"])
def test_no_point_is_likelier_than_the_mode(row):
    d = row.build()
    peak, best = np.asarray(d.log_prob(d.mode())), log_density(row, row.points(500)).max(0)
    defined = ~np.isnan(peak)
    for leaf in jax.tree.leaves(jax.hessian(lambda e: e.log_prob(d.mode()).sum())(d)):
        assert not np.isfinite(peak).all() or np.isfinite(leaf).all()
    assert defined[0] and np.all(peak[defined] >= best[defined] - 1e-12)


@rows()
def test_draws_follow_the_density(row):
    d = row.build()
    x, log_prob = map(np.asarray, d.sample_and_log_prob(KEY, (20_000,)))
    assert x.shape == (20_000, 2, *d.event_shape)
    assert x.dtype == (np.int64 if d.support.is_discrete else np.float64)
    assert_allclose(x, d.sample(KEY, (20_000,)), rtol=1e-12)
    assert_allclose(log_prob, log_density(row, x), rtol=1e-8, atol=1e-8)
    for i in 0, 1:
        marginals = getattr(row.frozen(i), "marginals", [row.frozen(i)])
        for column, marginal in zip(x[:, i].reshape(len(x), -1).T, marginals, strict=True):
            if d.support.is_discrete:
                low, high = marginal.ppf([0.002, 0.998]).astype(int)
                probs = np.diff([0, *marginal.cdf(np.arange(low, high)), 1])
                assert_frequencies(np.bincount(column.clip(low, high) - low), probs)
            else:
                assert_follows(column, marginal.cdf)
    if "entropy" not in row.lacks:  # which depends on the joint law, not only on the marginals
        error = abs(log_prob.mean(0) + expected(row, "entropy"))
        assert np.all(error < 5 * log_prob.std(0) / np.sqrt(len(x)) + 1e-9)
    ranks = x.reshape(len(x), 2, -1)[..., 0].argsort(0, kind="stable").argsort(0)
    assert d.support.is_discrete or abs(np.corrcoef(ranks.T)[0, 1]) < 0.04


@rows()
def test_shapes_and_float32(row):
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
    assert_array_equal(copy.log_prob(row.points()), d.log_prob(row.points()))
    assert type(d).__name__ in repr(d)
    with pytest.raises(AttributeError):
        d.anything = 1.0


@rows()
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


@rows()
def test_the_gradient_matches_differences_of_the_reference(row):
    x, start = row.points(), {k: np.asarray(v, float) for k, v in row.parameters.items()}
    direction = {k: np.cos(v) * v + 0.1 * (v.ndim < 3) for k, v in start.items()}

    def moved(t):
        return {k: start[k] + t * direction[k] for k in start}

    slope = jax.grad(lambda t: row.make(**moved(t)).log_prob(x).sum())(0.0)
    above, below = (log_density(row._replace(parameters=moved(t)), x).sum() for t in (1e-6, -1e-6))
    assert_allclose(slope, (above - below) / 2e-6, rtol=1e-6, atol=1e-7)


@rows()
def test_outside_the_support_and_nan(row):
    d = row.build(0)
    for far in -np.inf, np.inf:
        value, gradient = jax.value_and_grad(lambda d, x: d.log_prob(x), (0, 1))(
            d, jnp.full(d.event_shape, far)
        )
        assert value == -np.inf
        assert all(np.all(leaf == 0) for leaf in jax.tree.leaves(gradient))
    assert np.isnan(d.log_prob(jnp.full(d.event_shape, np.nan)))


@rows()
def test_a_nan_parameter_spoils_its_own_element_only(row):
    name = next(iter(row.parameters))
    spoilt = {k: np.array(v, float) for k, v in row.parameters.items()}
    spoilt[name][1] = np.nan
    with pytest.raises(ValueError, match=name):
        row.make(**spoilt)

    @jax.jit
    def use(parameters):
        d = row.make(**parameters)
        return d.log_prob(row.points()[0]), d.sample(KEY)

    score, draw = use(spoilt)
    assert np.isfinite(score[0]) and np.isnan(score[1]) and np.isfinite(draw[0]).all()
    assert np.all(np.isnan(draw[1]) if draw.dtype.kind == "f" else draw[1] == -1)


@rows(
    lambda row: (
        row.build().reparameterized and "mean" not in row.lacks and "Cauchy" not in repr(row.make)
    )
)
def test_draws_carry_the_gradient_of_their_mean(row):
    start = {
        k: np.asarray(v, float)[0 if row is TABLE["LogNormal"] else 1]
        for k, v in row.parameters.items()
    }

    def moved(t):
        return {k: v * (1 + t * np.cos(v)) for k, v in start.items()}

    slopes = np.asarray(jax.jacfwd(lambda t: row.make(**moved(t)).sample(KEY, (20_000,)))(0.0))
    above, below = (np.asarray(row.reference(*moved(t).values()).mean()) for t in (1e-5, -1e-5))
    error = abs(slopes.mean(0) - (above - below) / 2e-5)
    assert np.all(error < 5 * slopes.std(0) / np.sqrt(len(slopes)) + 1e-8)
