"""What `make quick` runs, and a fixture for float64."""

import jax
import pytest

# Modules that start child processes, or that take many seconds even with every program on disk.
SLOW_MODULES = (
    "distributions/test_accuracy.py",
    "distributions/test_cancellation.py",
    "distributions/test_catalogue.py",
    "distributions/test_derived_moments.py",
    "distributions/test_ecosystem.py",
    "distributions/test_hidden_markov.py",
    "distributions/test_networks.py",
    "distributions/test_reported.py",
    "distributions/test_state_space.py",
    "fitting/test_ecosystem.py",
    "fitting/test_flows.py",
    "fitting/test_verdicts.py",
    "fitting/test_vi.py",
    "mcmc/test_kernels.py",
    "models/test_questions.py",
    "random/test_distributions.py",
    "random/test_transformations.py",
    "safe/test_exclude_everywhere.py",
    "safe/test_exclude_random_programs.py",
    "sampling/test_everyday.py",
    "sampling/test_evidence.py",
    "sampling/test_hard_posteriors.py",
    "sampling/test_hierarchical.py",
    "sampling/test_large_models.py",
    "sampling/test_long_runs.py",
    "sampling/test_mesh.py",
    "sampling/test_metrics.py",
    "sampling/test_nothing_lost.py",
    "sampling/test_strict_modes.py",
    "special/test_incomplete.py",
    "test_docs.py",
    "test_imports.py",
    "test_typing.py",
)
# Beside the first row of the table of families: one of each other kind.
QUICK_ROWS = ("Poisson", "MultivariateNormal-tril", "Transformed-affine")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--quick"):
        return
    seen, kept, dropped = set(), [], []
    for item in items:
        function, _, case = item.nodeid.removesuffix("]").partition("[")
        module = function.partition("::")[0].removeprefix("tests/")
        is_slow = module in SLOW_MODULES or item.get_closest_marker("slow")
        is_typical = function not in seen or case in QUICK_ROWS
        (kept if is_typical and not is_slow else dropped).append(item)
        seen.add(function)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
