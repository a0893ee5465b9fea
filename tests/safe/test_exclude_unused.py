import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir
from numpy.testing import assert_allclose, assert_array_equal

import jaxprob as jp
from tests.helpers import KEY, assert_trees_close

exclude_unused = jp.safe.exclude_unused
X = np.float32([0, 1, 4])  # the square root has the slopes inf, 1/2 and 1/4
SLOPES, CURVATURES = np.array([0, 0.5, 0.25]), np.array([0, -0.25, -1 / 32])

# Ways to add up all elements but the first, which is also the smallest.
SUMS = {
    "slice": lambda y: y[1:].sum(),
    "strided": lambda y: y[::-1][:2].sum(),
    "dynamic slice": lambda y: lax.dynamic_slice(y, (jnp.argmin(y) + 1,), (2,)).sum(),
    "dynamic update": lambda y: lax.dynamic_update_slice(y, jnp.zeros(1), (jnp.argmin(y),)).sum(),
    "split": lambda y: jnp.split(y, [1])[1].sum(),
    "unpack": lambda y: sum(jnp.unstack(y)[1:]),
    "roll": lambda y: jnp.roll(y, -1)[:-1].sum(),
    "tile": lambda y: jnp.tile(y, 2)[np.array([1, 5])].sum(),
    "select": lambda y: jnp.select([y > 0], [y]).sum(),
    "triu": lambda y: jnp.triu(jnp.stack([y, y]), 1)[0].sum(),
    "diagonal": lambda y: jnp.diagonal(jnp.stack([y, y]), 1).sum(),
    "sort": lambda y: jnp.sort(y)[1:].sum(),
    "top_k": lambda y: lax.top_k(y, 2)[0].sum(),
    "median and max": lambda y: jnp.median(y) + y.max(),
    "maximum": lambda y: jnp.maximum(y, 0.5).sum(),
    "relu": lambda y: jax.nn.relu(y - 0.5).sum(),
    "masked logsumexp": lambda y: jax.nn.logsumexp(y[:2], where=y[:2] > 0) + y[2],
    "cumsum": lambda y: jnp.cumsum(y[::-1])[1],
    "segment_sum": lambda y: jax.ops.segment_sum(y, np.array([0, 1, 1]), 2)[1],
    "dropped index": lambda y: jnp.zeros(2).at[np.array([5, 0, 1])].add(y, mode="drop").sum(),
    "scatter max": lambda y: jnp.full(3, 0.5).at[np.arange(3)].max(y).sum(),
    "window": lambda y: lax.reduce_window(y, 0.0, lax.add, (2,), (1,), "VALID")[1],
    "convolution": lambda y: jnp.convolve(y, jnp.ones(2), "valid")[1],
    "switch": lambda y: lax.switch(jnp.argmax(y), [jnp.sum, jnp.prod, lambda y: y[1] + y[2]], y),
    "mapped cond": lambda y: jax.vmap(lambda v: lax.cond(v > 0, lambda: v, lambda: 0.0))(y).sum(),
    "forgetful scan": lambda y: (
        lax.scan(lambda c, v: ((c[1], v), None), (0.0, 0.0), y)[0][0] + y[2]
    ),
    "fft": lambda y: jnp.fft.fft(jnp.stack([y, y * 0 + y[1] + y[2]])[:, 1:])[0, 0].real,
}


@pytest.mark.parametrize("name", SUMS)
def test_each_way_to_discard(name):
    f = exclude_unused(lambda x: SUMS[name](jnp.sqrt(x)))
    first, second = jax.jit(lambda x: (jax.grad(f)(x), jax.jacrev(jax.grad(f))(x)))(X)
    assert_allclose(first, SLOPES)
    assert_allclose(second[:, 0], 0)
    assert_allclose(second[1:, 1:], np.diag(CURVATURES[1:]))


def tail(x):
    return jnp.sqrt(x)[1:].sum()


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_it_composes_in_any_order(outer, inner):
    f, batch, hessian = exclude_unused(tail), np.stack([X, X]), np.diag(CURVATURES)
    assert_allclose(outer(jax.jit(inner(f)))(X), hessian)
    assert_allclose(jax.jit(jax.vmap(outer(inner(f))))(batch), [hessian, hessian])
    mapped = jax.jit(outer(inner(lambda x: jax.vmap(f, 1)(jnp.stack([x, x], 1)).mean())))
    assert_allclose(mapped(X), hessian)
    squared = jax.jit(outer(inner(lambda x: jax.checkpoint(f)(x) ** 2)))
    assert_allclose(squared(X), 2 * np.outer(SLOPES, SLOPES) + 6 * hessian)


def test_third_derivatives():
    f = exclude_unused(lambda x: jnp.sqrt(x * np.float32([0, 1]))[1])
    assert_allclose(jax.grad(jax.grad(jax.grad(f)))(1.0), 3 / 8)


def test_it_works_inside_a_scan_and_a_branch():
    def total(x):
        def step(total, scale):
            return total + lax.cond(scale > 0, exclude_unused(tail), jnp.sum, scale * x), None

        return lax.scan(step, 0.0, jnp.array([1.0, 4.0]))[0]

    assert_allclose(jax.grad(total)(X), 3 * SLOPES)


def test_a_while_loop_is_differentiated_where_jax_can():
    def doubled(x):
        return lax.while_loop(lambda y: y[2] < 8, lambda y: 2 * y, jnp.sqrt(x))[1:].sum()

    def scaled(x):
        return lax.while_loop(lambda n: n < 3, lambda n: 2 * n, 1.0) * tail(x)

    assert_allclose(jax.jacfwd(exclude_unused(doubled))(X), 4 * SLOPES)
    assert_allclose(jax.grad(exclude_unused(scaled))(X), 4 * SLOPES)


def test_values_are_the_same_bit_for_bit():
    def f(x):
        return jnp.cumsum(jnp.exp(x) * x + jnp.log(x)), jnp.nanmax(jnp.log(x))

    x = jax.random.normal(KEY, (100,))
    for wrap in (lambda f: f), jax.jit, lambda f: lambda x: jax.vjp(f, x)[0]:
        jax.tree.map(assert_array_equal, wrap(exclude_unused(f))(x), wrap(f)(x))


def test_any_pytrees_go_in_and_out():
    @exclude_unused
    def f(params, key, name, *, start):
        roots = jnp.sqrt(params[name]) + jax.random.normal(key)
        return roots[start:].sum(), {"all": roots, "count": (roots > -9).sum(), "name": name}

    gradient, extra = jax.grad(f, has_aux=True)({"x": X, "y": 1.0}, KEY, "x", start=1)
    assert_trees_close(gradient, {"x": SLOPES, "y": 0.0})
    assert extra["count"] == 3 and extra["name"] == "x" and f.__name__ == "f"


def test_traced_values_that_it_closes_over_are_differentiated():
    assert_allclose(jax.grad(lambda x: exclude_unused(lambda: tail(x))())(X), SLOPES)


def test_an_output_that_depends_on_no_argument_has_no_tangent():
    f = exclude_unused(lambda x: (x, jnp.zeros(())))
    assert jax.jvp(lambda x: f(x)[0] + jnp.sqrt(f(x)[1]), (1.0,), (1.0,))[1] == 1


def test_a_boolean_index_works_to_second_order():
    y = jnp.array([1.0, np.nan, 3.0])

    @exclude_unused
    def loss(w):
        errors = (w * y - 1) ** 2
        return errors[~jnp.isnan(errors)].mean()

    assert loss(1.0) == 2 and jax.grad(loss)(1.0) == 6
    for outer in jax.jacfwd, jax.jacrev:
        for inner in jax.jacfwd, jax.jacrev:
            assert outer(inner(loss))(1.0) == 10
    with pytest.raises(jax.errors.NonConcreteBooleanIndexError):
        jax.jit(loss)(1.0)


def test_a_boolean_index_of_known_data_works_under_vmap():
    y = jnp.array([1.0, np.nan, 3.0])
    loss = exclude_unused(lambda w: ((w * y) ** 2)[~jnp.isnan(y)].sum())
    assert_allclose(jax.vmap(jax.grad(loss))(X), 20 * X)


def test_a_boolean_index_of_a_closed_over_tracer_says_what_to_do():
    with pytest.raises(TypeError, match="as an argument"):
        jax.grad(lambda x: exclude_unused(lambda: jnp.sqrt(x)[x > 0].sum())())(X)


def test_a_callback_runs_once():
    seen = []

    @exclude_unused
    def f(x):
        jax.debug.callback(seen.append, x, ordered=True)
        return tail(x)

    jax.jit(f)(X), jax.jit(jax.grad(f))(X)
    jax.effects_barrier()
    assert len(seen) == 2


def test_a_mapped_axis_keeps_its_name():
    f = jax.vmap(exclude_unused(lambda x: lax.pmean(tail(x), "batch")), axis_name="batch")
    assert_allclose(jax.grad(lambda x: f(x)[0])(np.stack([X, X])), [SLOPES / 2] * 2)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jnp.sum(jnp.sqrt(x) * (x > 0)),
        lambda x: jnp.sum(jnp.sqrt(x) * 0.0),
        lambda x: jnp.sqrt(x) @ jnp.array([0.0, 1.0, 1.0]),
        lambda x: jnp.sum(jnp.cos(jnp.sqrt(x))),
        lambda x: jnp.sum(jnp.sqrt(x) - jnp.sqrt(x / 2) * np.sqrt(2)),
        lambda x: jnp.maximum(jnp.sqrt(x), 0.0).sum(),
    ],
)
def test_a_zero_by_value_discards_nothing(f):
    assert not np.isfinite(jax.grad(exclude_unused(f))(X)[0])


def test_ties_share_a_derivative_as_in_plain_jax():
    def f(x):
        return x.max() + jnp.minimum(x, x[::-1]) @ X + jnp.clip(x, 1, 2).sum()

    x = jnp.array([2.0, 1.0, 2.0])
    assert_allclose(jax.grad(exclude_unused(f))(x), jax.grad(f)(x))


def with_backward(backward):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, x), lambda x, g: (backward(x, g),))
    return identity


@pytest.mark.parametrize(
    ("backward", "factor"),
    [
        (lambda x, g: jnp.clip(g, -0.5, 0.5), 0.5),
        (lambda x, g: g / jnp.maximum(jnp.linalg.norm(g), 1), 0.5**0.5),
        (lambda x, g: jax.nn.relu(g), 1),
    ],
)
def test_a_custom_vjp_that_clips_keeps_what_is_discarded(backward, factor):
    f = exclude_unused(lambda x: with_backward(backward)(jnp.sqrt(x))[1:].sum())
    assert_allclose(jax.grad(f)(X), factor * SLOPES, rtol=1e-6)


@pytest.mark.parametrize("backward", [lambda x, g: g + x, lambda x, g: jnp.exp(g) - 2])
def test_a_custom_vjp_may_add_a_gradient_of_its_own(backward):
    def f(x):
        return with_backward(backward)(jnp.exp(x))[1]

    assert_allclose(jax.grad(exclude_unused(f))(X), jax.grad(f)(X))


def test_an_unused_output_of_a_custom_vjp_is_discarded():
    pair = jax.custom_vjp(lambda x: (2 * x, jnp.sqrt(x)))
    pair.defvjp(lambda x: (pair(x), x), lambda x, g: (2 * g[0] + 0.5 * g[1] / jnp.sqrt(x),))
    assert_allclose(jax.grad(exclude_unused(lambda x: pair(x)[0].sum()))(X), 2)


def test_an_unknown_primitive_uses_all_its_inputs():
    flip = Primitive("flip")
    flip.def_impl(jnp.flip)
    flip.def_abstract_eval(lambda x: x)
    mlir.register_lowering(flip, mlir.lower_fun(jnp.flip, multiple_results=False))
    ad.deflinear2(flip, lambda cotangent, _: [flip.bind(cotangent)])
    gradient = jax.grad(exclude_unused(lambda x: flip.bind(jnp.sqrt(x))[:2].sum()))(X)
    assert_allclose(gradient, [np.nan, 0.5, 0.25])


def layers(name):
    keys = jax.random.split(KEY, 3)
    if name == "dense":
        return eqx.nn.MLP(4, 1, 8, 2, key=KEY), (4,)
    convolutions = [
        eqx.nn.Conv2d(2, 4, 3, stride=2, padding=1, key=keys[0]),
        eqx.nn.Lambda(jax.nn.gelu),
        eqx.nn.Conv2d(4, 4, 2, groups=4, key=keys[1]),
        eqx.nn.MaxPool2d(2),
        eqx.nn.Lambda(jnp.ravel),
        eqx.nn.LayerNorm(16),
        eqx.nn.Linear(16, 1, key=keys[2]),
    ]
    return eqx.nn.Sequential(convolutions), (2, 8, 8)


@pytest.mark.parametrize("name", ["dense", "convolutional"])
def test_a_network_ignores_rows_of_nan(name):
    network, shape = layers(name)
    x = np.random.default_rng(0).normal(size=(6, *shape)).astype(np.float32)
    y = np.float32([1, 2, np.nan, 0, -1, 3])
    x[4].flat[1] = np.nan

    def loss(network, x, y):
        return jnp.nanmean((jax.vmap(network)(x)[:, 0] - y) ** 2)

    kept = np.array([0, 1, 3, 5])
    expected = eqx.filter_jit(eqx.filter_grad(loss))(network, x[kept], y[kept])
    found = eqx.filter_jit(eqx.filter_grad(exclude_unused(loss)))(network, x, y)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def test_a_convolution_ignores_the_positions_that_are_discarded():
    def loss(kernel, signal):
        return jnp.nansum(jnp.convolve(signal, kernel, "valid") ** 2)

    signal, kernel = np.float32([1, 2, 3, np.nan, 5, 6]), np.float32([1, -2])
    expected = jax.grad(lambda k: loss(k, signal[:3]) + loss(k, signal[4:]))(kernel)
    assert_allclose(jax.grad(exclude_unused(loss))(kernel, signal), expected)


def test_attention_ignores_padding():
    def loss(w, tokens, real):
        queries, values = tokens @ w, jnp.where(real[:, None], tokens @ w.T, 0)
        mixed = jax.nn.softmax(queries @ tokens.T, where=real) @ values
        return jnp.sum(mixed**2, where=real[:, None])

    tokens, w = np.float32([[1, 0], [0.5, -1], [np.nan, np.nan]]), np.float32([[1, 2], [0, 1]])
    expected = jax.grad(loss)(w, tokens[:2], np.ones(2, bool))
    found = jax.grad(exclude_unused(loss))(w, tokens, np.array([True, True, False]))
    assert_allclose(found, expected, rtol=1e-5)


def test_only_a_function_can_be_wrapped():
    with pytest.raises(TypeError, match="takes a function"):
        exclude_unused(X)


@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_second_derivatives_through_a_scan_in_a_checkpoint(inner):
    @jax.checkpoint
    def roots(x, scale):
        return lax.scan(lambda y, _: (jnp.sqrt(y * jnp.abs(scale)), None), x, length=1)[0]

    f = exclude_unused(lambda x: roots(x, x[1] / x[1])[1:].sum())
    assert_allclose(jax.jit(jax.jacrev(inner(f)))(X), np.diag(CURVATURES), atol=1e-6)
