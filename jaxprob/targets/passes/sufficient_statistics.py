"""A normal likelihood whose mean is linear in a few numbers needs a triangle of its data, not rows.

With [A, y - b] = Q R, the sum of squares |A x + b - y|^2 is |R (x, -1)|^2. R is found once, in
float64. The density is then measured from its peak, since in float32 a sum over a million rows has
no digits left for the differences that a sampler needs.
"""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import AnyArray, DType, is_sharded, is_traced
from jaxprob.core.host import one_thread
from jaxprob.distributions.continuous.normal import Normal
from jaxprob.models.observations import Observation
from jaxprob.models.trace import distributions_of
from jaxprob.targets.target import Sites, Target
from jaxprob.tracing.affine import Affine
from jaxprob.tracing.circuit import Circuit

_FEWEST_ROWS = 1000
_ROWS_FOR_EACH_COLUMN = 8  # at least
_MOST_NUMBERS = 2**27  # in A
_ROWS_AT_ONCE = 2048  # which stay in the cache


class QRFactor(NamedTuple):
    """The sum of squares is |factor @ (x - centre) - gap|^2 + count * spread^2."""

    factor: AnyArray
    centre: AnyArray
    gap: AnyArray
    count: AnyArray
    spread: AnyArray

    @classmethod
    def of(cls, columns: np.ndarray, dtype: DType) -> Self | None:
        """From the rows of [A, y - b]^T. None if they are not finite, or fit without a residual."""
        root, count = np.zeros((0, len(columns))), columns.shape[1]
        for start in range(0, count, _ROWS_AT_ONCE):
            rows = columns[:, start : start + _ROWS_AT_ONCE].T
            root = np.asarray(np.linalg.qr(np.vstack([root, rows]), mode="r"))
        if not np.isfinite(root.astype(dtype)).all():
            return None
        factor, spread = root[:-1, :-1], abs(root[-1, -1]) / math.sqrt(count)
        centre = np.linalg.lstsq(factor, root[:-1, -1], rcond=np.finfo(dtype).eps)[0].astype(dtype)
        parts = factor, centre, root[:-1, -1] - factor @ centre, count, spread
        found = cls(*(np.asarray(x, dtype) for x in parts))
        return found if found.spread > 0 else None

    def log_density(self, x: Array, scale: Array | None) -> Array:
        """Less `peak`. Without a scale, that is 1."""
        squares = jnp.sum((self.factor @ (x - self.centre) - self.gap) ** 2)
        if scale is None:
            return -squares / 2
        excess = jnp.log(scale / self.spread)
        return -self.count * (excess + jnp.expm1(-2 * excess) / 2) - squares / scale / scale / 2

    def peak(self, has_scale: bool) -> float:
        spread = float(self.spread)
        each = math.log(spread) + 0.5 if has_scale else spread**2 / 2
        return -float(self.count) * (each + math.log(2 * math.pi) / 2)


class _Regression(NamedTuple):
    mean: Affine
    scale: Affine  # known weights, times at most one number


class Condensed(NamedTuple):
    circuit: Circuit
    regressions: dict[str, _Regression]
    triangles: dict[str, QRFactor]
    offset: float  # what their densities leave out

    @classmethod
    def of(cls, target: Target) -> Self | None:
        """None if no observed site would gain, or the data has no numbers here."""
        model, data = target.model, jax.tree.leaves(target)
        plain = {n: x.values for n, x in model.observed.items() if type(x) is Observation}
        long = [name for name in target.normal_data if name in plain]
        long = [name for name in long if plain[name].size >= _FEWEST_ROWS]
        is_special = target.summation or model._excludes_unused
        if not long or is_special or is_traced(data) or any(map(is_sharded, data)):
            return None

        def parameters(target: Target, z: Sites) -> dict[str, tuple[Array, Array]]:
            families = distributions_of(target.run(z)).items()
            return {n: (d.loc, d.scale) for n, d in families if n in long and type(d) is Normal}

        z = target.packing.unpack(np.zeros(target.size, target.dtype))
        circuit = Circuit(parameters, target, z)
        regressions, triangles, offset = {}, {}, 0.0
        for name, (loc, scale) in circuit.outputs.items():
            count = plain[name].size
            mean = Affine.find(circuit, loc, count // _ROWS_FOR_EACH_COLUMN)
            if mean is None or not (noise := Affine.find(circuit, scale, 1)) or noise.size > 1:
                continue
            if mean.size**2 > mean.work + count or (mean.size + 1) * count > _MOST_NUMBERS:
                continue
            regression = _Regression(mean, noise)
            with np.errstate(all="ignore"), one_thread():
                found = _condense(circuit, regression, np.asarray(plain[name]), target.dtype)
            if found is not None:
                regressions[name], triangles[name] = regression, found[0]
                offset += found[1]
        return cls(circuit, regressions, triangles, offset) if triangles else None

    def apply_to(self, target: Target, triangles: Mapping[str, QRFactor]) -> Target:
        """The triangles are passed in, so that a program takes them as data."""
        return target._with(shortcuts=functools.partial(self._log_densities, triangles))

    def _log_densities(
        self, triangles: Mapping[str, QRFactor], target: Target, z: Sites
    ) -> dict[str, Array]:
        found = {}
        for name, (mean, scale) in self.regressions.items():
            sources = self.circuit.evaluate([*mean.sources, *scale.sources], target, z)
            x = jnp.concatenate([jnp.zeros(0, target.dtype), *(x.ravel() for x in sources)])
            found[name] = triangles[name].log_density(x[: mean.size], x[-1] if scale.size else None)
        return found


def _condense(
    circuit: Circuit, regression: _Regression, y: np.ndarray, dtype: DType
) -> tuple[QRFactor, float] | None:
    """With what its density leaves out."""
    mean, scale = regression
    *zero, weights = [*scale.coefficients(circuit)] or [np.asarray(np.nan)]
    if np.any(zero) or not np.all(weights > 0):
        return None
    columns = np.full((mean.size + 1, y.size), np.nan)
    for number, column in enumerate(mean.coefficients(circuit)):  # the offset comes first
        columns[number - 1].reshape(y.shape)[...] = (column if number else y - column) / weights
    if (triangle := QRFactor.of(columns, dtype)) is None:
        return None
    return triangle, triangle.peak(scale.size > 0) - y.size * np.log(weights).mean()
