"""Distributions, models, samplers and fitting for JAX, as pure functions over pytrees.

The public names are listed in `__init__.pyi`, where editors and type checkers read them too. Each
is imported when it is first used, so that a program pays only for the families that it needs.
"""

import ast as _ast
import importlib as _importlib
import pkgutil as _pkgutil
import sys as _sys

from jaxprob.core import moved as _moved

_sys.meta_path.append(_moved.Finder())

_HOMES = {
    alias.name: str(statement.module)
    for statement in _ast.parse(_pkgutil.get_data(__name__, "__init__.pyi") or b"").body
    if isinstance(statement, _ast.ImportFrom)
    for alias in statement.names
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _HOMES[name] == __name__:
        return _importlib.import_module(f"{__name__}.{name}")
    return globals().setdefault(name, getattr(_importlib.import_module(_HOMES[name]), name))


def __dir__() -> list[str]:
    return __all__
