"""NUTS and HMC behind one interface, for the driver and the public kernels alike."""

from typing import Any, NamedTuple

from jax import Array

from jaxprob._arrays import as_count
from jaxprob.mcmc._hmc import hmc_transition
from jaxprob.mcmc._integrator import Evaluate, Info, Point
from jaxprob.mcmc._metric import Metric
from jaxprob.mcmc._noise import Noise
from jaxprob.mcmc._nuts import nuts_transition

_DEEPEST = 25  # so that counts of steps fit 32-bit integers


class Algorithm(NamedTuple):
    is_nuts: bool
    limit: int  # on the tree's depth for NUTS, and on the number of steps for HMC

    @classmethod
    def nuts(cls, max_tree_depth: Any) -> "Algorithm":
        if as_count(max_tree_depth, "max_tree_depth") > _DEEPEST:
            raise ValueError(f"max_tree_depth must be at most {_DEEPEST}, but is {max_tree_depth}.")
        return cls(True, int(max_tree_depth))

    @classmethod
    def hmc(cls, num_steps: Any) -> "Algorithm":
        return cls(False, as_count(num_steps, "num_steps"))

    @property
    def jitter(self) -> float:
        """How far each step size strays from the tuned one, as a fraction of it.

        On a well-whitened target all directions have the same period, which a trajectory of fixed
        length could match. NUTS chooses its own length, so it needs less.
        """
        return 0.1 if self.is_nuts else 0.5

    def transition(
        self,
        evaluate: Evaluate,
        metric: Metric,
        point: Point,
        step_size: Array,
        noise: Noise,
        limit: Any,
    ) -> tuple[Point, Info]:
        """`limit` may be traced, and lower than the algorithm's own. At 0, nothing moves."""
        if self.is_nuts:
            return nuts_transition(evaluate, metric, point, step_size, noise, limit, self.limit)
        return hmc_transition(evaluate, metric, point, step_size, noise, limit)
