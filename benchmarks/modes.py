"""The share of one mode, from the default `jp.nuts` and from BlackJAX's adaptive tempered SMC.

Each library and problem has a process of its own, in float32. The seconds are those of the first
run, with compiling. The error is the root mean square over the keys.
"""

import argparse
import json
import pathlib
import runpy
import subprocess
import sys
import time

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

import jaxprob as jp

PROBLEMS = runpy.run_path(str(pathlib.Path(__file__).parents[1] / "tests/sampling/multimodal.py"))
# On unconstrained space, in the order of the sites' names.
PRIORS = {
    "two_clusters": ([0.0], 100),
    "unknown_sign": ([1.0], 1.5),
    "two_rates": ([-0.3, -0.7], 1),
}
PARTICLES, MOVES, STEPS = 4000, 10, 10  # as many particles as jaxprob has draws


def with_jaxprob(posterior, _):
    return lambda key: jp.nuts(posterior, key).draws


def with_blackjax(posterior, prior):
    """HMC moves, whose metric follows the particles and whose step size their acceptance rate."""
    import blackjax
    from blackjax.smc import extend_params, resampling

    energy = jp.potential(posterior)
    shapes = jax.eval_shape(energy.init, jax.random.key(0))
    unravel = ravel_pytree(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))[1]
    prior = jp.Independent(jp.Normal(*prior), 1)

    def temper(carry):
        state, step_size, key = carry
        key, own = jax.random.split(key)
        tuning = {"step_size": step_size, "inverse_mass_matrix": state.particles.var(0)}
        smc = blackjax.adaptive_tempered_smc(
            prior.log_prob,
            lambda x: energy.log_density(unravel(x)) - prior.log_prob(x),
            lambda *args, **options: blackjax.hmc.build_kernel()(
                *args, **options, num_integration_steps=STEPS
            ),
            blackjax.hmc.init,
            extend_params(tuning),
            resampling.systematic,
            target_ess=0.7,
            num_mcmc_steps=MOVES,
        )
        state, info = smc.step(own, state)
        return (
            state,
            step_size * jax.numpy.exp(3 * (info.update_info.acceptance_rate.mean() - 0.8)),
            key,
        )

    @jax.jit
    def sample(key):
        first, rest, last = jax.random.split(key, 3)
        particles = prior.sample(first, (PARTICLES,))
        start = blackjax.adaptive_tempered_smc.init(particles), 0.1, rest
        state = jax.lax.while_loop(lambda now: now[0].tempering_param < 1, temper, start)[0]
        chosen = state.particles[resampling.systematic(last, state.weights, PARTICLES)]
        return jax.vmap(lambda x: energy.constrain(unravel(x)))(chosen)

    return sample


LIBRARIES = {"jaxprob": with_jaxprob, "blackjax": with_blackjax}


def measure(library, name, num_keys):
    problem, shares, seconds = PROBLEMS[name](), [], []
    began = time.perf_counter()
    sample = LIBRARIES[library](problem.target, PRIORS[name])
    for seed in range(num_keys):
        shares.append(np.mean(np.asarray(problem.is_counted(sample(jax.random.key(seed))))))
        seconds.append(-began + (began := time.perf_counter()))
    error = np.sqrt(np.mean((np.array(shares) - problem.share) ** 2))
    return {"cold": seconds[0], "warm": min(seconds[1:]), "error": error}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=10)
    parser.add_argument("--only", nargs=2, metavar=("LIBRARY", "PROBLEM"))
    options = parser.parse_args()
    if options.only:
        return print(json.dumps(measure(*options.only, options.keys)))
    for name in PRIORS:
        command = [sys.executable, __file__, "--keys", str(options.keys), "--only"]
        found = {x: json.loads(subprocess.check_output([*command, x, name])) for x in LIBRARIES}
        for library, row in found.items():
            print(f"{name:13}{library:9}", *(f"{key} {value:.4f}" for key, value in row.items()))
        print(
            f"{'':13}time ratio {found['jaxprob']['cold'] / found['blackjax']['cold']:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
