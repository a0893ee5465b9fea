"""Normalising flows, against known answers and beside FlowJAX.

    python benchmarks/flows.py known [NAME ...]   # nats short of densities that are known
    python benchmarks/flows.py race [NAME ...]    # scikit-learn's tables, beside FlowJAX
    python benchmarks/flows.py speed              # log_prob and sample, beside FlowJAX
    python benchmarks/flows.py guide [NAME ...]   # standard deviations from vi's flow guide

Everything is in float32, with jaxprob's defaults. FlowJAX gets the same architecture, standardised
columns and its own defaults for training. In the race each fit has a new process, and its time
includes building the flow and compiling, but not the imports.
"""

import json
import subprocess
import sys
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from funnels import schools
from scipy import special, stats
from timing import best_times

import jaxprob as jp

SEEDS = range(3)
ROWS = 10_000
KINDS = "coupling", "autoregressive"


def ring(random):
    """Eight narrow bumps on a circle, in units that are a million apart."""
    angles, units = np.arange(8) * np.pi / 4, np.array([1e3, 1e-3])
    centres = 4 * np.stack([np.cos(angles), np.sin(angles)], 1) + 20
    x = random.normal(random.choice(centres, ROWS), 0.4)
    each = stats.norm.logpdf(x[:, None], centres, 0.4).sum(-1)
    return x * units, None, special.logsumexp(each, 1) - np.log(8)


def chain(random):
    """Five columns, each curved around the one before, with Student's tails."""
    noise = random.standard_t(5, (ROWS, 5))
    x = noise.copy()
    for i in range(1, 5):
        x[:, i] += 3 * np.sin(x[:, i - 1] / 2)
    return x, None, stats.t.logpdf(noise, 5).sum(1)


def fork(random):
    """Conditional: two branches that part as the context grows, and a log-normal beside them."""
    c = random.uniform(-2, 2, (ROWS, 2))
    width = 0.2 + 0.1 * c[:, 1] ** 2
    first = random.normal(random.choice([-1, 1], ROWS) * c[:, 0], width)
    centre = np.sin(first) + c[:, 1]
    second = random.lognormal(centre, 0.3)
    branches = stats.norm.logpdf(first, [c[:, 0], -c[:, 0]], width)
    truth = special.logsumexp(branches, 0) - np.log(2)
    truth += stats.lognorm.logpdf(second, 0.3, scale=np.exp(centre))
    return np.stack([first, second], 1), 100 * c + 2000, truth


def known(names):
    print(f"Nats short of the truth on {ROWS} new rows, after a fit to as many, for each seed")
    for name in names or ("ring", "chain", "fork"):
        for kind in KINDS:
            gaps, start = [], time.perf_counter()
            for seed in SEEDS:
                random, key = np.random.default_rng(seed), jax.random.key(seed)
                (x, c, _), (new_x, new_c, truth) = (globals()[name](random) for _ in range(2))
                flow = jp.flow(key, x.shape[1], 0 if c is None else c.shape[1], kind=kind)
                flow = jp.fit(flow, x, context=c, key=key).distribution
                found = (flow if c is None else flow.given(new_c)).log_prob(new_x)
                gaps.append(np.mean(truth - found))
            seconds = (time.perf_counter() - start) / len(SEEDS)
            print(f"{name:6} {kind:15} {np.round(gaps, 3)}, {seconds:.0f} s each", flush=True)


def their_flow(key, size, kind):
    from flowjax import bijections, distributions, flows

    make = flows.coupling_flow if kind == "coupling" else flows.masked_autoregressive_flow
    return make(
        key,
        base_dist=distributions.StandardNormal((size,)),
        transformer=bijections.RationalQuadraticSpline(knots=7, interval=5),  # 8 bins
        flow_layers=8,
        nn_width=64,
        nn_depth=2,
        nn_activation=jax.nn.silu,
    )


def table(name, seed):
    """Four fifths of the rows and the rest. Whole numbers are spread over their unit."""
    from sklearn import datasets

    options = {"scaled": False} if name == "diabetes" else {}
    x, random = getattr(datasets, f"load_{name}")(**options).data, np.random.default_rng(seed)
    x = x + (x == x.round()).all(0) * random.uniform(-0.5, 0.5, x.shape)
    return np.split(random.permutation(x).astype(np.float32), [len(x) * 4 // 5])


def measure(library, name, seed):
    """The seconds of a fit, and the mean log density of the rows that it has not seen."""
    from flowjax.train import fit_to_data

    (x, unseen), key = table(name, seed), jax.random.key(seed)
    fit, flow, mean, sd = jp.fit, jp.flow, x.mean(0), x.std(0)
    start = time.perf_counter()
    if library == "jaxprob":
        fitted = jax.block_until_ready(fit(flow(key, x.shape[1]), x, key=key).distribution)
        return time.perf_counter() - start, float(fitted.log_prob(unseen).mean())
    first = their_flow(key, x.shape[1], "coupling")
    fitted, _ = jax.block_until_ready(fit_to_data(key, first, (x - mean) / sd, show_progress=False))
    seconds = time.perf_counter() - start
    return seconds, float(fitted.log_prob((unseen - mean) / sd).mean() - np.log(sd).sum())


def race(names):
    def in_new_process(*case):
        command = [sys.executable, __file__, "measure", json.dumps(case)]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    print("Seconds, and the log likelihood of a held-out row, for each seed")
    for name in names or ("diabetes", "breast_cancer"):
        for library in "jaxprob", "FlowJAX":
            seconds, scores = np.array([in_new_process(library, name, seed) for seed in SEEDS]).T
            print(f"{name:14} {library:8} {seconds.round(1)} {scores.round(2)}", flush=True)


def speed(_):
    import equinox as eqx

    key = jax.random.key(0)
    methods = {
        "log_prob": eqx.filter_jit(lambda flow, x: flow.log_prob(x)),
        "sample": eqx.filter_jit(lambda flow, x: flow.sample(key, x.shape[:1])),
    }
    print("Milliseconds once compiled, for 10 columns: jaxprob / FlowJAX")
    for kind in KINDS:
        flows = jp.flow(key, 10, kind=kind), their_flow(key, 10, kind)
        for name, method in methods.items():
            for rows in 100, 10_000:
                x = jax.random.normal(key, (rows, 10))
                calls = (jax.tree_util.Partial(method, flow, x) for flow in flows)
                ours, theirs = 1e3 * best_times(*calls, rounds=3)
                print(f"{kind:15} {name:9} {rows:6} rows {ours:8.2f} / {theirs:.2f}", flush=True)


@jp.model
def banana(site):
    site("y", jp.Normal(site("x", jp.Normal(0, 1)) ** 2, 0.5))


def schools_by_quadrature(y, sigma):
    """The standard deviations of mu, tau and theta, which is normal given those two."""
    mu, tau = np.linspace(-25, 35, 400)[:, None, None], np.geomspace(1e-4, 1e3, 800)[:, None]
    likelihood = stats.norm.pdf(y, mu, np.hypot(tau, sigma)).prod(-1, keepdims=True)
    weights = stats.norm.pdf(mu, 0, 5) * stats.halfcauchy.pdf(tau, 0, 5) * tau * likelihood
    weights /= weights.sum()

    def sd(mean, variance=0):
        first, second = ((weights * x).sum((0, 1)) for x in (mean, mean**2 + variance))
        return np.sqrt(second - first**2)

    variance = 1 / (tau**-2 + sigma**-2)
    theta = sd(variance * (mu / tau**2 + y / sigma**2), variance)
    return {"mu": sd(mu), "tau": sd(tau), "theta": theta, "neck": sd(np.log(tau))}


def guide(names):
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    sigma = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    cases = {
        "banana": (banana(), {"x": 1, "y": 1.5}),
        "schools": (jp.condition(schools(sigma), y=y), schools_by_quadrature(y, sigma)),
    }
    print("The guide's standard deviations over the exact ones: each site's furthest from 1")
    for name in names or cases:
        target, exact = cases[name]
        for seed in SEEDS:
            key, start = jax.random.key(seed), time.perf_counter()
            fitted = jp.vi(target, key, guide="flow")
            seconds, draws = time.perf_counter() - start, fitted.sample(key, (100_000,))
            ratios = {site: jnp.ravel(draws[site].std(0) / sd) for site, sd in exact.items()}
            cells = (f"{site} {x[abs(x - 1).argmax()]:.2f}" for site, x in ratios.items())
            facts = f"k {fitted.pareto_k:.2f}, {fitted.num_steps} steps, {seconds:.0f} s"
            print(f"{name:8} {', '.join(cells)}; {facts}; warned: {bool(fitted.warnings)}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    match sys.argv[1:]:
        case ["known" | "race" | "speed" | "guide" as part, *names]:
            globals()[part](names)
        case ["measure", case]:
            print(json.dumps(measure(*json.loads(case))))
        case _:
            sys.exit(__doc__)
