"""Posteriors with several modes. Each answer is a closed form or a sum over a grid."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import jaxprob as jp


class Problem(NamedTuple):
    target: Any
    is_counted: Callable  # from values, whether they lie in one of the modes
    share: float  # of that mode
    log_evidence: float


def on_grid(target, is_counted, log_density, counted, cell):
    share = special.softmax(log_density.ravel())[counted.ravel()].sum()
    return Problem(target, is_counted, share, special.logsumexp(log_density) + np.log(cell))


def unequal_widths(size=10):
    """The narrow mode is by far the higher in many dimensions, and has a fifth of the mass."""
    centres = np.array([[-6.0], [4.0]]) * np.ones(size)
    parts = jp.Independent(jp.Normal(centres, np.array([[1.0], [0.4]])), 1)
    target = {"x": jp.Mixture(jp.Categorical(probs=[0.8, 0.2]), parts)}
    return Problem(target, lambda values: values["x"][..., 0] > 0, 0.2, 0.0)


def two_clusters():
    """Both modes are far from 0, in the data's units, and on the same side of it."""
    y = np.array([19.2, 20.1, 20.4, 21.0, 19.7, 79.5, 80.3, 80.9, 78.2, 81.6])

    @jp.model
    def model(site):
        site("y", jp.Cauchy(site("centre", jp.Normal(0, 100)), 1), shape=y.shape)

    grid, step = np.linspace(0, 100, 20001, retstep=True)
    log_density = stats.norm.logpdf(grid, 0, 100) + stats.cauchy.logpdf(y[:, None], grid).sum(0)
    target = jp.condition(model(), y=y)
    return on_grid(target, lambda values: values["centre"] > 50, log_density, grid > 50, step)


def unknown_sign():
    y = np.random.default_rng(0).normal(4, 1, 50)

    @jp.model
    def model(site):
        site("y", jp.Normal(site("root", jp.Normal(1, 1.5)) ** 2, 1), shape=y.shape)

    grid, step = np.linspace(-4, 4, 8001, retstep=True)
    log_density = stats.norm.logpdf(grid, 1, 1.5) + stats.norm.logpdf(y[:, None], grid**2).sum(0)
    target = jp.condition(model(), y=y)
    return on_grid(target, lambda values: values["root"] > 0, log_density, grid > 0, step)


def two_rates():
    """Absorption and elimination give the same curve either way round, but have other priors."""
    t = np.array([0.25, 0.5, 1, 2, 3, 5, 8, 12, 18])

    def curve(xp, a, b):
        return xp.log((xp.exp(-b * t) - xp.exp(-a * t)) / (a - b))

    y = np.random.default_rng(2).normal(curve(np, 2.0, 0.15), 0.1)

    @jp.model
    def model(site):
        a, b = site("a", jp.LogNormal(-0.3, 1)), site("b", jp.LogNormal(-0.7, 1))
        site("y", jp.Normal(curve(jnp, a, b), 0.1))

    u, v = np.meshgrid(np.linspace(-3, 2, 801), np.linspace(-3.001, 1.999, 801))
    means = curve(np, np.exp(u)[..., None], np.exp(v)[..., None])
    log_density = stats.norm.logpdf(y, means, 0.1).sum(-1)
    log_density += stats.norm.logpdf(u, -0.3, 1) + stats.norm.logpdf(v, -0.7, 1)
    target = jp.condition(model(), y=y)
    return on_grid(target, lambda x: x["a"] > x["b"], log_density, u > v, (5 / 800) ** 2)


def frequency():
    """One true peak, at 4.7, among many of no mass."""
    random = np.random.default_rng(1)
    t = np.sort(random.uniform(0, 20, 60))

    @jp.model
    def model(site):
        angle = site("speed", jp.Uniform(0.2, 6)) * t
        weight = site("weight", jp.Normal(0, 2), shape=(2,))
        site("y", jp.Normal(weight[0] * jnp.sin(angle) + weight[1] * jnp.cos(angle), 0.5))

    return jp.condition(model(), y=random.normal(np.sin(4.7 * t + 1), 0.5))


def signed_hierarchy():
    """Effects around a mean whose sign the data cannot tell, so that only its prior weighs it."""
    y = np.random.default_rng(4).normal(9, 1.2, 12)

    @jp.model
    def model(site):
        root, spread = site("root", jp.Normal(0.5, 2)), site("spread", jp.HalfNormal(1))
        site("y", jp.Normal(site("effect", jp.Normal(root**2, spread), shape=(12,)), 1))

    root, spread = np.meshgrid(np.arange(-4, 4, 0.005), np.arange(0.005, 5, 0.01))
    log_density = stats.norm.logpdf(y[:, None, None], root**2, np.hypot(1, spread)).sum(0)
    log_density += stats.norm.logpdf(root, 0.5, 2) + stats.halfnorm.logpdf(spread)
    target = jp.condition(model(), y=y)
    return on_grid(target, lambda values: values["root"] > 0, log_density, root > 0, 5e-5)


CLUSTERED = np.random.default_rng(3).normal(np.repeat([-4.0, 0.5, 5.0], 40), 1)


def exchangeable_mixture():
    @jp.model
    def model(site):
        means = site("means", jp.Normal(0, 5), shape=(3,))
        z = site("z", jp.Categorical(probs=np.ones(3) / 3), shape=CLUSTERED.shape)
        site("y", jp.Normal(site.record("own", means[z]), 1))

    return jp.condition(model(), y=CLUSTERED)


def one_labelling_of_the_mixture():
    """A grid of the three means in rising order, the log density there, and a cell's volume."""
    axes = [centre + np.arange(-0.8, 0.8, 0.08) for centre in CLUSTERED.reshape(3, 40).mean(1)]
    means = np.stack(np.meshgrid(*axes), -1).reshape(-1, 3)
    rows = sum(special.logsumexp(stats.norm.logpdf(x, means), -1) - np.log(3) for x in CLUSTERED)
    return means, rows + stats.norm.logpdf(means, 0, 5).sum(-1), 0.08**3
