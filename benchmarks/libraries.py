"""Each library with its defaults: (model, x, y) -> a function from a seed to (draws, gradients).

Imports are inside the functions, because they are part of the time to a first posterior.
"""

import types

import numpy as np

CHAINS, DRAWS = 4, 1000


def as_jaxprob(model, x, y):
    import jaxprob as jp

    prior = jp.model(lambda site, x: model(jp, site, x))(x)
    return jp.condition(prior, {} if y is None else {"y": y})


def jaxprob(model, x, y, **options):
    import jax

    import jaxprob as jp

    posterior = as_jaxprob(model, x, y)

    def sample(seed):
        key = jax.random.key(seed)
        run = jp.nuts(posterior, key, num_draws=DRAWS, num_chains=CHAINS, **options)
        return run.draws, int(np.sum(run.num_gradients))

    return sample


def as_numpyro(model, x, y):
    import jax
    import numpyro
    import numpyro.distributions as dist

    c = dist.constraints
    renamed = {"ordered": c.ordered_vector, "positive_ordered": c.positive_ordered_vector}
    library = types.SimpleNamespace(**vars(dist))
    library.constraints = types.SimpleNamespace(**vars(c), **renamed)
    library.Flat = lambda shape, support=c.real: dist.ImproperUniform(support, (), shape)
    x, y = jax.tree.map(jax.numpy.asarray, (x, y))

    def site(name, d, shape=()):
        return numpyro.sample(name, d.expand_by(shape), obs=y if name == "y" else None)

    site.record, site.factor = numpyro.deterministic, numpyro.factor
    return lambda: model(library, site, x)


def numpyro(model, x, y):
    import jax
    from numpyro.infer import MCMC, NUTS

    mcmc = MCMC(
        NUTS(as_numpyro(model, x, y)),
        num_warmup=1000,
        num_samples=DRAWS,
        num_chains=CHAINS,
        progress_bar=False,
    )

    def sample(seed):
        mcmc.run(jax.random.key(seed))
        return mcmc.get_samples(group_by_chain=True), None

    return sample


def flat_density(model, x, y):
    """NumPyro's version of the model as (dimension, log density, constrain) on flat vectors."""
    import jax
    from jax.flatten_util import ravel_pytree
    from numpyro.infer.util import initialize_model

    info = initialize_model(jax.random.key(0), as_numpyro(model, x, y))
    start, unravel = ravel_pytree(info.param_info.z)
    constrain = jax.jit(jax.vmap(jax.vmap(lambda z: info.postprocess_fn(unravel(z)))))
    return start.size, lambda z: -info.potential_fn(unravel(z)), constrain


def blackjax(model, x, y):
    import blackjax
    import jax

    size, log_density, constrain = flat_density(model, x, y)

    @jax.pmap
    def chain(key):
        keys = jax.random.split(key, 3)
        start = jax.random.uniform(keys[0], (size,), minval=-2, maxval=2)
        warm_up = blackjax.window_adaptation(blackjax.nuts, log_density)
        (state, tuned), history = warm_up.run(keys[1], start, 1000)
        kernel = blackjax.nuts(log_density, **tuned)

        def step(state, key):
            state, info = kernel.step(key, state)
            return state, (state.position, info.num_integration_steps)

        draws, steps = jax.lax.scan(step, state, jax.random.split(keys[2], DRAWS))[1]
        return draws, steps.sum() + history.info.num_integration_steps.sum()

    def sample(seed):
        draws, gradients = chain(jax.random.split(jax.random.key(seed), CHAINS))
        return constrain(draws), int(gradients.sum())

    return sample


LIBRARIES = {f.__name__: f for f in (jaxprob, numpyro, blackjax)}
