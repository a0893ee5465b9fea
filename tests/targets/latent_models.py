"""Models with a few hundred latent Gaussian effects, one of each kind that the sampler knows."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxprob as jp

N, SIDE = 324, 18
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(N, 2))
PATH = np.cumsum(RANDOM.normal(0, 0.1, N))
MEASURED, COUNTS = PATH + RANDOM.normal(0, 0.3, N), RANDOM.poisson(np.exp(2 + PATH))
GROUP = RANDOM.integers(20, size=N)


def lattice(side):
    grid = np.arange(side**2).reshape(side, side)
    return np.concatenate([np.c_[x[:-1].ravel(), x[1:].ravel()] for x in (grid, grid.T)])


# Each gives the N predictors, from a scale.
def walk(site, tau):
    return site("start", jp.Normal(0, 2)) + site("walk", jp.GaussianRandomWalk(tau, N))


def autoregression(site, tau):
    mu, phi = site("mu", jp.Normal(0, 2)), site("phi", jp.Normal(0.5, 0.2))

    def step(site, last, _):
        return (site("h", jp.Normal(mu + jnp.tanh(phi) * (last - mu), tau)),) * 2

    return site.scan(step, site("start", jp.Normal(mu, 1)), None, N)[1]


def seasons(site, tau):
    def step(site, last, _):
        season = site("season", jp.Normal(-last.sum(), tau))
        return jnp.append(last[1:], season), season

    return site.scan(step, site("first", jp.Normal(), shape=3), None, N)[1]


def vector_states(site, tau):
    factor, moves = tau * site("corr", jp.LKJCholesky(2, 2.0)), np.array([[1, 1], [0, 0.9]])

    def step(site, last, _):
        state = site("state", jp.MultivariateNormal(moves @ last, scale_tril=factor))
        return state, state[0]

    return site.scan(step, jnp.zeros(2), None, N)[1]


def summed_noise(site, tau):
    return jnp.cumsum(site("drift", jp.Normal(0, 0.1)) + tau * site("z", jp.Normal(), shape=N))


def twice_summed_noise(site, tau):
    return tau * jnp.cumsum(jnp.cumsum(site("z", jp.Normal(), shape=N))) / 10


def recursion_on_noise(site, tau):
    phi, z = site("phi", jp.Uniform(-1, 1)), site("z", jp.Normal(), shape=N)
    start = site("start", jp.Normal())
    return jax.lax.scan(lambda last, e: (phi * last + tau * e,) * 2, start, z)[1]


def drifting_slopes(site, tau):
    walks = site("walks", jp.GaussianRandomWalk(tau * jnp.array([1.0, 0.5]), N))
    return (X * (site("start", jp.Normal(0, 2), shape=2) + walks.T)).sum(1)


def map_with_noise(site, tau):
    edges = lattice(SIDE)
    edges = edges[(edges > 0).all(1) & ((edges < 90).sum(1) != 1)]  # an island, and two parts
    field = site("field", jp.ICAR(tau, edges, N))
    return site("mu", jp.Normal(0, 2)) + field + site("noise", jp.Normal(0, tau / 2), shape=N)


def proper_map(site, tau):
    mu, correlation = site("mu", jp.Normal(0, 2)), site("correlation", jp.Uniform(0, 1))
    return site("field", jp.CAR(mu, correlation, tau**-2, lattice(SIDE), N))


def groups_by_hand(site, tau):
    group = site("group", jp.ZeroSumNormal(1.0, (20,)))
    rows = tau * site("z", jp.Normal(), shape=N)
    return X @ site("beta", jp.Normal(), shape=2) + (tau * group)[GROUP] + rows


PREDICTORS = (
    *(walk, autoregression, seasons, vector_states, summed_noise, twice_summed_noise),
    *(recursion_on_noise, drifting_slopes, map_with_noise, proper_map, groups_by_hand),
)


def measured(predictor, y=MEASURED):
    @jp.model
    def model(site):
        mean = predictor(site, site("tau", jp.HalfNormal(0.5)))
        site("y", jp.Normal(mean, jnp.exp(site("log_sigma", jp.Normal(-1, 1)))))

    return jp.condition(model(), y=y)


def counted(predictor, y=COUNTS):
    @jp.model
    def model(site):
        site("y", jp.Poisson(log_rate=predictor(site, site("tau", jp.HalfNormal(0.5)))))

    return jp.condition(model(), y=y)


def overdispersed(predictor):
    @jp.model
    def model(site):
        mean = jnp.exp(predictor(site, site("tau", jp.HalfNormal(0.5))))
        site("y", jp.NegativeBinomial2(mean, site("kappa", jp.LogNormal(2, 1))))

    return jp.condition(model(), y=COUNTS)
