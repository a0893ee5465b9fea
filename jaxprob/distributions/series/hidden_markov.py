"""The hidden Markov model."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.core.arrays import Shape, broadcast_shapes
from jaxprob.core.inputs import as_count
from jaxprob.distributions.combinators.broadcasting import map_over_batch, sample_batch
from jaxprob.distributions.combinators.mixture import Mixture
from jaxprob.distributions.discrete.categorical import Categorical
from jaxprob.distributions.distribution import Distribution, require_distribution
from jaxprob.distributions.series import forward_backward
from jaxprob.distributions.series.forward_backward import NDIMS, Chain
from jaxprob.distributions.series.scaled import Scaled
from jaxprob.distributions.series.series import Series


class HiddenMarkov(Series):
    """p(y) = sum over x of p(x[0]) prod_t p(x[t + 1] | x[t]) prod_t p(y[t] | x[t]).

    `initial` is a `Categorical` over n states. `transition` is a `Categorical` over the next state,
    and `emission` is any distribution. The last batch axis of each runs over the current state, and
    the remaining batch shapes broadcast. The event shape is `(length,)` and then the emission's.

    Probabilities may be exactly 0. Given as `probs`, they have their one-sided derivative there.

    >>> weather = jp.HiddenMarkov(
    ...     initial=jp.Categorical(probs=[1, 0]),
    ...     transition=jp.Categorical(probs=[[0.9, 0.1], [0, 1]]),
    ...     emission=jp.Normal([0, 5], 1),
    ...     length=4,
    ... )
    >>> print(weather.smooth([0.1, -0.3, 4.8, jnp.nan]).mode())
    [0 0 1 1]
    """

    initial: Categorical
    transition: Categorical
    emission: Distribution
    length: int

    reparameterized = False

    def __post_init__(self) -> None:
        vars(self)["length"] = as_count(self.length, "HiddenMarkov's length")
        super().__post_init__()

    @property
    def support(self) -> constraints.Constraint:
        return self._step.support

    @property
    def event_shape(self) -> Shape:
        return (self.length, *self.emission.event_shape)

    def log_prob(self, x: Any) -> Array:
        return self._run(forward_backward.log_likelihood, self._step._log_probs(x))

    def marginal_log_prob(self, x: Any, observed: Any) -> Array:
        return self._run(forward_backward.log_likelihood, self._evidence(x, observed))

    def sample(self, key: Any, shape: Any = ()) -> Array:
        path_key, emission_key = jax.random.split(key)
        keys = jax.random.split(path_key, shape + self.batch_shape)
        states = self._run(forward_backward.draw_states, self._no_evidence(self.length), keys)
        batch = (*self.batch_shape, self.length, self.initial._num_classes)
        draws, _ = sample_batch(self._over_time(), emission_key, shape, batch)
        index = jnp.expand_dims(states, range(states.ndim, draws.ndim))
        return jnp.take_along_axis(draws, index, states.ndim).squeeze(states.ndim)

    def mean(self) -> Array:
        return self._ahead(self._no_evidence(0), self.length).mean()

    def variance(self) -> Array:
        return self._ahead(self._no_evidence(0), self.length).variance()

    def _filter(self, y: Array, seen: Array) -> Categorical:
        return _categorical(self._run(forward_backward.filtered, self._evidence(y, seen)))

    def _smooth(self, y: Array, seen: Array) -> Categorical:
        return _categorical(self._run(forward_backward.smoothed, self._evidence(y, seen)))

    def _forecast(self, y: Array, seen: Array, steps: int) -> Mixture:
        return self._ahead(self._evidence(y, seen), steps)

    def _sample_states(self, y: Array, seen: Array, key: Array) -> Array:
        evidence = self._evidence(y, seen)
        keys = jax.random.split(key, broadcast_shapes(self.batch_shape, evidence.shape[:-2]))
        return self._run(forward_backward.draw_states, evidence, keys)

    def _ahead(self, evidence: Array, steps: int) -> Mixture:
        probs = self._run(lambda chain: forward_backward.predicted(chain, steps), evidence)
        return Mixture(_categorical(probs), self._over_time())

    def _run(self, f: Callable[..., Any], evidence: Array, *keys: Array) -> Any:
        chain = Chain(_scaled(self.initial), _scaled(self.transition), Scaled.of_logs(evidence))
        return map_over_batch(f, (NDIMS, *[0] * len(keys)), chain, *keys)

    def _evidence(self, y: Array, seen: Array) -> Array:
        return self._step._log_probs(y, seen)

    def _no_evidence(self, length: int) -> Array:
        return jnp.zeros((length, self.initial._num_classes), self._dtype)

    def _atoms(self) -> Array | None:
        return self._step._atoms()

    @property
    def _step(self) -> Mixture:
        """Has what all the steps share: their support, their atoms and their rival emissions."""
        return Mixture._unchecked(weights=self.initial, components=self._over_time())

    def _over_time(self) -> Distribution:
        """The emission, with a batch axis for time before the one for the state."""
        return self.emission._with_batch_axis(-2)

    @property
    def _gap_ndim(self) -> int:
        return self.emission._gap_ndim

    def _absorbed_axes(self) -> tuple[int, ...]:
        return 0, 1, 1

    def _check_structure(self) -> None:
        for name, part in ("initial", self.initial), ("transition", self.transition):
            if not isinstance(part, Categorical):
                raise TypeError(
                    f"HiddenMarkov's {name} must be a jp.Categorical(probs=...), not {part!r:.80}."
                )
        require_distribution(self.emission, "HiddenMarkov's emission")
        states = self.initial._num_classes
        found = (*self.transition.batch_shape, self.transition._num_classes)
        if found[-2:] != (states, states):
            raise ValueError(
                f"HiddenMarkov's transition must be given a {states} x {states} matrix, with a row"
                f" for each state of initial, but its shape is {found}."
            )
        if self.emission.batch_shape[-1:] != (states,):
            raise ValueError(
                f"HiddenMarkov's emission must have a last batch axis of {states}, one for each"
                f" state, but its batch shape is {self.emission.batch_shape}."
            )


def _scaled(d: Categorical) -> Scaled:
    return Scaled.of_probs(d.probs) if "probs" in d._given() else Scaled.of_logs(d.logits)


def _categorical(probs: Array) -> Categorical:
    return Categorical._unchecked(probs=probs, logits=None)
