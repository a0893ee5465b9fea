"""The intrinsic conditional autoregression."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._parts import ZeroSumsWithin
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.core.pytree import static
from jaxprob.distributions.spatial import spectra
from jaxprob.distributions.spatial.graph import OnAGraph
from jaxprob.random import variates
from jaxprob.special.logs import LOG_SQRT_2PI


class ICAR(OnAGraph):
    """Smooth values on a graph: p(x) is proportional to exp(-sum((x_i - x_j)^2) / (2 scale^2)).

    The sum is over the edges. Each connected component sums to exactly 0, and a node without
    neighbours is Normal(0, scale), as Freni-Sterrantino, Ventrucci and Rue (2018) advise. So the
    density is proper. It is per unit volume of that subspace.

    `edges` has a row for each pair of neighbours, in either order or both. `nodes` is their number,
    if `edges` counts them from 0. Or it is a `jp.groups` or a list of labels, and `edges` holds
    labels. A value has the shape `(nodes,)`, and the batch shape is that of `scale`.

    The density takes time linear in the edges, after one look at the graph for its determinant.

    >>> print(jp.ICAR(2, edges=[("a", "b")], nodes=["a", "b", "c"]).variance())
    [1. 1. 4.]
    """

    scale: Parameter = parameter(constraints.positive)
    edges: Any = static()
    nodes: Any = static()

    @property
    def support(self) -> ZeroSumsWithin:
        return ZeroSumsWithin(spectra.components(self.edges, self.nodes))

    def log_prob(self, x: Any) -> Array:
        scale, (first, second) = self.scale[..., None], self._at_ends(x)
        apart, alone = (first - second) / scale, self._on_islands(x) / scale
        return self._log_peak - ((apart**2).sum(-1) + (alone**2).sum(-1)) / 2

    def sample(self, key: Any, shape: Any = ()) -> Array:
        count, batch = len(self._pairs) + self._size, shape + self.batch_shape
        white = variates.normal(key, (*batch, count), self._dtype)
        return self.scale[..., None] * jnp.vectorize(self._colour, signature="(k)->(n)")(white)

    def mean(self) -> Array:
        return jnp.zeros((), self._dtype)

    def variance(self) -> Array:
        diagonal = spectra.pseudo_inverse_diagonal(self.edges, self.nodes)
        standard = np.where(self._degrees == 0, 1, diagonal).astype(self._dtype)
        return self.scale[..., None] ** 2 * standard

    def mode(self) -> Array:
        return self.mean()

    def entropy(self) -> Array:
        return self.support._freedom / 2 - self._log_peak

    @property
    def _log_peak(self) -> Array:
        log_det = spectra.log_pseudo_det(self.edges, self.nodes)
        return log_det / 2 - self.support._freedom * (jnp.log(self.scale) + LOG_SQRT_2PI)

    def _colour(self, white: Array) -> Array:
        """Q^+ b, where each square in the density adds noise to b, whose covariance is then Q."""
        apart, alone = jnp.split(white, [len(self._pairs)])

        def times_precision(x: Array) -> Array:
            """With the means, which b does not have, so that the matrix is definite."""
            steps = jnp.subtract(*self._at_ends(x))
            return self._onto_nodes(steps, -steps) + self._on_islands(x) + self.support._means(x)

        x = self._solve(times_precision, self._onto_nodes(apart, -apart) + self._on_islands(alone))
        return x - self.support._means(x)
