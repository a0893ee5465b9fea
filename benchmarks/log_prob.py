"""Compiled `log_prob` with its gradient for the parameters, beside NumPyro's.

Each family scores a million numbers. One parameter has a value for each, as in a regression, and
the others are shared. NumPyro runs without its checks, and with them, as it does by default. Pass
--x64 for float64.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions
from timing import best_times

import jaxprob as jp

SIZE = 1_000_000
LOC_SCALE = {"loc": 0.5, "scale": 1.5}
SHAPES = {"concentration1": 2.5, "concentration0": 4.0}
# The first parameter is the one that varies.
FAMILIES = {
    "Normal": LOC_SCALE,
    "LogNormal": LOC_SCALE,
    "Cauchy": LOC_SCALE,
    "Laplace": LOC_SCALE,
    "AsymmetricLaplace": LOC_SCALE | {"asymmetry": 0.7},
    "Logistic": LOC_SCALE,
    "Gumbel": LOC_SCALE,
    "StudentT": LOC_SCALE | {"df": 5.0},
    "HalfNormal": {"scale": 1.5},
    "HalfCauchy": {"scale": 1.5},
    "Exponential": {"rate": 1.5},
    "Gamma": {"rate": 1.5, "concentration": 2.5},
    "InverseGamma": {"rate": 1.5, "concentration": 2.5},
    "Chi2": {"df": 4.0},
    "Weibull": {"scale": 1.5, "concentration": 2.5},
    "Gompertz": {"rate": 1.5, "concentration": 2.5},
    "Pareto": {"alpha": 2.5, "scale": 1.5},
    "Beta": SHAPES,
    "BetaProportion": {"mean": 0.4, "concentration": 6.0},
    "Kumaraswamy": SHAPES,
    "Uniform": {"low": 0.5, "high": 3.0},
    "LogUniform": {"low": 0.5, "high": 3.0},
    "VonMises": {"loc": 0.5, "concentration": 2.5},
    "Bernoulli": {"logits": 0.5},
    "Binomial": {"logits": 0.5, "total_count": 20},
    "BetaBinomial": SHAPES | {"total_count": 20},
    "Geometric": {"probs": 0.3},
    "Poisson": {"rate": 8.0},
    "NegativeBinomial2": {"mean": 8.0, "concentration": 2.5},
    "OrderedLogistic": {"predictor": 0.5, "cutpoints": [-1.0, 0.0, 2.0]},
    "Categorical": {"logits": [0.1, 0.5, 1.0, 2.0]},
    "Multinomial": {"logits": [0.1, 0.5, 1.0, 2.0], "total_count": 20},
    "Dirichlet": {"concentration": [1.5, 2.0, 3.0, 4.0]},
    "MultivariateNormal": {"loc": [0.1, 0.5, 1.0, 2.0], "scale_tril": np.tri(4).tolist()},
}


def compare(name, given):
    fixed = {k: v for k, v in given.items() if isinstance(v, int)}
    params = {k: jnp.asarray(v) for k, v in given.items() if k not in fixed}
    first, value = next(iter(params.items()))
    jitter = np.random.default_rng(0).uniform(0.8, 1.2, (SIZE // value.size, *value.shape))
    params[first] = jnp.asarray(value * jitter)
    x = getattr(jp, name)(**params, **fixed).sample(jax.random.key(0))

    def program(family, **options):
        def total(params, x):
            return family(**params, **fixed, **options).log_prob(x).sum()

        compiled = jax.jit(jax.value_and_grad(total))
        return lambda: compiled(params, x)

    ours = program(getattr(jp, name))
    family = getattr(numpyro.distributions, name)
    bare, checked = (program(family, validate_args=checks) for checks in (False, True))
    np.testing.assert_allclose(ours()[0], bare()[0], rtol=1e-3)
    return best_times(ours, bare, checked, rounds=4, seconds=0.03)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", "--x64" in sys.argv)
    names = [name for name in sys.argv if name in FAMILIES] or FAMILIES
    print(f"JAX {jax.__version__}, NumPyro {numpyro.__version__}, {jnp.result_type(float)}")
    print(f"{'':20} {'jaxprob, ms':>12} {'over NumPyro':>13} {'with checks':>12}")
    ratios = []
    for name in names:
        ours, *theirs = compare(name, FAMILIES[name])
        bare, checked = ours / np.array(theirs)
        ratios.append((bare, checked))
        print(f"{name:20} {1e3 * ours:12.2f} {bare:13.2f} {checked:12.2f}", flush=True)
    print(f"Geometric means of the ratios: {np.exp(np.log(ratios).mean(0)).round(2)}")
