"""The flow guide, as parameters for an optax optimiser."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxprob.bijectors import Affine, Bijector, Chain, TriangularAffine
from jaxprob.bijectors._stack import Architecture, Stack
from jaxprob.core.arrays import PyTree
from jaxprob.core.pytree import Pytree
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.combinators.transformed import Transformed
from jaxprob.distributions.continuous.normal import Normal
from jaxprob.distributions.distribution import Distribution
from jaxprob.fitting.minimizing.optimizers import Optimizer
from jaxprob.fitting.variational.annealing import Schedule
from jaxprob.fitting.variational.natural import NaturalState

_LONGEST_WINDOW, _FEWEST_WINDOWS = 1250, 16
_EVEN = 0.01  # about twice the KL divergence that is left
_LEARNING_RATE, _LONGEST_GRADIENT = 3e-3, 10.0
_LAYERS, _HIDDEN, _BINS = 6, (32, 32), 8


def suited(schedule: Schedule) -> Schedule:
    """A network's progress shows through its noise only in a long window, and never quite ends."""
    window = min(_LONGEST_WINDOW, schedule.max_steps // _FEWEST_WINDOWS)
    return schedule._replace(shortest_window=max(window, schedule.shortest_window), even=_EVEN)


def default_optimizer() -> Optimizer:
    """A draw deep in a funnel has a huge gradient, which would throw the networks off."""
    return optax.chain(optax.clip_by_global_norm(_LONGEST_GRADIENT), optax.adam(_LEARNING_RATE))


class FlowGuide(Pytree):
    """Noise goes through a spline for each element, affine couplings, and a fitted Gaussian's map.

    That Gaussian is too narrow wherever the posterior curves, so the couplings are affine: a spline
    could not reach beyond its bound.
    """

    frame: NaturalState

    @classmethod
    def around(cls, frame: NaturalState, key: Array) -> tuple["FlowGuide", PyTree]:
        """With the parameters for which it is the frame."""
        zeros = jnp.zeros_like(frame.loc)
        couplings = Architecture(zeros.size, 0, "coupling", _LAYERS, _HIDDEN, bins=0)
        splines = couplings._replace(layers=1, hidden=(), bins=_BINS)
        return cls(frame), {
            "splines": jax.tree.map(lambda x: x[0], splines.new_layers(key, zeros.dtype, split=0)),
            "couplings": Stack.new(key, couplings, zeros.dtype),
            "loc": zeros,
            "log_scale": zeros,
        }

    def build(self, params: PyTree) -> Distribution:
        loc, root = self.frame.loc, self.frame.root
        outer: Bijector = TriangularAffine(loc, root) if self.frame.is_dense else Affine(loc, root)
        widening = Affine(params["loc"], jnp.exp(params["log_scale"]))
        steps = [params["splines"], params["couplings"], widening, outer]
        return Transformed(Independent(Normal(jnp.zeros_like(loc), 1), 1), Chain(steps))
