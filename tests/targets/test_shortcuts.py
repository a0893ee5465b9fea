"""A shortcut changes no meaning, and refuses no model."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.experimental import checkify
from numpy.testing import assert_allclose

import jaxprob as jp
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.prepare import Passes
from jaxprob.targets.staged import StagedTarget
from jaxprob.targets.target import Target
from jaxprob.tracing.graph import Graph
from tests.helpers import KEY

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.uniform(0, 3, 1200).astype(np.float32)


def assert_unchanged(posterior, rtol=2e-4):
    """The density and gradient that a sampler gets are the model's own."""
    staged = StagedTarget.of(Analysis.of(posterior), Passes(gaussians=False, reparameterize=False))
    x = np.random.default_rng(1).normal(0, 0.3, staged.size).astype(staged.target.dtype)
    value, gradient = jax.jit(lambda own: own.given()(x))(staged.gradient)
    plain, slope = jax.jit(Target.value_and_grad)(staged.target, x)
    assert_allclose(value + (staged.offset or 0), plain, rtol)
    assert_allclose(gradient, slope, atol=rtol * np.abs(slope).max())
    return staged


@jax.custom_jvp
def called_back(a):
    return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(a.shape, a.dtype), a)


called_back.defjvp(lambda p, t: (called_back(*p), jnp.cos(p[0]) * t[0]))

MEANS = {
    "bfloat16": lambda b, x: b[0] * ((80 * x).astype(jnp.bfloat16) / 100),
    "float16": lambda b, x: b[0] * ((80 * x).astype(jnp.float16) / 100),
    "complex": lambda b, x: b[0] * jnp.abs(1 / (1 + 1j * x)),
    "a key": lambda b, x: b[0] * jnp.cos(x * jax.random.normal(jax.random.key(1))),
    "division by 0": lambda b, x: b[0] * jax.lax.div((9 * x).astype(int), x.astype(int)),
    "a logical shift": lambda b, x: b[0] * jax.lax.shift_right_logical(-x.astype(int), 29),
    "a mapped callback": lambda b, x: x[:, None] ** jnp.arange(2) @ jax.lax.map(called_back, b),
}


@pytest.mark.parametrize("name", MEANS)
def test_a_long_regression_on_unusual_arithmetic(name):
    @jp.model
    def line(site, x):
        site("y", jp.Normal(MEANS[name](site("b", jp.Normal(0, 5), shape=2), x), 0.5))

    # XLA may keep more digits between two operations in half precision than their type has.
    rtol = float(jnp.finfo(name).eps) if name.endswith("float16") else 2e-4
    assert_unchanged(jp.condition(line(ROWS), y=ROWS**2), rtol)


@pytest.mark.parametrize("unit", [1e-6, 1e-18, 1e9])
@pytest.mark.parametrize("spread", [lambda v, i: v[i], lambda v, i: jnp.concatenate([v, v])])
def test_a_covariate_in_any_unit_beside_a_known_offset(unit, spread):
    @jp.model
    def assay(site, molar, sample):
        level = 37 + site("b", jp.Normal(0, 10 / unit)) * molar + site("a", jp.Normal())
        site("y", jp.Normal(spread(level, sample), 0.1))

    random = np.random.default_rng(0)
    molar, sample = random.uniform(0, unit, 600), np.tile(np.arange(600), 2)
    y = random.normal(37 + 2 * molar[sample] / unit, 0.1)
    analysis = Analysis.of(jp.condition(assay(molar, sample), y=y))
    (sums,) = StagedTarget.of(analysis, Passes()).density.statistics.arrays.values()
    (intercept, slope), residual = np.polynomial.polynomial.polyfit(
        molar[sample] / unit, y - 37, 1, full=True
    )
    assert_allclose(
        sorted(sums.squares.centre, key=abs), sorted([intercept, slope / unit], key=abs), 1e-3
    )
    assert_allclose((0.1 * sums.spread) ** 2 * len(y), residual[0], 1e-4)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("gaps", [False, True])
def test_crossed_groups_need_only_their_cross_products(gaps):
    first, second = RANDOM.integers([[400], [30]], size=(2, 8000))
    x, y = RANDOM.normal(size=(2, 8000))
    if gaps:
        x[::7] = y[::7] = np.nan

    @jp.model
    def crossed(site, x):
        a, b = site("a", jp.Normal(), shape=400), site("b", jp.Normal(), shape=(30, 2))
        site(
            "y",
            jp.Normal(1 + a[first] + b[second, 0] + b[second, 1] * x, site("s", jp.Gamma(2, 2))),
        )

    staged = assert_unchanged(jp.condition(crossed(x), y=jp.missing(y) if gaps else y), 1e-10)
    assert type(staged.density.statistics.arrays["y"].squares).__name__ == "CrossProducts"


def decay(rate, dose):
    term = diffrax.ODETerm(lambda t, y, rate: -rate * y)
    return diffrax.diffeqsolve(term, diffrax.Euler(), 0, 1, 0.25, dose, rate, max_steps=8).ys[0]


def checked_decay(rate, dose):
    return dose * jnp.exp(-eqx.error_if(rate, rate < 0, "a log-normal rate is negative"))


@pytest.mark.parametrize("curve", [pytest.param(decay, marks=pytest.mark.slow), checked_decay])
def test_a_python_loop_over_another_library(curve):
    @jp.model
    def study(site):
        for i in range(8):
            rate, dose = site(f"k{i}", jp.LogNormal(0, 0.3)), site(f"a{i}", jp.LogNormal(0, 0.3))
            site(f"y{i}", jp.Normal(curve(rate, dose), 0.3))

    assert_unchanged(jp.condition(study(), {f"y{i}": 0.4 for i in range(8)}))


def test_a_fixed_permutation_as_an_index():
    @jp.model
    def shuffled(site):
        b = site("b", jp.Normal(0, 1), shape=4)
        site("y", jp.Normal(b[jax.random.permutation(jax.random.key(0), 4)], 1))

    assert shuffled().sample(KEY)["y"].shape == (4,)


Z = {"m": np.array([-1, 1], np.float32)}


def mixture(link=lambda mean: mean):
    @jp.model
    def classes(site):
        m = site("m", jp.Normal(0, 3), shape=2)
        site("y", jp.Normal(link(m[site("z", jp.Bernoulli(probs=0.3), shape=20)]), 1))

    return jp.potential(jp.condition(classes(), y=ROWS[:20]))


def test_enumeration_on_a_mesh():
    mesh, spec = jax.make_mesh((1,), ("c",), (jax.sharding.AxisType.Auto,)), jax.P("c")
    energy = jax.shard_map(jax.vmap(U := mixture()), mesh=mesh, in_specs=spec, out_specs=spec)
    assert_allclose(jax.jit(energy)({"m": Z["m"][None]}), [U(Z)], rtol=1e-5)


def test_enumeration_through_a_composite_primitive():
    knots = np.array([-2.0, 2.0])
    assert_allclose(mixture(lambda mean: jnp.interp(mean, knots, knots))(Z), mixture()(Z), 1e-5)


def test_enumeration_keeps_effects():
    def checked(mean):
        checkify.check(jnp.asarray(False), "never true")
        return mean

    assert "never true" in checkify.checkify(mixture(checked))(Z)[0].get()


def test_enumeration_under_strict_rank_promotion():
    U = mixture()
    with jax.numpy_rank_promotion("raise"):
        strict = U(Z)
    assert_allclose(strict, U(Z), rtol=1e-6)


# From the rows so far, and a column of data, to other rows. The first few keep them linear.
STEPS = (
    lambda v, x: v * x,
    lambda v, x: x - v / (1 + x),
    lambda v, x: v[::-1] + v,
    lambda v, x: jnp.where(x > 1, v, -x),
    lambda v, x: jnp.roll(v, 3),
    lambda v, x: v[(x * 300).astype(int)],
    lambda v, x: v - v.mean(),
    lambda v, x: jnp.pad(v[2:], (2, 0), constant_values=1),
    lambda v, x: (v.reshape(-1, 2) @ jnp.array([[1.0, 2], [0, 1]])).T.ravel(),
    lambda v, x: v.at[:5].set(x[:5]),
    lambda v, x: jax.jit(jnp.subtract)(v, jnp.round(x) % 2),
    lambda v, x: jnp.tanh(v),
    lambda v, x: v * v[0],
    lambda v, x: jnp.cumsum(v) / len(v),
    lambda v, x: v.astype(jnp.float32).astype(v.dtype) + 0 * jnp.sort(x),
)


@settings(max_examples=12)
@given(st.lists(st.sampled_from(STEPS[:-1]), min_size=1, max_size=4), st.sampled_from([3, 900]))
def test_a_random_regression_is_unchanged(steps, groups):
    x, y = np.tile(ROWS, 4).astype(float), np.random.default_rng(2).normal(size=4800)

    @jp.model
    def model(site, x):
        rows = site("effect", jp.Normal(), shape=groups)[np.arange(4800) % groups]
        for step in steps:
            rows = step(rows, x)
        site("y", jp.Normal(rows, site("sigma", jp.HalfNormal())))

    with jax.enable_x64(True):
        assert_unchanged(jp.condition(model(x), y=y), 1e-8)


@settings(max_examples=6)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=3))
def test_a_random_python_loop_is_unchanged(steps):
    @jp.model
    def model(site):
        for i in range(12):
            rows = site(f"x{i}", jp.Normal(), shape=6)
            for step in steps:
                rows = step(rows, jnp.asarray(ROWS[i : i + 6] / 200))
            site(f"y{i}", jp.Normal(rows.sum(), 1))

    assert_unchanged(jp.condition(model(), {f"y{i}": ROWS[i] for i in range(12)}))


@given(
    st.sampled_from(["add", "sub", "mul", "div", "rem", "max", "min", "lt", "eq"]),
    st.sampled_from(["int8", "uint8", "int32", "float32", "bfloat16", "float16"]),
)
def test_the_host_computes_what_jax_does(operation, dtype):
    values = jnp.array([-128, -7, -1, 0, 1, 3, 127]).astype(dtype)
    a, b = jnp.repeat(values, 7), jnp.tile(values, 7)
    graph = Graph.of(lambda given, _: getattr(jax.lax, operation)(*given), (a, b), {})
    expected = getattr(jax.lax, operation)(a, b)
    np.testing.assert_array_equal(np.float64(graph.numbers(graph.outputs)), np.float64(expected))
