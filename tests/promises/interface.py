"""The public interface as lines of text. `python -m tests.promises.interface` prints today's.

It prints what the manual shows: every exported name, and the members that a page or a docstring
mentions. At a release, its output replaces `released/interface.txt`.
"""

import dataclasses
import inspect
import pathlib
import pkgutil
import re
from typing import get_args, get_type_hints

import jaxprob as jp

# Those that CHANGELOG.md announces. What a program passes still means the same.
_NEW_DEFAULTS = {"*thin=1": "*thin=None", "*guide='mean_field'": "*guide='auto'"}


def signature_of(function):
    """Each argument as `name=default`, marked `*` if it is keyword-only and `/` if positional."""
    marks = {"KEYWORD_ONLY": "*", "POSITIONAL_ONLY": "/", "VAR_POSITIONAL": "..."}
    marks["VAR_KEYWORD"] = "**"
    arguments = []
    for p in inspect.signature(function).parameters.values():
        text = marks.get(p.kind.name, "") + p.name
        if p.default is not p.empty:
            is_plain = isinstance(p.default, int | float | str | tuple | None)
            text += "=" + (repr(p.default).replace(" ", "") if is_plain else "?")
        if p.name.startswith("_") or p.name == "self":
            continue
        arguments.append(text)
    return arguments


def members_of(cls):
    names = {name for name in dir(cls) if not name.startswith("_")}
    if dataclasses.is_dataclass(cls):
        names |= {f.name for f in dataclasses.fields(cls) if not f.name.startswith("_")}
    names -= set(dir(tuple)) | set(dir(dict))
    names |= {"__call__"} & set(dir(cls))
    for name in sorted(names):
        member = getattr(cls, name, None)
        yield name, signature_of(member) if inspect.isfunction(member) else []


def returned_classes():
    """Those that users hold, but that have no exported name."""
    returning = jp.potential, jp.laplace, jp.vi, jp.Run.summary, jp.missing, jp.censored
    returning += jp.debug.explain_nan, jp.debug.check_grads
    for function in returning:
        hint = get_type_hints(function).get("return")
        cls, *_ = get_args(hint) or [hint]  # of a union, what the plain call returns
        if inspect.isclass(cls) and cls.__module__.startswith("jaxprob"):
            yield f"{function.__name__}()", cls


def interface():
    """From each dotted name to its arguments."""
    found = {}

    def visit(name, value):
        if inspect.ismodule(value):
            for member in value.__all__:
                visit(f"{name}.{member}", getattr(value, member))
            return
        found[name] = signature_of(value) if callable(value) else []
        if inspect.isclass(value):
            found.update((f"{name}.{member}", own) for member, own in members_of(value))

    visit("jp", jp)
    for name, cls in returned_classes():
        found.update((f"{name}.{member}", own) for member, own in members_of(cls))
    return found


def breaks(released, current):
    """What would stop a program that was written against `released`."""
    for name, old in released.items():
        if name not in current:
            yield f"{name} is gone"
            continue
        # An argument that was required may gain a default.
        old = [_NEW_DEFAULTS.get(argument, argument) for argument in old]
        new = [bare if (bare := a.partition("=")[0]) in old else a for a in current[name]]
        by_position = [argument for argument in old if not argument.startswith("*")]
        if new[: len(by_position)] != by_position or not set(old) <= set(new):
            yield f"{name} took {old}, and takes {new}"
        elif any("=" not in a and not a.startswith(("**", "...")) for a in set(new) - set(old)):
            yield f"{name} has a new argument with no default: {new}"


def shown(root):
    """The part of the interface that users can read of. An inherited member counts once."""
    pages = [root / "README.md", *root.glob("docs/*.md")]
    manual = " ".join(page.read_text("utf-8") for page in pages if page.stem != "architecture")
    mentioned, everything = set(re.findall(r"[.`](\w+)", manual)) | {"__call__"}, interface()
    for name, arguments in everything.items():
        owner, _, member = name.rpartition(".")
        value = pkgutil.resolve_name("jaxprob" + owner[2:]) if owner.startswith("jp") else None
        if not inspect.ismodule(value):
            bases = (jp.Distribution, jp.bijectors.Bijector, jp.constraints.Constraint)
            if any(value is not base and is_inherited(value, base, member) for base in bases):
                continue
            if member not in mentioned and f"{member}:" not in (inspect.getdoc(value) or ""):
                continue
        yield name, arguments


def is_inherited(cls, base, member):
    return cls is not None and issubclass(cls, base) and hasattr(base, member)


if __name__ == "__main__":
    for name, arguments in shown(pathlib.Path.cwd()):
        print(name, *arguments)
