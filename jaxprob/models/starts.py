"""Where to start: a few random points in unconstrained space, and the choice among them."""

from typing import Any

import jax
import numpy as np

from jaxprob.core.host import array_module

# Usual distances come first. Then shorter ones, for models that explode away from 0, and longer
# ones, for supports that depend on the unknowns and exclude the data there.
_RADII = np.concatenate([np.ones(24), np.geomspace(0.7, 0.01, 16), np.geomspace(1.5, 100, 24)])
COUNT = len(_RADII)


def spread(noise: Any) -> Any:
    """Candidates from standard normal noise of shape (..., COUNT, dimension)."""
    return noise.clip(-2, 2) * _RADII[:, None].astype(noise.dtype)


def spread_one(noise: Any, number: Any) -> Any:
    """One candidate, by its traced number, from noise of shape (dimension,)."""
    return noise.clip(-2, 2) * array_module(noise).asarray(_RADII, noise.dtype)[number % COUNT]


def values_of(init: Any, key: Any, count: int) -> Any:
    """`init` itself, or the values for `count` starts if it is the result of a fit."""
    return (
        init._as_init(jax.random.fold_in(key, COUNT), count) if hasattr(init, "_as_init") else init
    )


def choose(log_densities: Any) -> tuple[Any, Any]:
    """The index of the first candidate that is not hopeless, and whether any is finite.

    Taking the best would start all chains in the same basin, and so hide other modes.
    """
    xp = array_module(log_densities)
    finite = xp.isfinite(log_densities)
    scores = xp.where(finite, log_densities, -xp.inf)
    best = scores.max(-1, keepdims=True)
    return (scores / 100 >= best / 100 - abs(best) - 10).argmax(-1), finite.any(-1)
