"""Distributions, models, samplers and fitting for JAX, as pure functions over pytrees.

The public names are listed in `__init__.pyi`, where editors and type checkers read them too. Each
is imported when it is first used, so that a program pays only for the families that it needs.
"""

import sys as _sys

import lazy_loader as _lazy_loader

from jaxprob.core import moved as _moved

_sys.meta_path.append(_moved.Finder())

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
