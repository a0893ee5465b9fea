import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.ndimage import map_coordinates

import jaxprob as jp
from tests.helpers import KEY, compilations
from tests.models.fits import checked
from tests.rough import wards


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


def check(pick, group, **observations):
    """As every way in does, with no draw to compile."""
    posterior = jp.condition(picking(pick, group), **observations)
    return jax.eval_shape(jp.potential(posterior).init, KEY)["effect"].shape


CODES = np.array([0, 1, 2, -1])
SUSPECT = {
    "missing code": (PICKS["plain"], CODES, "-1 at index 3"),
    "only an unknown label": (PICKS["plain"], [-1], "is -1"),
    "one too few": (lambda site, x, i: x[i - 1], [0, 1, 2], "-1 at index 0"),
    "taken": (lambda site, x, i: jnp.take(x, i), CODES, "-1 at index 3"),
    "in a scan": (in_a_scan, CODES, "-1 at index 3"),
    "added": (lambda site, x, i: x.at[i].add(1), CODES, "-1 at index 3"),
    "closed over": (lambda site, x, _: x[CODES], None, "-1 at index 3"),
    "one-hot from 1": (lambda site, x, i: jax.nn.one_hot(i, 3) @ x, [1, 2, 3, 3], "only 3 groups"),
    "one-hot of -1": (lambda site, x, i: jax.nn.one_hot(i, 3) @ x, CODES, "no group"),
    "compared": (lambda site, x, i: (i[:, None] == np.arange(3)) @ x, [1, 2, 3], "only 3 groups"),
    "summed": (lambda site, x, i: jax.ops.segment_sum(x, i, 3), [1, 2, 3], "only 3 groups"),
}


GAP_AS_INT = lambda site, x, i: x[i.astype(int)], [0, 1, 2, np.nan]


def test_a_gap_is_no_integer():
    with pytest.raises(ValueError, match="gap from 'group'"):
        check(*GAP_AS_INT)


@pytest.mark.parametrize("name", SUSPECT)
def test_codes_that_are_probably_wrong_are_named(name):
    pick, group, message = SUSPECT[name]
    with pytest.warns(UserWarning, match=message):
        check(pick, group)


CORRECT = {
    "interpolated": (lambda site, x, i: map_coordinates(x, [i], 1), [0.0, 1.3, 2.0]),
    "one clipped": (lambda site, x, i: x.at[3 * i[-1]].get(mode="clip"), [4]),
    "all clipped": (lambda site, x, i: jax.vmap(lambda j: x.at[j].get(mode="clip"))(i), [4, 0]),
    "masked": (lambda site, x, i: jnp.where(i < 3, jnp.exp(x[i]), 0), [0, 3]),
    "masked gap": (lambda site, x, i: jnp.where(i >= 0, x[i], 0), CODES),
    "times a mask": (lambda site, x, i: x[i] * (i >= 0), CODES),
    "masked rows": (lambda site, x, i: jnp.where(i[:, None] < 3, jnp.outer(x, x)[i], 0), [0, 3]),
    "masked lag": (lambda site, x, i: jnp.where(i > 0, x[i - 1], 0), [0, 1, 2]),
    "masked NaN": (lambda site, x, i: jnp.where(jnp.isnan(i), 0, x[i.astype(int)]), [1, np.nan]),
    "on a circle": (lambda site, x, i: x[(i - 1) % 3] + x[np.arange(3) - 1], [0, 1, 2]),
    "first as reference": (lambda site, x, i: jax.nn.one_hot(i - 1, 3) @ x, [0, 1, 2, 3]),
    "last as reference": (lambda site, x, i: jax.nn.one_hot(i, 3) @ x, [0, 1, 2, 3]),
    "shift": (lambda site, x, _: jnp.eye(3, k=1) @ x, None),
    "by an unknown": (
        lambda site, x, i: x[(5 * jax.nn.sigmoid(x[0]) + i).astype(int) // 3 - 7],
        21,
    ),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", CORRECT)
def test_correct_indexing_passes_in_silence(name):
    assert check(*CORRECT[name]) == (3,)


def test_a_code_may_be_wrong_only_in_a_row_that_is_left_out():
    gap_as_int = GAP_AS_INT
    for pick, group in (PICKS["plain"], CODES), (PICKS["plain"], [0, 1, 2, 99]), gap_as_int:
        with warnings.catch_warnings(action="error", category=UserWarning):
            check(pick, group, y=jp.missing([0, 0, 0, None]))
            with pytest.raises((ValueError, UserWarning), match="'group'"):
                check(pick, group, y=jp.missing([None, 0, 0, 0]))


def test_a_mask_on_other_rows_excuses_nothing():
    with pytest.raises(ValueError, match="it is 3"):
        check(lambda site, x, i: jnp.where(i > 0, x[i], 0), [0, 3])


def test_groups_numbered_from_one_are_refused():
    """JAX clamps the index, which would silently merge the last two wards."""
    with pytest.raises((ValueError, IndexError), match=r"(?i)index"):
        jp.nuts(jp.condition(wards(np.array([1, 2, 3]), 3), stay=[0.5, 1.0, 1.5]), KEY)


@pytest.mark.parametrize("total", [lambda rows: rows.sum(-1), lambda rows: rows @ jnp.ones(2)])
def test_a_padded_index_may_be_summed_over_before_it_is_discarded(total):
    @jp.model
    def ratings(site, item, count):
        vectors = site("vectors", jp.Normal(0, 1), shape=(3, 2))
        site("y", jp.Normal(jnp.where(item < count, total(vectors[item]), 0), 1))

    assert checked(ratings(np.arange(4), 3)).event_shape["y"] == (4,)
    with pytest.raises(ValueError, match="from 'item' is out of range"):
        checked(ratings(np.arange(4), 4))


@pytest.mark.parametrize("shape", [(), (4,)])
def test_every_outcome_of_a_discrete_unknown_must_be_in_range(shape):
    @jp.model
    def ported(site, pick):
        z = site("z", jp.DiscreteUniform(1, 3), shape=shape)
        site("y", jp.Normal(site("level", jp.Normal()) + pick(jnp.array([0.0, 5, 10]), z), 1))

    for pick in lambda x, z: x[z - 1], lambda x, z: jnp.where(z < 3, x[z], 0):
        checked(jp.condition(ported(pick), y=np.ones(shape)))
    with pytest.raises(ValueError, match="from 'z' is out of range for an axis of size 3"):
        checked(jp.condition(ported(lambda x, z: x[z]), y=np.ones(shape)))
