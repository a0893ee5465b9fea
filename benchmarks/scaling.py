"""How the time and memory of NUTS grow, beside NumPyro's. It needs Linux.

    python benchmarks/scaling.py [rows] [unknowns] [chains] [cores]

Each figure is one cold float32 run in a new process, with the same 200 warm-up transitions and
100 draws for both libraries. Memory is the peak of the whole process. Only `cores` is warm.
"""

import json
import os
import resource
import subprocess
import sys
import time
import warnings

import numpy as np

WARMUP, DRAWS, PATIENCE = 200, 100, 300


def logistic(rows):
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, 10), np.float32)
    y = np.int32(random.logistic(size=rows) < x @ np.linspace(-1, 1, 10))

    def model(D, site, x):
        site("y", D.Bernoulli(logits=x @ site("beta", D.Normal(0.0, 2.0), shape=(10,))))

    return model, x, y


def hierarchical(unknowns):
    random, groups = np.random.default_rng(0), unknowns - 2
    y = np.float32(random.normal(random.normal(1, 1, groups), 2))

    def model(D, site, _):
        mean, spread = site("mean", D.Normal(0.0, 5.0)), site("spread", D.HalfNormal(2.0))
        site("y", D.Normal(mean + spread * site("z", D.Normal(0.0, 1.0), shape=(groups,)), 2.0))

    return model, np.zeros(1, np.float32), y


CASES = {  # the model, its size, the chains and the cores
    "rows": [("logistic", rows, 4, 2) for rows in (10**4, 10**5, 10**6)],
    "unknowns": [("hierarchical", size, 4, 2) for size in (100, 1000, 10_000)],
    "chains": [("hierarchical", 10, chains, 2) for chains in (4, 64, 1024)],
    "cores": [("logistic", 10**5, 4, cores) for cores in (1, 2)],
}


def measure(library, name, size, chains, cores):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    import jax
    from libraries import as_jaxprob, as_numpyro

    import jaxprob as jp

    model, x, y = globals()[name](size)
    if library == "numpyro" and chains == 4:
        jax.config.update("jax_num_cpu_devices", chains)
    start, key = time.perf_counter(), jax.random.key(0)
    if library == "jaxprob":
        posterior = as_jaxprob(model, x, y)
        draws = jp.nuts(posterior, key, num_draws=DRAWS, num_warmup=WARMUP, num_chains=chains).draws
    else:
        from numpyro.infer import MCMC, NUTS

        options = {"num_warmup": WARMUP, "num_samples": DRAWS, "progress_bar": False}
        method = "parallel" if chains == 4 else "vectorized"
        mcmc = MCMC(
            NUTS(as_numpyro(model, x, y)), num_chains=chains, chain_method=method, **options
        )
        mcmc.run(key)
        draws = mcmc.get_samples(group_by_chain=True)
    draws = jax.device_get(draws)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / 1024, min(np.min(jp.diagnostics.ess_bulk(x)) for x in draws.values())


def warm_seconds(name, size, chains, cores):
    """The best of three runs that compile nothing, and a sum of the draws."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    import jax
    from libraries import as_jaxprob

    import jaxprob as jp

    posterior, times = as_jaxprob(*globals()[name](size)), []
    for _ in range(4):
        start = time.perf_counter()
        run = jp.nuts(
            posterior, jax.random.key(0), num_draws=DRAWS, num_warmup=WARMUP, num_chains=chains
        )
        times.append(time.perf_counter() - start)
    return min(times[1:]), float(np.sum(np.asarray(run.stats["lp"], float)))


def report_cores(case):
    command = [sys.executable, __file__, "--warm", json.dumps(case)]
    return "{:.2f} s, sum {}".format(*json.loads(subprocess.check_output(command)))


def report(library, case):
    command = [sys.executable, __file__, "--measure", json.dumps([library, *case])]
    try:
        output = subprocess.run(
            command, stdout=subprocess.PIPE, check=True, timeout=PATIENCE
        ).stdout
    except subprocess.TimeoutExpired:
        return f"{library} over {PATIENCE} s"
    return "{} {:6.1f} s {:5.0f} MB ESS {:6.0f}".format(library, *json.loads(output))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the runs are short
    if "--measure" in sys.argv:
        print(json.dumps(measure(*json.loads(sys.argv[2]))))
    elif "--warm" in sys.argv:
        print(json.dumps(warm_seconds(*json.loads(sys.argv[2]))))
    else:
        for name in sys.argv[1:] or CASES:
            for case in CASES[name]:
                both = (report(library, case) for library in ("jaxprob", "numpyro"))
                print(
                    f"{case!s:36}", *([report_cores(case)] if name == "cores" else both), flush=True
                )
