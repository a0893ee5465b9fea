"""A million float64 draws from jaxprob, `jax.random` and NumPy's `Generator`.

    python benchmarks/variates.py [family ...]

It also times the first call, in a new process, ten draws at a time inside a `scan`, and the
gradient of gamma draws, and measures the memory of ten million draws.
"""

import resource
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats
from timing import best_times

import jaxprob as jp

SIZE = 1_000_000
HOST = np.random.default_rng(0)


def host_dirichlet(a, n):
    if a.ndim == 1:
        return HOST.dirichlet(a, n)
    gammas = HOST.standard_gamma(a)
    return gammas / gammas.sum(-1, keepdims=True)


def host_categorical(p, n):
    if p.ndim == 1:
        return HOST.choice(len(p), n, p=p / p.sum())
    totals = p.cumsum(-1)
    return (totals < totals[:, -1:] * HOST.random((n, 1))).sum(-1)


# The parameter, and then jaxprob, jax.random and NumPy. Where the parameter varies by element, it
# spreads from a third of this to three times it, across the switches between methods.
CASES = {
    "normal": (
        1.5,
        lambda t: jp.Normal(1, t),
        lambda key, t, n: 1 + t * jax.random.normal(key, (n,)),
        lambda t, n: HOST.normal(1, t, n),
    ),
    "gamma": (
        2.5,
        jp.Gamma,
        lambda key, t, n: jax.random.gamma(key, t, (n,)),
        HOST.standard_gamma,
    ),
    "beta": (
        2.5,
        lambda t: jp.Beta(t, 4),
        lambda key, t, n: jax.random.beta(key, t, 4.0, (n,)),
        lambda t, n: HOST.beta(t, 4, n),
    ),
    "dirichlet": (
        [1.5, 2.0, 3.0, 4.0],
        jp.Dirichlet,
        lambda key, t, n: jax.random.dirichlet(key, t, (n,)),
        host_dirichlet,
    ),
    "student": (5.0, jp.StudentT, lambda key, t, n: jax.random.t(key, t, (n,)), HOST.standard_t),
    "poisson": (20.0, jp.Poisson, lambda key, t, n: jax.random.poisson(key, t, (n,)), HOST.poisson),
    "binomial": (
        0.2,
        lambda t: jp.Binomial(100, probs=t),
        lambda key, t, n: jax.random.binomial(key, 100, t, (n,)),
        lambda t, n: HOST.binomial(100, t, n),
    ),
    "categorical": (
        np.linspace(1, 5, 100),
        lambda t: jp.Categorical(probs=t),
        lambda key, t, n: jax.random.categorical(key, jnp.log(t), shape=(n,)),
        host_categorical,
    ),
}


def prepare(name, kind, size):
    """The parameter, the number of draws, and functions of a key and the parameter."""
    value, family, plain, _ = CASES[name]
    value, n = np.asarray(value), size // 4 if name == "dirichlet" else size
    if kind == "each":
        value = value * 3 ** HOST.uniform(-1, 1, (n, *value.shape))
    shape = () if kind == "each" else (n,)
    return value, n, lambda key, t: family(t).sample(key, shape), lambda key, t: plain(key, t, n)


def first_call(name, kind, library):
    value, _, *programs = prepare(name, kind, SIZE)
    key, value = jax.random.key(0), jax.device_put(value)
    CASES[name][1](np.asarray(CASES[name][0]))  # the import is not part of a call
    start = time.perf_counter()
    jax.jit(programs[library == "jax"])(key, value).block_until_ready()
    return time.perf_counter() - start


def memory(name):
    """The growth of the process's peak, compiling aside, as a multiple of the result."""
    value, _, ours, _ = prepare(name, "shared", 10 * SIZE)
    key, value = jax.random.key(0), jax.device_put(value)
    program = jax.jit(ours).lower(key, value).compile()
    with open("/proc/self/statm") as status:
        before = int(status.read().split()[1]) * resource.getpagesize()
    draws = program(key, value).block_until_ready()
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return (1024 * peak - before) / draws.nbytes


def in_new_process(function, *args):
    command = [sys.executable, __file__, "--call", function.__name__, *args]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def compiled(f, *args):
    program, args = jax.jit(f), jax.device_put(args)
    return lambda: program(*args)


def small_ratio(name):
    value, _, *programs = prepare(name, "shared", 40 if name == "dirichlet" else 10)
    keys = jax.random.split(jax.random.key(0), 1000)
    loops = (lambda keys, t, f=f: jax.lax.map(lambda key: f(key, t), keys) for f in programs)
    return np.divide(*best_times(*(compiled(loop, keys, value) for loop in loops), rounds=3))


def main(names):
    key, rows = jax.random.key(0), []
    print(f"JAX {jax.__version__}, NumPy {np.__version__}. Times in ms.")
    print(f"{'':19}{'jaxprob':>9}{'jax':>9}{'NumPy':>9}{'first':>9}{'jax first':>10}")
    for name in names:
        for kind in "shared", "each":
            value, n, *programs = prepare(name, kind, SIZE)
            calls = [compiled(f, key, value) for f in programs]
            rows.append(best_times(*calls, lambda: CASES[name][3](value, n), rounds=2))  # noqa: B023
            firsts = [in_new_process(first_call, name, kind, who) for who in ("jaxprob", "jax")]
            cells = "".join(f"{1e3 * seconds:9.1f}" for seconds in (*rows[-1], *firsts))
            print(f"{name:12}{kind:7}{cells}", flush=True)
    ours, plain, host = stats.gmean(rows)
    print(f"Geometric means: {plain / ours:.1f} times faster than jax, {ours / host:.2f} of NumPy")
    for name in names:
        small, peak = small_ratio(name), in_new_process(memory, name)
        print(f"{name:12}ten in a scan: {small:.2f} of jax's time. Memory: {peak:.1f} results")
    for kind in ("shared", "each") if "gamma" in names else ():
        value, _, *programs = prepare("gamma", kind, SIZE)
        slopes = (jax.grad(lambda t, key, f=f: f(key, t).mean()) for f in programs)
        ours, plain = best_times(*(compiled(slope, value, key) for slope in slopes), rounds=2)
        print(f"Gamma's gradient, {kind}: {1e3 * ours:.0f} ms, {plain / ours:.1f} times faster")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    if "--call" in sys.argv:
        print(globals()[sys.argv[2]](*sys.argv[3:]))
    else:
        main(sys.argv[1:] or list(CASES))
