"""Fitting, beside NumPyro's SVI and SciPy's fit.

    python benchmarks/fitting.py gammas          # a thousand maximum-likelihood fits
    python benchmarks/fitting.py accuracy DATA   # the full-rank guide against reference means
    python benchmarks/fitting.py race DATA       # time to the same ELBO

DATA is as for race.py. Everything is in float64, and every time includes compiling.

In the race each library fits each guide in a new process. jaxprob runs with its defaults until it
stops. NumPyro is given what no user has: the best of three learning rates, and the very step at
which its guide first comes within 1 nat of jaxprob's final ELBO. Judging it is not timed.
"""

import json
import pathlib
import subprocess
import sys
import time
import warnings

import jax
import numpy as np
from libraries import as_jaxprob, as_numpyro
from posteriors import POSTERIORS
from race import load
from scipy import stats
from timing import best_times

import jaxprob as jp

RACED = ("eight_schools", "kidiq", "diamonds", "arK", "arma", "radon")
GUIDES = {"mean_field": "AutoNormal", "full_rank": "AutoMultivariateNormal"}
RATES, CHUNK, MOST_STEPS = (0.1, 0.01, 0.001), 500, 50_000
KEY = jax.random.key(0)


def timed(f, *args, **options):
    start = time.perf_counter()
    result = jax.block_until_ready(f(*args, **options))
    return result, time.perf_counter() - start


def gammas():
    random = np.random.default_rng(0)
    x = random.gamma(random.uniform(0.5, 20, (1000, 1)), 3, (1000, 200))
    fit_all = jax.jit(jax.vmap(lambda x: jp.fit(jp.Gamma(1, 1), x)))
    fits, cold = timed(fit_all, x)

    def loop():  # with floc, SciPy too solves the likelihood's equation
        return [stats.gamma.fit(row, floc=0) for row in x]

    theirs, (warm, solved) = loop(), best_times(lambda: fit_all(x), loop, rounds=5)
    _, general = timed(lambda: [stats.rv_continuous.fit(stats.gamma, row, floc=0) for row in x])
    reached = stats.gamma.logpdf(x, *np.array(theirs, float).T[..., None]).sum(1)
    print(f"jaxprob {cold:.2f} s, then {warm:.4f} s")
    print(f"SciPy's gamma.fit {solved:.3f} s, and its general-purpose fit {general:.1f} s")
    gain = np.min(fits.log_likelihood - reached)
    print(f"{fits.converged.sum()} converged; least gain in log likelihood on SciPy {gain:.1e}")


def accuracy(folder):
    print(f"{'':14}{'error / sd':>11}{'Pareto k':>9}{'steps':>7}{'seconds':>8}  warned")
    for name, posterior in POSTERIORS.items():
        inputs, reference = load(folder, name)
        fitted, seconds = timed(jp.vi, as_jaxprob(posterior.model, *inputs), KEY, guide="full_rank")
        draws = fitted.sample(KEY, (20_000,))
        error = max(
            np.max(np.abs(np.ravel(draws[site].mean(0)) - want["mean"]) / np.array(want["sd"]))
            for site, want in reference.items()
        )
        cells = f"{error:11.2f}{fitted.pareto_k:9.2f}{fitted.num_steps:7}{seconds:8.1f}"
        print(f"{name:14}{cells}  {bool(fitted.warnings)}", flush=True)


def ours(model, inputs, guide):
    fitted, seconds = timed(lambda: jp.vi(as_jaxprob(model, *inputs), KEY, guide=guide))
    return seconds, float(fitted.elbo)


def theirs(model, inputs, guide, goal):
    """The seconds and the ELBO, when the goal is reached or else when the steps run out."""
    import numpyro
    from numpyro.infer import SVI, Trace_ELBO, autoguide

    start, model = time.perf_counter(), as_numpyro(model, *inputs)
    guide = getattr(autoguide, GUIDES[guide])(model)

    def svi_at(rate):
        return SVI(model, guide, numpyro.optim.Adam(rate), Trace_ELBO())

    svi = svi_at(RATES[0])
    first = svi.init(KEY)

    @jax.jit
    def advance(state, rate):
        own = svi_at(rate)
        own.constrain_fn = svi.constrain_fn
        return jax.lax.scan(lambda state, _: own.stable_update(state), state, length=CHUNK)[0]

    @jax.jit
    def elbo(state):
        return -Trace_ELBO(300).loss(KEY, svi.get_params(state), model, guide)

    advance = advance.lower(first, RATES[0]).compile()
    setup, results = time.perf_counter() - start, []
    for rate in RATES:
        state, seconds, best = first, setup, -np.inf
        for _ in range(MOST_STEPS // CHUNK):
            state, took = timed(advance, state, rate)
            seconds, best = seconds + took, np.fmax(best, float(elbo(state)))
            if best >= goal:
                break
        results.append((min(best, goal), -seconds))
    best, seconds = max(results)
    return -seconds, float(best)


def measure(folder, name, guide, *goal):
    inputs, _ = load(pathlib.Path(folder), name)
    jax.numpy.zeros(1).block_until_ready()
    return (theirs if goal else ours)(POSTERIORS[name].model, inputs, guide, *goal)


def race(folder):
    def in_new_process(*case):
        command = [sys.executable, __file__, "measure", json.dumps([str(folder), *case])]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    ratios = []
    for name in RACED:
        for guide in GUIDES:
            seconds, elbo = in_new_process(name, guide)
            peer, reached = in_new_process(name, guide, elbo - 1)
            short = f", and {elbo - reached:.1f} nats short" if reached < elbo - 1 else ""
            ratios.append(peer / seconds)
            cells = f"ELBO {elbo:9.1f} in {seconds:4.1f} s; NumPyro {peer:5.1f} s{short}"
            print(f"{name:14}{guide:11}{cells}", flush=True)
    print(f"NumPyro's time over jaxprob's: {stats.gmean(ratios):.1f} in geometric mean")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    match sys.argv[1:]:
        case ["gammas"]:
            gammas()
        case ["accuracy" | "race" as part, folder]:
            globals()[part](pathlib.Path(folder))
        case ["measure", case]:
            print(json.dumps(measure(*json.loads(case))))
        case _:
            sys.exit(__doc__)
