"""The estimators, the plan of warm-up and the warnings, on plain arrays."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxprob.core.differences import GradientCheck
from jaxprob.mcmc._hmc import Hmc
from jaxprob.mcmc._nuts import Nuts
from jaxprob.sampling.adaptation import low_rank
from jaxprob.sampling.adaptation.fisher import Scatter, estimate_root, estimate_scales
from jaxprob.sampling.adaptation.metric_shape import MetricShape
from jaxprob.sampling.adaptation.step_size import StepSizeState, final_log_step
from jaxprob.sampling.engine.block import CAPACITY
from jaxprob.sampling.reports.warnings import Findings, find_problems
from jaxprob.sampling.schedule import WindowKind, plan_warmup, with_recentring
from jaxprob.sampling.state import Health
from jaxprob.targets.packing import Packing
from jaxprob.targets.passes.reparam.learning import estimate_direction, estimate_surrogate
from jaxprob.targets.passes.reparam.maps import GaussianSurrogate, GradientSample


def normals(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_fishers_metric_is_exact_for_a_gaussian_from_draws_of_any_kind():
    root = normals(4, 4) * [[1e3], [1], [1], [1e-3]]
    covariance, draws = root @ root.T, normals(30, 4, seed=1) @ root.T + 5
    scatter = Scatter.of(draws, -draws @ np.linalg.inv(covariance), 12, dense=True)
    found = estimate_root(scatter, np.eye(4))
    assert_allclose(found @ found.T, covariance, rtol=1e-5)


def test_a_coordinate_that_never_moved_keeps_its_scale():
    draws = normals(10, 3) * [2, 0, 0.1]
    scatter = Scatter.of(draws, -draws / [4, 1, 0.01], 10, dense=False)
    with np.errstate(invalid="ignore"):
        assert_allclose(estimate_scales(scatter, np.full(3, 7.0)), [2, 7, 0.1])


def test_a_narrow_direction_is_found_from_a_root_and_from_few_rows():
    direction = normals(60) / np.linalg.norm(normals(60))
    root, shape = np.eye(60) - 0.9 * np.outer(direction, direction), MetricShape(60, max_rank=16)
    white = normals(2, 20, 60, seed=1)
    search, trial = (low_rank.Rows(x @ root, -x @ np.linalg.inv(root)) for x in white)
    for found in low_rank.from_root(shape, root, 1000), low_rank.from_rows(shape, search, trial):
        assert abs(found.directions[0] @ direction) > 0.9 and -0.91 < found.gains[0] < -0.7
    assert low_rank.from_root(shape, np.eye(60), 1000).rank == 0


@pytest.mark.parametrize("log_step", [-12.0, 0.0, 6.0])
def test_the_step_size_finds_its_target_from_far_off(log_step):
    state = StepSizeState(np.float32(log_step), np.float32(0), np.float32(0))
    for _ in range(60):
        state = state.update(np.exp(-np.exp(2 * np.float64(state.log_step))), 0.8)
    assert_allclose(np.exp(2 * state.log_step), -np.log(0.8), rtol=0.05)


def test_the_last_step_is_shared_by_like_chains_and_shrinks_with_large_errors():
    steps = np.array([[0.5], [0.6], [0.7], [0.01]]) * np.ones(40)
    errors = [np.tile(50.0 * (np.arange(40) < count), (4, 1)) for count in (0, 1, 40)]
    calm, some, many = (np.exp(final_log_step(steps, x, 40)) for x in errors)
    assert_allclose(calm, [0.3**0.5] * 3 + [0.01])
    assert_allclose([some, many], [0.85 * calm, calm / 2])


@pytest.mark.parametrize("kernel", [Nuts(10), Hmc(16)])
@pytest.mark.parametrize("length", [0, 1, 19, 50, 300, 1000, 7777])
def test_a_plan_spends_its_transitions_in_order_and_in_blocks_that_fit(kernel, length):
    plain = plan_warmup(kernel, length)
    for windows in plain, with_recentring(plain):
        assert sum(w.length for w in windows if not w.probes) == length
        assert all(0 < w.length <= CAPACITY and w.limit <= kernel.max_length for w in windows)
        assert windows[0].kind == WindowKind.START and windows[-1].kind == WindowKind.CHECK
        for before, window in itertools.pairwise(windows):
            assert window.replays == (before.kind == WindowKind.RECENTRE)
    kinds = [w.kind for w in plain if not w.probes]
    assert kinds == sorted(kinds)


def test_the_plan_by_which_a_released_checkpoint_counts():
    lengths = [w.length for w in plan_warmup(Nuts(10), 300)]
    assert lengths == [64, 8, 7, 7, 8, 8, 7, 15, 15, 15, 96, 15, 30, 45, 75, 45, 96]


USED = np.ones((4, 500), bool)


def test_evidence_by_element_is_the_likelihoods_precision_and_peak():
    precision, u = np.array([0.0, 0.5, 400.0]), normals(4, 500, 3)
    scale = np.exp(normals(4, 500, 1, seed=1))
    width = scale / np.sqrt(1 + scale**2 * precision)
    effect = width**2 * precision * 2 + width * u  # given data that peaks at 2
    seen = GradientSample(effect, width, -width * precision * (effect - 2), -u)
    found = estimate_surrogate(seen, None, USED, GaussianSurrogate(*np.ones((3, 3))))
    assert_allclose(found.precision, precision, rtol=0.2)
    assert_allclose(found.slope, -precision * (found.centre - 2), atol=1e-9)


def test_evidence_by_block_takes_a_still_effects_row_from_its_column():
    precision = np.array([[4.0, 1.5], [1.5, 2.0]])
    effect, context = normals(4, 500, 2) * [1, 1e-8], normals(4, 500, 1, seed=1)
    pull = -effect @ precision + context * [3, -1] + 0.01 * normals(4, 500, 2, seed=2)
    blank = GaussianSurrogate(np.zeros(2), np.zeros(2), np.eye(2), np.zeros((2, 1)), np.zeros(1))
    seen = GradientSample(effect, np.ones_like(pull), pull, pull)
    found = estimate_surrogate(seen, context, USED, blank)
    assert_allclose(found.precision[0], precision[0], rtol=0.1)
    assert_allclose(found.coupling, [[3], [-1]], atol=0.02)
    assert_allclose(estimate_surrogate(seen, context, ~USED, blank).precision, np.eye(2))


def test_the_centre_of_angles_lies_across_the_seam():
    angles = np.broadcast_to(np.tile([3.0, -3.1], 250), (4, 500))
    found = estimate_direction(
        GradientSample(*[angles] * 4), None, USED, GaussianSurrogate(0, 0, 0)
    )
    assert_allclose(found.centre, np.pi - 0.05)


def problems(positions=None, kernel=None, **stats):
    shape, flags = (4, 1000), np.zeros((4, 8), bool)
    positions = normals(*shape, 3) if positions is None else positions
    healthy = dict.fromkeys(["lp", "energy", "max_energy_error"], normals(*shape, seed=1))
    healthy |= {"diverging": np.zeros(shape, bool), "tree_depth": np.full(shape, 3)}
    health = Health(np.ones(4, bool), np.zeros(4, bool), GradientCheck(*[flags] * 4))
    packing = Packing(("a", "b"), ((2,), ()), (np.dtype(float),) * 2)
    return find_problems(
        Findings(positions, healthy | stats, health, np.False_, packing, kernel or Nuts(10))
    )


def test_each_warning_names_its_own_site():
    assert problems() == []
    x = normals(4, 1000, 3)
    (message,) = problems(diverging=x[..., 2] > 3, max_energy_error=np.exp(x[..., 2]))
    assert "diverged" in message and "'b'" in message and "'a'" not in message
    apart = x + np.multiply.outer([1, 0, 0, 0], [0, 1, 0])[:, None]
    assert "disagree about 'a'" in problems(apart)[0]
    (message,) = problems(np.concatenate([x[..., :2], np.zeros((4, 1000, 1))], -1))
    assert "No chain ever moved in 'b'" in message
    (message,) = problems(energy=x[..., 0].cumsum(1))
    assert "E-BFMI" in message


def test_only_nuts_has_a_depth_to_reach():
    deep = np.full((4, 1000), 10)
    assert "100% of the transitions" in problems(tree_depth=deep)[0]
    assert problems(kernel=Hmc(10), tree_depth=deep) == []
