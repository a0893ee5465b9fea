"""What release 0.1.0 saves and pickles in format 2, beyond what `subjects.py` has.

`python -m tests.promises.subjects_0_1_0 FOLDER`, with that release on the oldest supported JAX,
wrote the files. They are never written again.
"""

import pathlib
import pickle
import sys
import warnings

import numpy as np
import pandas as pd

import jaxprob as jp
from tests.promises.subjects import ERRORS, KEY, SHORT, Y, by_name, of_run

UNFINISHED = {"num_draws": 600, "num_chains": 2}
CHECKPOINTS = {"in_warmup": (14, 0), "in_sampling": (0, 500)}
POINTS = np.array([[0.5, 40.0], [-1.0, 55.0], [2.0, 48.0]], np.float32)


@jp.model
def schools(site, df):
    school = jp.groups(df, "school")
    mu, tau = site("mu", jp.Normal(0, 5)), site("tau", jp.HalfCauchy(5))
    theta = site("theta", jp.Normal(mu, tau), shape=school)
    site("y", jp.Normal(theta[school.codes], df.error))


@jp.model
def outliers(site):
    is_odd = site("is_odd", jp.Bernoulli(probs=site("share", jp.Beta(2, 8))), shape=(8,))
    site("y", jp.Normal(site("centre", jp.Normal(0, 10)), 5 + 15 * is_odd))


@jp.model
def line(site, x):
    intercept, slope = site("intercept", jp.Normal(0, 5)), site("slope", jp.Normal(0, 5))
    site("y", jp.Normal(intercept + slope * x, site("noise", jp.HalfNormal(2))))


def recentred():
    return jp.condition(schools(pd.DataFrame({"error": ERRORS, "school": list("hgfedcba")})), y=Y)


def discrete():
    return jp.condition(outliers(), y=Y)


def condensed():
    x = np.linspace(-1, 1, 1200)
    return jp.condition(line(x), y=1 + 2 * x + np.sin(np.arange(1200.0) ** 2))


RUNS = {"recentred": recentred, "discrete": discrete, "condensed": condensed}


def fitted_flow():
    noise = np.random.default_rng(0).normal(size=(400, 2))
    rows = np.c_[noise[:, 0], 50 + 3 * noise[:, 0] ** 2 + noise[:, 1]]
    return jp.fit(jp.flow(KEY, 2, layers=2, hidden=(4,)), rows, key=KEY, max_steps=100)


def of_flow(fit):
    flow = fit.distribution
    return flow.log_prob(POINTS), flow.sample(KEY, (3,)), fit.log_likelihood, fit.converged


def interrupt(path, windows, transitions):
    """Press Ctrl-C at that moment. It reaches into the release that writes the files."""
    from jaxprob.sampling import session
    from jaxprob.sampling.engine import pacing

    def report(_, state):
        if state.windows_done >= windows and state.transitions >= transitions:
            raise KeyboardInterrupt

    pacing._PIECE_SECONDS, session.Progress.report = 1e3, report
    try:
        jp.nuts(recentred(), KEY, checkpoint=path, **UNFINISHED)
    except KeyboardInterrupt:
        return


def write(folder):
    values = {}
    for name, target in RUNS.items():
        (run := jp.nuts(target(), KEY, **SHORT)).save(folder / f"{name}.zip")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(run, protocol=4))
        values |= by_name(name, of_run(run)) | by_name(f"{name} extended", run.extend(2).draws)
    (folder / "flow.pickle").write_bytes(pickle.dumps(fit := fitted_flow(), protocol=4))
    values |= by_name("flow", of_flow(fit))
    values |= by_name("unbroken_tau", jp.nuts(recentred(), KEY, **UNFINISHED).draws["tau"])
    for name, moment in CHECKPOINTS.items():
        interrupt(folder / f"{name}.zip", *moment)
    np.savez_compressed(folder / "values.npz", **values)


if __name__ == "__main__":
    from tests.promises import subjects_0_1_0  # so that pickles name this module, and not __main__

    warnings.simplefilter("ignore")
    subjects_0_1_0.write(pathlib.Path(sys.argv[1]))
