"""Keep JAX's 32-bit copies of NumPy arrays up to date.

JAX converts a 64-bit array once, and hands out that copy for as long as any trace or cache holds
it, so an edit made to the array in place would go unseen. It refers to both weakly meanwhile, which
is how the original is found.
"""

import gc
import weakref
from collections.abc import Iterable, Iterator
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
    for copy in filter(_has_a_living_original, _constants_in(code)):
        original = _original_among(list(_originals.values()), copy)
        if original is None:
            original = _original_among(_weakly_held_arrays(), copy)
        if original is not None:
            _originals[id(original)] = original
            with np.errstate(over="ignore"):
                np.copyto(copy, original, casting="unsafe")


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


def _weakly_held_arrays() -> Iterator[np.ndarray]:
    referents = (x() for x in gc.get_objects() if type(x) is weakref.ref)
    return (x for x in referents if type(x) is np.ndarray)


def _original_among(arrays: Iterable[np.ndarray], copy: np.ndarray) -> np.ndarray | None:
    for array in arrays:
        is_alike = array.shape == copy.shape and array.dtype.kind == copy.dtype.kind
        if is_alike and any(x is copy for x in _constants_in(_trace_of(array))):
            return array
    return None


def _trace_of(array: np.ndarray) -> ClosedJaxpr:
    return jax.make_jaxpr(lambda: jnp.equal(array, array))()
