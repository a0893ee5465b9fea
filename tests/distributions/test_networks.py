"""Families and sites that hold the networks of Equinox and Flax."""

import pickle
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import jaxprob as jp
from tests.helpers import KEY, compilations, import_nnx

NETWORKS = {
    "equinox": lambda seed: eqx.nn.MLP(2, 1, 3, 1, jnp.tanh, key=jax.random.key(seed)),
    "nnx": lambda seed: (nnx := import_nnx()).Linear(2, 1, rngs=nnx.Rngs(seed)),
    "partial": lambda seed: jax.tree_util.Partial(
        _weigh, {"w": np.full(2, seed + 1.0), "order": np.array([1, 0]), "gain": 0.5}
    ),
}
X = np.float32([0.3, -1.0])


def _weigh(params, x):
    return params["gain"] * (params["w"] @ x[params["order"]])[None]


class Energy(jp.Distribution):
    network: Any
    event_shape = (2,)

    def log_prob(self, x):
        return self.network(x)[0]


@pytest.mark.parametrize("make", NETWORKS.values(), ids=NETWORKS)
def test_a_familys_float_arrays_are_its_leaves_and_the_rest_is_static(make):
    network, other = make(0), Energy(make(1))
    d, step = Energy(network), jax.jit(jax.grad(lambda d: d.log_prob(X)))
    assert type(d.network) is type(network) and "Energy(network=<" in repr(d)
    assert_allclose(d.log_prob(X), network(X)[0], rtol=1e-6)
    assert all(leaf.dtype == np.float32 for leaf in jax.tree.leaves(step(d)))
    assert len(jax.tree.leaves(d)) == len(jp.to_unconstrained(d)) > 0
    with compilations() as compiled:
        step(other)
    assert compiled == []


def test_a_mutable_network_cannot_change_the_family_that_holds_it():
    network = NETWORKS["nnx"](0)
    d = Energy(network)
    network.bias[...] += 1
    d.network.bias[...] += 1
    assert d.network.bias[0] == 0


def test_a_held_network_has_paths_and_pickles():
    d = pickle.loads(pickle.dumps(Energy(NETWORKS["partial"](0)).replace()))
    assert_allclose(d.log_prob(X), -0.35, rtol=1e-6)
    free = jp.to_unconstrained(Energy(NETWORKS["equinox"](0)), fixed="network.layers.0")
    assert set(free) == {"network.layers.1.weight", "network.layers.1.bias"}
    with pytest.raises(TypeError, match=r"network\.a must be an array, a pytree or a hashable"):
        Energy({"a": set()})


def prior_for(leaf):
    return jp.Normal(jnp.zeros_like(leaf), 2) if eqx.is_inexact_array(leaf) else leaf


@jp.model
def regression(site, network, x):
    network = site("weights", jax.tree.map(prior_for, network))
    site("y", jp.Normal(network(x)[0], 1))


@pytest.mark.parametrize("library", ["equinox", "nnx"])
def test_a_prior_over_a_network_is_one_site_whose_value_is_a_network(library):
    network = NETWORKS[library](0)
    prior = jax.tree.map(prior_for, network)
    drawn = jp.sample(prior, KEY)
    values = {
        f"weights.{jax.tree_util.keystr(path, simple=True, separator='.')}": leaf
        for path, leaf in jax.tree.leaves_with_path(drawn)
        if eqx.is_array(leaf)
    }
    right = sum(stats.norm.logpdf(x, 0, 2).sum() for x in values.values())
    assert_allclose(jp.log_prob(prior, drawn), right, rtol=1e-5)
    found = jp.condition(regression(network, X), y=0.5).log_prob(values)
    assert_allclose(found, right + stats.norm.logpdf(0.5, drawn(X)[0]), rtol=1e-5)


def test_a_joint_as_a_site_gives_each_part_its_whole_batch():
    @jp.model
    def both(site):
        pair = site("p", jp.Joint({"a": jp.Normal([0, 1]), "b": jp.Poisson(2)}), shape=3)
        site.record("sum", pair["a"] + pair["b"])

    x = both().sample(KEY)
    assert both().event_shape == {"p.a": (3, 2), "p.b": (3, 2)}
    assert_array_equal(x["sum"], x["p.a"] + x["p.b"])


@pytest.mark.parametrize("loc, scale", [(0, 1), (0.3, 1e-3), (-2, 0.5), (25, 2), (1, 30), (0, 1e3)])
def test_the_entropy_of_a_squashed_normal(loc, scale):
    def exact(loc, scale):
        def lost(z):
            size = abs(loc + scale * z)
            return stats.norm.pdf(z) * 2 * (np.log(2) - size - np.log1p(np.exp(-2 * size)))

        cuts = np.clip((np.array([-20, 0, 20]) - loc) / scale, -10, 10)
        return stats.norm(loc, scale).entropy() + integrate.quad(lost, -10, 10, points=cuts)[0]

    def entropy(loc, scale):
        return jp.Transformed(jp.Normal(loc, scale), jp.bijectors.Tanh()).entropy()

    value, slopes = jax.value_and_grad(entropy, (0, 1))(float(loc), float(scale))
    step = 1e-3 * scale
    by_loc = (exact(loc + step, scale) - exact(loc - step, scale)) / (2 * step)
    by_scale = (exact(loc, scale + step) - exact(loc, scale - step)) / (2 * step)
    np.testing.assert_allclose([value, *slopes], [exact(loc, scale), by_loc, by_scale], 1e-4, 1e-4)

    onto_a_box = jp.bijectors.Chain(
        [jp.bijectors.Tanh(), jp.bijectors.Affine(1, jnp.array([2, 3]))]
    )
    policy = jp.Transformed(jp.Independent(jp.Normal([loc, loc], scale), 1), onto_a_box)
    np.testing.assert_allclose(policy.entropy(), 2 * exact(loc, scale) + np.log(6), 1e-4, 1e-4)
