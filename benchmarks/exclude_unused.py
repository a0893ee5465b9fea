"""What `jp.safe.exclude_unused` costs, as a ratio to plain `jax.value_and_grad` of the same loss.

The plain gradient of each loss is NaN, and is timed on data with zeros in place of the NaN.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
from timing import best_times

import jaxprob as jp

rng = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return (scale * rng.normal(size=shape)).astype(np.float32)


def with_gaps(array):
    array[rng.random(len(array)) < 0.1] = np.nan
    return array


def regression(w, x, y):
    return jnp.nanmean((x @ w - y) ** 2)


def network(layers, x, y, activation=jnp.tanh):
    for w, b in layers[:-1]:
        x = activation(x @ w + b)
    return regression(layers[-1][0][:, 0], x, y)


def relu_network(layers, x, y):
    return network(layers, x, y, jax.nn.relu)


def distances(points):
    apart = jnp.linalg.norm(points[:, None] - points, axis=-1)
    return jnp.sum(jnp.triu(1 / apart, 1))


def scalar_filter(noise, y):
    def step(state, y):
        mean, variance = state[0], state[1] + noise[0]
        miss, total = y - mean, variance + noise[1]
        updated = mean + variance / total * miss, variance * noise[1] / total
        state = jax.tree.map(lambda a, b: jnp.where(jnp.isnan(y), a, b), (mean, variance), updated)
        return state, miss**2 / total + jnp.log(total)

    return jnp.nansum(jax.lax.scan(step, (0.0, 1.0), y)[1])


def matrix_filter(params, y):
    move, see, noise = params

    def step(state, y):
        mean, spread = move @ state[0], move @ state[1] @ move.T + jnp.diag(noise**2)
        miss, total = y - see @ mean, see @ spread @ see.T + jnp.eye(len(y))
        gain = jnp.linalg.solve(total, see @ spread).T
        updated = mean + gain @ miss, spread - gain @ total @ gain.T
        gap = jnp.isnan(y).any()
        state = jax.tree.map(lambda a, b: jnp.where(gap, a, b), (mean, spread), updated)
        return state, jax.scipy.stats.multivariate_normal.logpdf(miss, jnp.zeros(len(y)), total)

    return jnp.nansum(jax.lax.scan(step, (jnp.zeros(4), jnp.eye(4)), y)[1])


LAYERS = [(normal(a, b, scale=a**-0.5), normal(b)) for a, b in ((32, 128), (128, 128), (128, 1))]
BATCH = with_gaps(normal(512, 32)), with_gaps(normal(512))
CASES = {
    "regression, 1,000 x 20": (
        regression,
        (normal(20), with_gaps(normal(1000, 20)), with_gaps(normal(1000))),
    ),
    "regression, 100,000 x 20": (
        regression,
        (normal(20), with_gaps(normal(100_000, 20)), with_gaps(normal(100_000))),
    ),
    "tanh network, 512 x 32-128-128-1": (network, (LAYERS, *BATCH)),
    "relu network, the same": (relu_network, (LAYERS, *BATCH)),
    "distance matrix, 500 x 3": (distances, (normal(500, 3),)),
    "Kalman filter, 1 state, 10,000 steps": (
        scalar_filter,
        (np.float32([0.3, 0.7]), with_gaps(normal(10_000))),
    ),
    "Kalman filter, 4 states, 1,000 steps": (
        matrix_filter,
        ((normal(4, 4, scale=0.3), normal(2, 4), normal(4)), with_gaps(normal(1000, 2))),
    ),
}


def compile_afresh(loss, args):
    """The compiled gradient, and the seconds that tracing and compiling took."""
    jax.clear_caches()
    start = time.perf_counter()
    compiled = jax.jit(jax.value_and_grad(loss)).lower(*args).compile()
    return compiled, time.perf_counter() - start


def compare(loss, args):
    inputs = jax.device_put([jax.tree.map(np.nan_to_num, args), args])
    losses = loss, jp.safe.exclude_unused(loss)
    rounds = [[compile_afresh(f, args) for f in losses] for _ in range(5)]
    compiling = np.min([[seconds for _, seconds in both] for both in rounds], 0)
    (plain, _), (excluding, _) = rounds[-1]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(excluding(*inputs[1])))
    running = best_times(lambda: plain(*inputs[0]), lambda: excluding(*inputs[1]))
    return running, compiling


if __name__ == "__main__":
    print(f"JAX {jax.__version__} on {jax.default_backend()}")
    print(f"{'':38} {'plain, ms':>10} {'ratio':>6} {'compile, s':>11} {'ratio':>6}")
    for name, case in CASES.items():
        run, build = compare(*case)
        print(
            f"{name:38} {1e3 * run[0]:10.3f} {run[1] / run[0]:6.2f}"
            f" {build[0]:11.2f} {build[1] / build[0]:6.2f}"
        )
