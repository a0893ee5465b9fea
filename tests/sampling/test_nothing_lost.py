"""A run is never lost to its file, and never described by another model."""

import os
import stat
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxprob as jp
from jaxprob.targets.density import Density
from jaxprob.targets.staged import Gradient
from jaxprob.targets.target import Target
from jaxprob.tracing.primitives import BODIES
from tests.helpers import KEY, assert_moments, quietly

SETTING = {"scale": 1.0}


@jp.model
def level(site, lowest=-np.inf):
    mu = site("mu", jp.Normal(0, 5))
    site("y", jp.Normal(mu, SETTING["scale"]))
    site.factor("wall", jnp.where(mu > lowest, 0, -jnp.inf))


def posterior(*args):
    return jp.condition(level(*args), y=np.full(10, 0.6))


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("walls", [(-np.inf, 0), (0, -np.inf)], ids=["added", "removed"])
def test_a_checkpoint_notices_a_wall_where_no_chain_stands(walls, centred, tmp_path):
    def run(lowest):
        @jp.model
        def walled(site):
            mu = site(
                "mu", jp.Normal(0.6, site("tau", jp.LogNormal(-1.2, 0.1)) if centred else 0.3)
            )
            site.factor("wall", jnp.where(mu > np.array([lowest] * 40), 0, -jnp.inf))

        return quietly(jp.nuts, walled(), KEY, checkpoint=tmp_path / "run")

    assert_array_equal(run(walls[0]).draws["mu"], run(walls[0]).draws["mu"])
    with pytest.raises(ValueError, match="another model"):
        run(walls[1])


def test_a_checkpoint_notices_a_prior_beside_much_data(tmp_path):
    y = np.random.default_rng(0).normal(50, 7, 30_000)

    def run(width):
        @jp.model
        def model(site):
            site("y", jp.Normal(site("mu", jp.Normal(50, 10)), 7.0))
            site("effect", jp.Normal(0, width))

        target = jp.condition(model(), y=y)
        return quietly(jp.nuts, target, KEY, num_draws=100, checkpoint=tmp_path / "run")

    assert_array_equal(run(1.0).draws["effect"], run(1.0).draws["effect"])
    with pytest.raises(ValueError, match="another model"):
        run(1.1)


@pytest.mark.parametrize(
    "name, error", [("replace", PermissionError(13, "Locked")), ("fsync", OSError(28, "Full"))]
)
def test_a_checkpoint_that_cannot_be_written_does_not_cost_the_draws(
    name, error, monkeypatch, tmp_path
):
    def refuse(*_):
        raise error

    expected = jp.nuts(jp.Normal(), KEY)
    monkeypatch.setattr(os, name, refuse)
    with pytest.warns(UserWarning, match=f"could not be written.*{error.strerror}") as issued:
        run = jp.nuts(jp.Normal(), KEY, checkpoint=tmp_path / "run")
    assert_array_equal(run.draws, expected.draws)
    assert "run.save" in str(issued[-1].message) and not list(tmp_path.iterdir())


def test_saving_keeps_a_private_file_private(tmp_path):
    (run := jp.nuts(jp.Normal(), KEY)).save(path := tmp_path / "run")
    path.chmod(0o600)
    run.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_to_arviz_scores_only_the_model_that_was_sampled(monkeypatch):
    run = jp.nuts(posterior(), KEY)
    with pytest.warns(UserWarning, match="'wall' depends on data"):  # on an argument
        assert run.to_arviz(target=posterior()).log_likelihood["y"].shape == (4, 1000, 10)
    with pytest.raises(ValueError, match="not the one that was sampled"):
        run.to_arviz(target=jp.condition(level(), y=np.full(7, 50.0)))
    monkeypatch.setitem(SETTING, "scale", 1.1)
    with pytest.raises(ValueError, match="not the one that was sampled"):
        run.to_arviz()


def test_to_arviz_says_when_a_factor_holds_data():
    @jp.model
    def lamps(site, low):
        site("t", life := jp.Exponential(site("rate", jp.LogNormal())))
        site.factor("survivors", life.log_sf(low).sum())

    run = jp.nuts(jp.condition(lamps(np.ones(50)), t=np.ones(10)), KEY)
    with pytest.warns(UserWarning, match="'survivors' depends on data"):
        run.to_arviz()


def test_arviz_gets_names_that_it_can_use():
    data = quietly(jp.nuts, {"layer/w": jp.Normal([0, 1])}, KEY, max_tree_depth=1).to_arviz()
    assert data.posterior["layer\N{DIVISION SLASH}w"].shape == (4, 1000, 2)
    assert data.sample_stats["reached_max_treedepth"].all()


def precisions_in(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            yield equation.params["precision"]
        elif name := BODIES.get(equation.primitive.name):
            yield from precisions_in(equation.params[name])


@pytest.mark.parametrize("asked", [None, "default"])
def test_products_keep_every_digit_on_a_gpu_unless_the_user_asks_otherwise(asked, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")

    @jp.model
    def regression(site, x):
        site("y", jp.Normal(jax.jit(jnp.matmul)(x, site("b", jp.Normal(0, 9), shape=(2,))), 1))

    target = Target.of(jp.condition(regression(np.ones((3, 2))), y=np.zeros(3)))
    with jax.default_matmul_precision(asked):
        found = list(precisions_in(Gradient.of(Density(target)).program.code.jaxpr))
    expected = jax.lax.Precision.DEFAULT if asked else jax.lax.Precision.HIGHEST
    assert found == [(expected, expected)] * 2  # the product, and its transpose


def test_a_callback_needs_a_gradient_and_no_rule_for_vmap():
    def call(f, x):
        shape = jax.ShapeDtypeStruct((), jnp.float32)
        return jax.pure_callback(lambda x: np.float32(f(np.asarray(x))), shape, x)

    density = jax.custom_vjp(lambda x: call(lambda x: -x * x / 2, x))
    density.defvjp(lambda x: (density(x), x), lambda x, c: (c * call(np.negative, x),))
    run = quietly(jp.nuts, density, KEY, init=0.0, num_chains=2, num_warmup=100, num_draws=500)
    assert_moments(run.draws, 0, 1)


def test_tqdm_can_be_disabled_from_the_environment():
    code = "import jax, jaxprob as jp; jp.nuts(jp.Normal(), jax.random.key(0), progress=True)"
    command, environment = [sys.executable, "-c", code], os.environ | {"TQDM_DISABLE": "1"}
    assert (
        b"Sampling"
        not in subprocess.run(command, env=environment, check=True, capture_output=True).stderr
    )
