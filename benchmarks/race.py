"""Race jaxprob, NumPyro and BlackJAX on posteriordb posteriors.

    python benchmarks/race.py DATA                      # everything, then the ratios
    python benchmarks/race.py DATA --libraries jaxprob --posteriors kidiq garch
    python benchmarks/race.py DATA --libraries jaxprob numpyro --posteriors hierarchical by_hand

DATA is a folder with `data/<data set>.json.zip` and the moments: see docs/benchmarks.md.
Each library samples each posterior in a new process, 4 chains of 1,000 draws, once for each seed.
    cold   seconds from importing the library to holding the first draws
    warm   seconds for each later seed
    ess    the smallest bulk effective sample size among the reference's quantities
    grads  gradient evaluations, warm-up included
    error  the worst error in a mean or a standard deviation, in Monte Carlo standard errors
    warned how many of the seeds gave a warning
"""

import argparse
import json
import pathlib
import subprocess
import sys
import time
import warnings
import zipfile

import jax
import numpy as np
from hierarchical import BY_HAND, HIERARCHICAL
from judge import judge
from libraries import CHAINS, LIBRARIES
from posteriors import POSTERIORS
from scipy import stats

SETS = {"twelve": POSTERIORS, "hierarchical": HIERARCHICAL, "by_hand": BY_HAND}
EVERY = POSTERIORS | HIERARCHICAL | BY_HAND
WORST_ERROR, LEAST_ESS = 5.0, 200
LEFT_OUT_OF_RATIOS = {"diamonds"}  # the peers take minutes on it, which would flatter the mean


def read_data(folder, name):
    with zipfile.ZipFile(folder / "data" / f"{name}.json.zip") as archive:
        raw = json.loads(archive.read(archive.namelist()[0]))
    return {name: np.array(value, dtype=float) for name, value in raw.items()}


def load(folder, name):
    posterior, moments = EVERY[name], "reference" if name in POSTERIORS else "hierarchical"
    inputs = posterior.inputs(read_data(folder, posterior.name.split("-")[0]))
    return inputs, json.loads((folder / f"{moments}.json").read_text())[posterior.name]


def measure(library, name, options):
    inputs, reference = load(options.data, name)
    if library != "jaxprob":  # the peers need a device for each chain to use several cores
        jax.config.update("jax_num_cpu_devices", CHAINS)
    jax.config.update("jax_enable_x64", not options.float32)
    jax.numpy.zeros(1).block_until_ready()
    runs, start = [], time.perf_counter()
    settings = {"modes": "ignore"} if options.ignore_modes and library == "jaxprob" else {}
    sample = LIBRARIES[library](EVERY[name].model, *inputs, **settings)
    for seed in range(options.seeds):
        with warnings.catch_warnings(record=True) as issued:
            draws, gradients = jax.device_get(sample(seed))
        seconds, warned = (
            time.perf_counter() - start,
            any(w.category is UserWarning for w in issued),
        )
        runs.append((seconds, gradients or np.nan, *judge(draws, reference), warned))
        start = time.perf_counter()
    seconds, gradients, sizes, errors, warned = np.array(runs).T
    return {
        "cold": seconds[0],
        "warm": seconds[1:].mean() if options.seeds > 1 else np.nan,
        "ess": sizes.mean(),
        "grads": gradients.mean(),
        "error": errors.max(),
        "warned": warned.sum(),
    }


def race(library, names):
    print(f"\n{library:26}{'cold s':>8}{'warm s':>8}{'ess':>7}{'grads':>10}{'error':>7} warned")
    rows = {}
    for name in names:
        command = [sys.executable, *sys.argv, "--measure", library, name]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        rows[name] = json.loads(output.splitlines()[-1])
        cells = "{cold:8.2f}{warm:8.2f}{ess:7.0f}{grads:10.0f}{error:7.1f}{warned:7.0f}".format(
            **rows[name]
        )
        print(f"{name:26}{cells}", flush=True)
    right = sum(row["error"] < WORST_ERROR and row["ess"] > LEAST_ESS for row in rows.values())
    efficiency = 1000 * stats.gmean([row["ess"] / row["grads"] for row in rows.values()])
    print(f"{right}/{len(rows)} right; ESS per 1,000 gradients {efficiency:.1f}")
    return rows


def report_ratios(ours, peers):
    """Against the best peer, on the better form of each model."""

    def rate(row, clock):
        return row["ess"] / row[clock]

    for clock in "cold", "warm":
        ratios = {}
        for name in (name for name in ours if name not in BY_HAND):
            forms = [p[form] for p in peers for form in (name, f"{name}:by_hand") if form in p]
            ratios[name] = rate(ours[name], clock) / max(rate(row, clock) for row in forms)
        mean = stats.gmean([r for name, r in ratios.items() if name not in LEFT_OUT_OF_RATIOS])
        print(f"\nESS per {clock} second, over the better peer's: {mean:.1f} in geometric mean")
        print(", ".join(f"{name} {ratio:.1f}" for name, ratio in ratios.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=pathlib.Path)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--posteriors", nargs="+", choices=[*SETS, *EVERY], default=["twelve"])
    parser.add_argument("--seeds", type=int, default=2, help="how many. One gives no warm time")
    parser.add_argument("--float32", action="store_true")
    parser.add_argument("--ignore-modes", action="store_true", help="shows the cost of the search")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not (options.data / "reference.json").exists():
        parser.error(f"{options.data} has no reference.json")
    if options.measure:
        print(json.dumps(measure(*options.measure, options)))
        return
    names = [name for given in options.posteriors for name in SETS.get(given, [given])]
    results = {library: race(library, names) for library in options.libraries}
    if "jaxprob" in results and len(results) > 1:
        report_ratios(results.pop("jaxprob"), results.values())


if __name__ == "__main__":
    main()
