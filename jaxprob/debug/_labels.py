"""Tie each equation, and those of its derivative, to a line of the user's code.

JAX passes an equation's name scope on to whatever it derives from it, so a label goes there.
"""

import functools
import os
import re
import sysconfig
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from jaxprob.safe._exclude.entry import body_of, with_body
from jaxprob.tracing.jaxprs import rewrite, rewrite_inside

_OWN = os.path.dirname(os.path.dirname(__file__)) + os.sep
_FOUNDATIONS = (_OWN, *(os.path.dirname(module.__file__ or "") + os.sep for module in (jax, np)))
_INSTALLED = tuple(sysconfig.get_paths()[name] + os.sep for name in ("stdlib", "purelib"))


class Location(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Label(NamedTuple):
    operation: str
    location: Location | None
    within: str | None  # the library function that the user's line calls, if it is a longer one
    in_jaxprob: bool
    parents: tuple[int, ...]  # the labels of the calls, loops and branches around it


def users_line(frames: list[Location]) -> Location | None:
    """The innermost frame that is in no library, or else in one that JAX and jaxprob serve."""
    foreign = [f for f in frames if not f.file.startswith((*_FOUNDATIONS, "<string>", "<frozen"))]
    own = (frame for frame in foreign if not frame.file.startswith(_INSTALLED))
    return next(own, foreign[0] if foreign else None)


def line_of(equation: JaxprEqn) -> Location | None:
    return users_line(_frames(equation))


def number_of(equation: JaxprEqn) -> int | None:
    found = re.findall(r"label(\d+)", str(equation.source_info.name_stack))
    return int(found[-1]) if found else None


def with_labels(jaxpr: Any) -> tuple[Any, list[Label]]:
    labels: list[Label] = []

    def add(parent: int | None, equation: JaxprEqn) -> JaxprEqn:
        number = len(labels)
        labels.append(_describe(equation, parent, None if parent is None else labels[parent]))
        info = equation.source_info
        equation = equation.replace(
            source_info=info.replace(name_stack=info.name_stack.extend(f"label{number}"))
        )
        inside = functools.partial(add, number)
        if (body := body_of(equation)) is None:
            return rewrite_inside(equation, inside)
        return with_body(equation, rewrite(body, inside))

    return rewrite(jaxpr, functools.partial(add, None)), labels


def _describe(equation: JaxprEqn, parent: int | None, outer: Label | None) -> Label:
    frames = _frames(equation)
    location, name = users_line(frames), _name(equation)
    in_jaxprob = any(f.file.startswith(_OWN) for f in frames[: _depth(frames, location)])
    if outer is None or parent is None:
        return Label(name, location, None, in_jaxprob, ())
    parents = (*outer.parents, parent)
    # JAX traces a library's function once, so its body remembers the line of some earlier caller.
    if location is None or outer.within or outer.operation.startswith(_LIBRARY):
        within = outer.within or outer.operation.removeprefix(_LIBRARY).lstrip("_")
        return Label(name, outer.location, within, outer.in_jaxprob or in_jaxprob, parents)
    return Label(name, location, None, in_jaxprob, parents)


_LIBRARY = "library function "


def _name(equation: JaxprEqn) -> str:
    if "call_jaxpr" in equation.params:
        return equation.params["call_jaxpr"].jaxpr.debug_info.func_name
    if equation.primitive.name == "jit":
        file = equation.params["jaxpr"].jaxpr.debug_info.func_filename or _OWN
        return _LIBRARY * file.startswith(_FOUNDATIONS) + equation.params["name"]
    return equation.primitive.name


def _frames(equation: JaxprEqn) -> list[Location]:
    """From the innermost, up to the call that is being explained."""
    traceback: Any = equation.source_info.traceback
    frames: list[Location] = []
    for frame in traceback.frames if traceback else ():
        if frame.file_name.startswith(os.path.dirname(__file__)):
            break
        frames.append(Location(frame.file_name, frame.line_num))
    return frames


def _depth(frames: list[Location], location: Location | None) -> int:
    return len(frames) if location is None else frames.index(location)
