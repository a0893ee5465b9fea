"""Run a user's jaxpr as it is, and bring the primitive in only when it is differentiated.

A primitive of ours is closed to JAX's other interpreters, such as `checkify`. They all look inside
a `custom_jvp`.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Jaxpr, JaxprEqn
from jax.interpreters import ad

from jaxprob.safe._exclude.call import as_function, differentiate
from jaxprob.safe._exclude.selecting import with_selections
from jaxprob.tracing.jaxprs import touches_ref


def call_jaxpr(jaxpr: Jaxpr, args: Sequence[Any]) -> list[Array]:
    """The outputs of an open jaxpr, with derivatives that leave unreached elements out."""
    if any(map(touches_ref, jaxpr.eqns)):  # JAX cannot transpose a write apart from its function
        return list(as_function(jaxpr)(*args))

    @jax.custom_jvp
    def excluding_unused(*args: Array) -> list[Array]:
        return [jnp.asarray(y) for y in as_function(jaxpr)(*args)]  # some may be literals

    def jvp(args: Sequence[Array], tangents: Sequence[Any]) -> tuple[list[Array], list[Any]]:
        tangents = [ad.Zero(t.aval) if type(t) is SymbolicZero else t for t in tangents]
        definition = as_function(with_selections(jaxpr))
        outputs, changes = differentiate(
            args, tangents, definition=definition, shortcut=jaxpr, arity=len(args)
        )
        return list(outputs), [SymbolicZero(t.aval) if type(t) is ad.Zero else t for t in changes]

    excluding_unused.defjvp(jvp, symbolic_zeros=True)
    return excluding_unused(*args)


def body_of(equation: JaxprEqn) -> Jaxpr | None:
    """The jaxpr, if `call_jaxpr` made this equation."""
    if equation.primitive.name != "custom_jvp_call":
        return None
    body = equation.params["call_jaxpr"].jaxpr
    return body if body.debug_info.func_name == "excluding_unused" else None


def with_body(equation: JaxprEqn, body: Jaxpr) -> JaxprEqn:
    """Such an equation, for another jaxpr of the same type."""
    avals = (variable.aval for variable in equation.invars)
    (new,) = jax.make_jaxpr(lambda *args: call_jaxpr(body, args))(*avals).eqns
    return equation.replace(params=new.params)
