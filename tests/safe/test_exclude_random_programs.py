"""Random programs that spoil some elements, work on them, and then throw them away.

Each program takes two seconds to compile. Set PROGRAMS in the environment to try more of them.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

import jaxprob as jp
from tests.helpers import quick_jit

ROWS, COLUMNS = 4, 3
rng = np.random.default_rng(0)
MIX = rng.normal(size=(COLUMNS, COLUMNS))


@jax.custom_jvp
def smooth_by_jvp(h, w):
    return jnp.sin(h * w)


smooth_by_jvp.defjvp(
    lambda x, t: (smooth_by_jvp(*x), jnp.cos(x[0] * x[1]) * (t[0] * x[1] + x[0] * t[1]))
)


@jax.custom_vjp
def layer_by_vjp(h, matrix):
    return h @ matrix


layer_by_vjp.defvjp(lambda h, m: (h @ m, (h, m)), lambda r, g: (g @ r[1].T, r[0].T @ g))


def gram(row, w):
    return jnp.outer(row, row) + jnp.diag(1 + w**2)


def convolve(h, w):
    return lax.conv(h[:, None], w[None, None], (1,), "SAME")[:, 0]


def recur(h, w):
    return lax.scan(lambda c, column: (jnp.tanh(c * w[0] + column),) * 2, h[:, 0], h.T)[1].T


# Each takes a matrix and the parameters, and keeps a NaN to its own element.
ELEMENTWISE = {
    "tanh": lambda h, w: jnp.tanh(h * w),
    "root": lambda h, w: jnp.sqrt(h**2 + w[0] ** 2),
    "quotient": lambda h, w: w / (1 + jnp.exp(h)),
    "power": lambda h, w: (1 + h**2) ** jnp.tanh(w),
    "softplus": lambda h, w: jax.nn.softplus(h + w),
    "clip": lambda h, w: jnp.clip(h * w, -0.5, w[1]),
    "custom_jvp": smooth_by_jvp,
}
# These keep it to its own row.
ROWWISE = {
    "matmul": lambda h, w: jnp.tanh(h @ (MIX * w)),
    "einsum": lambda h, w: jnp.einsum("ij,ik,k->ij", h, h, w) / 4,
    "softmax": lambda h, w: jax.nn.softmax(h * w),
    "cumsum": lambda h, w: jnp.cumsum(h * w, 1),
    "max": lambda h, w: h * jnp.max(h * w, 1, keepdims=True),
    "convolve": convolve,
    "recur": recur,
    "cholesky": lambda h, w: jnp.linalg.cholesky(jax.vmap(gram, (0, None))(h, w))[:, -1],
    "solve": lambda h, w: jax.vmap(lambda row: jnp.linalg.solve(gram(row, w), row))(h),
    "shared_solve": lambda h, w: jnp.linalg.solve(gram(w, w), h.T).T,
    "custom_vjp": lambda h, w: jnp.tanh(layer_by_vjp(h, MIX * w)),
}
WRAPPERS = {
    "plain": lambda f: f,
    "jit": lambda f: jax.jit(lambda h, w: f(h, w)),
    "checkpoint": lambda f: jax.checkpoint(lambda h, w: f(h, w)),
    "vmap": lambda f: lambda h, w: jax.vmap(lambda row: f(row[None], w)[0])(h),
    "scan": lambda f: lambda h, w: lax.map(lambda row: f(row[None], w)[0], h),
    "loop": lambda f: lambda h, w: lax.fori_loop(0, 2, lambda _, h: f(h, w), h),
    "cond": lambda f: lambda h, w: lax.cond(w[0] > 0, f, lambda h, w: h * jnp.nan, h, w),
    "nested": lambda f: jp.safe.exclude_unused(f),
}


def by_sorting(h, keep):
    ranks = jnp.where(keep, 0, h.size) + jnp.arange(h.size).reshape(h.shape)
    return lax.sort_key_val(ranks.ravel(), h.ravel())[1][: keep.sum()]


def by_branching(h, keep):
    def step(total, now):
        return lax.cond(now[1], lambda: total + now[0], lambda: total), None

    return lax.scan(step, 0.0, (h.ravel(), keep.ravel()))[0]


# Each keeps only the elements where `keep` is true. Masks are traced, and indices are not.
DISCARDS = {
    "where": lambda h, keep: jnp.where(jnp.asarray(keep), h, 0.5),
    "index": lambda h, keep: h[np.nonzero(keep)],
    "take": lambda h, keep: jnp.take(h, jnp.flatnonzero(keep, size=keep.sum())),
    "slices": lambda h, keep: jnp.stack([h[i, j : j + 1] for i, j in np.argwhere(keep)]),
    "masked_mean": lambda h, keep: jnp.mean(h, where=keep),
    "masked_logsumexp": lambda h, keep: jax.nn.logsumexp(h, where=keep),
    "overwrite": lambda h, keep: h.at[np.nonzero(~keep)].set(0.25),
    "nansum": lambda h, keep: jnp.nansum(h + np.where(keep, 0, np.nan), 0),
    "sort": by_sorting,
    "top_k": lambda h, keep: lax.top_k(jnp.where(keep, h, -jnp.inf).ravel(), 2)[0],
    "branch": by_branching,
}


def draw_block(random):
    whole_rows = bool(random.integers(2))
    size = ROWS if whole_rows else ROWS * COLUMNS
    keep = random.permutation(size).reshape(ROWS, -1) >= random.integers(1, size // 2 + 1)
    names = [*ELEMENTWISE] + 2 * [*ROWWISE] * whole_rows

    def one_of(options):
        return str(random.choice(list(options)))

    steps = [(one_of(WRAPPERS), one_of(names)) for _ in range(random.integers(1, 3))]
    return np.broadcast_to(keep, (ROWS, COLUMNS)), steps, one_of(DISCARDS)


def build(blocks):
    def program(x, spoiler):
        h, w = x[:ROWS], x[ROWS]
        for keep, steps, discard in blocks:
            spoiled = h * jnp.where(keep, 1, spoiler)
            for wrapper, name in steps:
                spoiled = WRAPPERS[wrapper]((ELEMENTWISE | ROWWISE)[name])(spoiled, w)
            h = h + jnp.sin(jnp.resize(DISCARDS[discard](spoiled, keep), h.shape))
        return jnp.sum(h**2)

    return program


def curvature(f, order, direction):
    """The Hessian times a direction, by two modes of differentiation."""

    def along(g):
        return lambda x: jax.jvp(g, (x,), (direction,))[1]

    if order == "forward over reverse":
        return along(jax.grad(f))
    if order == "reverse over forward":
        return jax.grad(along(f))
    return jax.grad(lambda x: jnp.vdot(jax.grad(f)(x), direction))


ORDERS = ["forward over reverse", "reverse over forward", "reverse over reverse"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROGRAMS", 20))))
def test_derivatives_equal_those_of_the_clean_program(seed):
    random = np.random.default_rng(seed)
    blocks, order = [draw_block(random) for _ in range(random.integers(1, 3))], ORDERS[seed % 3]
    print(blocks, order)  # shown if the test fails
    if "custom_vjp" in str(blocks):
        order = "reverse over reverse"
    x, direction = random.uniform(0.2, 1.2, (2, ROWS + 1, COLUMNS))
    x[:ROWS, 1] *= -1

    def derivatives(program):
        def at(x, spoiler):
            def f(x):
                return program(x, spoiler)

            return jax.value_and_grad(f)(x), curvature(f, order, direction)(x)

        return quick_jit(at)

    plain = [(keep, [(w.replace("nested", "plain"), n) for w, n in s], d) for keep, s, d in blocks]
    with jax.enable_x64():
        expected = jax.tree.leaves(derivatives(build(plain))(x, 1.0))
        excluding = derivatives(jp.safe.exclude_unused(build(blocks)))
        for spoiler in 1.0, np.nan:
            for found, right in zip(jax.tree.leaves(excluding(x, spoiler)), expected, strict=True):
                assert_allclose(found, right, rtol=1e-9, atol=1e-9, equal_nan=False)
