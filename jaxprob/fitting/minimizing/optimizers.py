"""Any optimiser of optax, behind one way of calling it."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import optax
from jax import Array

from jaxprob.core.arrays import PyTree

Optimizer: TypeAlias = optax.GradientTransformation


def check_optimizer(optimizer: Any) -> None:
    has_methods = all(callable(getattr(optimizer, name, None)) for name in ("init", "update"))
    if not (optimizer is None or has_methods):
        raise TypeError(
            f"optimizer must come from optax, such as optax.adam(0.01), but is {optimizer!r:.80}."
        )


class Memory(NamedTuple):
    state: optax.OptState
    slow: PyTree = None  # the second set of parameters that `optax.lookahead` wants


def first_memory(optimizer: Optimizer, params: PyTree) -> Memory:
    if _looks_ahead(optimizer, params):
        return Memory(optimizer.init(optax.LookaheadParams.init_synced(params)), params)
    return Memory(optimizer.init(params))


def update(
    optimizer: Optimizer,
    memory: Memory,
    params: PyTree,
    loss: Callable[[PyTree], Array],
    value: Array,
    gradient: PyTree,
) -> tuple[PyTree, Memory]:
    """The change to make to `params`, at which the loss has this value and gradient."""
    extras = {
        "value": value,
        "grad": gradient,
        "value_fn": loss,
        "obj_fn": loss,
        "grad_fn": lambda params, _step: jax.grad(loss)(params),
    }
    if memory.slow is None:
        updates, state = _offer(extras, optimizer.update, gradient, memory.state, params)
        return updates, Memory(state)
    both = optax.LookaheadParams(fast=params, slow=memory.slow)
    updates, state = _offer(extras, optimizer.update, gradient, memory.state, both)
    return updates.fast, Memory(state, optax.apply_updates(memory.slow, updates.slow))


def _offer(extras: dict[str, object], f: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """Call f with the keywords that it takes. A wrapper's signature does not say which they are."""
    try:
        return f(*args, **extras)
    except TypeError as error:
        taken = {name: x for name, x in extras.items() if repr(name) not in str(error)}
        if "unexpected keyword" not in str(error).lower() or len(taken) == len(extras):
            raise
    return _offer(taken, f, *args)


def _looks_ahead(optimizer: Optimizer, params: PyTree) -> bool:
    def is_its_state(node: object) -> bool:
        return isinstance(node, optax.LookaheadState)

    with contextlib.suppress(Exception):  # an optimiser that reads the names of the parameters
        state = jax.eval_shape(optimizer.init, optax.LookaheadParams.init_synced(params))
        return any(map(is_its_state, jax.tree.leaves(state, is_its_state)))
    return False
