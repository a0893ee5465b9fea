"""What a release saves and pickles, and the values by which each is compared.

`python -m tests.promises.subjects FOLDER`, with that release on the oldest supported JAX, writes
the files. They are never written again: a later release gets a folder of its own.
"""

import pathlib
import pickle
import sys
import warnings

import jax
import numpy as np
import pandas as pd

import jaxprob as jp

KEY = jax.random.key(7)
SHORT = {"num_draws": 12, "num_chains": 2}
Y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


@jp.model
def schools(site, df):
    mu, tau = site("mu", jp.Normal(0, 5)), site("tau", jp.LogNormal(1.5, 0.3))
    theta = site("theta", jp.Normal(mu, tau), shape=(8,), dims="school")
    site.record("spread", theta.std())
    site("y", jp.Normal(theta, df.error))


@jp.model
def lamps(site):
    life = jp.Exponential(site("rate", jp.Gamma(2, 2)))
    for name in "censored", "missing", "imputed":
        site(name, life)


@jp.model
def guide(site, params):
    site("x", jp.Normal(params["loc"], jax.numpy.exp(params["log_scale"])))


def posterior():
    return jp.condition(schools(pd.DataFrame({"error": ERRORS, "name": list("abcdefgh")})), y=Y)


def rough_posterior():
    return jp.condition(
        lamps(),
        censored=jp.censored([1.0, 2], right=[0, 1]),
        missing=jp.missing([1, None]),
        imputed=jp.impute([2, None]),
    )


def ridge():
    factor = np.random.default_rng(0).normal(size=(40, 2))
    return {"x": jp.LowRankMultivariateNormal(np.zeros(40), factor, np.full(40, 0.1))}


RUNS = {
    "nuts": (jp.nuts, posterior, {"thin": 2}),
    "hmc": (jp.hmc, posterior, {"num_steps": 5}),
    "low_rank": (jp.nuts, ridge, {"metric": "low_rank"}),
}
# How far each unfinished checkpoint has come: so many windows of warm-up, and transitions.
CHECKPOINTS = {"in_warmup": (14, 0), "in_sampling": (17, 500)}
UNFINISHED = {"num_draws": 800, "num_chains": 2}


def sample(name):
    sampler, target, options = RUNS[name]
    return sampler(target(), KEY, **SHORT, **options)


def of_run(run):
    return run.draws, run.stats, run.num_gradients, np.array(run.warnings, str)


def of_approximation(fitted):
    return fitted.converged, fitted.log_evidence, fitted.log_prob({"x": 2.0})


def of_vi(fitted):
    return *of_approximation(fitted), fitted.elbo, fitted.elbo_history, fitted.params


def of_state(state):
    return state.position, state.gradient, jp.mcmc.step(state, KEY)[0].position


AT = {"mu": 1.0, "tau": 2.0, "theta": Y / 4}
WAIT = {"x": jp.LogNormal(1, 0.5)}
OWN_GUIDE = {"guide": guide, "guide_params": {"loc": 0.0, "log_scale": 0.0}}

# How to make each object, and what to read from it.
PICKLES = {
    "distribution": (
        lambda: jp.Mixture(
            jp.Categorical(probs=[0.3, 0.7]),
            [
                jp.Truncated(jp.Normal(1, 2), low=0),
                jp.Transformed(jp.Normal(), jp.bijectors.Exp()),
            ],
        ),
        lambda d: d.log_prob(np.array([0.5, 3.0])),
    ),
    "posterior": (posterior, lambda model: model.log_prob(AT)),
    "rough_posterior": (
        rough_posterior,
        lambda model: model.log_prob({"rate": 0.5, "imputed.imputed": [1.0]}),
    ),
    "potential": (lambda: jp.potential(posterior()), lambda U: (U(AT), U.constrain(AT))),
    "potential_of_a_tree": (
        lambda: jp.potential([jp.Gamma(2, 3), jp.Normal()]),
        lambda U: (U([0.1, 0.2]), U.constrain([0.1, 0.2])),
    ),
    "nuts": (lambda: sample("nuts"), of_run),
    "hmc": (lambda: sample("hmc"), of_run),
    "low_rank": (lambda: sample("low_rank"), of_run),
    "summary": (lambda: sample("nuts").summary(), lambda summary: summary["theta[3]"]),
    "state": (lambda: jp.mcmc.init(WAIT, {"x": 0.5}, step_size=0.3), of_state),
    "info": (lambda: jp.mcmc.step(jp.mcmc.init(WAIT, {"x": 0.5}, step_size=0.3), KEY)[1], tuple),
    "fit": (
        lambda: jp.fit(jp.Gamma(1, 1), ERRORS),
        lambda fit: (fit.distribution.rate, fit.log_likelihood, fit.converged, len(fit.warnings)),
    ),
    "mode": (
        lambda: jp.optimize(WAIT, KEY),
        lambda mode: (mode.values, mode.log_density, mode.converged, len(mode.warnings)),
    ),
    "laplace": (
        lambda: jp.laplace(WAIT, KEY),
        lambda fitted: (*of_approximation(fitted), fitted.scale, len(fitted.warnings)),
    ),
    "vi": (lambda: jp.vi(WAIT, KEY), lambda v: (*of_vi(v), v.loc, len(v.warnings))),
    "vi_own_guide": (lambda: jp.vi({"x": jp.Normal(3, 2)}, KEY, **OWN_GUIDE), of_vi),
}


def by_name(name, values):
    pairs = jax.tree.leaves_with_path(values)
    return {name + jax.tree_util.keystr(path): np.asarray(x) for path, x in pairs}


def interrupt(path, windows, transitions):
    """Press Ctrl-C at that moment. It reaches into the release that writes the files."""
    from jaxprob.mcmc import _driver, _progress

    def report(_, status):
        if status.stages >= windows and status.transitions >= transitions:
            raise KeyboardInterrupt

    _driver._PIECE_SECONDS, _progress.Progress.report = 1e3, report
    try:
        jp.nuts(posterior(), KEY, checkpoint=path, **UNFINISHED)
    except KeyboardInterrupt:
        return


def write(folder):
    values = {}
    for name in RUNS:
        (run := sample(name)).save(folder / f"{name}.zip")
        values |= by_name(f"{name}.zip", of_run(run))
        values |= by_name(f"{name}.zip extended", run.extend(2).draws)
    for name, (make, read) in PICKLES.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(subject := make(), protocol=4))
        values |= by_name(f"{name}.pickle", read(subject))
    values |= by_name("unbroken", jp.nuts(posterior(), KEY, **UNFINISHED).draws["tau"])
    for name, moment in CHECKPOINTS.items():
        interrupt(folder / f"{name}.zip", *moment)
    np.savez_compressed(folder / "values.npz", **values)


if __name__ == "__main__":
    from tests.promises import subjects  # so that pickles name this module, and not __main__

    warnings.simplefilter("ignore")
    subjects.write(pathlib.Path(sys.argv[1]))
