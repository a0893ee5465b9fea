"""Any pytree of distributions, read as independent parts of one joint distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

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
    parts, structure = flatten_distributions(tree)
    try:
        points = structure.flatten_up_to(values)
    except ValueError as error:
        raise ValueError(f"values must have the structure of tree, {structure}: {error}") from None
    terms = (part.log_prob(x).sum() for part, x in zip(parts, points, strict=True))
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
    parts, structure = flatten_distributions(tree)
    keys = jax.random.split(as_key(key), len(parts))
    return structure.unflatten(part.sample(keys[i], shape) for i, part in enumerate(parts))


def is_distribution(node: Any) -> bool:
    return isinstance(node, Distribution)


def flatten_distributions(tree: Any) -> tuple[list[Distribution], Any]:
    located, structure = jax.tree.flatten_with_path(tree, is_leaf=is_distribution)
    for path, part in located:
        if not is_distribution(part):
            where = f"tree{jax.tree_util.keystr(path)}"
            raise TypeError(f"{where} must be a distribution, but is {part!r:.80}.")
    return [part for _, part in located], structure
