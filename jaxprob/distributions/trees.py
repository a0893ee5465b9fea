"""Any pytree of distributions, read as independent parts of one joint distribution."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.core.arrays import PyTree
from jaxprob.core.inputs import as_key
from jaxprob.core.strictness import lenient_inside
from jaxprob.distributions.distribution import Distribution


@lenient_inside
def log_prob(tree: Any, values: Any) -> Array:
    """The sum of every log density in a pytree of distributions, or in one: a scalar.

    >>> prior = {"wait": jp.Exponential(1), "shares": jp.Uniform(0, [1, 1])}
    >>> print(jp.log_prob(prior, {"wait": 2, "shares": [0.3, 0.6]}))
    -2.0
    """
    layout = Layout.of(tree)
    points = layout.pick(values, "values")
    terms = (part.log_prob(x).sum() for part, x in zip(layout.parts, points, strict=True))
    return sum(terms, start=jnp.asarray(0.0))


@lenient_inside
def sample(tree: Any, key: Any, shape: Any = ()) -> Any:
    """Independent draws from a pytree of distributions, in a pytree of the same structure.

    >>> prior = {"wait": jp.Exponential(1), "shares": jp.Uniform(0, [1, 1])}
    >>> jp.sample(prior, jax.random.key(0), (5,))["shares"].shape
    (5, 2)
    """
    if isinstance(tree, Distribution):
        return tree.sample(key, shape)
    layout = Layout.of(tree)
    keys = jax.random.split(as_key(key), len(layout.parts))
    return layout.fill(part.sample(keys[i], shape) for i, part in enumerate(layout.parts))


def is_distribution(node: Any) -> bool:
    return isinstance(node, Distribution)


class Layout(NamedTuple):
    """The distributions in a pytree. A network has other leaves too, which stay as they are."""

    parts: list[Distribution]
    paths: list[str]
    leaves: list[PyTree]
    structure: jax.tree_util.PyTreeDef

    @classmethod
    def of(cls, tree: PyTree, name: str = "tree") -> "Layout":
        outer = jax.tree.leaves_with_path(tree, lambda x: is_distribution(x) or callable(x))
        for path, node in outer:
            if not any(map(is_distribution, jax.tree.leaves(node, is_distribution))):
                where = f"{name}{jax.tree_util.keystr(path)}"
                raise TypeError(f"{where} must be a distribution, but is {node!r:.80}.")
        return cls.of_anything(tree)

    @classmethod
    def of_anything(cls, tree: PyTree) -> "Layout":
        located, structure = jax.tree.flatten_with_path(tree, is_distribution)
        found = [(path, leaf) for path, leaf in located if is_distribution(leaf)]
        return cls(
            parts=[part for _, part in found],
            paths=[jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in found],
            leaves=[leaf for _, leaf in located],
            structure=structure,
        )

    def fill(self, values: Iterable[PyTree]) -> PyTree:
        """The pytree, with one of these in the place of each distribution."""
        rest = iter(values)
        return self.structure.unflatten(
            next(rest) if is_distribution(x) else x for x in self.leaves
        )

    def pick(self, tree: PyTree, name: str) -> list[PyTree]:
        """What another pytree has in the place of each distribution."""
        try:
            pairs = zip(self.leaves, self.structure.flatten_up_to(tree), strict=True)
        except ValueError as error:
            raise ValueError(
                f"{name} must have the structure of the distributions, {self.structure}: {error}"
            ) from None
        return [value for leaf, value in pairs if is_distribution(leaf)]

    def is_like(self, other: "Layout") -> bool:
        return len({self.structure, other.structure}) == 1 and self.paths == other.paths
