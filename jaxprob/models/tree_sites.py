"""A pytree of distributions as one call of `site`."""

from collections.abc import Callable

from jax import Array

from jaxprob.core.arrays import PyTree
from jaxprob.distributions.combinators.joint import Joint, without_joints
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.trees import Layout, is_distribution


def is_tree(value: PyTree) -> bool:
    """Whether it has distributions inside. Anything else is one distribution, or a mistake."""
    if is_distribution(value):
        return isinstance(value, Joint)
    return bool(Layout.of_anything(value).parts)


def declare_each(name: str, tree: PyTree, declare: Callable[[str, Distribution], Array]) -> PyTree:
    """The tree with each distribution replaced by its site's value. Other leaves are kept."""
    layout = Layout.of_anything(without_joints(tree))
    pairs = zip(layout.paths, layout.parts, strict=True)
    return layout.fill([declare(f"{name}.{path}", part) for path, part in pairs])
