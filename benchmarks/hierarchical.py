"""Ten hierarchical posteriors, each as a textbook writes it and as an expert rewrites it.

The data and the structure of each model are posteriordb's; some priors are simplified.
"""

import jax.numpy as jnp
from posteriors import Posterior, by_county, pick

FACTORS = {"age": 4, "edu": 4, "age_edu": 16, "state": 51, "region_full": 5}


def schools(D, site, sigma):
    mu, tau = site("mu", D.Normal(0.0, 5.0)), site("tau", D.HalfCauchy(5.0))
    site("y", D.Normal(site("theta", D.Normal(mu, tau), shape=(8,)), sigma))


def radon_slopes(D, site, x):
    mu = site("mu", D.Normal(0.0, 10.0), shape=(2,))
    tau = site("tau", D.HalfNormal(1.0), shape=(2,))
    level = site("level", D.Normal(mu[0], tau[0]), shape=(85,))
    slope = site("slope", D.Normal(mu[1], tau[1]), shape=(85,))
    mean = level[x["county"]] + slope[x["county"]] * x["floor"]
    site("y", D.Normal(mean, site("sigma", D.HalfNormal(1.0))))


def radon_correlated(D, site, x):
    mu = site("mu", D.Normal(0.0, 10.0), shape=(2,))
    tau = site("tau", D.HalfNormal(1.0), shape=(2,))
    factor = tau[:, None] * site("corr", D.LKJCholesky(2, 2.0))
    effect = site("effect", D.MultivariateNormal(mu, scale_tril=factor), shape=(85,))[x["county"]]
    site("y", D.Normal(effect[:, 0] + effect[:, 1] * x["floor"], site("sigma", D.HalfNormal(1.0))))


def seeds(D, site, x):
    alpha, tau = site("alpha", D.Normal(0.0, 10.0), shape=(4,)), site("tau", D.HalfCauchy(1.0))
    plate = site("plate", D.Normal(0.0, tau), shape=(21,))
    logits = alpha[0] + alpha[1] * x["x1"] + alpha[2] * x["x2"] + alpha[3] * x["x1"] * x["x2"]
    site("y", D.Binomial(x["N"], logits=logits + plate))


def rats(D, site, x):
    mu = site("mu", D.Normal(0.0, 100.0), shape=(2,))
    tau = site("tau", D.HalfNormal(100.0), shape=(2,))
    weight = site("weight", D.Normal(mu[0], tau[0]), shape=(30,))
    growth = site("growth", D.Normal(mu[1], tau[1]), shape=(30,))
    mean = weight[x["rat"]] + growth[x["rat"]] * (x["x"] - 22)
    site("y", D.Normal(mean, site("sigma", D.HalfNormal(100.0))))


def pilots(D, site, x):
    mu, tau = site("mu", D.Normal(0.0, 10.0)), site("tau", D.HalfNormal(1.0), shape=(2,))
    group = site("group", D.Normal(0.0, tau[0]), shape=(5,))
    airport = site("airport", D.Normal(0.0, tau[1]), shape=(8,))
    mean = mu + group[x["group_id"]] + airport[x["scenario_id"]]
    site("y", D.Normal(mean, site("sigma", D.HalfNormal(1.0))))


def item_response(D, site, x):
    mu, tau = site("mu", D.Normal(0.0, 5.0)), site("tau", D.HalfCauchy(2.0), shape=(3,))
    ability = site("ability", D.Normal(0.0, tau[0]), shape=(100,))
    slope = site("slope", D.LogNormal(0.0, tau[1]), shape=(20,))
    difficulty = site("difficulty", D.Normal(mu, tau[2]), shape=(20,))
    site("y", D.Bernoulli(logits=slope[:, None] * (ability - difficulty[:, None])))


def falcons(D, site, year):
    beta, tau = site("beta", D.Normal(0.0, 10.0), shape=(4,)), site("tau", D.HalfNormal(1.0))
    noise = site("noise", D.Normal(0.0, tau), shape=(40,))
    trend = beta[0] + beta[1] * year + beta[2] * year**2 + beta[3] * year**3
    site("y", D.Poisson(jnp.exp(trend + noise)))


def election(D, site, x):
    beta = site("beta", D.Normal(0.0, 10.0), shape=(5,))
    tau = site("tau", D.HalfNormal(1.0), shape=(5,))
    logits = beta[0] + beta[1] * x["black"] + beta[2] * x["female"] + beta[3] * x["v_prev_full"]
    logits += beta[4] * x["black"] * x["female"]
    for i, (name, size) in enumerate(FACTORS.items()):
        logits += site(name, D.Normal(0.0, tau[i]), shape=(size,))[x[name]]
    site("y", D.Bernoulli(logits=logits))


def motorcycle(D, site, x):
    """Two Gaussian processes in a Fourier basis, for the mean and for the noise."""

    def curve(name, basis, frequency, size):
        amplitude = site(f"{name}_amplitude", D.HalfNormal(size))
        length = site(f"{name}_length", D.InverseGamma(5.0, 0.5))
        decay = jnp.exp(-0.25 * (length * frequency[:, 0]) ** 2)
        scale = amplitude * jnp.sqrt(2.5066 * length) * decay + 1e-8
        weights = site(f"{name}_weights", D.Normal(0.0, scale))
        return site(f"{name}_level", D.Normal(0.0, size)) + basis @ weights

    mean = curve("mean", x["Xgp_1"], x["slambda_1"], 50.0)
    noise = curve("noise", x["Xgp_sigma_1"], x["slambda_sigma_1"], 3.0)
    site("y", D.Normal(site.record("curve", mean), jnp.exp(noise)))


def by_hand(posterior):
    """The same posterior as an expert rewrites it: loc + scale * noise for every group effect."""

    def model(D, site, x):
        def noncentred(name, d, shape=()):
            full = shape + d.batch_shape + d.event_shape
            if name in ("y", "mu", "tau", "alpha", "beta", "corr") or full == ():
                return site(name, d, shape=shape)
            family = type(d).__name__
            noise = site(f"{name}_noise", D.Normal(0.0, 1.0), shape=full)
            value = d.loc + (noise @ d.scale_tril.T if d.event_shape else d.scale * noise)
            return site.record(name, jnp.exp(value) if family == "LogNormal" else value)

        noncentred.record, noncentred.factor = site.record, site.factor
        posterior.model(D, noncentred, x)

    return posterior._replace(model=model)


def indexed(indices, columns, y):
    """`inputs` for data whose group numbers start at 1."""
    return lambda raw: (
        {k: raw[k].astype(int) - 1 for k in indices} | {k: raw[k] for k in columns},
        raw[y],
    )


def counts(raw):
    return {"N": raw["N"].astype(int), "x1": raw["x1"], "x2": raw["x2"]}, raw["n"]


BASES = ["Xgp_1", "slambda_1", "Xgp_sigma_1", "slambda_sigma_1"]
HIERARCHICAL = {
    "schools": Posterior("eight_schools-centred", schools, pick("sigma", "y")),
    "radon_slopes": Posterior("radon_mn-slopes", radon_slopes, by_county),
    "radon_correlated": Posterior("radon_mn-correlated", radon_correlated, by_county),
    "seeds": Posterior("seeds_data-plates", seeds, counts),
    "rats": Posterior("rats_data-growth", rats, indexed(["rat"], ["x"], "y")),
    "pilots": Posterior("pilots-crossed", pilots, indexed(["group_id", "scenario_id"], [], "y")),
    "item_response": Posterior("irt_2pl-irt", item_response, pick([], "y")),
    "falcons": Posterior("GLMM_Poisson_data-trend", falcons, pick("year", "C")),
    "election": Posterior(
        "election88-full", election, indexed(FACTORS, ["black", "female", "v_prev_full"], "y")
    ),
    "motorcycle": Posterior("mcycle_gp-basis", motorcycle, pick(BASES, "Y")),
}
BY_HAND = {f"{name}:by_hand": by_hand(posterior) for name, posterior in HIERARCHICAL.items()}
