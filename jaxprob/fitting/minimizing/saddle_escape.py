"""Tell a minimum from a saddle or a ridge, by a kick along the directions that do not curve up.

The Hessian alone cannot: that of a mixture of equal components is merely singular, and the way
down is bent. So the optimiser starts again from beside the point. It comes back to a minimum,
leaves a saddle for something lower, and on a ridge it stays where it was put.
"""

from typing import NamedTuple

import numpy as np

from jaxprob.core import host
from jaxprob.core.arrays import AnyArray
from jaxprob.fitting.minimizing.landscape import Landscape

NUM_KICKS = 6  # in pairs of opposite directions
MOST_KICKED = 500  # unknowns, for which one Hessian is cheap enough


class Kick(NamedTuple):
    is_needed: AnyArray
    base: AnyArray
    move: AnyArray
    reach: AnyArray  # the unit in which it moves each coordinate, by at most a half
    blurred: AnyArray  # the coordinates across a ridge that is too narrow for floats to follow

    @classmethod
    def none(cls, x: AnyArray) -> "Kick":
        zeros = np.zeros(x.shape, x.dtype)
        return cls(np.False_, base=x, move=zeros, reach=zeros + 1, blurred=zeros > 0)

    @classmethod
    def of(cls, landscape: Landscape, x: AnyArray, loss: AnyArray, number: AnyArray) -> "Kick":
        curvature = landscape.curvature(x).finite()
        xp, scales, eps = host.array_module(curvature), curvature.scales, np.finfo(x.dtype).eps
        scaled = curvature.hessian * scales[None] * scales[:, None]
        values, vectors = xp.linalg.eigh(xp.where(xp.isfinite(scaled), scaled, 0))
        is_weak = values < eps ** (1 / 3)

        def along_the_weak() -> Kick:
            direction = vectors @ xp.where(is_weak, xp.asarray(_noise(x))[number] @ vectors, 0)
            direction /= xp.maximum(abs(direction).max(), np.finfo(x.dtype).tiny)
            # A loss grows with the data, so this is about the spread that one observation allows.
            spread, size = scales * (1 + abs(loss)) ** 0.5, 1 + abs(x)
            # A coordinate with no effect, such as the weight of equal components, has a scale made
            # of rounding.
            has_effect = abs(landscape.along_axes(x, spread / 2) - loss) > 1e-3 * (1 + abs(loss))
            reach = xp.where(has_effect, spread, size)
            is_on_a_ridge = (vectors**2 * (values < 30 * eps)[None]).sum(1) > 0.1
            blurred = is_on_a_ridge & (spread < eps**0.5 / 3 * size)
            return cls(~blurred.any(), x, reach * direction / 2, reach, blurred)

        return host.switch(is_weak.any().astype(np.int32), [lambda: cls.none(x), along_the_weak])

    def has_stuck(self, end: AnyArray) -> AnyArray:
        """The coordinates that have not come back."""
        return abs(end - self.base) > self.reach / 8


def _noise(x: AnyArray) -> np.ndarray:
    """Any directions serve that share no symmetry with the loss, so they are always the same."""
    draws = np.random.default_rng(0).normal(size=(NUM_KICKS // 2, 1, x.size))
    return np.concatenate([draws, -draws], 1).reshape(NUM_KICKS, -1).astype(x.dtype)
