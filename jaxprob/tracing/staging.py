"""Compile users' functions without the stale results of `jax.jit`.

`jit` remembers a function by its identity, so it misses a change in anything that the function
reads, such as a global reassigned in a notebook or a mended `custom_jvp`. Here a function is traced
on every call, which is cheap, and a compiled program is found again by what the trace contains.
"""

import functools
import os
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxprob.core.arrays import is_traced
from jaxprob.core.precision import default_platform
from jaxprob.core.pytree import Pytree, static
from jaxprob.tracing.fingerprints import Fingerprinter
from jaxprob.tracing.hoisting import hoist
from jaxprob.tracing.jaxprs import detached, pruned

T = TypeVar("T")

_LONG = 400  # equations
_LARGEST_INLINED = 32  # the compiler folds small constants away; large ones only slow it down
_MOST_PROGRAMS = 48  # that are kept compiled. A model's run takes two or three


class _Code:
    """A trace that equals any other trace of the same computation."""

    def __init__(self, closed: Any, inlined: dict[int, Any], output: Any) -> None:
        self.jaxpr, self.inlined, self.output = pruned(closed.jaxpr), inlined, output

    @functools.cached_property
    def signature(self) -> Hashable:
        return Fingerprinter()((self.jaxpr, *self.inlined.items())), self.output

    def __hash__(self) -> int:
        return hash(self.signature)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Code) and self.signature == other.signature


class Program(Pytree):
    """A traced function, as a pytree that can be an argument of a compiled one.

    Equal programs may differ in their custom derivative rules, so never differentiate one inside a
    cached function: stage the derivative instead.
    """

    constants: dict[int, Any]
    code: _Code = static()

    def __call__(self, *args: Any) -> Any:
        leaves = jax.core.eval_jaxpr(self.code.jaxpr, self._ordered(), *jax.tree.leaves(args))
        return self.code.output.unflatten(leaves)

    def given(self, *fixed: Any) -> Callable[..., Any]:
        """As a function of its other arguments, for a loop. It must not be differentiated."""
        rest = hoist(self.code.jaxpr, self._ordered(), *jax.tree.leaves(fixed))
        return lambda *args: self.code.output.unflatten(rest(*jax.tree.leaves(args)))

    def _ordered(self) -> list[Any]:
        constants = self.constants | self.code.inlined
        return [constants[i] for i in range(len(constants))]


def stage(f: Callable[..., Any], *args: Any) -> Program:
    """Trace `f` now, for arguments of these shapes and dtypes."""
    closed, output = jax.make_jaxpr(lambda *args: f(*args), return_shape=True)(*args)
    closed = detached(closed)
    constants = dict(enumerate(closed.consts))
    small = [i for i, value in constants.items() if _is_small(value)]
    inlined = {i: constants.pop(i) for i in small}
    return Program(constants, _Code(closed, inlined, jax.tree.structure(output)))


def hoisted(f: Callable[..., T], *example: Any) -> Callable[..., T]:
    """`f`, for a loop. What it works out from its closure alone is computed here, once."""
    program = stage(f, *example)
    rest = hoist(program.code.jaxpr, program._ordered(), keeps_rules=True)
    return lambda *args: program.code.output.unflatten(rest(*jax.tree.leaves(args)))


def call_traced(f: Callable[..., Any], *args: Any) -> Any:
    """`f(*args)`, with `f` seeing tracers however it is called, as if under `jit`."""
    return traced_once(f)(*args)


def traced_once(f: Callable[..., Any]) -> Callable[..., Any]:
    """`call_traced`, for a loop whose arguments keep their shapes: only the first call traces."""
    staged: list[Program] = []

    def call(*args: Any) -> Any:
        if not staged:
            staged.append(stage(f, *args))
        return call_staged(staged[0], *args)

    return call


def call_staged(program: Program, *args: Any) -> Any:
    """Compiled, unless it is part of a trace."""
    if is_traced(program, args):
        return program(*args)
    return _compiled(program.code)(program.constants, *jax.tree.leaves(args))


@functools.lru_cache(maxsize=_MOST_PROGRAMS)
def jitted(f: Callable[..., Any], *fixed: Hashable, **options: Hashable) -> jax.stages.Wrapped:
    """`f` after its first arguments. With static ones, `jit` would keep every program for good."""
    return jax.jit(functools.partial(f, *fixed), compiler_options=options or None)


def _compiled(code: _Code) -> jax.stages.Wrapped:
    """LLVM's heavier passes add a third to the compile time, which only a short program repays."""
    is_long = len(code.jaxpr.eqns) > _LONG and default_platform() == "cpu"
    return jitted(_run, code, **({"xla_backend_optimization_level": 1} if is_long else {}))


def _run(code: _Code, constants: dict[int, Any], *args: Any) -> Any:
    return Program(constants, code)(*args)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Compiling(NamedTuple):
    """A function that is being compiled in another thread. Calling it waits for that."""

    program: Program
    executable: Future[Any]
    output: Any  # its shapes and dtypes

    def __call__(self, *args: Any) -> Any:
        return self.executable.result()(self.program.constants, *jax.tree.leaves(args))


def compile_ahead(threads: Executor, f: Callable[..., Any], *args: Any) -> Compiling:
    """It is traced here, where the caller's JAX options hold."""
    program = f if isinstance(f, Program) else stage(f, *args)
    lowered = _compiled(program.code).lower(program.constants, *jax.tree.leaves(args))
    return Compiling(program, threads.submit(lowered.compile), lowered.out_info)


def _is_small(constant: Any) -> bool:
    return not is_traced(constant) and np.size(constant) <= _LARGEST_INLINED
