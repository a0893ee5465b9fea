"""Which tests `make test` runs, chosen by how long they took when they were last recorded.

It runs every example in a docstring, and every test that is neither marked `slow` nor recorded as
long. Of a sweep over families or seeds it runs as many cases as fit one test's allowance.
"""

import collections
import json
import pathlib
import statistics
import zlib

import jax
import pytest

DURATIONS = pathlib.Path(__file__).with_name("durations.json")
# In seconds, with an empty cache.
ALLOWANCE = 1.0  # for all the cases of one test
LONGEST = 2.5  # beyond which a test runs only if it is the quickest of its module
UNRECORDED = 0.5


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="the selection that `make test` runs")
    parser.addoption("--record-durations", action="store_true", help=f"update {DURATIONS.name}")


def pytest_configure(config):
    if config.getoption("--record-durations") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder())


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--quick"):
        return
    examples = {item for item in items if isinstance(item, pytest.DoctestItem)}
    cases = collections.defaultdict(list)
    for item in items:
        if item not in examples and not item.get_closest_marker("slow"):
            cases[function_of(item.nodeid)].append(item)
    kept = examples | set(choose(cases, json.loads(DURATIONS.read_text())))
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def choose(cases, durations):
    """From the cases of each test, and the mean seconds of one of them."""
    seconds = {test: durations.get(test, UNRECORDED) for test in cases}
    slowest_first = sorted(cases, key=seconds.get, reverse=True)
    quickest = {test.partition("::")[0]: test for test in slowest_first}.values()
    for test, own in cases.items():
        if seconds[test] <= LONGEST or test in quickest:
            count = min(max(int(ALLOWANCE / seconds[test]), 1), len(own))
            # Each sweep starts somewhere else, so that together they reach every family.
            first = zlib.crc32(test.encode())
            yield from (own[(first + i * len(own) // count) % len(own)] for i in range(count))


def function_of(nodeid):
    return nodeid.partition("[")[0]


class Recorder:
    """Tests that did not run keep their record, unless their function is gone."""

    def __init__(self):
        self.seconds = collections.Counter()

    def pytest_runtest_logreport(self, report):
        self.seconds[report.nodeid] += report.duration

    def pytest_sessionfinish(self, session):
        cases = collections.defaultdict(list)
        for nodeid, seconds in self.seconds.items():
            cases[function_of(nodeid)].append(seconds)
        means = {test: max(round(statistics.mean(x), 2), 0.01) for test, x in cases.items()}
        known = json.loads(DURATIONS.read_text()) | means
        kept = {test: x for test, x in known.items() if exists(session.config.rootpath, test)}
        DURATIONS.write_text(json.dumps(kept, indent=0, sort_keys=True) + "\n")


def exists(root, test):
    module, _, function = test.partition("::")
    return (root / module).exists() and f"def {function}(" in (root / module).read_text("utf-8")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
