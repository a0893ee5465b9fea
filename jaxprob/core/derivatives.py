"""Custom derivative rules that hold at every order, wherever they are used."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxprob.core.strictness import lenient

# When older JAX differentiates a `scan`, it replaces each `custom_jvp` in it by its body,
# so a second derivative misses the rule. It leaves the inside of a `checkpoint` alone.
_DROPS_RULES = jax.__version_info__ < (0, 12, 1)


class custom_jvp:
    """`jax.custom_jvp`, for a function whose body must never be differentiated."""

    def __init__(self, f: Callable[..., Any], nondiff_argnums: tuple[int, ...] = ()) -> None:
        functools.update_wrapper(self, f)
        ruled = jax.custom_jvp(f, nondiff_argnums)
        self._ruled = ruled
        self._call: Callable[..., Any] = ruled
        if _DROPS_RULES:
            keep = jax.checkpoint_policies.everything_saveable  # so nothing is computed twice
            self._call = jax.checkpoint(
                ruled, prevent_cse=False, policy=keep, static_argnums=nondiff_argnums
            )

    def defjvp(self, rule: Callable[..., Any], symbolic_zeros: bool = False) -> Callable[..., Any]:
        """JAX may trace a rule long after the call, when a strict mode holds again."""
        return self._ruled.defjvp(lenient(rule), symbolic_zeros)

    def __call__(self, *args: Any) -> Any:
        return self._call(*args)


@custom_jvp
def as_if(x: Array, value: Array) -> Array:
    """`value`, with the derivatives of `x`."""
    return value.astype(x.dtype)


as_if.defjvp(lambda primals, tangents: (as_if(*primals), tangents[0]))
