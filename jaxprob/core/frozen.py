"""An array that belongs to a pytree's structure."""

import numpy as np


class Frozen:
    """An array that is static, since its values decide shapes. Nothing else may write to it."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        array.flags.writeable = False

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Frozen):
            return False
        return self is other or np.array_equal(self.array, other.array)

    def __hash__(self) -> int:
        return hash(self.array.shape)

    def __repr__(self) -> str:
        return f"<{self.array.dtype}{list(self.array.shape)}>"
