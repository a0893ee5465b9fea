"""Draws of a distribution or a model, with the log probability of the choices that are scored."""

from jax import Array

from jaxprob.core.arrays import PyTree
from jaxprob.distributions.distribution import Distribution
from jaxprob.distributions.surrogates import draw_batch
from jaxprob.models.model import Model, draw_with


def draw(d: Distribution, key: Array, estimator: str) -> tuple[PyTree, Array]:
    """One draw of the whole batch, and one number. `estimator` is "auto", "pathwise" or "score"."""
    if isinstance(d, Model):
        return draw_with(d, key, lambda part, key: draw(part, key, estimator))
    x, log_prob = draw_batch(d, key, estimator)
    return x, log_prob.sum()
