import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, assert_follows, assert_moments, assert_trees_close

INPUTS = [0.5, -1.0, 2.0]


def step(site, level, push):
    noise = site("noise", jp.Gamma(2, 1), shape=(2,))
    level = site("level", jp.Uniform(level - 1, level + noise.sum()))
    site.scope("log").record("pushed", level + push)
    site.factor("pull", -(level**2))
    return level, site("y", jp.Normal(level + push, 1))


@jp.model
def scanned(site):
    end, ys = site.scan(step, site("start", jp.Normal(0, 1)), INPUTS)
    site("last", jp.Normal(end + ys.sum(), 1))


@jp.model
def unrolled(site):
    end, total = site("start", jp.Normal(0, 1)), 0
    for t, push in enumerate(INPUTS):
        end, y = step(site.scope(str(t)), end, push)
        total += y.sum()
    site("last", jp.Normal(end + total, 1))


def by_step(values):
    stacked = {k: v for k, v in values.items() if np.ndim(v)}
    split = {f"{t}.{k}": v[t] for k, v in stacked.items() for t in range(3)}
    return split | {k: v for k, v in values.items() if k not in stacked}


def test_it_equals_the_unrolled_loop(x64):
    y = np.array([[1.0, 2], [0, 1], [3, 2]])  # two repeats in each step
    U = jp.potential(jp.condition(scanned(), y=y))
    V = jp.potential(jp.condition(unrolled(), by_step({"y": y})))
    z = U.init(KEY)
    assert z["noise"].shape == (3, 2)
    assert_allclose(U(z), V(by_step(z)))
    assert_trees_close(by_step(jax.grad(U)(z)), jax.grad(V)(by_step(z)))
    values = U.constrain(z)
    assert_trees_close(by_step(values), V.constrain(by_step(z)))
    assert_trees_close(U.unconstrain(values), z)
    assert_allclose(U.model.log_prob(values), V.model.log_prob(by_step(values)))
    assert U.model.log_prob(values | {"noise": -values["noise"]}) == -np.inf
    assert jp.predict(U.model, KEY, values)["y"].shape == (3, 2)
    expected = stats.norm.logpdf(y, values["log.pushed"][:, None])
    assert_allclose(jp.log_likelihood(U.model, values)["y"], expected)


@jp.model
def walk(site, length):
    site.scan(lambda site, x, _: (site("x", jp.Normal(x, 1)), None), 0.0, None, length)


def test_each_step_of_nested_scans_has_its_own_noise():
    @jp.model
    def walks(site):
        site.scan(lambda site, _, __: (None, walk.function(site, 50)), None, length=40)

    x = np.asarray(walks().sample(KEY)["x"])
    strides = np.diff(x, prepend=0).ravel()
    assert x.shape == (40, 50) and len(np.unique(strides)) > 1990
    assert_follows(strides, stats.norm.cdf)


def test_gaps_inside_a_scan_are_imputed():
    run = jp.nuts(jp.condition(walk(5), x=jp.impute([1, None, 3, 2, None])), KEY)
    assert_moments(run.draws["x.imputed"], np.array([2, 2]), np.array([0.5, 1]))


def test_gaps_inside_a_scan_are_left_out():
    @jp.model
    def decay(site, x):
        def step(site, level, x):
            site("y", jp.Normal(level * x, 1))
            return level / 2, None

        site.scan(step, site("start", jp.Normal(0, 1)), x)

    posterior = jp.condition(decay([1, np.nan, 4]), y=jp.missing([2, None, 3]))
    assert jax.grad(posterior.log_prob)({"start": 1.0})["start"] == -1 + 1 + 2


def test_the_program_does_not_grow_with_the_length():
    def size(length):
        U = jp.potential(walk(length))
        return len(str(jax.make_jaxpr(jax.grad(U))({"x": jnp.zeros(length)})).splitlines())

    assert size(10_000) < 1.2 * size(10)


def misuse(body, xs=None, length=3):
    return jp.model(lambda site: site.scan(lambda inner, c, _: body(site, inner), 0, xs, length))()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: jp.condition(walk(3), x=[1, 2]), r"'x'.*3 steps.*\(2,\)"),
        (lambda: jp.condition(scanned(), noise=-np.ones((3, 2))), "'noise' must be"),
        (lambda: misuse(lambda outer, _: outer("x", jp.Normal(0, 1))), "'x'.*Use site.scan"),
        (lambda: misuse(lambda _, site: site("x", jp.Normal(0, 1))), r"return \(carry, y\)"),
        (lambda: misuse(None, np.zeros(4)), r"length is 3.*\(4,\)"),
        (lambda: misuse(None, None, None), "needs length="),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call().sample(KEY)


def test_a_name_inside_a_scan_is_taken_outside_it():
    @jp.model
    def twice(site):
        site("x", jp.Normal(0, 1))
        walk.function(site, 3)

    with pytest.raises(ValueError, match="'x' is used twice"):
        twice().sample(KEY)
