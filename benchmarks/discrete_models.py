"""Seven models with discrete unknowns: as a textbook writes them, and summed by hand.

Each takes (site, x), and observes "y". The data is simulated, with `rows` rows or steps.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp

import jaxprob as jp

MOST_ANIMALS = 40


class Example(NamedTuple):
    textbook: Callable
    by_hand: Callable  # it takes (site, x, y)
    simulate: Callable  # from a generator and the rows, to x and y
    rows: int

    def data(self, rows=None, seed=0):
        return self.simulate(np.random.default_rng(seed), rows or self.rows)

    def posteriors(self, rows=None):
        x, y = self.data(rows)
        return jp.condition(jp.model(self.textbook)(x), y=y), jp.model(self.by_hand)(x, y)


def change_point(site, year):
    change = site("change", jp.DiscreteUniform(1851, 1961))
    rate = site("rate", jp.Exponential(1), shape=(2,))
    site("y", jp.Poisson(jnp.where(year < change, rate[0], rate[1])))


def change_point_by_hand(site, year, y):
    rate, changes = site("rate", jp.Exponential(1), shape=(2,)), jnp.arange(1851, 1962)[:, None]
    scores = jp.Poisson(jnp.where(year < changes, rate[0], rate[1])).log_prob(y)
    site.factor("y", logsumexp(scores.sum(1)) - np.log(111))


def disasters(rng, rows):
    year = np.linspace(1851, 1961, rows)
    return year, rng.poisson(np.where(year < 1890, 3.1, 0.9))


def components(site):
    weight = site("weight", jp.Dirichlet(jnp.ones(3)))
    mean = site("mean", jp.Normal(jnp.array([-3.0, 0.0, 3.0]), 0.5))
    return weight, mean, site("scale", jp.LogNormal(0, 0.3), shape=(3,))


def mixture(site, x):
    weight, mean, scale = components(site)
    z = site("z", jp.Categorical(probs=weight), shape=x.shape)
    site("y", jp.Normal(mean[z], scale[z]))


def mixture_by_hand(site, x, y):
    weight, mean, scale = (value[:, None] for value in components(site))
    site.factor("y", logsumexp(jnp.log(weight) + jp.Normal(mean, scale).log_prob(y), 0))


def clusters(rng, rows):
    z = rng.choice(3, rows, p=[0.3, 0.5, 0.2])
    return np.zeros(rows), rng.normal(np.array([-3.0, 0.0, 3.5])[z], np.array([0.7, 1, 0.8])[z])


def confusions(site):
    prevalence = site("prevalence", jp.Dirichlet(jnp.ones(3)))
    return prevalence, site("confusion", jp.Dirichlet(1 + 6 * jnp.eye(3)), shape=(5,))


def raters(site, x):
    """Dawid and Skene's model: five raters put each item in one of three classes."""
    prevalence, confusion = confusions(site)
    z = site("z", jp.Categorical(probs=prevalence), shape=x.shape)
    site("y", jp.Categorical(probs=confusion[jnp.arange(5), z[:, None]]))


def raters_by_hand(site, x, y):
    prevalence, confusion = confusions(site)
    scores = jnp.log(confusion)[jnp.arange(5), :, y].sum(1)
    site.factor("y", logsumexp(jnp.log(prevalence) + scores, 1))


def ratings(rng, rows):
    truth = rng.choice(3, (rows, 1), p=[0.5, 0.3, 0.2])
    is_careful = rng.uniform(size=(rows, 5)) < np.linspace(0.6, 0.9, 5)
    return np.zeros(rows), np.where(is_careful, truth, rng.integers(3, size=(rows, 5)))


def habitat(site, x):
    beta = site("beta", jp.Normal(0, 1.5), shape=(2,))
    return beta[0] + beta[1] * x, site("detection", jp.Beta(2, 2))


def occupancy(site, x):
    logits, detection = habitat(site, x)
    present = site("z", jp.Bernoulli(logits=logits))
    site("y", jp.Bernoulli(probs=present[:, None] * detection * jnp.ones(4)))


def occupancy_by_hand(site, x, y):
    logits, detection = habitat(site, x)
    present = jax.nn.log_sigmoid(logits) + jp.Bernoulli(probs=detection).log_prob(y).sum(1)
    absent = jnp.where(y.any(1), -jnp.inf, jax.nn.log_sigmoid(-logits))
    site.factor("y", jnp.logaddexp(present, absent))


def surveys(rng, rows):
    x = rng.normal(size=rows)
    present = rng.logistic(size=rows) < 0.3 + x
    return x, rng.binomial(1, 0.45 * present[:, None], (rows, 4))


def abundance(site, x):
    """Royle's N-mixture model."""
    log_rate, detection = habitat(site, x)
    animals = site("z", jp.Truncated(jp.Poisson(jnp.exp(log_rate)), high=MOST_ANIMALS))
    site("y", jp.Binomial(animals[:, None], probs=detection * jnp.ones(4)))


def abundance_by_hand(site, x, y):
    log_rate, detection = habitat(site, x)
    animals = jnp.arange(MOST_ANIMALS + 1)[:, None]
    prior = jp.Truncated(jp.Poisson(jnp.exp(log_rate)), high=MOST_ANIMALS).log_prob(animals)
    seen = jp.Binomial(animals[..., None], probs=detection).log_prob(y).sum(-1)
    site.factor("y", logsumexp(prior + seen, 0))


def counts(rng, rows):
    x = rng.uniform(-1, 1, rows)
    return x, rng.binomial(rng.poisson(np.exp(1.3 + 0.5 * x))[:, None], 0.6, (rows, 4))


def chances(site):
    return site("survival", jp.Beta(1, 1)), site("capture", jp.Beta(1, 1))


def recapture(site, released):
    """The Cormack-Jolly-Seber model. `released[t, i]` says that i was marked before occasion t."""
    survival, capture = chances(site)

    def step(site, alive, released):
        alive = site("z", jp.Bernoulli(probs=jnp.where(released, survival * alive, 1)))
        site("y", jp.Bernoulli(probs=released * capture * alive))
        return alive, None

    site.scan(step, jnp.ones(released.shape[1], int), released)


def recapture_by_hand(site, released, y):
    survival, capture = chances(site)

    def step(carry, occasion):
        (alive, dead), (released, seen) = carry, occasion
        dead = jnp.where(seen, 0, dead + released * (1 - survival) * alive)
        alive *= jnp.where(released, survival * jnp.where(seen, capture, 1 - capture), 1)
        return (alive, dead), None

    start = jnp.ones(y.shape[1]), jnp.zeros(y.shape[1])
    site.factor("y", jnp.log(sum(jax.lax.scan(step, start, (released, y))[0])))


def captures(rng, rows):
    released = np.arange(6)[:, None] >= rng.integers(5, size=rows)
    alive = np.cumprod(~released | (rng.uniform(size=released.shape) < 0.75), 0)
    return released, rng.binomial(1, 0.55 * alive * released)


def regimes(site):
    transition = site("transition", jp.Dirichlet(1 + 8 * jnp.eye(2)))
    level = site("level", jp.Normal(jnp.array([-1.0, 1.0]), 0.4))
    return transition, level, site("memory", jp.Uniform(-1, 1)), site("noise", jp.HalfNormal(1))


def switching(site, x):
    """An autoregression whose level switches between two regimes."""
    transition, level, memory, noise = regimes(site)

    def step(site, carry, _):
        regime, last = carry
        regime = site("z", jp.Categorical(probs=transition[regime]))
        return (regime, site("y", jp.Normal(level[regime] + memory * last, noise))), None

    site.scan(step, (0, 0.0), x)


def switching_by_hand(site, x, y):
    transition, level, memory, noise = regimes(site)
    means = level + memory * jnp.append(0.0, y[:-1])[:, None]
    scores, moves = jp.Normal(means, noise).log_prob(y[:, None]), jnp.log(transition)

    def step(weights, score):
        return logsumexp(weights[:, None] + moves, 0) + score, None

    site.factor("y", logsumexp(jax.lax.scan(step, moves[0] + scores[0], scores[1:])[0]))


def series(rng, rows):
    regime, y = np.cumsum(rng.uniform(size=rows) < 0.08) % 2, np.zeros(rows + 1)
    for t in range(rows):
        y[t + 1] = rng.normal(2 * regime[t] - 1 + 0.4 * y[t], 0.6)
    return np.zeros(rows), y[1:]


EXAMPLES = {
    "change_point": Example(change_point, change_point_by_hand, disasters, 111),
    "mixture": Example(mixture, mixture_by_hand, clusters, 1000),
    "raters": Example(raters, raters_by_hand, ratings, 300),
    "occupancy": Example(occupancy, occupancy_by_hand, surveys, 400),
    "abundance": Example(abundance, abundance_by_hand, counts, 100),
    "recapture": Example(recapture, recapture_by_hand, captures, 300),
    "switching": Example(switching, switching_by_hand, series, 400),
}
