"""Runs in which the latent Gaussian effects move together, or are integrated out."""

import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxprob as jp
from jaxprob.sampling.adaptation import low_rank
from jaxprob.sampling.adaptation.metric_shape import MetricShape
from tests.helpers import KEY, assert_moments, quietly
from tests.targets import latent_models as models
from tests.targets.latent_models import MEASURED, N


def test_effects_that_were_integrated_out_are_drawn_exactly():
    """Against quadrature over the one scale, with the dense covariance."""

    @jp.model
    def level(site):
        site(
            "y",
            jp.Normal(site("walk", jp.GaussianRandomWalk(site("tau", jp.HalfNormal()), N)), 0.3),
        )

    run = jp.nuts(jp.condition(level(), y=MEASURED), KEY)
    values, vectors = np.linalg.eigh(np.minimum.outer(*[np.arange(1, N + 1)] * 2))
    tau = np.linspace(0.03, 0.25, 200)[:, None]
    signal, turned = tau**2 * values, vectors.T @ MEASURED
    log_weights = stats.norm.logpdf(turned, 0, np.sqrt(signal + 0.09)).sum(1) - tau[:, 0] ** 2 / 2
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    share, rows = signal / (signal + 0.09), vectors[::40]
    means, variances = (share * turned) @ rows.T, 0.09 * share @ rows.T**2
    for draws, mean, variance in (
        (run.draws["tau"], tau[:, 0], 0),
        (run.draws["walk"][..., ::40], means, variances),
    ):
        assert_moments(
            draws, weights @ mean, weights @ (mean**2 + variance) - (weights @ mean) ** 2
        )
    assert run.warnings == [] and run.draws["walk"].dtype == np.float32


@pytest.mark.slow
@pytest.mark.parametrize("data", [models.measured, models.counted])
def test_a_run_goes_on_in_its_own_coordinates(data, tmp_path):
    posterior, options = data(models.walk), {"num_chains": 2, "num_warmup": 100, "thin": 1}
    whole, half = (quietly(jp.nuts, posterior, KEY, num_draws=n, **options) for n in (60, 30))
    half.save(path := tmp_path / "run")
    resumed = quietly(jp.nuts, posterior, KEY, num_draws=60, checkpoint=tmp_path / "c", **options)
    again = quietly(jp.nuts, posterior, KEY, num_draws=60, checkpoint=tmp_path / "c", **options)
    longer = (
        quietly(saved.extend, 30, target=posterior)
        for saved in (jp.load(path), pickle.loads(pickle.dumps(half)))
    )
    for run in *longer, resumed, again:
        assert_array_equal(run.draws["walk"], whole.draws["walk"])


@pytest.mark.slow
def test_drifting_coefficients_mix():
    """The data sees the walks only as a sum, and one of them stands still."""
    random = np.random.default_rng(1)
    x = np.c_[np.ones(300), random.normal(size=(300, 2))]
    truth = 1 + np.cumsum(random.normal(size=(300, 3)) * [0.3, 0.1, 0], 0)
    y = (x * truth).sum(1) + random.normal(0, 0.3, 300)

    @jp.model
    def drifting(site, x):
        walk = site(
            "walk", jp.GaussianRandomWalk(site("s", jp.HalfNormal(0.5), shape=(3,)), len(x))
        )
        slopes = site("start", jp.Normal(0, 5), shape=(3,)) + walk.T
        site("y", jp.Normal((x * slopes).sum(1), site("noise", jp.HalfNormal(1))))

    run = jp.nuts(jp.condition(drifting(x), y=y), KEY)
    assert float(jp.diagnostics.ess_bulk(run.draws["s"]).min()) > 400 and run.warnings == []


@pytest.mark.slow
def test_under_jit_it_is_right_without_them():
    posterior = models.counted(models.walk)
    eager, traced = jp.nuts(posterior, KEY), jax.jit(lambda key: jp.nuts(posterior, key))(KEY)
    means, errors = (
        np.array([f(run.draws["tau"]) for run in (eager, traced)])
        for f in (np.mean, jp.diagnostics.mcse)
    )
    assert abs(means[0] - means[1]) < 4.5 * np.hypot(*errors)


def test_shared_unknowns_are_stretched_by_their_covariance():
    random, size = np.random.default_rng(0), 4000
    shape = MetricShape(size, max_rank=32).sharing(np.array([3, 7]))
    draws, covariance = random.normal(size=(4, 300, size)), np.array([[1, 0.8], [0.8, 1]])
    draws[..., [3, 7]] = random.multivariate_normal([0, 0], covariance, (4, 300))
    blank = jax.tree.map(lambda x: x[0], shape.identity(1, float).low_rank)
    found = low_rank.with_shared(shape, blank, low_rank.Rows(draws, -draws / 4), 1200)
    root = np.eye(2) + found.directions[:, [3, 7]].T * found.gains @ found.directions[:, [3, 7]]
    assert found.rank == 2
    assert_allclose(root @ root, 1.5**2 * covariance, rtol=0.12)
    # One whose gradient is steep is held to what the step size allows.
    steep = low_rank.with_shared(shape, blank, low_rank.Rows(draws, -100 * draws), 1200)
    assert (1 + steep.gains[:2] < 0.2).all()
