"""A program written against a release keeps working."""

import pathlib

import pytest

import jaxprob as jp
from tests.promises.interface import breaks, interface

LINES = (pathlib.Path(__file__).parent / "released" / "interface.txt").read_text().splitlines()
RELEASED = {name: arguments for name, *arguments in map(str.split, LINES)}


def test_no_released_name_or_argument_has_gone_or_changed():
    assert len(RELEASED) > 400
    assert list(breaks(RELEASED, interface())) == []


@pytest.mark.parametrize(
    "changed",
    [
        lambda path: None,
        lambda file, target=None: None,
        lambda target=None, path=None: None,
        lambda path, target=1: None,
        lambda path, *, target=None: None,
        lambda path, target=None, *, mode: None,
    ],
    ids=["removed", "renamed", "reordered", "new default", "keyword only", "newly required"],
)
def test_a_changed_argument_is_noticed(monkeypatch, changed):
    monkeypatch.setattr(jp, "load", changed)
    (found,) = breaks(RELEASED, interface())
    assert found.startswith("jp.load ")


def test_a_removed_method_is_noticed_and_a_new_option_is_allowed(monkeypatch):
    monkeypatch.setattr(jp, "load", lambda path, target=None, *, mode="r": None)
    monkeypatch.delattr(jp.Run, "extend")
    assert list(breaks(RELEASED, interface())) == ["jp.Run.extend is gone"]
