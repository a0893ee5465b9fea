"""Latent Gaussian models: how their cost grows, and simulation-based calibration.

    python benchmarks/latent.py growth        # from 3,000 to 30,000 steps, groups and areas
    python benchmarks/latent.py calibration   # for a series with counts, and for a map

Memory is that of the compiled gradient: its arguments and its temporaries.
"""

import sys
import warnings

import jax
import numpy as np
from scipy import stats
from timing import best_times

import jaxprob as jp
from jaxprob.core.packed import Packed
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.prepare import Passes
from jaxprob.targets.staged import StagedTarget

POINTS, REPLICATIONS, DRAWS, THINNING = 20, 60, 19, 4


@jp.model
def series(site, size):
    walk = site("x", jp.GaussianRandomWalk(site("tau", jp.Gamma(4, 4 * size**0.5)), size))
    site("y", jp.Poisson(log_rate=site("mu", jp.Normal(2, 0.5)) + walk))


@jp.model
def groups(site, size):
    effect = site("x", jp.Normal(site("mu", jp.Normal()), site("tau", jp.Gamma(4, 8))), shape=size)
    site("y", jp.Normal(effect[np.arange(5 * size) % size], site("sigma", jp.Gamma(4, 4))))


@jp.model
def areas(site, size):
    grid = np.arange(size).reshape({256: 16, 3000: 50, 30_000: 150}[size], -1)
    edges = np.concatenate([np.c_[x[:-1].ravel(), x[1:].ravel()] for x in (grid, grid.T)])
    field = site("x", jp.ICAR(site("tau", jp.Gamma(4, 8)), edges, size))
    site("y", jp.Poisson(log_rate=site("mu", jp.Normal(2, 0.5)) + field))


def gradient_of(model):
    posterior = jp.condition(model, y=model.sample(jax.random.key(0))["y"])
    staged = StagedTarget.of(Analysis.of(posterior), Passes())
    points = np.random.default_rng(0).normal(0, 0.1, (POINTS, staged.size))
    inputs = jax.device_put((staged.gradient, Packed.of(staged.density.blank()), points))
    loop = jax.jit(lambda gradient, blank, x: jax.lax.map(gradient.given(blank), x))
    compiled = loop.lower(*inputs).compile()
    memory = compiled.memory_analysis()
    return lambda: compiled(*inputs), memory.temp_size_in_bytes + memory.argument_size_in_bytes


def growth():
    for model in series, groups, areas:
        calls, sizes = zip(*(gradient_of(model(size)) for size in (3000, 30_000)), strict=True)
        small, large = best_times(*calls, rounds=5) / POINTS
        print(
            f"{model.name:8}{1e3 * small:6.2f} to {1e3 * large:6.2f} ms, {large / small:4.1f}x."
            f" Memory: {sizes[1] / sizes[0]:4.1f}x",
            flush=True,
        )


def calibration():
    """The rank of the truth among the draws is uniform if they are from the posterior."""
    for model in series(256), areas(256):
        ranks = []
        for key in jax.random.split(jax.random.key(0), REPLICATIONS):
            truth = model.sample(key)
            options = {"num_chains": 1, "num_warmup": 100, "num_draws": DRAWS, "thin": THINNING}
            run = jp.nuts(jp.condition(model, y=truth["y"]), jax.random.fold_in(key, 1), **options)
            below = {name: (x[0] < truth[name]).sum(0) for name, x in run.draws.items()}
            ranks.append([below["mu"], below["tau"], *below["x"][::100]])
        counts = [np.bincount(own // 4, minlength=5) for own in np.array(ranks).T]
        print(model.function.name, "p-values:", stats.chisquare(counts, axis=1).pvalue.round(3))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    {"growth": growth, "calibration": calibration}[sys.argv[1]]()
