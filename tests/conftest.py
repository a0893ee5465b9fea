"""Which tests `make test` runs, chosen by how long they took when they were last recorded.

It runs every example in a docstring, and shares a budget among the modules. Each spends its share
on its quickest tests that are not marked `slow`: one case of each first, and then further cases.
"""

import collections
import itertools
import json
import pathlib
import statistics
import zlib

import jax
import pytest

DURATIONS = pathlib.Path(__file__).with_name("durations.json")
# In seconds of one core, with an empty cache.
BUDGET = 420
UNRECORDED = {"fitting": 5, "results": 4, "sampling": 5, "targets": 3, "terms": 5}  # or else 1

Case = collections.namedtuple("Case", "turn seconds item")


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
    queues = collections.defaultdict(list)
    for test, own in cases.items():
        module = test.partition("::")[0]
        seconds = durations.get(test, UNRECORDED.get(pathlib.Path(module).parent.name, 1))
        # Each sweep has an order of its own, so that together they reach most families.
        shuffled = sorted(own, key=lambda item: zlib.crc32(item.nodeid.encode()))
        queues[module] += [Case(turn, seconds, item) for turn, item in enumerate(shuffled)]
    shares = []
    for queue in queues.values():
        queue.sort(key=lambda case: (case.turn, case.seconds))
        totals = itertools.accumulate(case.seconds for case in queue)
        # A module's first case always runs.
        shares += zip([0, *list(totals)[1:]], queue, strict=True)
    spent = 0
    for share, case in sorted(shares, key=lambda pair: pair[0]):
        if share == 0 or spent < BUDGET:
            spent += case.seconds
            yield case.item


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
