"""What a warm run of NUTS spends beyond the model's own gradients, in float64.

python benchmarks/warm.py overhead DATA   # CPU time for each gradient, over a bare gradient's
python benchmarks/warm.py metrics DATA    # ESS per second: the automatic metric over the diagonal
"""

import argparse
import pathlib
import time
import warnings

import jax
import numpy as np
from hierarchical import HIERARCHICAL
from jax.flatten_util import ravel_pytree
from judge import judge
from libraries import as_jaxprob
from posteriors import POSTERIORS
from race import EVERY, load
from scipy import stats
from timing import best_times

import jaxprob as jp

BY_HAND = ["schools", "seeds", "rats", "pilots", "falcons", "radon_slopes", "item_response"]
SEEDS, STEPS = 3, 5000


def bare_seconds(posterior):
    energy = jp.potential(posterior)
    start, unravel = ravel_pytree(energy.init(jax.random.key(0)))

    def step(_, z):
        return z - 1e-12 * jax.grad(lambda z: energy(unravel(z)))(z)

    descend = jax.jit(lambda z: jax.lax.fori_loop(0, STEPS, step, z))
    return best_times(lambda: descend(start), rounds=3)[0] / STEPS


def warm_runs(posterior, clock, **options):
    """Each run with its seconds, after one that compiles."""
    jp.nuts(posterior, jax.random.key(SEEDS), **options)
    for seed in range(SEEDS):
        start, run = clock(), jp.nuts(posterior, jax.random.key(seed), **options)
        jax.block_until_ready(run.draws)
        yield run, clock() - start


def overhead(posterior, reference):
    """Microseconds: in NUTS, with every thread and the host's work, and bare."""
    each = [spent / run.num_gradients for run, spent in warm_runs(posterior, time.process_time)]
    return 1e6 * np.mean(each), 1e6 * bare_seconds(posterior)


def metrics(posterior, reference):
    def rate(metric):
        runs, seconds = zip(*warm_runs(posterior, time.perf_counter, metric=metric), strict=True)
        return sum(judge(jax.device_get(run.draws), reference)[0] for run in runs) / sum(seconds)

    return rate("auto"), rate("diagonal")


PARTS = {
    "overhead": (overhead, [f"{name}:by_hand" for name in BY_HAND]),
    "metrics": (metrics, [*POSTERIORS, *HIERARCHICAL]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("data", type=pathlib.Path)
    parser.add_argument("--posteriors", nargs="+", choices=EVERY)
    options = parser.parse_args()
    (measure, names), ratios = PARTS[options.part], []
    for name in options.posteriors or names:
        inputs, reference = load(options.data, name)
        ours, other = measure(as_jaxprob(EVERY[name].model, *inputs), reference)
        ratios.append(ours / other)
        print(f"{name:24}{ours:10.1f}{other:10.1f}{ratios[-1]:8.2f}", flush=True)
    print(f"Geometric mean: {stats.gmean(ratios):.2f}")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    main()
