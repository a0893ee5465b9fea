"""Thirty group effects of each family that is not normal, with and without reparameterising.

The figures are effective draws for each 1,000 gradients, in float32, over two seeds.
"""

import sys
import warnings

import jax
import numpy as np
from scipy import special, stats

import jaxprob as jp

GROUPS, SEEDS = 30, 2
# The rows of a typical group, and how far the groups lie apart.
SETTINGS = {"weak": (2, 0.1), "alike": (30, 0.1), "strong": (1000, 0.5)}


def beta(site, random, rows, effects):
    share, size = site("share", jp.Uniform(0, 1)), site("size", jp.Pareto(1, 1.5))
    chance = site("chance", jp.BetaProportion(share, size), shape=(GROUPS,))
    return jp.Binomial(rows, probs=chance), random.binomial(rows, special.expit(effects - 1.5))


def logit_normal(site, random, rows, effects):
    normal = jp.Normal(site("mean", jp.Normal()), site("spread", jp.HalfNormal()))
    chance = site("chance", jp.Transformed(normal, jp.bijectors.Sigmoid()), shape=(GROUPS,))
    return jp.Binomial(rows, probs=chance), random.binomial(rows, special.expit(effects - 1.5))


def gamma(site, random, rows, effects):
    size, mean = site("size", jp.Exponential(0.02)), site("mean", jp.Exponential(0.1))
    rate = site("rate", jp.Gamma(size, size / mean), shape=(GROUPS,))
    return jp.Poisson(rows * rate), random.poisson(rows * np.exp(effects) / 2)


def dirichlet(site, random, rows, effects):
    size, mean = site("size", jp.Exponential(0.02)), site("mean", jp.Dirichlet(np.ones(4)))
    shares = site("shares", jp.Dirichlet(size * mean), shape=(GROUPS,))
    logits = np.arange(4) + random.choice(effects, (GROUPS, 4))
    return jp.Multinomial(rows, probs=shares), random.multinomial(rows, special.softmax(logits, 1))


def truncated(site, random, rows, effects):
    normal = jp.Normal(site("mean", jp.Normal(1, 1)), site("spread", jp.HalfNormal()))
    level = site("level", jp.Truncated(normal, low=0), shape=(GROUPS,))
    return jp.Normal(level, rows**-0.5), random.normal(abs(0.8 + effects), rows**-0.5)


def zero_sum(site, random, rows, effects):
    level = site("level", jp.ZeroSumNormal(site("spread", jp.HalfNormal()), GROUPS))
    means = random.normal(effects, rows**-0.5)
    return jp.Normal(site("mean", jp.Normal()) + level, rows**-0.5), means


MODELS = {f.__name__: f for f in (beta, logit_normal, gamma, dirichlet, truncated, zero_sum)}


def posterior_of(describe, typical, apart):
    @jp.model
    def model(site):
        random = np.random.default_rng(1)
        rows = np.maximum(typical * random.uniform(0.3, 1.7, GROUPS), 1).astype(int)
        likelihood, data = describe(site, random, rows, random.normal(0, apart, GROUPS))
        site.factor("data", likelihood.log_prob(data))

    return model()


def efficiency(posterior, reparameterize):
    keys = map(jax.random.key, range(SEEDS))
    runs = [jp.nuts(posterior, key, reparameterize=reparameterize) for key in keys]
    sizes = [min(jp.diagnostics.ess_bulk(x).min() for x in run.draws.values()) for run in runs]
    return 1000 * sum(sizes) / sum(run.num_gradients for run in runs)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(f"{'':14}" + "".join(f"{name:>16}" for name in SETTINGS))
    gains = []
    for name in sys.argv[1:] or MODELS:
        posteriors = (posterior_of(MODELS[name], *setting) for setting in SETTINGS.values())
        pairs = [(efficiency(p, True), efficiency(p, False)) for p in posteriors]
        gains.append([moved / plain for moved, plain in pairs])
        print(f"{name:14}" + "".join(f"{a:8.1f} /{b:6.1f}" for a, b in pairs), flush=True)
    print(f"{'Gain':14}" + "".join(f"{gain:16.1f}" for gain in stats.gmean(gains)))
