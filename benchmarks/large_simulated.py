# ruff: noqa: E501
"""Race jaxprob and Stan on further latent models, with simulated data, by the method of large.py.

    python benchmarks/large_simulated.py counts     # or drift, crossed, areas or sparse

Stan runs first, and its draws are the reference.
"""

import sys
import time
import warnings

import jax
import numpy as np
from judge import judge
from large import METHODS, quantities
from large_models import Problem
from scipy import signal, special


def counts(random, n=2000):
    """Counts about an autoregression."""

    def model(jp, jnp, site, d):
        phi, tau = site("phi", jp.Uniform(-1, 1)), site("tau", jp.HalfNormal(1))

        def step(site, previous, _):
            x = site("x", jp.Normal(phi * previous, tau))
            return x, x

        _, x = site.scan(step, 0.0, None, d["n"])
        site("y", jp.Poisson(log_rate=site("mu", jp.Normal(0, 3)) + x))

    y = random.poisson(np.exp(1.5 + signal.lfilter([0.15], [1, -0.95], random.normal(size=n))))
    stan = """
        data { int n; array[n] int y; }
        parameters { real mu; real<lower=-1, upper=1> phi; real<lower=0> tau; vector[n] z; }
        transformed parameters { vector[n] x = tau * z; for (t in 2:n) x[t] += phi * x[t - 1]; }
        model { mu ~ normal(0, 3); tau ~ std_normal(); z ~ std_normal(); y ~ poisson_log(mu + x); }"""
    return Problem({"n": n, "y": y}, model, stan), ["mu", "phi", "tau", "x"]


def drift(random, n=600):
    """A level and a slope that drift, under heavy-tailed noise."""

    def model(jp, jnp, site, d):
        tau = site("tau", jp.HalfNormal(0.3), shape=(2,))
        level = site("level", jp.GaussianRandomWalk(tau[0], d["n"]))
        slope = site("slope", jp.GaussianRandomWalk(tau[1], d["n"]))
        site("y", jp.StudentT(4, level + slope * d["x"], site("sigma", jp.HalfNormal(1))))

    x, (level, slope) = random.normal(size=n), random.normal(0, [[0.1], [0.05]], (2, n)).cumsum(1)
    y = level + slope * x + 0.4 * random.standard_t(4, n)
    stan = """
        data { int n; vector[n] x; vector[n] y; }
        parameters { vector<lower=0>[2] tau; real<lower=0> sigma; vector[n] a; vector[n] b; }
        transformed parameters {
          vector[n] level = tau[1] * cumulative_sum(a); vector[n] slope = tau[2] * cumulative_sum(b);
        }
        model {
          tau ~ normal(0, 0.3); sigma ~ std_normal(); a ~ std_normal(); b ~ std_normal();
          y ~ student_t(4, level + slope .* x, sigma);
        }"""
    return Problem({"n": n, "x": x, "y": y}, model, stan), ["tau", "sigma", "level", "slope"]


def crossed(random, n=20_000, people=1000, items=200):
    """Binary answers of people to items."""

    def model(jp, jnp, site, d):
        tau = site("tau", jp.HalfNormal(1), shape=(2,))
        a = site("a", jp.Normal(0, tau[0]), shape=(d["people"],))
        b = site("b", jp.Normal(0, tau[1]), shape=(d["items"],))
        site("y", jp.Bernoulli(logits=site("mu", jp.Normal(0, 2)) + a[d["i_a"]] + b[d["i_b"]]))

    i_a, i_b = random.integers(people, size=n), random.integers(items, size=n)
    logits = 0.3 + random.normal(0, 0.8, people)[i_a] + random.normal(0, 1.2, items)[i_b]
    data = {"n": n, "people": people, "items": items, "i_a": i_a, "i_b": i_b}
    stan = """
        data { int n; int people; int items; array[n] int i_a; array[n] int i_b; array[n] int y; }
        parameters { real mu; vector<lower=0>[2] tau; vector[people] z; vector[items] b; }
        transformed parameters { vector[people] a = tau[1] * z; }
        model {
          mu ~ normal(0, 2); tau ~ std_normal(); z ~ std_normal(); b ~ normal(0, tau[2]);
          y ~ bernoulli_logit(mu + a[i_a] + b[i_b]);
        }"""
    y = random.binomial(1, special.expit(logits))
    return Problem(data | {"y": y}, model, stan), ["mu", "tau", "a", "b"]


def areas(random, side=40):
    """Shares of 30 on a grid of areas, with a smooth field and noise."""
    n, grid = side**2, np.arange(side**2).reshape(side, side)
    edges = np.concatenate([np.c_[x[:-1].ravel(), x[1:].ravel()] for x in (grid, grid.T)])

    def model(jp, jnp, site, d):
        tau = site("tau", jp.HalfNormal(1), shape=(2,))
        field = site("field", jp.ICAR(tau[0], edges, d["n"]))
        noise = site("noise", jp.Normal(0, tau[1]), shape=(d["n"],))
        site("y", jp.Binomial(30, logits=site("mu", jp.Normal(0, 2)) + field + noise))

    field = np.sin(grid // side / 5) * np.cos(grid % side / 7)
    y = random.binomial(30, special.expit(field.ravel() - 1 + random.normal(0, 0.3, n)))
    data = {"n": n, "m": len(edges), "i_from": edges[:, 0], "i_to": edges[:, 1], "y": y}
    stan = """
        data { int n; int m; array[m] int i_from; array[m] int i_to; array[n] int y; }
        parameters { real mu; vector<lower=0>[2] tau; sum_to_zero_vector[n] u; vector[n] z; }
        transformed parameters { vector[n] field = tau[1] * u; vector[n] noise = tau[2] * z; }
        model {
          mu ~ normal(0, 2); tau ~ std_normal(); z ~ std_normal();
          target += -0.5 * dot_self(u[i_from] - u[i_to]);
          y ~ binomial_logit(30, mu + field + noise);
        }"""
    return Problem(data, model, stan), ["mu", "tau", "field", "noise"]


def sparse(random, n=80, p=400):
    """A plain horseshoe, non-centred by hand, on columns that are correlated with their neighbours."""

    def model(jp, jnp, site, d):
        scales = site("tau", jp.HalfCauchy(0.01)) * site("local", jp.HalfCauchy(1), shape=(d["p"],))
        fitted = site.record("fitted", d["X"] @ (scales * site("z", jp.Normal(), shape=(d["p"],))))
        site("y", jp.Normal(fitted, site("sigma", jp.HalfNormal(2))))

    X = signal.lfilter([0.44], [1, -0.9], random.normal(size=(n, p)))
    y = X[:, [30, 150, 290]] @ [2, -1.5, 1] + random.normal(size=n)
    stan = """
        data { int n; int p; matrix[n, p] X; vector[n] y; }
        parameters { real<lower=0> tau; real<lower=0> sigma; vector<lower=0>[p] lambda; vector[p] z; }
        transformed parameters { vector[n] fitted = X * (tau * lambda .* z); }
        model {
          tau ~ cauchy(0, 0.01); sigma ~ normal(0, 2); lambda ~ cauchy(0, 1); z ~ std_normal();
          y ~ normal(fitted, sigma);
        }"""
    return Problem({"n": n, "p": p, "X": X, "y": y}, model, stan), ["tau", "sigma", "fitted"]


def race(name):
    problems = {f.__name__: f for f in (counts, drift, crossed, areas, sparse)}
    (problem, sites), reference, rates = problems[name](np.random.default_rng(0)), {}, []
    for method in "stan", "jaxprob":
        start = time.perf_counter()
        draws, warned = METHODS[method](name, problem, 0)
        seconds, chosen = time.perf_counter() - start, quantities(draws, sites)
        moments = {s: {"mean": x.mean((0, 1)), "sd": x.std((0, 1))} for s, x in chosen.items()}
        ess, error = judge(chosen, reference or moments)
        reference = reference or {site: own | {"ess": ess} for site, own in moments.items()}
        rates.append(ess / seconds)
        print(
            f"{name} {method:8}{seconds:6.1f} s, ESS {ess:.0f}, error {error:.1f}, warned {warned}"
        )
    print(f"ESS per second, over Stan's: {rates[1] / rates[0]:.1f}")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    race(*sys.argv[1:])
