"""All that differs between NumPy on the host and JAX in a trace.

Work between compiled calls is written once, against these. Called eagerly it runs in NumPy, which
compiles nothing and has float64. Under `jit` or `vmap` the same code is traced.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import threadpoolctl

from jaxprob.core.arrays import AnyArray, PyTree, is_inside_trace, is_traced
from jaxprob.core.precision import every_digit

T = TypeVar("T")
Y = TypeVar("Y")


_ONE_AT_A_TIME = threading.RLock()  # or one caller would restore the limit of another
_thread_pools = functools.cache(threadpoolctl.ThreadpoolController)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """For NumPy's linear algebra, whose idle threads would spin on the cores that chains need."""
    with _ONE_AT_A_TIME, _thread_pools().limit(limits=1, user_api="blas"):
        yield


def array_module(*trees: PyTree) -> ModuleType:
    """`jax.numpy` if any leaf is a JAX array, and NumPy otherwise."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def on_host(tree: T) -> T:
    """NumPy arrays, unless they are traced: JAX would compile every operation on them."""
    return tree if is_traced(tree) else jax.device_get(tree)


def is_known(flag: AnyArray) -> bool:
    """Whether a flag is concrete and true, so that the host may skip work that a trace must do."""
    return not is_traced(flag) and bool(flag)


def choose(flag: AnyArray, if_true: T, if_false: Callable[[], T]) -> T:
    """One tree or the other. The host computes the second only if it is needed."""
    if array_module(flag) is np:
        return if_true if flag else if_false()
    return select(flag, if_true, if_false())


def select(flag: AnyArray, if_true: PyTree, if_false: PyTree) -> PyTree:
    """`jnp.where`, for every leaf of two trees."""
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), if_true, if_false)


def switch(index: AnyArray, branches: Sequence[Callable[[], T]]) -> T:
    return jax.lax.switch(index, branches) if is_traced(index) else branches[index]()


def repeat_while(goes_on: Callable[[T], AnyArray], body: Callable[[T], T], carry: T) -> T:
    while not (is_traced(carry) or is_inside_trace()):
        if not goes_on(carry):
            return carry
        carry = body(carry)
    return jax.lax.while_loop(goes_on, body, carry)


def scan(step: Callable[[T, AnyArray], tuple[T, Y]], carry: T, count: int) -> tuple[T, Y]:
    """`lax.scan` over the numbers below `count`."""
    if is_traced(carry) or is_inside_trace():
        return jax.lax.scan(step, carry, jnp.arange(count, dtype=np.int32))
    outputs = []
    for number in np.arange(count, dtype=np.int32):
        carry, output = step(carry, number)
        outputs.append(output)
    return carry, jax.tree.map(lambda *rows: np.stack(rows), *outputs)


def write_at(array: AnyArray, part: AnyArray, start: AnyArray) -> AnyArray:
    if is_traced(array, part, start):
        return jax.lax.dynamic_update_slice_in_dim(array, part, start, 0)
    return np.concatenate([array[:start], part, array[start + len(part) :]])


def product(a: AnyArray, b: AnyArray) -> AnyArray:
    """a @ b, with every digit on an accelerator too."""
    return a @ b if array_module(a, b) is np else jnp.matmul(a, b, precision=every_digit())
