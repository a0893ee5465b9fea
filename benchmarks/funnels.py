"""How far into the neck of a funnel NUTS gets, in its own coordinates and in the model's."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np

import jaxprob as jp

WAYS = {
    "defaults": {},
    "adaptive": {"reparameterize": False, "adaptive_steps": True, "thin": 1},
    "plain": {"reparameterize": False, "thin": 1},
}


@jp.model
def neal(site):
    site("x", jp.Normal(0, jnp.exp(site("neck", jp.Normal(0, 3)) / 2)), shape=(9,))


@jp.model
def schools(site, sigma):
    mu, tau = site("mu", jp.Normal(0, 5)), site("tau", jp.HalfCauchy(5))
    site.record("neck", jnp.log(tau))
    site("y", jp.Normal(site("theta", jp.Normal(mu, tau), shape=(8,)), sigma))


def main():
    centred = jp.condition(
        schools([15, 10, 16, 11, 9, 11, 10, 18]), y=[28, 8, -3, 7, -1, 1, 18, 12]
    )
    for name, target, depth in ("Neal", neal(), -6), ("schools", centred, -2):
        for way, options in WAYS.items():
            for seed in 0, 1:
                run = jp.nuts(target, jax.random.key(seed), num_draws=25_000, **options)
                neck = np.asarray(run.draws["neck"])
                print(
                    f"{name:8} {way:9} mean {neck.mean():.2f}"
                    f" +- {jp.diagnostics.mcse(neck):.2f}, sd {neck.std():.2f},"
                    f" share below {depth}: {np.mean(neck < depth):.3f}"
                )


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    main()
