"""The large posteriors in NumPyro, in the forms that Stan gets.

A model returns what it derives. `numpyro.deterministic` would replay the likelihood for all draws
at once, which takes over 20 GB on ratings.
"""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import factor, sample


def standard(name, size):
    return sample(f"{name}_z", dist.Normal().expand([size]))


def volatility(d):
    mu, phi = sample("mu", dist.Normal(0, 5)), sample("phi", dist.Uniform(-1, 1))
    shocks = sample("tau", dist.HalfNormal(1)) * standard("h", d["n"])
    _, h = jax.lax.scan(lambda h, e: (phi * h + e,) * 2, sample("z0", dist.Normal()), shocks)
    sample("y", dist.Normal(0, jnp.exp((mu + h) / 2)), obs=d["y"])
    return {"h": mu + h}


def sunspots(d):
    start, tau = sample("start", dist.Normal(4, 2)), sample("tau", dist.HalfNormal(0.5))
    level = sample("level", dist.ImproperUniform(dist.constraints.real, (), (d["n"],)))
    factor("walk", dist.Normal(jnp.append(start, level[:-1]), tau).log_prob(level).sum())
    sample(
        "y",
        dist.NegativeBinomial2(jnp.exp(level), sample("kappa", dist.LogNormal(2, 1))),
        obs=d["y"],
    )


def seatbelts(d):
    tau, beta = (
        sample("tau", dist.HalfNormal(0.2).expand([3])),
        sample("beta", dist.Normal().expand([2])),
    )
    K = d["K0"] + tau[0] ** 2 * d["K1"] + tau[1] ** 2 * d["K2"] + tau[2] ** 2 * jnp.eye(d["n"])
    sample("y", dist.MultivariateNormal(7 + d["X"] @ beta, K), obs=d["y"])


def nyc(d):
    tau, rho = sample("tau", dist.HalfNormal(1)), sample("rho", dist.Beta(0.5, 0.5))
    u = sample("u", dist.ImproperUniform(dist.constraints.zero_sum(1), (), (d["n"],)))
    factor("map", -0.5 * jnp.sum((u[d["i_a"]] - u[d["i_b"]]) ** 2))
    noise = tau * jnp.sqrt(1 - rho) * standard("noise", d["n"])
    field = tau * jnp.sqrt(rho / d["scaling"]) * u
    sample(
        "y",
        dist.Poisson(jnp.exp(d["offset"] + sample("mu", dist.Normal()) + noise + field)),
        obs=d["y"],
    )
    return {"noise": noise, "field": field}


def ratings(d):
    tau = sample("tau", dist.HalfNormal(1).expand([3]))
    mean = sample("mu", dist.Normal(3, 2)) + sample("beta", dist.Normal()) * d["x"]
    names = ["student", "lecturer", "department"]
    effects = {name: tau[i] * standard(name, d[f"n_{name}"]) for i, name in enumerate(names)}
    mean += sum(effects[name][d[f"i_{name}"]] for name in names)
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(2))), obs=d["y"])
    return effects


def chemistry(d):
    mu, tau = (
        sample("mu", dist.Normal(0, 10).expand([2])),
        sample("tau", dist.HalfNormal(2).expand([3])),
    )
    district = mu[0] + tau[0] * standard("district", d["n_district"])
    school = district[d["i_district"]] + tau[1] * standard("school", d["n_school"])
    slope = mu[1] + tau[2] * standard("slope", d["n_school"])
    mean = school[d["i_school"]] + slope[d["i_school"]] * d["x"]
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(5))), obs=d["y"])
    return {"district": district, "school": school, "slope": slope}


def ovarian(d):
    local = sample("tau", dist.HalfCauchy(d["guess"])) * sample(
        "local", dist.HalfCauchy(1).expand([d["p"]])
    )
    slab = sample("slab", dist.InverseGamma(2, 8))
    beta = standard("beta", d["p"]) * local * jnp.sqrt(slab / (slab + local**2))
    logits = sample("mu", dist.Normal(0, 5)) + d["X"] @ beta
    sample("y", dist.Bernoulli(logits=logits), obs=d["y"])
    return {"logits": logits}


MODELS = {
    f.__name__: f for f in (volatility, sunspots, seatbelts, nyc, ratings, chemistry, ovarian)
}
