"""What comes with an array of the user's besides its numbers."""

import dataclasses
from typing import Any

import numpy as np
from jax import Array

from jaxprob.core.columns import Names, categorical, is_frame, tidy
from jaxprob.core.labels import Labels
from jaxprob.models.data.digits import in_64_bits


@dataclasses.dataclass(frozen=True, eq=False)
class Tags:
    index: Any = None  # of a series or a frame of pandas
    columns: Names | None = None  # of a frame that is read as one matrix
    categories: Labels | None = None  # what its codes stand for
    is_ordered: bool = False  # whether the user has given the order of its labels
    has_chosen_labels: bool = False  # as a categorical has
    is_by_label: bool = False  # whether it has been put in the order of a grouping's labels
    wide: np.ndarray | None = None  # its numbers, where 32 bits may not be enough

    @classmethod
    def of(cls, value: Any, array: Array | None = None) -> "Tags":
        """`array` was made from the user's `value`."""
        if (found := categorical(value)) is not None:
            return cls(index_of(value), None, found.categories, found.is_ordered, True)
        columns = tidy(tuple(value.columns)) if is_frame(value) else None
        return cls(
            index_of(value), columns, wide=None if array is None else in_64_bits(value, array)
        )

    def replace(self, **changes: Any) -> "Tags":
        return dataclasses.replace(self, **changes)


def index_of(value: Any) -> Any:
    """That of a series or a frame of pandas. Anything else has None."""
    return value.index if hasattr(type(value), "iloc") else None
