"""Where in its operand each element of a `gather` or a `dynamic_slice` comes from."""

from collections.abc import Collection, Mapping
from types import ModuleType
from typing import NamedTuple

import numpy as np
from jax.extend.core import JaxprEqn

from jaxprob.core.arrays import AnyArray
from jaxprob.models.enumeration.variables import merge_along
from jaxprob.tracing.jaxprs import shape_of


class Window(NamedTuple):
    """What is read along one axis of the operand: `size` elements, from a start."""

    length: int  # of the axis
    size: int
    column: int | None  # of the index, which has the start. Without one it is 0
    output_axis: int | None  # along which the elements lie


class Lookup(NamedTuple):
    windows: tuple[Window, ...]
    index_axes: tuple[int, ...]  # the axes of the output that run over the index's rows
    ndim: int  # of the output

    @classmethod
    def of(cls, equation: JaxprEqn) -> "Lookup":
        shape, sizes = shape_of(equation.invars[0]), equation.params["slice_sizes"]
        ndim = len(shape_of(equation.outvars[0]))
        if equation.primitive.name == "dynamic_slice":
            windows = map(Window, shape, sizes, range(ndim), range(ndim))
            return cls(tuple(map(_simplified, windows)), (), ndim)
        numbers = equation.params["dimension_numbers"]
        index_axes = tuple(axis for axis in range(ndim) if axis not in numbers.offset_dims)
        pairs = numbers.operand_batching_dims, numbers.start_indices_batching_dims
        mapped, offsets = dict(zip(*pairs, strict=True)), iter(numbers.offset_dims)
        columns = {axis: column for column, axis in enumerate(numbers.start_index_map)}

        def window(axis: int) -> Window:
            if axis in mapped:
                return Window(shape[axis], shape[axis], None, index_axes[mapped[axis]])
            along = None if axis in numbers.collapsed_slice_dims else next(offsets)
            return _simplified(Window(shape[axis], sizes[axis], columns.get(axis), along))

        return cls(tuple(map(window, range(len(shape)))), index_axes, ndim)

    @property
    def columns(self) -> list[int]:
        return [window.column for window in self.windows if window.column is not None]

    def from_index(self, ids: np.ndarray) -> np.ndarray:
        """The output's ids, from those of the index."""
        return self._by_row(merge_along(ids, [-1])[..., 0] if ids.ndim else ids)

    def anywhere_along(self, ids: np.ndarray, columns: Collection[int]) -> np.ndarray:
        """The operand's ids, if nothing is known of these starts."""
        return merge_along(ids, [i for i, w in enumerate(self.windows) if w.column in columns])

    def that_matter(self, ids: AnyArray) -> list[Window]:
        return [window for window, n in zip(self.windows, ids.shape, strict=True) if n > 1]

    def pick(self, ids: AnyArray, starts: Mapping[int, AnyArray], xp: ModuleType) -> AnyArray:
        """The output's ids, from the operand's. `starts` has the columns that matter."""
        places = []
        for length, size, column, output_axis in self.that_matter(ids):
            place = np.arange(size, dtype=np.int32)
            place = place.reshape([size if i == output_axis else 1 for i in range(self.ndim)])
            if column is not None:  # beyond the ends, JAX reads at the end or reads nothing
                start = xp.clip(starts[column].astype(np.int32), 0, length - size)
                place = place + self._by_row(start)
            places.append(place)
        if not places:
            return ids.reshape((1,) * self.ndim)
        return xp.asarray(ids.squeeze()[...])[tuple(places)]

    def _by_row(self, x: AnyArray) -> AnyArray:
        sizes = dict(zip(self.index_axes, x.shape, strict=True))
        return x.reshape([sizes.get(axis, 1) for axis in range(self.ndim)])


def _simplified(window: Window) -> Window:
    return window._replace(column=None) if window.size == window.length else window
