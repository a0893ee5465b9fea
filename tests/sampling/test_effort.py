"""A run works as hard as it must, and no harder."""

import functools
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import special, stats

import jaxprob as jp
from jaxprob.core.precision import default_platform
from jaxprob.sampling import session
from jaxprob.sampling.engine import pacing, placement
from tests.helpers import KEY, assert_moments, assert_trees_close, quietly

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# Two steps at a time cross this ridge slowly.
RIDGE = jp.MultivariateNormal(np.zeros(2), covariance_matrix=np.array([[1, 0.93], [0.93, 1]]))
crawl = functools.partial(jp.hmc, RIDGE, KEY, metric="diagonal", num_steps=2)


def least_ess(draws):
    return min(jp.diagnostics.ess_bulk(draws).min(), jp.diagnostics.ess_tail(draws).min())


def test_an_easy_run_makes_one_pass():
    run = jp.nuts(jp.Normal(), KEY)
    assert run.notes == []
    assert_array_equal(run.draws, jp.nuts(jp.Normal(), KEY, thin=1).draws)


@pytest.mark.parametrize("min_ess", [None, 1500])
def test_a_slow_run_goes_on_and_thins(min_ess):
    run = crawl(min_ess=min_ess)
    assert run.draws.shape == (4, 1000, 2) and least_ess(run.draws) >= (min_ess or 400)
    assert "kept 1 transition in" in run.notes[-1]
    assert_moments(run.draws, 0, 1)


def test_its_draws_are_those_of_a_run_that_was_told_to_thin():
    run = crawl(num_steps=4, min_ess=1000)
    told = crawl(num_steps=4, min_ess=1000, thin=run._plan.thin)
    assert len(run.notes) == 1
    assert_trees_close((run.draws, run.stats), (told.draws, told.stats), rtol=0, atol=0)
    assert_array_equal(run.extend(10).draws, told.extend(10).draws)


def test_a_given_thin_fixes_the_effort():
    with pytest.warns(UserWarning) as issued:
        assert crawl(thin=1, min_ess=2000).notes == []
    assert "at least 2000" in str(issued[-1].message)


def test_a_warm_up_that_was_too_short_is_done_again():
    scales = np.logspace(-2, 2, 8)
    run = jp.hmc(jp.Normal(0, scales), KEY, num_warmup=10)
    assert "tuned again" in run.notes[0]
    assert_moments(run.draws, 0, scales**2)


def test_divergences_get_smaller_or_adaptive_steps():
    @jp.model
    def funnel(site):
        site("x", jp.Normal(0, jnp.exp(site("neck", jp.Normal(0, 1.2)))), shape=(2,))

    sample = functools.partial(jp.nuts, funnel(), KEY, reparameterize=False)
    assert quietly(sample, thin=1).stats["diverging"].any()
    run = sample()
    assert not run.stats["diverging"].any() and any("diverged" in note for note in run.notes)
    assert_moments(run.draws["neck"], 0, 1.44)


def test_a_hopeless_posterior_is_given_up_early():
    sample = functools.partial(quietly, jp.nuts, lambda x: -(x.sum() ** 2), KEY, init=np.zeros(2))
    run, once = sample(max_tree_depth=5), sample(max_tree_depth=5, thin=1)
    assert run.warnings and run.num_gradients < 4 * once.num_gradients


def test_a_checkpoint_resumes_in_a_later_pass(tmp_path, monkeypatch, capsys):
    whole, path = crawl(min_ess=1500, progress=True), tmp_path / "chains.zip"
    shown = capsys.readouterr().err
    assert "Searching for modes" in shown and "keeping 1 in 2" in shown

    def press_ctrl_c(_, state):
        if state.transitions > 2000:
            monkeypatch.undo()
            raise KeyboardInterrupt

    monkeypatch.setattr(session.Progress, "report", press_ctrl_c)
    assert "interrupted" in quietly(crawl, min_ess=1500, checkpoint=path).warnings[0]
    assert_array_equal(crawl(min_ess=1500, checkpoint=path).draws, whole.draws)


@pytest.mark.parametrize("min_ess", [4001, -1, "many", True])
def test_an_ess_that_cannot_be_had_is_refused(min_ess):
    with pytest.raises(ValueError, match=r"min_ess must be .* 4,000 draws"):
        jp.nuts(jp.Normal(), KEY, min_ess=min_ess)


def test_a_density_that_float32_cannot_resolve_is_sampled_in_float64(tmp_path):
    @jp.model
    def far_out(site):
        site("y", jp.Normal(site("x", jp.Normal(1e5, 10)), 0.003))

    target, path = jp.condition(far_out(), y=1e5), tmp_path / "chains.zip"
    run = jp.nuts(target, KEY, checkpoint=path)
    assert "float64" in run.notes[0] and not jax.config.jax_enable_x64
    assert run.draws["x"].dtype == run.stats["lp"].dtype == np.float32
    assert_moments(run._state.all_draws().position[..., 0], 1e5, 0.003**2)
    longer = run.extend(10)
    for copy in jp.load(path, target), jp.nuts(target, KEY, checkpoint=path):
        assert_array_equal(copy.extend(10).draws["x"], longer.draws["x"], strict=True)
    assert_array_equal(pickle.loads(pickle.dumps(run)).draws["x"], run.draws["x"], strict=True)
    assert jp.evidence(run, KEY).log_evidence == pytest.approx(
        stats.norm.logpdf(0, 0, 10), abs=0.02
    )
    assert run.to_arviz().posterior["x"].shape == (4, 1000) and len(run.modes) == 1


def test_arrays_that_a_model_closes_over_are_read_in_each_precision():
    group, offsets = np.arange(40) % 2, 1e5 + np.linspace(0, 0.01, 40)

    @jp.model
    def far_out(site):
        x = site("x", jp.Normal(1e5, 10), shape=(2,))
        site("y", jp.Normal(x[group] - offsets, 0.01))

    run = jp.nuts(jp.condition(far_out(), y=np.zeros(40)), KEY)
    exact = offsets.reshape(20, 2).mean(0)
    assert_moments(run._state.all_draws().position, exact, 0.01**2 / 20)
    assert jp.predict(far_out(), KEY, run)["y"].dtype == np.float32


@pytest.mark.slow
def test_a_latent_process_with_the_usual_jitter_in_float32():
    random = np.random.default_rng(3)
    x = np.sort(random.uniform(0, 10, 80))
    y = random.normal(2 * np.sin(x), 0.3)

    def kernel(height, length, xp):
        return height**2 * xp.exp(-(((x[:, None] - x) / length) ** 2) / 2) + 1e-6 * xp.eye(80)

    @jp.model
    def curve(site):
        height, length = site("height", jp.LogNormal(0, 0.5)), site("length", jp.LogNormal(0, 0.5))
        f = site("f", jp.MultivariateNormal(covariance_matrix=kernel(height, length, jnp)))
        site("y", jp.Normal(f, 0.3))

    def log_likelihood(h, g):
        return stats.multivariate_normal(
            cov=kernel(np.exp(h), np.exp(g), np) + 0.09 * np.eye(80)
        ).logpdf(y)

    grid = np.linspace(-1.5, 2, 24)
    density = [[log_likelihood(h, g) - 2 * (h**2 + g**2) for g in grid] for h in grid]
    exact = special.softmax(density).sum(1) @ np.exp(grid)
    run = quietly(jp.nuts, jp.condition(curve(), y=y), KEY, num_chains=2, num_draws=300)
    assert run.draws["height"].mean() == pytest.approx(exact, rel=0.1)
    assert run.draws["f"].dtype == np.float32


def test_a_large_models_calls_carry_few_rows_and_change_no_draw(monkeypatch):
    sample = functools.partial(quietly, jp.nuts, jp.Normal(np.zeros(40)), KEY, num_draws=30, thin=1)
    whole, rooms, call = sample(), set(), placement.InThreads.__call__

    def spy(self, spec, chains):
        rooms.add(chains.noise.momentum.shape[1])
        return call(self, spec, chains)

    monkeypatch.setattr(pacing, "_MOST_NUMBERS", 3 * 40)
    monkeypatch.setattr(placement.InThreads, "__call__", spy)
    assert_array_equal(sample().draws, whole.draws)
    assert rooms == {3}


def test_the_default_device_decides_the_platform(monkeypatch):
    cpu = jax.devices("cpu")[0]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert default_platform() == "gpu" and placement.group_size(4) == 4
    with jax.default_device(cpu):
        assert default_platform() == "cpu" and placement.group_size(4) == 1


FORKED = """
import multiprocessing, jax, jaxprob as jp
def work():
    try:
        print(round(float(jp.nuts(jp.Normal(3, 1), jax.random.key(0)).draws.mean())), flush=True)
    except RuntimeError as error:
        print(error, flush=True)
def in_child():
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start(); child.join(60); child.kill()
in_child(); work(); in_child()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_worker_forked_after_jax_has_started_gets_an_error_and_one_forked_before_works():
    before, parent, after = subprocess.check_output(
        [sys.executable, "-c", FORKED], text=True
    ).splitlines()
    assert before == parent == "3" and '"spawn"' in after


def test_float64_is_reached_while_a_jitted_function_holds_the_models_array():
    offsets = 1e5 + np.linspace(0, 0.01, 40)

    @jp.model
    def far_out(site):
        site("y", jp.Normal(site("x", jp.Normal(1e5, 10)) - offsets, 0.01))

    shifted = jax.jit(lambda x: x - offsets)
    shifted(1.0)
    run = jp.nuts(jp.condition(far_out(), y=np.zeros(40)), KEY)
    assert_moments(run._state.all_draws().position[..., 0], offsets.mean(), 0.01**2 / 40)
    assert shifted(2.0).dtype == np.float32 and run.extend(10).draws["x"].shape == (4, 1010)
