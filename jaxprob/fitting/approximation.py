"""A guide that stands in for a posterior, as a distribution over the posterior's own values."""

from typing import Any, Self

import jax
import numpy as np
from jax import Array

from jaxprob.constraints import real
from jaxprob.core import moved
from jaxprob.core.arrays import PyTree, Shape
from jaxprob.core.display import brief
from jaxprob.core.inputs import as_key, as_shape
from jaxprob.core.pytree import static
from jaxprob.core.sharding import apart_from_the_current_mesh
from jaxprob.diagnostics._verdicts import Judged
from jaxprob.distributions.combinators.independent import Independent
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.multivariate.low_rank_normal import LowRankMultivariateNormal
from jaxprob.distributions.multivariate.multivariate_normal import MultivariateNormal
from jaxprob.fitting.guides import Guide, SiteGuide, guide_of
from jaxprob.fitting.in_coordinates import InCoordinates, whitening_of
from jaxprob.models.memory import Memory
from jaxprob.results.posterior import Posterior, Result
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.bound import BoundDensity
from jaxprob.targets.target import Target
from jaxprob.targets.whitening import SkewedGaussian, Whitening
from jaxprob.tracing.staging import call_traced

_NUM_DRAWS = 4000  # with which it answers questions


class Approximation(Result, Judged[PyTree], Distribution, guarded=False):
    """What `jp.laplace` and `jp.vi` return: a distribution over the target's values.

    Attributes:
        guide: A Gaussian over the unconstrained unknowns, flattened in the order of their names,
            or a flow over them, or either in a hierarchical model's coordinates, or else the
            fitted guide of your own.
        converged: Whether the fit came to rest. `warnings` says what is wrong, if anything is.
    """

    guide: Any
    converged: Array
    _target: Target
    _memory: Memory
    _caveats: tuple[str, ...] = static(default=(), kw_only=True)

    _is_over_arrays = False

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """A released pickle has only the labels that its target holds."""
        moved.restore(self, {"_caveats": ()} | fields)
        vars(self).setdefault("_memory", Memory(self._target.legend))

    @property
    def batch_shape(self) -> Shape:
        return ()

    @property
    def event_shape(self) -> Any:
        return self._target.model.event_shape

    @property
    def support(self) -> Any:
        return self._target.model.support

    @property
    def reparameterized(self) -> bool:
        return self.guide.reparameterized

    @property
    def loc(self) -> Any:
        """A Gaussian guide's mean on unconstrained space, in the structure of the values."""
        return self._target.unflatten(self._gaussian.mean())

    @property
    def scale(self) -> Any:
        """A Gaussian guide's standard deviations on unconstrained space, likewise."""
        return self._target.unflatten(self._gaussian.variance() ** 0.5)

    def sample(self, key: Any, shape: Any = ()) -> Any:
        """The unknowns and the recorded values, with `shape` in front."""
        return self.sample_and_log_prob(key, shape)[0]

    @apart_from_the_current_mesh()
    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Any, Array]:
        key, shape = as_key(key), as_shape(shape)
        self._require_single()
        values, log_prob = call_traced(lambda guide, key: guide.draw(key, shape), self._guide, key)
        return self._memory.attached_to(values), log_prob

    @apart_from_the_current_mesh()
    def log_prob(self, x: Any) -> Array:
        """The log density of the unknowns in x. Recorded values are ignored."""
        self._require_single()
        outline, values = self._target.outline(), self._target.naming.to_sites(x)
        return self._guide.log_prob(
            outline.pick_unknowns(values, "The values given to log_prob", "record")
        )

    def mean(self) -> Any:
        """If the guide is Gaussian and no unknown is constrained. Otherwise, average draws."""
        self._require_unconstrained("mean")
        return self.loc

    def variance(self) -> Any:
        self._require_unconstrained("variance")
        return self._target.unflatten(self._gaussian.variance())

    def stddev(self) -> Any:
        self._require_unconstrained("stddev")
        return self.scale

    def median(self) -> Any:
        self._require_unconstrained("median")
        return self.loc

    def __repr__(self) -> str:
        return self._brief()

    def _brief(self) -> str:
        about = f"{self._target.title}, converged={brief(self.converged)}"
        return f"<{type(self).__name__} of {about}>"

    def _posterior(self) -> Posterior:
        """The key is fixed, so that a summary, a prediction and ArviZ all see the same draws."""
        draws = self.sample(jax.random.key(0), (1, _NUM_DRAWS))
        return Posterior(draws, self._memory, self._target, self._target.angles)

    def _fitted_to(self, target: Target) -> Self:
        return self._with(_target=target, _memory=Memory.of(target.model, target.outline()))

    def _as_init(self, key: Array, num_chains: int) -> Any:
        if self._target.naming.is_for_function:  # whose init gives the shapes of one value
            return self.sample(key)
        return self.sample(key, (num_chains,))

    def _whitened(self, subject: Any) -> tuple[BoundDensity, Whitening]:
        """For `jp.potential`: its coordinates for this target, and its own map onto them."""
        self._require_single()
        example = self._target.unflatten(np.zeros(self._target.size, self._target.dtype))
        analysis = Analysis.of(subject, example)
        if isinstance(self.guide, InCoordinates):
            return self.guide.density.on(analysis), whitening_of(self.guide.base)
        guide, target = self.guide, self._target
        if isinstance(self._guide, SiteGuide):
            draws = target.naming.to_sites(self.sample(jax.random.key(0), (_NUM_DRAWS,)))
            values = {name: draws[name] for name in target.packing.names}
            x = jax.vmap(lambda own: target.packing.pack(target.unconstrain(own)))(values)
            guide = SkewedGaussian.of_root(x.mean(0), x.std(0))
        return BoundDensity.plain(target).on(analysis), whitening_of(guide)

    @property
    def _guide(self) -> Guide:
        return guide_of(self.guide, self._target)

    @property
    def _gaussian(self) -> Distribution:
        gaussians = Independent | MultivariateNormal | LowRankMultivariateNormal
        if not isinstance(self.guide, gaussians | InCoordinates):
            raise NotImplementedError(
                "Only a Gaussian guide has a loc, a scale and moments. Average draws from sample,"
                " or read the params of a guide of your own."
            )
        return self.guide

    def _require_unconstrained(self, statistic: str) -> None:
        for name, info in self._target.outline().of_kind("unknown").items():
            if info.fixed_support != real:
                raise NotImplementedError(
                    f"There is no formula for the {statistic} of the constrained site {name!r}."
                    " Average draws from sample, or read loc and scale."
                )
