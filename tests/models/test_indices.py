import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprob as jp
from tests.helpers import KEY, compilations


@jp.model
def picking(site, pick, group):
    site("y", jp.Normal(pick(site, site("effect", jp.Normal(), shape=(3,)), group), 1))


def in_a_scan(site, x, i):
    return site.scan(lambda site, _, j: (None, x[j]), None, i)[1]


def in_two_scans(site, x, i):
    def inner(_, t):
        return None, jax.lax.scan(lambda _, s: (None, x[i[s] + 0 * t]), None, jnp.arange(3))[1]

    return jax.lax.scan(inner, None, jnp.arange(2))[1]


PICKS = {
    "plain": lambda site, x, i: x[i],
    "through floats": lambda site, x, i: x[(i * 1.0).astype(int)],
    "second axis": lambda site, x, i: jnp.stack([x] * 9)[jnp.arange(3), i],
    "one element": lambda site, x, i: x[i[-1]],
    "jitted": lambda site, x, i: jax.jit(lambda x, i: x[i])(x, i),
    "mapped": lambda site, x, i: jax.vmap(lambda j: x[j])(i),
    "looked up": lambda site, x, i: x[jnp.arange(5)[i]],
    "in a scan": in_a_scan,
    "in two scans": in_two_scans,
}


@pytest.mark.parametrize("name", PICKS)
def test_groups_numbered_from_one_are_refused_however_they_are_used(name):
    assert np.isfinite(picking(PICKS[name], [0, 1, 2]).sample(KEY)["y"]).all()
    with pytest.raises(ValueError, match=r"'group'.*size 3.*test_indices.py:\d+: it is 3"):
        jp.potential(picking(PICKS[name], [1, 2, 3])).init(KEY)


@pytest.mark.parametrize(
    "call",
    [
        jp.nuts,
        jp.optimize,
        jp.vi,
        lambda model, key: jp.nuts(jp.potential(model), key),
        lambda model, key: jp.predict(model, key, {"effect": np.zeros((2, 3))}),
        lambda model, _: jp.log_likelihood(model, {"effect": np.zeros((2, 3))}),
    ],
)
def test_each_way_in_checks_and_compiles_nothing_for_it(call):
    posterior = jp.condition(picking(PICKS["plain"], [0, -4]), y=[0.0, 1.0])
    with compilations() as compiled, pytest.raises(ValueError, match="it is -4 at index 1"):
        call(posterior, KEY)
    assert not compiled


def test_what_is_meant_or_cannot_be_known_passes():
    def draw(pick, group):
        return picking(pick, group).sample(KEY)["y"]

    assert np.array_equal(draw(PICKS["plain"], [-1, -3]), draw(PICKS["plain"], [2, 0]))
    clipped = draw(lambda site, x, i: x.at[i].get(mode="clip"), [7])
    assert np.allclose(clipped, jax.jit(lambda i: draw(PICKS["plain"], i))(jnp.array([2])))
    grid = jnp.arange(3.0)
    assert np.isfinite(draw(lambda site, x, i: jnp.interp(i, grid, x), [-5.0, 9.0])).all()
