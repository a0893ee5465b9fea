"""`optimize`, `laplace` and `vi` on hierarchical models, and their coordinates in another sampler.

    python benchmarks/approximations.py laplace DATA      # or vi: against the reference's moments
    python benchmarks/approximations.py lme4 DATA         # the marginal mode. It needs Rscript
    python benchmarks/approximations.py potential DATA    # BlackJAX's NUTS, with and without

DATA is as for race.py. Everything is in float64, and every time includes compiling. A fit is right
if its means are within 0.25 standard deviations, and those within a factor of 1.25.
"""

import pathlib
import subprocess
import sys
import time
import warnings

import jax
import numpy as np
from hierarchical import HIERARCHICAL
from judge import distance, judge
from libraries import CHAINS, DRAWS, as_jaxprob
from race import load
from scipy import stats

import jaxprob as jp

KEY = jax.random.key(0)
LME4 = """
suppressMessages(library(lme4))
formula <- y ~ service + (1 | s) + (1 | d) + (1 | dept)
seconds <- system.time(fit <- lmer(formula, InstEval, REML = FALSE))[["elapsed"]]
cat(seconds, as.data.frame(VarCorr(fit))$sdcor)
"""


def posteriors(folder, names):
    for name in names or HIERARCHICAL:
        inputs, reference = load(folder, name)
        yield name, as_jaxprob(HIERARCHICAL[name].model, *inputs), reference


def accuracy(method, folder, names):
    print(f"{'':18}{'seconds':>8}{'mean':>7}{'sd':>7} warnings")
    for name, posterior, reference in posteriors(folder, names):
        start, fit = time.perf_counter(), method(posterior, KEY)
        draws = jax.device_get(fit.sample(KEY, (CHAINS, DRAWS)))
        row = time.perf_counter() - start, *distance(draws, reference), len(fit.warnings)
        print(f"{name:18}" + "{:8.1f}{:7.2f}{:7.2f}{:9d}".format(*row), flush=True)


def lme4(folder, names):
    import large_models

    problem, start = large_models.ratings(folder), time.perf_counter()
    values = jax.device_get(jp.optimize(large_models.posterior(problem), KEY).values)
    print(
        f"jaxprob {time.perf_counter() - start:5.1f} s", np.append(values["tau"], values["sigma"])
    )
    output = subprocess.run(["Rscript", "-e", LME4], capture_output=True, text=True, check=True)
    seconds, *scales = map(float, output.stdout.split())
    print(f"lme4    {seconds:5.1f} s", np.array(scales))


def blackjax_nuts(U):
    """Its draws, and their gradients. Warm-up is not counted."""
    import blackjax

    def chain(key):
        first, tuning, sampling = jax.random.split(key, 3)
        warm_up = blackjax.window_adaptation(blackjax.nuts, U.log_density)
        (state, tuned), _ = warm_up.run(tuning, U.init(first), 500)
        kernel = blackjax.nuts(U.log_density, **tuned)

        def step(state, key):
            state, info = kernel.step(key, state)
            return state, (state.position, info.num_integration_steps)

        return jax.lax.scan(step, state, jax.random.split(sampling, DRAWS))[1]

    points, steps = jax.jit(lambda keys: jax.lax.map(chain, keys))(jax.random.split(KEY, CHAINS))
    return U.constrain(points), int(steps.sum())


def potential(folder, names):
    gains = []
    print(f"{'ESS per 1,000 gradients':26}{'plain':>8}{'learned':>9}")
    for name, posterior, reference in posteriors(folder, names):
        both = jp.potential(posterior), jp.potential(posterior, coordinates=jp.nuts(posterior, KEY))
        runs = map(blackjax_nuts, both)
        plain, learned = (1000 * judge(draws, reference)[0] / steps for draws, steps in runs)
        gains.append(learned / plain)
        print(f"{name:26}{plain:8.1f}{learned:9.1f}", flush=True)
    print(f"The gain is {stats.gmean(gains):.1f} in geometric mean, and at least {min(gains):.1f}")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    task, folder, *names = sys.argv[1:]
    if task in ("laplace", "vi"):
        accuracy(getattr(jp, task), pathlib.Path(folder), names)
    else:
        {"lme4": lme4, "potential": potential}[task](pathlib.Path(folder), names)
