"""The models of discrete_models.py for NumPyro's enumeration, with the plates that it needs."""

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.ops.indexing import Vindex

MOST_ANIMALS = 40


def summed(d):
    return sample("z", d, infer={"enumerate": "parallel"})


def change_point(year, y):
    change = summed(dist.Categorical(jnp.ones(111) / 111)) + 1851
    rate = sample("rate", dist.Exponential(jnp.ones(2)).to_event(1))
    with plate("years", len(y)):
        sample("y", dist.Poisson(jnp.where(year < change, rate[0], rate[1])), obs=y)


def mixture(x, y):
    weight = sample("weight", dist.Dirichlet(jnp.ones(3)))
    mean = sample("mean", dist.Normal(jnp.array([-3.0, 0.0, 3.0]), 0.5).to_event(1))
    scale = sample("scale", dist.LogNormal(jnp.zeros(3), 0.3).to_event(1))
    with plate("rows", len(y)):
        z = summed(dist.Categorical(weight))
        sample("y", dist.Normal(mean[z], scale[z]), obs=y)


def raters(x, y):
    prevalence = sample("prevalence", dist.Dirichlet(jnp.ones(3)))
    confusion = sample("confusion", dist.Dirichlet(1 + 6 * jnp.eye(3)).expand((5, 3)).to_event(2))
    with plate("items", len(y), dim=-2):
        z = summed(dist.Categorical(prevalence))
        with plate("raters", 5):
            sample("y", dist.Categorical(Vindex(confusion)[jnp.arange(5), z, :]), obs=y)


def habitat(x):
    beta = sample("beta", dist.Normal(jnp.zeros(2), 1.5).to_event(1))
    return beta[0] + beta[1] * x[:, None], sample("detection", dist.Beta(2, 2))


def occupancy(x, y):
    logits, detection = habitat(x)
    with plate("places", len(y), dim=-2):
        present = summed(dist.Bernoulli(logits=logits))
        with plate("visits", 4):
            sample("y", dist.Bernoulli(present * detection), obs=y)


def abundance(x, y):
    log_rate, detection = habitat(x)
    logits = dist.Poisson(jnp.exp(log_rate)[..., None]).log_prob(jnp.arange(MOST_ANIMALS + 1))
    with plate("places", len(y), dim=-2):
        animals = summed(dist.Categorical(logits=logits))
        with plate("visits", 4):
            sample("y", dist.Binomial(animals, detection, validate_args=False), obs=y)


def recapture(released, y):
    survival, capture = sample("survival", dist.Beta(1, 1)), sample("capture", dist.Beta(1, 1))

    def step(alive, occasion):
        released, seen = occasion
        with plate("animals", len(seen)):
            alive = summed(dist.Bernoulli(jnp.where(released, survival * alive, 1.0)))
            sample("y", dist.Bernoulli(released * capture * alive), obs=seen)
        return alive, None

    scan(step, jnp.ones(y.shape[1], int), (released, y))


def switching(x, y):
    transition = sample("transition", dist.Dirichlet(1 + 8 * jnp.eye(2)).to_event(1))
    level = sample("level", dist.Normal(jnp.array([-1.0, 1.0]), 0.4).to_event(1))
    memory, noise = sample("memory", dist.Uniform(-1, 1)), sample("noise", dist.HalfNormal(1))

    def step(regime, pair):
        last, now = pair
        regime = summed(dist.Categorical(transition[regime]))
        sample("y", dist.Normal(level[regime] + memory * last, noise), obs=now)
        return regime, None

    scan(step, 0, (jnp.append(0.0, y[:-1]), y))
