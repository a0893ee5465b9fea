"""Follow each NaN or infinite element of a result back to the equation that made it.

Most of them are harmless: a masked logit, a discarded branch. So a jaxpr is run on concrete values,
with the number of its origin beside each element, and only what reaches the result is blamed.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxprob.debug._labels import number_of
from jaxprob.tracing.jaxprs import bind, interpret, is_inexact, run, split_scan
from jaxprob.tracing.primitives import CALLS, MOVES

LITERAL = "a constant"
_FINITE = 2**20  # later than any origin, and exact as a float32
_REARRANGES = (*MOVES, "broadcast_in_dim", "reshape", "select_n", "squeeze", "transpose")
_BODIES = {
    **CALLS,
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "exclude_unused": "shortcut",
}


class Origin(NamedTuple):
    label: int | None
    primitive: str
    operands: list[Any]
    result: np.ndarray
    made: np.ndarray  # the elements of the result that it is the origin of
    source: str | None  # what held the NaN or inf already, if the equation only passes it on
    steps: tuple[int, ...]  # the index in each loop around it


class _Value(NamedTuple):
    array: Any
    origins: Any  # for each element. A negative number is an input that no equation has used yet.


class _Place(NamedTuple):
    label: int | None = None
    steps: tuple[int, ...] = ()


def is_bad(array: Any) -> np.ndarray:
    if not is_inexact(jax.typeof(array)):
        return np.zeros(np.shape(array), bool)
    return ~np.isfinite(np.asarray(array))


def find_origin(jaxpr: Any, inputs: Sequence[Any], names: Sequence[str]) -> Origin | None:
    """The first origin of a NaN in the outputs, or else of an inf. None if all are finite."""
    search = _Search([LITERAL, "an array that the function closes over", *names])
    values = [_input(x, 2 + i) for i, x in enumerate(inputs)]
    outputs = search.run(jaxpr, values, _Place())
    if (number := _earliest(outputs)) == _FINITE:
        return None
    if number >= 0:
        return search.origins[number]
    (result, numbers), *_ = (x for x in outputs if (x.origins == number).any())
    return Origin(None, "", [], np.asarray(result), numbers == number, search.sources[~number], ())


def _input(array: Any, source: int | None = None) -> _Value:
    source = int(np.ndim(array) > 0) if source is None else source
    return _Value(array, np.where(is_bad(array), ~source, _FINITE))


def _earliest(values: Sequence[_Value], reduce: Any = np.min) -> Any:
    """A NaN spoils whatever it meets, while an inf may be meant, so a NaN's origin comes first."""
    floats = [x for x in values if np.size(x.array) and is_inexact(jax.typeof(x.array))]
    by_nan = (reduce(np.where(np.isnan(np.asarray(x.array)), x.origins, _FINITE)) for x in floats)
    nan = functools.reduce(np.minimum, by_nan, _FINITE)
    inf = functools.reduce(np.minimum, (reduce(x.origins) for x in floats), _FINITE)
    return np.where(nan < _FINITE, nan, inf)


class _Search:
    def __init__(self, sources: list[str]) -> None:
        self.sources, self.origins = sources, list[Origin]()

    def run(self, jaxpr: Any, inputs: Sequence[_Value], place: _Place) -> list[_Value]:
        return interpret(jaxpr, inputs, functools.partial(self._apply, place), _input)

    def _apply(self, place: _Place, equation: JaxprEqn, operands: list[_Value]) -> list[_Value]:
        results = bind(equation, [x.array for x in operands])
        if not any(is_bad(y).any() for y in results):
            return list(map(_input, results))
        name, number = equation.primitive.name, number_of(equation)
        place = place if number is None else place._replace(label=number)
        if name in _BODIES:
            inside = self.run(equation.params[_BODIES[name]], operands, place)
        elif name == "cond":
            inside = self.run(equation.params["branches"][operands[0].array], operands[1:], place)
        elif name in ("scan", "while"):
            inside = (self._scan if name == "scan" else self._while)(equation, operands, place)
        else:
            inside = list(map(_Value, results, _inherit(equation, operands, results)))
        # Fused code may round differently from its parts, so the results decide what is bad.
        pairs = zip(results, inside, strict=True)
        return [self._claim(equation, operands, y, x.origins, place) for y, x in pairs]

    def _claim(
        self, equation: JaxprEqn, operands: list[_Value], result: Any, inherited: Any, place: _Place
    ) -> _Value:
        """Make the equation the origin of its bad elements that have none yet."""
        bad = is_bad(result)
        origins = np.where(bad, inherited, _FINITE)
        name, arrays = equation.primitive.name, [x.array for x in operands]
        unclaimed = bad & ((origins < 0) | (origins == _FINITE))
        if name in ("broadcast_in_dim", "convert_element_type"):  # which no user wrote
            unclaimed &= origins == _FINITE
        for kind in (np.isnan, np.isinf) if unclaimed.any() else ():
            for number in np.unique(origins[candidates := unclaimed & kind(np.asarray(result))]):
                made = candidates & (origins == number)
                source = self.sources[~number] if number < 0 else None
                origins = np.where(made, len(self.origins), origins)
                self.origins.append(
                    Origin(place.label, name, arrays, np.asarray(result), made, source, place.steps)
                )
        return _Value(result, origins)

    def _scan(self, equation: JaxprEqn, operands: list[_Value], place: _Place) -> list[_Value]:
        """The loop runs compiled. Only a step with a new pattern of bad elements is looked into."""
        consts, carry, xs = split_scan(equation, operands)
        before, after = run_steps(equation, [x.array for x in operands])
        origins = [np.full(y.shape, _FINITE) for y in after]
        bad = list(map(is_bad, after))
        numbers, known = [x.origins for x in carry], dict[bytes, list[Any]]()
        for t in range(equation.params["length"])[:: -1 if equation.params["reverse"] else 1]:
            numbers = [*numbers, *(x.origins[t] for x in xs)]
            pattern = b"".join(x.tobytes() for x in (*numbers, *(flags[t] for flags in bad)))
            if pattern not in known:
                inputs = [*consts, *(_Value(x[t], n) for x, n in zip(before, numbers, strict=True))]
                step = place._replace(steps=(*place.steps, t))
                known[pattern] = [
                    y.origins for y in self.run(equation.params["jaxpr"], inputs, step)
                ]
            for stacked, found in zip(origins, known[pattern], strict=True):
                stacked[t] = found
            numbers = known[pattern][: len(carry)]
        return [_Value(None, found) for found in (*numbers, *origins[len(carry) :])]

    def _while(self, equation: JaxprEqn, operands: list[_Value], place: _Place) -> list[_Value]:
        params, count = equation.params, 0
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        fixed, carry = [x.array for x in operands[:first]], operands[second:]
        while run(params["cond_jaxpr"], *fixed, *(x.array for x in carry))[0].any():
            step = place._replace(steps=(*place.steps, count))
            carry = self.run(params["body_jaxpr"], [*operands[first:second], *carry], step)
            count += 1
        return carry


def _inherit(equation: JaxprEqn, operands: list[_Value], results: list[Any]) -> list[Any]:
    """For each element of each result, the earliest origin among the elements that it uses."""
    name, shape = equation.primitive.name, np.shape(results[0])
    if name in _REARRANGES:
        pairs = zip(operands, equation.invars, strict=True)
        numbers = [np.float32(x.origins) if is_inexact(v.aval) else x.array for x, v in pairs]
        moved = (np.nan_to_num(y, nan=_FINITE) for y in bind(equation, numbers))
        return [y.astype(int) for y in moved]
    if name.startswith("reduce_") and "axes" in equation.params:
        return [_earliest(operands, functools.partial(np.min, axis=equation.params["axes"]))]
    if is_elementwise(name, [x.array for x in operands], shape):
        return [_earliest(operands, np.asarray)] * len(results)
    return [_earliest(operands)] * len(results)


def is_elementwise(primitive: str, operands: Sequence[Any], shape: tuple[int, ...]) -> bool:
    mixes = ("cum", "dot", "conv_", "sort", "fft", "scatter", "reduce", "cholesky", "lu", "eig")
    if primitive.startswith((*mixes, *_REARRANGES[:-3], "transpose")) or "solve" in primitive:
        return False
    shapes = [np.shape(x) for x in operands if np.ndim(x)]
    return all(
        len(own) == len(shape) and all(a in (1, b) for a, b in zip(own, shape, strict=True))
        for own in shapes
    )


def run_steps(equation: JaxprEqn, operands: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """What goes into each step of a scan, apart from its constants, and what comes out of it."""
    consts, first, xs = split_scan(equation, operands)

    def step(carry: list[Any], x: list[Any]) -> Any:
        outputs = run(equation.params["jaxpr"], *consts, *carry, *x)
        return outputs[: len(carry)], ([*carry, *x], outputs)

    options = {name: equation.params[name] for name in ("length", "reverse")}
    return jax.tree.map(_on_host, lax.scan(step, first, xs, **options)[1])


def _on_host(array: Any) -> Any:
    return array if jax.dtypes.issubdtype(array.dtype, jax.dtypes.extended) else np.asarray(array)


def find_operands(
    jaxpr: Any, inputs: Sequence[Any], path: Sequence[int], steps: Sequence[int]
) -> list[Any] | None:
    """The operands of the equation that a path of labels leads to, at these steps of its loops."""
    found: list[Any] = []

    def apply(equation: JaxprEqn, operands: list[Any]) -> list[Any]:
        if number_of(equation) == path[0]:
            found.append(operands if len(path) == 1 else descend(equation, operands))
        return bind(equation, operands)

    def descend(equation: JaxprEqn, operands: list[Any]) -> list[Any] | None:
        name, params = equation.primitive.name, equation.params
        if name == "scan":
            now = [x[steps[0] if steps else 0] for x in run_steps(equation, operands)[0]]
            consts = split_scan(equation, operands)[0]
            return find_operands(params["jaxpr"], [*consts, *now], path[1:], steps[1:])
        if name == "cond":
            return find_operands(params["branches"][operands[0]], operands[1:], path[1:], steps)
        body = params.get(_BODIES.get(name, ""))
        return body and find_operands(body, operands, path[1:], steps)

    interpret(jaxpr, inputs, apply, lambda constant: constant)
    return found[0] if found else None
