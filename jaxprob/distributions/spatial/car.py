"""The conditional autoregression."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import constraints
from jaxprob.constraints._intervals import open_signed_unit_interval
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.core.pytree import static
from jaxprob.distributions.multivariate.covariance import invert_lower, require_fit
from jaxprob.distributions.spatial import spectra
from jaxprob.distributions.spatial.graph import OnAGraph
from jaxprob.random import variates
from jaxprob.special import triangular
from jaxprob.special.logs import LOG_SQRT_2PI


class CAR(OnAGraph):
    """Normal values on a graph, with mean `loc` and precision t (D - a W). Besag (1974).

    W is the adjacency matrix, D has each node's number of neighbours, -1 < a < 1 is the correlation
    and t the conditional precision. A node without neighbours is independent, with precision t.

    `edges` has a row for each pair of neighbours, in either order or both. `nodes` is their number,
    if `edges` counts them from 0. Or it is a `jp.groups` or a list of labels, and `edges` holds
    labels. A value has the shape `(nodes,)`, as has `loc` unless it is a scalar.

    The density takes time linear in the edges, after one look at the graph for its determinant.
    Only `variance` forms a dense matrix.

    >>> print(f"{jp.CAR(0, 0.5, 1, edges=[[0, 1]], nodes=3).variance()[0]:.3f}")
    1.333
    """

    loc: Parameter = parameter(constraints.real, event_ndim=1)
    correlation: Parameter = parameter(open_signed_unit_interval)
    conditional_precision: Parameter = parameter(constraints.positive)
    edges: Any = static()
    nodes: Any = static()
    support = constraints.real

    _may_be_scalar = ("loc",)

    def log_prob(self, x: Any) -> Array:
        """The quadratic form is a sum of squares, so that nothing cancels as a nears 1 or -1."""
        centred, a = x - self.loc, self.correlation
        first, second = self._at_ends(centred)
        apart, together = ((first - second) ** 2).sum(-1), ((first + second) ** 2).sum(-1)
        alone = (self._on_islands(centred) ** 2).sum(-1)
        squares = (1 + a) / 2 * apart + (1 - a) / 2 * together + alone
        return self._log_peak - self.conditional_precision * squares / 2

    def sample(self, key: Any, shape: Any = ()) -> Array:
        count, batch = 2 * len(self._pairs) + self._size, shape + self.batch_shape
        white = variates.normal(key, (*batch, count), self._dtype)
        standard = jnp.vectorize(self._colour, signature="(),(k)->(n)")(self.correlation, white)
        return self.loc + standard / jnp.sqrt(self.conditional_precision)[..., None]

    def mean(self) -> Array:
        return self.loc

    def variance(self) -> Array:
        identity = jnp.eye(self._size, dtype=self._dtype)
        precision = self._times_precision(self.correlation[..., None, None], identity)
        root = invert_lower(triangular.cholesky(precision))
        return (root**2).sum(-2) / self.conditional_precision[..., None]

    def mode(self) -> Array:
        return self.loc

    def entropy(self) -> Array:
        return self._size / 2 - self._log_peak

    @property
    def _log_peak(self) -> Array:
        values, weights = (x.astype(self._dtype) for x in spectra.spectrum(self.edges, self.nodes))
        log_det = (weights * jnp.log1p(-self.correlation[..., None] * values)).sum(-1)
        log_det += float(np.log(self._degrees.clip(1)).sum())
        return log_det / 2 + self._size * (jnp.log(self.conditional_precision) / 2 - LOG_SQRT_2PI)

    def _times_precision(self, a: Array, x: Array) -> Array:
        """(D - a W) x."""
        first, second = self._at_ends(x)
        apart, together = (1 + a) / 2 * (first - second), (1 - a) / 2 * (first + second)
        return self._onto_nodes(together + apart, together - apart) + self._on_islands(x)

    def _colour(self, a: Array, white: Array) -> Array:
        """Q^-1 b, where each square in the density adds noise to b, whose covariance is then Q."""
        apart, together, alone = jnp.split(white, [len(self._pairs), 2 * len(self._pairs)])
        apart, together = jnp.sqrt((1 + a) / 2) * apart, jnp.sqrt((1 - a) / 2) * together
        total = self._onto_nodes(together + apart, together - apart) + self._on_islands(alone)
        return self._solve(lambda x: self._times_precision(a, x), total)

    def _check_structure(self) -> None:
        super()._check_structure()
        require_fit(self, "its nodes", "loc")
