"""Race jaxprob, Stan and NumPyro on posteriors with thousands of latent effects.

    python benchmarks/large.py DATA                                  # everything, then the ratios
    python benchmarks/large.py DATA --methods jaxprob laplace --posteriors nyc --seeds 3

Each run has a new process, in float64: 4 chains of 1,000 draws, by the library's defaults.
    seconds  from importing the library to holding the draws
    ess      the smallest bulk effective sample size among the reference's quantities
    error    the worst error in a mean or a standard deviation, in Monte Carlo standard errors
    mean, sd the worst error of a mean in standard deviations, and the worst ratio of those
The quantities are every shared unknown, scales by their logarithm, and 20 of each latent site.
"""

import argparse
import json
import pathlib
import subprocess
import sys
import time
import warnings

import jax
import numpy as np
from judge import distance, judge
from large_models import PROBLEMS, posterior
from libraries import CHAINS, DRAWS
from scipy import stats


def jaxprob(name, problem, seed):
    import jaxprob as jp

    run = jp.nuts(posterior(problem), jax.random.key(seed))
    return jax.device_get(run.draws).__getitem__, len(run.warnings)


def laplace(name, problem, seed):
    import jaxprob as jp

    fit = jp.laplace(posterior(problem), key := jax.random.key(seed))
    return jax.device_get(fit.sample(key, (CHAINS, DRAWS))).__getitem__, len(fit.warnings)


def stan(name, problem, seed):
    import stanli

    data = {name: x + 1 if name.startswith("i_") else x for name, x in problem.data.items()}
    data = {name.replace("offset", "offset_"): x for name, x in data.items()}
    fit = stanli.Model(stan_code=problem.stan, data=data).sample(seed=seed + 1, refresh=0)
    return fit.draws, int(np.sum(fit.divergences) > 0)


def numpyro(name, problem, seed):
    jax.config.update("jax_num_cpu_devices", CHAINS)
    from large_numpyro import MODELS
    from numpyro import handlers, infer

    def model():
        return MODELS[name](problem.data) or {}

    options = {"num_warmup": 1000, "num_samples": DRAWS, "num_chains": CHAINS}
    mcmc = infer.MCMC(infer.NUTS(model), progress_bar=False, **options)
    mcmc.run(jax.random.key(seed))
    derive = jax.jit(jax.vmap(jax.vmap(lambda draw: handlers.substitute(model, draw)())))
    draws = mcmc.get_samples(group_by_chain=True)
    diverged = int(np.any(mcmc.get_extra_fields()["diverging"]))
    return jax.device_get(draws | derive(draws)).__getitem__, diverged


METHODS = {f.__name__: f for f in (jaxprob, laplace, stan, numpyro)}


def quantities(draws, sites):
    """About 20 elements of each."""
    by_site = {site: np.asarray(draws(site)).reshape(CHAINS, DRAWS, -1) for site in sites}
    return {site: x[..., :: max(1, x.shape[-1] // 20)] for site, x in by_site.items()}


def measure(folder, method, name, seed):
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    problem, start = PROBLEMS[name](folder), time.perf_counter()
    draws, warned = METHODS[method](name, problem, int(seed))
    seconds = time.perf_counter() - start
    reference = json.loads((folder / "large.json").read_text())
    chosen = quantities(draws, [quantity.removeprefix("log ") for quantity in reference[name]])
    return seconds, *judge(chosen, reference[name]), *distance(chosen, reference[name]), warned


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=pathlib.Path)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--posteriors", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=1, help="how many")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options, rates = parser.parse_args(), {}
    if options.measure:
        print(json.dumps(measure(options.data, *options.measure)))
        return
    for method in options.methods:
        print(f"\n{method:14}{'seconds':>8}{'ess':>7}{'error':>7}{'mean':>7}{'sd':>7} warnings")
        for name in options.posteriors:
            for seed in range(options.seeds):
                command = [sys.executable, *sys.argv, "--measure", method, name, str(seed)]
                output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
                row = json.loads(output.stdout.splitlines()[-1])
                print(
                    f"{name:14}" + "{:8.1f}{:7.0f}{:7.1f}{:7.2f}{:7.2f}{:9d}".format(*row),
                    flush=True,
                )
                rates.setdefault(method, []).append(row[1] / row[0])
    for peer in rates.keys() & {"stan", "numpyro"} if "jaxprob" in rates else ():
        ratio = stats.gmean(rates["jaxprob"]) / stats.gmean(rates[peer])
        print(f"ESS per second, over {peer}'s: {ratio:.1f} in geometric mean")


if __name__ == "__main__":
    main()
