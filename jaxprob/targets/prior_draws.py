"""Draws from the prior in a density's own coordinates, from which searches start."""

import functools
import zlib
from concurrent.futures import Executor

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.core.arrays import gathered
from jaxprob.core.packed import Packed
from jaxprob.models.protocol import Request
from jaxprob.models.trace import aux_of
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.coordinates import Coordinates, Surrogates
from jaxprob.targets.prepare import Passes, prepare
from jaxprob.targets.starts import holding
from jaxprob.targets.target import Target
from jaxprob.tracing.staging import compile_ahead

_LEAST_ROWS, _MOST_ROWS, _MOST_NUMBERS = 12, 192, 2**14


class PriorDraws:
    """Batches of rows. It compiles in `threads`, so make it before it is needed."""

    def __init__(self, analysis: Analysis, passes: Passes, key: Array, threads: Executor) -> None:
        density = prepare(analysis, passes)
        self._target, self._key = density.target, key
        rows = int(np.clip(_MOST_NUMBERS // density.size, _LEAST_ROWS, _MOST_ROWS))
        self._shape = rows, density.size
        draw = functools.partial(_draw_all, density.coordinates)
        example = self._arguments(0, density.blank())
        try:
            program = analysis.stage(("prior", passes.key), draw, *example)
        except (TypeError, ValueError, NotImplementedError):  # a density may score and not draw
            program = analysis.stage("no prior", lambda target, points, *_: points, *example)
        self._compiled = compile_ahead(threads, program, self._target, *example)

    def __call__(self, number: int, surrogates: Surrogates | None = None) -> np.ndarray:
        found = self._compiled(self._target, *self._arguments(number, surrogates))
        return np.asarray(gathered(found))

    def _arguments(
        self, number: int, surrogates: Surrogates | None
    ) -> tuple[np.ndarray, np.ndarray, Packed | None]:
        random = np.random.default_rng([*np.asarray(jax.random.key_data(self._key)), number])
        points = random.standard_normal(self._shape).astype(self._target.dtype)
        words = random.integers(2**32, size=(len(points), 2), dtype=np.uint32)
        return points, words, Packed.of(surrogates) if surrogates else None


def _draw_all(
    coordinates: Coordinates | None,
    target: Target,
    points: Array,
    words: Array,
    surrogates: Packed | None,
) -> Array:
    """A site that has no draws, such as a `Flat` one, stays where the point has it."""

    def replace(inputs: tuple[Array, Array]) -> Array:
        point, words = inputs

        def choose(request: Request) -> tuple[Array, Array]:
            try:
                value = request.distribution.sample(_site_key(words, request), request.shape)
            except NotImplementedError:
                value = request.distribution.support.bijector().forward(request.given.z)
            return value, value

        z = target.packing.unpack(jnp.resize(point, (target.size,)))
        values = aux_of(target.run_with(choose, z=z))
        return holding(
            coordinates, target, values, point, surrogates.open() if surrogates else None
        )

    return jax.lax.map(target.compact(replace), (points, words))


def _site_key(words: Array, request: Request) -> Array:
    """A `fold_in` of the name would compile a loop for each site, and these words are random."""
    own = words ^ np.uint32(zlib.crc32(request.name.encode()))
    key = jax.random.wrap_key_data(own, impl="threefry2x32")
    return functools.reduce(jax.random.fold_in, request.steps, key)
