"""Independent parts, as one distribution over pytrees."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import PyTree, broadcast_shapes
from jaxprob.core.inputs import as_key, as_shape
from jaxprob.core.parameters import held
from jaxprob.core.strictness import lenient_inside
from jaxprob.distributions.combinators.broadcasting import sample_batch
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.trees import Layout, is_distribution


class Joint(Distribution, guarded=False):
    """A pytree of independent distributions: log p(x) = sum_k log p_k(x_k), batch by batch.

    Their batch shapes broadcast. A draw, a statistic, `event_shape` and `support` are pytrees like
    `parts`. A leaf of a draw has the shape `shape + batch_shape`, and then its part's event shape.

    >>> policy = jp.Joint({"move": jp.Categorical(logits=jnp.zeros((8, 3))), "aim": jp.Normal()})
    >>> action = policy.sample(jax.random.key(0))
    >>> action["aim"].shape, policy.log_prob(action).shape
    ((8,), (8,))
    """

    parts: Any = held()

    _is_over_arrays = False

    @property
    def event_shape(self) -> Any:
        return self._each(lambda part: part.event_shape)

    @property
    def support(self) -> Any:
        return self._each(lambda part: part.support)

    @property
    def reparameterized(self) -> bool:
        return all(part.reparameterized for part in self._layout.parts)

    def log_prob(self, x: Any) -> Array:
        return self._total("log_prob", x=x)

    def marginal_log_prob(self, x: Any, observed: Any) -> Array:
        return self._total("marginal_log_prob", x=x, observed=observed)

    def sample(self, key: Any, shape: Any = ()) -> Any:
        return self._layout.fill(x for x, _ in self._draw(key, shape, scored=False))

    @lenient_inside
    def sample_and_log_prob(self, key: Any, shape: Any = ()) -> tuple[Any, Array]:
        draws, log_probs = zip(*self._draw(key, shape, scored=True), strict=True)
        return self._layout.fill(draws), sum(log_probs[1:], log_probs[0])

    def mean(self) -> Any:
        return self._statistic("mean")

    def variance(self) -> Any:
        return self._statistic("variance")

    def stddev(self) -> Any:
        return self._statistic("stddev")

    def median(self) -> Any:
        return self._statistic("median")

    def mode(self) -> Any:
        return self._statistic("mode")

    def entropy(self) -> Array:
        return self._total("entropy")

    def __repr__(self) -> str:
        return self._brief()

    @property
    def _layout(self) -> Layout:
        return Layout.of(self.parts, "Joint's parts")

    def _each(self, f: Callable[[Distribution], Any]) -> PyTree:
        return self._layout.fill(map(f, self._layout.parts))

    @lenient_inside
    def _total(self, method: str, **trees: PyTree) -> Array:
        layout = self._layout
        columns = (layout.pick(tree, name) for name, tree in trees.items())
        rows = zip(layout.parts, *columns, strict=True)
        terms = [getattr(part, method)(*args) for part, *args in rows]
        try:
            broadcast_shapes(*(term.shape for term in terms))
        except ValueError:
            raise ValueError(
                "The leaves of x must have leading axes that broadcast together, but they are"
                f" {dict(zip(layout.paths, (term.shape for term in terms), strict=True))}."
            ) from None
        return sum(terms[1:], terms[0])

    def _draw(self, key: Any, shape: Any, scored: bool) -> list[tuple[PyTree, Any]]:
        parts, shape, batch = self._layout.parts, as_shape(shape), self.batch_shape

        def draw(part: Distribution, key: Array) -> tuple[PyTree, Any]:
            if part.batch_shape != batch and part._is_over_arrays:
                return sample_batch(part, key, shape, batch)
            part = part if part.batch_shape == batch else part.broadcast_to(batch)
            return part.sample_and_log_prob(key, shape) if scored else (part.sample(key, shape), 0)

        keys = jax.random.split(as_key(key), len(parts))
        return [draw(part, keys[i]) for i, part in enumerate(parts)]

    def _statistic(self, name: str) -> PyTree:
        def over_the_batch(part: Distribution) -> PyTree:
            if isinstance(part, Joint):
                return part._each(over_the_batch)
            return jnp.broadcast_to(getattr(part, name)(), self.batch_shape + part.event_shape)

        return self._each(over_the_batch)

    def _check_structure(self) -> None:
        layout = self._layout
        if not layout.parts or is_distribution(self.parts):
            raise TypeError(
                "Joint's parts must be a dict, a list or another pytree of distributions, but is"
                f" {self.parts!r:.80}."
            )
        for path, part in zip(layout.paths, layout.parts, strict=True):
            if not (part._is_over_arrays or isinstance(part, Joint)):
                raise TypeError(
                    f"Joint's part {path!r} must be a distribution over arrays, or another Joint,"
                    f" but is {part._brief():.80}."
                )


def without_joints(tree: PyTree) -> PyTree:
    """Each `Joint` replaced by its parts, which are given its whole batch."""

    def expand(node: PyTree) -> PyTree:
        if not isinstance(node, Joint):
            return node
        batch = node.batch_shape
        return without_joints(
            node._each(lambda part: part if part.batch_shape == batch else part.broadcast_to(batch))
        )

    return jax.tree.map(expand, tree, is_leaf=is_distribution)
