"""Models of terms: how often a smooth's bands hold the truth, and their time beside Bambi's.

    python benchmarks/terms.py coverage
    python benchmarks/terms.py race [a Python that has Bambi]

Each racer has a process of its own, whose time runs from building the model to having the draws.
"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd

# Those of Gu and Wahba (1991), on the scale of a log rate.
CURVES = {
    "a": lambda x: 0.4 * np.sin(np.pi * x),
    "b": lambda x: 0.2 * np.exp(2 * x),
    "c": lambda x: 0.04 * x**11 * (10 * (1 - x)) ** 6 + 2 * (10 * x) ** 3 * (1 - x) ** 10,
    "d": lambda x: 0 * x,
}


def smooths_data(seed):
    random = np.random.default_rng(seed)
    df = pd.DataFrame({name: random.random(2000) for name in CURVES})
    return df.assign(y=random.poisson(np.exp(sum(f(df[name]) for name, f in CURVES.items()))))


def slopes_data(seed):
    random = np.random.default_rng(seed)
    shop, price = random.integers(50, size=2000), random.normal(size=2000)
    lines = random.multivariate_normal([3, -1], [[1, 0.2], [0.2, 0.25]], 50)[shop]
    y = random.normal(lines[:, 0] + lines[:, 1] * price)
    return pd.DataFrame({"shop": [f"shop {i}" for i in shop], "price": price, "y": y})


def in_jaxprob(name, df):
    import jax

    import jaxprob as jp

    @jp.model
    def smooths(site, df):
        curves = sum(jp.terms.smooth(site, column, df[column]) for column in CURVES)
        site("y", jp.Poisson(log_rate=site("level", jp.Normal(0, 5)) + curves))

    @jp.model
    def slopes(site, df):
        mean = jp.terms.linear(site, "fixed", df, ["price"])
        mean += jp.terms.varying(site, "shop", df, "shop", slopes=["price"])
        site("y", jp.Normal(mean, site("noise", jp.HalfStudentT(3, 2.5))))

    start = time.perf_counter()
    run = jp.nuts(
        jp.condition({"smooths": smooths, "slopes": slopes}[name](df), df), jax.random.key(0)
    )
    jax.block_until_ready(run.draws)
    return time.perf_counter() - start, run


def in_bambi(name, df):
    """Its splines are not penalised, which spares it the scales that are slowest to mix."""
    import bambi

    formula = {
        "smooths": "y ~ " + " + ".join(f"bs({column}, df=19)" for column in CURVES),
        "slopes": "y ~ price + (price | shop)",
    }[name]
    start = time.perf_counter()
    model = bambi.Model(formula, df, family="poisson" if name == "smooths" else "gaussian")
    data = model.fit(chains=4, cores=min(os.cpu_count(), 4), random_seed=0, progressbar=False)
    return time.perf_counter() - start, data


def lap(library, name):
    df = {"smooths": smooths_data, "slopes": slopes_data}[name](0)
    if library == "jaxprob":
        import jaxprob as jp

        seconds, run = in_jaxprob(name, df)
        draws = (x for site, x in run.draws.items() if not site.endswith(".value"))
        ess = min(np.nanmin(jp.diagnostics.ess_bulk(x)) for x in draws)
    else:
        import arviz as az

        seconds, data = in_bambi(name, df)
        ess = min(float(x.min()) for x in az.ess(data).data_vars.values())
    print(
        f"{name:8} {library:8} {seconds:6.1f} s, least ESS {ess:5.0f}: {1000 * seconds / ess:.1f} s"
        " for 1,000"
    )


def race(python=sys.executable):
    for name in "smooths", "slopes":
        for library, program in ("jaxprob", sys.executable), ("bambi", python):
            with tempfile.TemporaryDirectory() as empty:
                caches = {
                    "PYTENSOR_FLAGS": f"base_compiledir={empty}",
                    "JAX_COMPILATION_CACHE_DIR": empty,
                }
                subprocess.run(
                    [program, __file__, "lap", library, name], env=os.environ | caches, check=True
                )


def coverage():
    shares = []
    for seed in range(10):
        seconds, run = in_jaxprob("smooths", df := smooths_data(seed))
        for name, curve in CURVES.items():
            low, high = np.quantile(run.draws[f"{name}.value"], [0.05, 0.95], (0, 1))
            truth = curve(df[name]) - curve(df[name]).mean()
            shares.append(np.mean((low <= truth) & (truth <= high)))
        print(f"{seed}: {seconds:.1f} s, {np.round(shares[-4:], 2)}, {run.warnings}", flush=True)
    print(
        f"90% bands hold {np.mean(shares):.1%}. By curve:"
        f" {np.reshape(shares, (-1, 4)).mean(0).round(2)}"
    )


if __name__ == "__main__":
    {"coverage": coverage, "race": race, "lap": lap}[sys.argv[1]](*sys.argv[2:])
