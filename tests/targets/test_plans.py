"""A repeated run is not analysed again, and what is looked up is never stale."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxprob as jp
from jaxprob.core.packed import Packed
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.prepare import Passes
from jaxprob.targets.staged import StagedTarget
from tests.helpers import KEY, quietly

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(2, 1200))
GROUP = RANDOM.integers(6, size=1200)


def slope_at_one(model):
    """Of the log density, through the program that a sampler would run."""
    staged = StagedTarget.of(Analysis.of(model), Passes())
    return float(staged.gradient.given()(jnp.ones(1))[1][0])


def test_a_changed_global_is_seen():
    settings = {"loc": 2.0}
    model = jp.model(lambda site: site("x", jp.Normal(settings["loc"], 1)))
    assert slope_at_one(model()) == 1
    settings["loc"] = 5.0
    assert slope_at_one(model()) == 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 100])
def test_an_array_edited_in_place_is_seen(size, dtype):
    weights = np.ones(size, dtype)
    model = jp.model(lambda site: site.factor("f", weights * site("x", jp.Flat(()))))
    assert slope_at_one(model()) == size
    weights[0] = 3
    assert slope_at_one(model()) == size + 2
    edited, weights = weights, np.ones(size, dtype)  # the first numbers, in another array
    assert slope_at_one(model()) == size and edited[0] == 3


USES = {
    "product": lambda x, weights: x * weights,
    "jit": lambda x, weights: jax.jit(lambda x: x * weights)(x),
    "scan": lambda x, weights: jax.lax.scan(lambda c, _: (c, c * weights), x, length=1)[1],
}


@pytest.mark.parametrize(
    ("use", "dtype", "shape"),
    [*((use, float, (50,)) for use in USES), ("product", int, (50,)), ("product", float, ())],
)
def test_an_edit_is_seen_while_jax_keeps_its_32_bit_copy(use, dtype, shape):
    weights = np.ones(shape, dtype)
    kept = jax.make_jaxpr(lambda x: x * weights)(1.0)  # as JAX's own caches do after a fit

    @jp.model
    def tilted(site):
        site.factor("tilt", USES[use](site("x", jp.Normal(0, 1)), weights).mean())

    for mode in 1, 3:
        weights[...] = mode
        assert jp.optimize(tilted(), KEY).values["x"] == pytest.approx(mode, abs=1e-3)
    assert kept.eqns


@pytest.mark.parametrize("body", [jnp.sin, lambda x: jnp.sin(x)], ids=["JAX's", "own"])
def test_a_changed_derivative_rule_is_seen(body):
    sine = jax.custom_jvp(body)
    model = jp.model(lambda site: site.factor("f", sine(site("x", jp.Flat(())))))
    for factor in 2, 3:
        sine.defjvps(lambda tangent, *_, factor=factor: factor * tangent)
        assert slope_at_one(model()) == factor


def test_a_family_of_the_users_own_is_analysed_afresh():
    class Tilted(jp.Normal):
        def log_prob(self, x):
            return 2 * x

    own, ours = (jp.model(lambda site, d=d: site("x", d()))() for d in (Tilted, jp.Normal))
    assert Analysis.of(own).plans is not Analysis.of(own).plans
    assert Analysis.of(ours).plans is Analysis.of(ours).plans


def all_at_once(wrap, runs):
    """Discrete, hierarchical and long."""

    @wrap
    def mean_of(mu, tau, noise, slope, x):
        return (mu + tau * noise)[GROUP.copy()] + slope * x

    @jp.model
    def model(site, x):
        runs.append(None)
        mu, tau = site("mu", jp.Normal()), site("tau", jp.HalfNormal())
        slope = site("slope", jp.Normal()) * site("included", jp.Bernoulli(probs=0.5))
        mean = mean_of(mu, tau, site("noise", jp.Normal(), shape=6), slope, x)
        site("y", jp.Normal(mean, site("sigma", jp.HalfNormal())))

    return jp.condition(model(X), y=Y)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jit"])
def test_the_passes_combine(wrap):
    staged = StagedTarget.of(Analysis.of(all_at_once(wrap, [])), Passes(), tempered=True)
    target, density, blank = staged.target, staged.density, staged.density.blank()
    assert target.discrete_sites == ["included"]
    assert list(density.statistics.arrays) == ["y"]
    assert list(density.coordinates.by_hand) == ["noise"]

    @jax.jit
    def compare(u, temperature):
        value, _ = staged.gradient.given(Packed.of(blank), temperature)(u)
        view = density.coordinates.view(target, blank, blank, u, u)
        plain = target.log_density(view.position, {"y": temperature})
        return value + temperature * staged.offset, plain + view.log_det

    for temperature in 0.3, 1.0:
        assert_allclose(*compare(RANDOM.normal(size=staged.size) / 3, temperature), rtol=1e-10)


def test_a_warm_run_runs_the_model_once():
    posterior = all_at_once(jax.jit, runs := [])
    quietly(jp.nuts, posterior, KEY, num_draws=100)
    runs.clear()
    quietly(jp.nuts, posterior, jax.random.key(1), num_draws=100)
    assert len(runs) == 1
