"""Keep JAX's 32-bit copies of NumPy arrays up to date.

JAX converts a 64-bit array once, and hands out that copy for as long as any trace or cache holds
it, so an edit made to the array in place would go unseen. It refers to both weakly meanwhile, which
is how the original is found.
"""

import gc
import weakref
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from jaxprob.tracing.jaxprs import equations_in

# By identity. A search takes 50 ms, so each is searched for once.
_originals: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


def refresh_conversions(code: ClosedJaxpr) -> None:
    """Give each constant that JAX converted the present contents of its original."""
    copies = {id(x): x for x in _constants_in(code) if _has_a_living_original(x)}
    if not copies:
        return
    forms = {(x.shape, x.dtype.kind) for x in copies.values()}
    for array in (x for x in _possible_originals() if (x.shape, x.dtype.kind) in forms):
        for key in copies.keys() & map(id, _conversions_of(array)):
            _originals[id(array)] = array
            with np.errstate(over="ignore"):
                np.copyto(copies.pop(key), array, casting="unsafe")
        if not copies:
            return


def _constants_in(code: ClosedJaxpr) -> Iterator[Any]:
    yield from code.consts
    for equation in equations_in(code.eqns):
        yield from (x.val for x in equation.invars if isinstance(x, Literal))
        for value in equation.params.values():
            yield from value.consts if isinstance(value, ClosedJaxpr) else ()


def _has_a_living_original(constant: object) -> bool:
    """An array that needs no conversion is only viewed, and is then its constant's `base`."""
    if not isinstance(constant, np.ndarray) or constant.base is None:
        return False
    return weakref.getweakrefcount(constant) > 0 and weakref.getweakrefcount(constant.base) == 0


def _possible_originals() -> Iterator[np.ndarray]:
    """The known ones first, so that the heap is searched only if those do not suffice."""
    yield from list(_originals.values())
    referents = (x() for x in gc.get_objects() if type(x) is weakref.ref)
    yield from (x for x in referents if type(x) is np.ndarray)


def _conversions_of(array: np.ndarray) -> list[Any]:
    return list(_constants_in(jax.make_jaxpr(lambda: jnp.equal(array, array))()))
