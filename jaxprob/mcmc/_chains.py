"""The state of all chains between two segments.

Arrays have the chain on their first axis. They are NumPy arrays when the sampler is called
eagerly, which costs no compilation and gives float64, and tracers under `jit` or `vmap`.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxprob.core.arrays import DType
from jaxprob.core.differences import Verdict
from jaxprob.mcmc._fisher import Scatter
from jaxprob.mcmc._form import Form
from jaxprob.mcmc._integrator import Point
from jaxprob.mcmc._metric import Metric, scales_of
from jaxprob.mcmc._schedule import DIRECTIONS
from jaxprob.mcmc._step_size import Tuner


class Health(NamedTuple):
    started: Any  # it found a point with a finite density and gradient
    stopped: Any  # it was given up, and repeats its last point
    gradient: Verdict  # on each of a few directions


class Chains(NamedTuple):
    point: Point
    tuner: Tuner
    metric: Metric
    health: Health
    num_gradients: Any
    scatter: Any  # a `Scatter` during warm-up, and then None

    @classmethod
    def blank(cls, count: int, form: Form, dtype: DType) -> "Chains":
        scalar, vector = np.zeros(count, dtype), np.zeros((count, form.size), dtype)
        scatter = np.zeros((count, form.size, form.size if form.learns_matrices else 1))
        slopes = np.zeros((count, DIRECTIONS), dtype)
        return cls(
            Point(vector, scalar, vector),
            Tuner(scalar - 2, scalar, scalar),
            form.identity(count, dtype),
            Health(scalar > 0, scalar > 0, Verdict(slopes, slopes, slopes > 0, slopes > 0)),
            np.zeros(count, int),
            Scatter(scatter, scatter, np.zeros((count, 1, 1))),
        )

    @property
    def scales(self) -> Any:
        return scales_of(self.metric.root, self.metric.root.ndim == 3)


def take_row(rows: Any, index: Any) -> Any:
    """For each chain, one row of its history."""
    return jax.tree.map(lambda x: x[np.arange(len(x)), index], rows)


def take_chains(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda x: x[index], tree)
