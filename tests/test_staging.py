"""A compiled program is reused exactly when the computation is the same."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprob as jp
from jaxprob.tracing import staging
from jaxprob.tracing.loop_vectorization import vectorize_loops
from jaxprob.tracing.staging import call_traced, stage
from tests.helpers import KEY, assert_trees_close, compilations


@pytest.mark.parametrize("size", [1, 100])
def test_data_edited_in_place_is_read_again(size):
    data = np.zeros(size, np.float32)

    def total(x):
        return jnp.sum(x + data)

    assert call_traced(total, 0.0) == 0
    data += 1
    assert call_traced(total, 0.0) == size


def test_constants_inside_nested_programs_count():
    def make(data):
        return lambda x: jax.lax.scan(
            lambda c, _: (jax.jit(lambda y: y @ data)(c), None), x, length=1
        )[0][0]

    assert [call_traced(make(k * np.eye(50)), np.ones(50)) for k in (1, 2)] == [1, 2]


def test_the_same_computation_written_again_compiles_nothing():
    def make():
        return lambda x: jax.lax.scan(lambda c, x: (jax.nn.softplus(c + x), None), 0.0, x)[0]

    call_traced(make(), np.ones(3))
    with compilations() as compiled:
        call_traced(make(), np.zeros(3))
    assert not compiled


def test_a_sampler_sees_a_variable_that_was_reassigned():
    @jp.model
    def centred(site):
        site("x", jp.Normal(centre, 1))

    for centre in 0.0, 50.0:
        assert abs(jp.nuts(centred(), KEY).draws["x"].mean() - centre) < 0.2
        assert abs(centred().sample(KEY)["x"] - centre) < 5


def test_a_mended_derivative_rule_takes_effect():
    @jp.model
    def tilted(site):
        site.factor("tilt", double(site("x", jp.Flat())))

    U = None
    for slope in 5.0, 2.0:
        double = jax.custom_jvp(lambda x: 2 * x)
        double.defjvps(lambda dx, _, x, slope=slope: slope * dx)
        U = U or jp.potential(tilted())
        assert U.log_density({"x": 1.0}) == 2
        assert jax.grad(U.log_density)({"x": 1.0})["x"] == slope
        assert jp.mcmc.init(U, {"x": 1.0}, step_size=1).gradient["x"] == slope


def test_terms_of_the_data_alone_stay_outside_a_loop():
    def density(counts, rate):
        return jp.Poisson(rate).log_prob(counts).sum()

    def climb(counts):
        slope = stage(jax.value_and_grad(density, 1), counts, 1.0).given(counts)
        return jax.lax.scan(lambda rate, _: (rate + 0.01 * slope(rate)[1], 0), 1.0, length=200)[0]

    counts = jnp.arange(50.0)
    assert jax.jit(lambda counts: climb(counts / counts.clip(1) * 3))(counts) == pytest.approx(2.94)
    (loop,) = [e for e in jax.make_jaxpr(climb)(counts).eqns if e.primitive.name == "scan"]
    logs = [e for e in loop.params["jaxpr"].eqns if e.primitive.name == "log"]
    assert [e.outvars[0].aval.shape for e in logs if e.outvars[0].aval.shape] == []
    assert logs  # that of the rate


def test_a_program_that_has_not_been_used_for_long_is_let_go():
    def add(x):
        return x + 123.0

    call_traced(add, 0.0)
    kept = weakref.ref(staging.jitted(staging._run, stage(add, 0.0).code))
    for number in range(staging._MOST_PROGRAMS):
        assert kept() is not None
        staging.jitted(max, number)
    gc.collect()
    assert kept() is None


def test_repeated_steps_give_the_same_values_side_by_side(x64):
    def f(x, table):
        rows = [table[i] @ x[i : i + 3] for i in range(12)]
        chosen = [jnp.where(row > 0, jnp.sqrt(abs(row)), i) for i, row in enumerate(rows)]
        looped = [jax.lax.fori_loop(0, 3, lambda _, v: jnp.sin(v), row) for row in rows]
        ranks = [jnp.argsort(table[i]) for i in (*range(9), 4, 0)]
        total = sum(chosen[::-1]) + sum(looped) + rows[3] + sum(map(jax.random.bits, keys))
        return total, jnp.concatenate(ranks), chosen[5], [x[0] * 2 for _ in range(9)]

    random, keys = np.random.default_rng(0), list(jax.random.split(KEY, 8))
    args = jnp.asarray(random.normal(size=14)), jnp.asarray(random.normal(size=(12, 3)))
    assert_trees_close(jax.jit(vectorize_loops(f))(*args), jax.jit(f)(*args))
    before, after = (len(jax.make_jaxpr(g)(*args).eqns) for g in (f, vectorize_loops(f)))
    assert after < before / 2
