"""The one form in which runs, modes and approximations answer questions."""

import pickle
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxprob.core.arrays import AnyArray, PyTree, gathered
from jaxprob.core.labels import Labels
from jaxprob.core.strictness import lenient
from jaxprob.models.memory import Memory
from jaxprob.models.prediction.fitted import Fitted
from jaxprob.results import arviz
from jaxprob.results.summary import Summary, chosen_sites
from jaxprob.targets.target import Target

_HEADROOM = 1.25  # a fit that a limit held back understates what it needs


class Posterior(NamedTuple):
    """Draws of a model's values, with what they stand for."""

    draws: PyTree  # (chain, draw, ...), in the structure of the target's values
    memory: Memory
    target: Target | None = None  # a file, a pickle, jit and vmap cannot always carry one
    angles: tuple[str, ...] = ()  # the sites that are
    stats: Mapping[str, AnyArray] = {}  # a sampler's, for each draw

    def summary(self, *sites: str) -> Summary:
        return Summary.of(chosen_sites(self.draws, sites), self.angles, legend=self.memory.labels)

    def to_arviz(self, extras: arviz.Extras) -> Any:
        memory = self.memory.for_its_own_data()
        return arviz.convert(self.draws, self.stats, self.target, memory, extras)

    def as_fitted(self) -> Fitted:
        return Fitted(self.draws, self.memory, self.target.model if self.target else None)

    def target_from(self, subject: Any) -> Target:
        """A plain function takes the structure and shapes of its argument from the draws."""
        example = jax.tree.map(lambda x: np.zeros(x.shape[2:], x.dtype), self.draws)
        return Target.of(subject, example)


def if_picklable(target: Target | None) -> Target | None:
    """A target that cannot be pickled, such as a lambda, must not cost the draws."""
    try:
        pickle.dumps(jax.tree.structure(target))
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    return target


class Remembered:
    """The attribute behind a result's own values, which hands them out with its memory.

    They are stored without it. In `Draws` a memory is static, and would make a function of the
    result compile anew for other statistics.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, result: object, owner: type | None = None) -> PyTree:
        if result is None:
            return self
        return vars(result)["_memory"].attached_to(vars(result)[self.name])

    def __set__(self, result: object, values: PyTree) -> None:
        vars(result)[self.name] = values


class Result:
    """A mixin for what supplies a `Posterior`. It needs `Judged` beside it."""

    @property
    def coords(self) -> dict[str, Labels]:
        """The labels of each of the model's `jp.groups`, by its name, in the order of the draws."""
        return dict(vars(self)["_memory"].labels.coords)

    @property
    def dims(self) -> dict[str, tuple[str | None, ...]]:
        """For each site that names any of its axes, those names. They follow (chain, draw)."""
        return dict(vars(self)["_memory"].labels.dims)

    @property
    def warnings(self) -> list[str]:
        """What is wrong with this result and what to try, in words. It is empty if nothing is."""
        return [*super().warnings, *self._exceeded_limits()]  # type: ignore[misc]

    def _exceeded_limits(self) -> list[str]:
        """The warnings that the model asks for by `site.warn_above`."""
        found, limits = [], vars(self)["_memory"].layout.limits
        draws = self._posterior().draws if limits and not self._added_axes else {}  # type: ignore[attr-defined]
        for name, (most, message) in limits:
            if name in draws and np.median(values := np.asarray(gathered(draws[name]))) > most:
                found.append(message.format(_HEADROOM * np.quantile(values, 0.9)))
        return found

    def summary(self, *sites: str) -> Summary:
        """A table with a row for each scalar: moments, quantiles and diagnostics.

        It covers the sites or scopes that are named, or else all. Rows have their groups' labels,
        as in `level[Hennepin]`. A long table prints only some of them, but holds them all. An
        approximation answers with one chain of 4,000 draws, and a mode with a single draw.

        >>> summary = jp.nuts({"mu": jp.Normal(3, 1)}, jax.random.key(0)).summary()
        >>> round(summary["mu"]["mean"]), summary["mu"]["rhat"] < 1.01
        (3, True)
        """
        return self._readable("summary()").summary(*sites)

    @lenient
    def to_arviz(
        self,
        coords: Any = None,
        predictive: Any = None,
        *,
        target: Any = None,
        log_likelihood: bool = True,
        prior: Any = None,
    ) -> Any:
        """The draws, statistics, data, and log likelihood and prior, for ArviZ 0.23 or 1.x.

        Gaps in the data are left out of all that is compared with it.

        Args:
            coords: Labels for the dimensions that the sites' `dims` name. Groups bring their own.
            predictive: What `jp.predict` returned for this fit.
            target: For a fit that has not kept its own: one from `jit`, `vmap` or a file.
            log_likelihood: False leaves it out. It has a number for each draw and each datum.
                The log prior, which sensitivity analysis needs, is there with it or with `prior`.
            prior: What `jp.prior_predictive` returned, of shape `(draw,)` or `(chain, draw)`.

        >>> jp.nuts({"mu": jp.Normal()}, jax.random.key(0)).to_arviz().posterior["mu"].dims
        ('chain', 'draw')
        """
        posterior = self._with_target(target, "to_arviz()")
        return posterior.to_arviz(arviz.Extras(coords, predictive, prior, log_likelihood))

    def _posterior(self) -> Posterior:
        raise NotImplementedError

    def _as_fitted(self) -> Fitted:
        """What `jp.predict` and `jp.log_likelihood` read."""
        return self._posterior().as_fitted()

    def _require_fitted_to(self, target: Target) -> None:
        """Raise if the result can tell that this is not what it was fitted to."""

    def _readable(self, what: str) -> Posterior:
        self._require_single()  # type: ignore[attr-defined]
        self._require_numbers(what)  # type: ignore[attr-defined]
        return self._posterior()

    def _with_target(self, subject: Any, what: str) -> Posterior:
        """With the user's target in place of its own, if one is given."""
        posterior = self._readable(what)
        if subject is not None:
            target = posterior.target_from(subject)
            self._require_fitted_to(target)
            memory = Memory.of(target.model, target.outline())
            return posterior._replace(target=target, memory=memory)
        if posterior.target is not None and posterior.target.model.observed:
            self._require_fitted_to(posterior.target)
        return posterior
