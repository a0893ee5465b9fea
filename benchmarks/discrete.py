"""What it costs to have discrete unknowns summed out, in float64.

python benchmarks/discrete.py gradients   # against the same models summed by hand
python benchmarks/discrete.py scaling     # time and memory at 10,000 and 100,000 rows
python benchmarks/discrete.py race        # ESS per cold second, against NumPyro's enumeration
"""

import argparse
import json
import subprocess
import sys
import time

import jax
import numpy as np
from discrete_models import EXAMPLES
from judge import ess
from libraries import CHAINS, DRAWS
from race import LEAST_ESS
from scipy import stats
from timing import best_times

import jaxprob as jp


def gradients_in_a_loop(posterior, count):
    """As a sampler takes them: in one compiled loop, with the data's own terms computed before."""
    from jaxprob.targets.density import Density
    from jaxprob.targets.staged import Gradient
    from jaxprob.targets.target import Target

    gradient = Gradient.of(Density(Target.of(posterior)))

    def loop(gradient, points):
        return jax.lax.map(gradient.given(), points)

    points = np.random.default_rng(0).normal(0, 0.3, (count, gradient.target.size))
    inputs = jax.device_put((gradient, points))
    compiled = jax.jit(loop).lower(*inputs).compile()
    return lambda: compiled(*inputs), compiled.memory_analysis().temp_size_in_bytes


def gradients(names):
    print(f"{'':14}{'summed us':>11}{'by hand us':>11}{'ratio':>7}")
    ratios = []
    for name in names:
        calls = [gradients_in_a_loop(form, 200)[0] for form in EXAMPLES[name].posteriors()]
        ours, by_hand = best_times(*calls, rounds=7) * 1e6 / 200
        ratios.append(ours / by_hand)
        print(f"{name:14}{ours:11.1f}{by_hand:11.1f}{ratios[-1]:7.2f}", flush=True)
    print(f"Geometric mean: {stats.gmean(ratios):.2f}")


def scaling(names):
    print(f"{'':14}{'ms':>9}{'x10 rows':>9}{'MB':>9}{'x10 rows':>9}")
    for name in names:
        forms = (EXAMPLES[name].posteriors(rows)[0] for rows in (10_000, 100_000))
        calls, memory = zip(*(gradients_in_a_loop(form, 4) for form in forms), strict=True)
        small, large = best_times(*calls, rounds=2) * 1e3 / 4
        cells = small, large / small, memory[0] / 1e6, memory[1] / memory[0]
        print(f"{name:14}", *(f"{cell:8.1f}" for cell in cells), flush=True)


def with_jaxprob(name, x, y):
    posterior = jp.condition(jp.model(EXAMPLES[name].textbook)(x), y=y)
    return jp.nuts(posterior, jax.random.key(0), num_draws=DRAWS, num_chains=CHAINS).draws


def with_numpyro(name, x, y):
    """It does not draw the discrete sites, which would take a second program."""
    import discrete_numpyro
    from numpyro.infer import MCMC, NUTS

    kernel = NUTS(getattr(discrete_numpyro, name))
    mcmc = MCMC(kernel, num_warmup=1000, num_samples=DRAWS, num_chains=CHAINS, progress_bar=False)
    mcmc.run(jax.random.key(0), *map(jax.numpy.asarray, (x, y)))
    return mcmc.get_samples(group_by_chain=True)


def measure(library, name):
    if library == "numpyro":
        jax.config.update("jax_num_cpu_devices", CHAINS)
    data, sample = EXAMPLES[name].data(), with_jaxprob if library == "jaxprob" else with_numpyro
    jax.numpy.zeros(1).block_until_ready()
    start = time.perf_counter()
    draws = jax.device_get(sample(name, *data))
    seconds = time.perf_counter() - start
    continuous = [x for _, x in sorted(draws.items()) if x.dtype.kind == "f"]
    columns = np.concatenate([x.reshape(CHAINS, DRAWS, -1) for x in continuous], -1)
    least = min(map(ess, columns.transpose(2, 0, 1)))
    return seconds, least, columns.mean((0, 1)).tolist(), columns.std((0, 1)).tolist()


def race(names):
    """`apart` is the largest difference of the two libraries' means, in standard deviations."""
    print(f"{'':14}{'cold s':>8}{'NumPyro':>8}{'ess':>8}{'NumPyro':>8}{'ratio':>8}{'apart':>8}")
    ratios = []
    for name in names:
        commands = ([sys.executable, __file__, x, name] for x in ("jaxprob", "numpyro"))
        found = (subprocess.run(x, stdout=subprocess.PIPE, check=True).stdout for x in commands)
        seconds, sizes, means, spreads = zip(*map(json.loads, found), strict=True)
        ratio = sizes[0] / seconds[0] / (sizes[1] / seconds[1])
        if sizes[1] > LEAST_ESS:  # a run of the peer's that failed would flatter the mean
            ratios.append(ratio)
        cells = *seconds, *sizes, ratio, max(abs(np.subtract(*means)) / spreads[0])
        print(f"{name:14}{'{:8.1f}{:8.1f}{:8.0f}{:8.0f}{:8.1f}{:8.2f}'.format(*cells)}", flush=True)
    print(f"Geometric mean, where NumPyro's chains agree: {stats.gmean(ratios):.1f}")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    parts = {part.__name__: part for part in (gradients, scaling, race)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=[*parts, "jaxprob", "numpyro"])
    parser.add_argument("models", nargs="*", help=f"of {', '.join(EXAMPLES)}. By default all")
    options = parser.parse_args()
    if options.part in parts:
        parts[options.part](options.models or list(EXAMPLES))
    else:
        print(json.dumps(measure(options.part, *options.models)))
