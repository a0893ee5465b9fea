"""What a model asks of its data and of its fit, carried in its trace as marks on values."""

from collections.abc import Iterator
from typing import NamedTuple

from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import Jaxpr, JaxprEqn

from jaxprob.tracing.jaxprs import equations_in

_REQUIRED, _LIMITED, _APART = "requires ", "warns ", "\N{SYMBOL FOR UNIT SEPARATOR}"


class Limit(NamedTuple):
    """A fit warns if the median of a recorded value exceeds `most`."""

    record: str
    most: float
    message: str


def marked_as_required(condition: Array, message: str) -> Array:
    return checkpoint_name(condition, _REQUIRED + message)


def marked_with(limit: Limit, value: Array) -> Array:
    return checkpoint_name(value, _LIMITED + _APART.join(map(str, limit)))


def required_by(equation: JaxprEqn) -> str | None:
    """The message, if this equation marks a condition on the data."""
    return _text_after(_REQUIRED, equation)


def limits_in(code: Jaxpr) -> Iterator[Limit]:
    for equation in equations_in(code.eqns):
        if (text := _text_after(_LIMITED, equation)) is not None:
            record, most, message = text.split(_APART, 2)
            yield Limit(record, float(most), message)


def _text_after(mark: str, equation: JaxprEqn) -> str | None:
    is_marked = equation.primitive.name == "name" and equation.params["name"].startswith(mark)
    return equation.params["name"].removeprefix(mark) if is_marked else None
