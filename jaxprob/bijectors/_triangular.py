"""An affine map of vectors."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprob import constraints
from jaxprob.bijectors._bijector import Bijector
from jaxprob.core.parameters import Parameter, parameter
from jaxprob.special.triangular import log_det_lower, solve_lower, times_vectors


class TriangularAffine(Bijector):
    """y = loc + scale_tril @ x, for a lower triangular matrix with a positive diagonal.

    `loc` has the shape `(..., n)` or is a number, and `scale_tril` has `(..., n, n)`.

    >>> print(jp.bijectors.TriangularAffine([0, 10], [[1, 0], [2, 3]]).forward([1, 1]))
    [ 1. 15.]
    """

    loc: Parameter = parameter(constraints.real, event_ndim=1)
    scale_tril: Parameter = parameter(constraints.lower_cholesky)

    event_ndim = 1
    _may_be_scalar = ("loc",)

    def forward_and_log_det(self, x: Any) -> tuple[Array, Array]:
        self._require_size(x, "argument")
        y = self.loc + times_vectors(jnp.tril(self.scale_tril), x)
        return y, log_det_lower(self.scale_tril)

    def inverse_and_log_det(self, y: Any) -> tuple[Array, Array]:
        self._require_size(y, "argument")
        offsets = y - self.loc
        x = solve_lower(self.scale_tril.astype(offsets.dtype), offsets)
        return x, -log_det_lower(self.scale_tril)

    def _require_size(self, vectors: Array, name: str) -> None:
        if vectors.shape[-1:] != (size := self.scale_tril.shape[-1:]):
            raise ValueError(
                f"TriangularAffine's {name} has shape {vectors.shape}, but must end in {size[0]},"
                " the size of scale_tril."
            )

    def _check_structure(self) -> None:
        super()._check_structure()
        if self.loc.shape[-1:] not in ((), (1,)):
            self._require_size(self.loc, "loc")
