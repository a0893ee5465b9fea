"""Distributions under JAX's strict modes, exported, on other devices and with other libraries."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from tests.distributions.table import TABLE
from tests.helpers import KEY, assert_trees_close
from tests.strict import strictly

KINDS = [
    "Gamma",
    "Categorical-logits",
    "MultivariateNormal-covariance",
    "ZeroInflated",
    "Mixture-listed",
    "HiddenMarkov",
]


def inputs(row):
    parameters = {name: np.float32(value) for name, value in row.parameters.items()}
    return jax.device_put((parameters, np.float32(row.points(2))))


@pytest.mark.parametrize("name", KINDS)
def test_a_family_of_each_kind_under_the_strict_modes(name):
    row = TABLE[name]
    parameters, x = inputs(row)

    def total(parameters, x):
        return row.make(**parameters).log_prob(x).sum()

    def everything():
        d, slopes = row.make(**parameters), jax.jit(jax.grad(total))(parameters, x)
        return d.log_prob(x), slopes, d.sample(KEY, (3,)), d.mean(), d.support.contains(x)

    with strictly():
        found = everything()
    assert_trees_close(found, everything(), rtol=0, atol=0)


def test_the_strict_modes_under_jit_and_without_it():
    x = jnp.zeros(2)
    with strictly():
        cut = jax.jit(lambda m: jp.Truncated(jp.Normal(m, 1.0), -1.0, 1.0).log_prob(m))(x)
        certain = jp.Categorical(logits=[-np.inf, 0.0, -np.inf]).sample(KEY)
        with jax.disable_jit():
            plain = jp.Normal(x, 1.0).log_prob(x)
    assert_allclose(cut, stats.truncnorm.logpdf(0, -1, 1), rtol=1e-5)
    assert_allclose(plain, stats.norm.logpdf(0), rtol=1e-6)
    assert certain == 1


def test_the_strict_modes_still_catch_what_they_are_for():
    x = jnp.zeros(2)
    with strictly():
        with pytest.raises(FloatingPointError):
            jp.Normal(0, 1).log_prob(np.nan)
        with pytest.raises(ValueError, match="rank_promotion"):
            jp.Normal(x, 1).sample(KEY, (3,)) + x


def test_export_with_a_symbolic_batch():
    def f(loc):
        d = jp.Truncated(jp.Normal(loc, 1.0), low=loc)
        pairs = jp.MultivariateNormal(loc[:, None], scale_tril=np.eye(2))
        return d.log_prob(3.0), pairs.log_prob(jnp.zeros(2)), jp.Normal().sample(KEY, loc.shape)

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b"), jnp.float32)
    loc = np.arange(3, dtype=np.float32)
    half, pairs, draws = jax.export.export(jax.jit(f))(spec).call(loc)
    assert_allclose(half, stats.halfnorm.logpdf(3, loc), rtol=1e-5)
    assert_allclose(pairs, 2 * stats.norm.logpdf(loc), rtol=1e-5)
    assert_allclose(draws, jp.Normal().sample(KEY, (3,)), rtol=1e-5)


ON_TWO_DEVICES = """
import jax, numpy as np, jaxprob as jp
from scipy import stats

jax.config.update("jax_num_cpu_devices", 2)
mesh, rows = jax.make_mesh((2,), ("rows",)), jax.P("rows")
x = np.float32([1, 2, 3, 4])

def f(x):
    tails = [d.cdf(x) for d in (jp.Gamma(2, 1), jp.StudentT(3), jp.Poisson(3))]
    quantiles = jp.Gamma(x, 1).icdf(0.3), jp.Geometric(probs=x / 9).icdf(0.9)
    return *tails, *quantiles, jp.Truncated(jp.Normal(), low=x).log_prob(5)

sharded = jax.device_put(x, jax.NamedSharding(mesh, rows))
found = jax.jit(jax.shard_map(f, mesh=mesh, in_specs=rows, out_specs=rows))(sharded)
tails = [d.cdf(x) for d in (stats.gamma(2), stats.t(3), stats.poisson(3))]
quantiles = stats.gamma(x).ppf(0.3), stats.geom(x / 9, -1).ppf(0.9)
np.testing.assert_allclose(found, [*tails, *quantiles, stats.truncnorm.logpdf(5, x, np.inf)], 1e-5)
"""


def test_tails_and_quantiles_inside_shard_map():
    subprocess.run([sys.executable, "-c", ON_TWO_DEVICES], check=True, timeout=300)


def test_a_batch_of_matrices_is_one_call_on_a_gpu():
    def score(covariance):
        d = jp.MultivariateNormal(covariance_matrix=covariance)
        return d.log_prob(jnp.ones(16)).sum()

    traced = jax.jit(jax.value_and_grad(score)).trace(jax.ShapeDtypeStruct((4096, 16, 16), "f"))
    on_gpu, on_cpu = (traced.lower(lowering_platforms=(p,)).as_text() for p in ("cuda", "cpu"))
    assert "stablehlo.while" not in on_gpu and "stablehlo.while" in on_cpu


class Param:
    """Has the shape of Flax's: `__jax_array__`, and attributes forwarded to its value."""

    def __init__(self, value):
        self.value = value

    def __jax_array__(self):
        return self.value

    def __getattr__(self, name):
        return getattr(self.value, name)


def test_a_wrapped_array_serves_wherever_an_array_does():
    def f(v, key):
        d = jp.Transformed(jp.Normal(Param(v), 1.0), jp.bijectors.Affine(Param(v)))
        return d.log_prob(Param(v + 1)), d.sample(Param(key)) - d.sample(key)

    (value, gap), slope = jax.jit(jax.value_and_grad(f, has_aux=True))(0.0, KEY)
    assert_allclose([value, gap, slope], [stats.norm.logpdf(1), 0, 1], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "boolean"])
def test_the_values_of_a_nullable_pandas_column(dtype):
    column = pd.Series([1, None, 0], dtype=dtype).values
    assert_allclose(jp.missing(column).values, [1, np.nan, 0])
    assert_allclose(jp.Bernoulli(probs=0.25).log_prob(column[::2]), np.log([0.25, 0.75]), 1e-6)


UNDER_A_SET_MESH = """
import jax, numpy as np, jaxprob as jp

jax.config.update("jax_num_cpu_devices", 2)
keys, rows = jax.random.split(jax.random.key(0)), jax.P("rows")

def f(keys):
    families = [jp.Uniform(0, 4), jp.Poisson(40), jp.Truncated(jp.Poisson(2), low=1)]
    families += [jp.BetaBinomial(2, 3, 50), jp.Multinomial(90, probs=[0.3, 0.7])]
    families += [jp.ICAR(0.5, [(0, 1), (1, 2)], 3)]
    return [d.log_prob(jax.vmap(d.sample)(keys)) for d in families]

expected = jax.jit(f)(keys)
with jax.set_mesh(jax.make_mesh((2,), ("rows",))):
    found = jax.jit(jax.shard_map(f, in_specs=rows, out_specs=rows))(jax.device_put(keys, rows))
np.testing.assert_allclose(np.array(found), np.array(expected), rtol=1e-4)
"""


def test_a_key_for_each_row_inside_shard_map_under_set_mesh():
    subprocess.run([sys.executable, "-c", UNDER_A_SET_MESH], check=True, timeout=300)


def test_a_potential_is_exported_with_a_symbolic_batch():
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b"), jnp.float32)
    exported = jax.export.export(jax.jit(jp.potential(jp.Gamma(3, 2))))(batch)
    z = np.float32([-1, 0, 1])
    assert_allclose(exported.call(z), -stats.gamma.logpdf(np.exp(z), 3, 0, 0.5) - z, rtol=1e-5)
