"""Sets of square matrices, along the last two axes."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.constraints._constraint import Constraint, tolerance
from jaxprob.core.arrays import working_dtype
from jaxprob.special import triangular

if TYPE_CHECKING:
    from jaxprob.bijectors import Bijector


class _SquareMatrices(Constraint):
    event_ndim = 2
    _has_volume = False

    def _contains(self, x: Any, xp: Any) -> Any:
        if x.shape[-1] != x.shape[-2]:
            return xp.zeros(x.shape[:-2], bool)
        diagonal = xp.diagonal(x, axis1=-2, axis2=-1)
        plausible = xp.isfinite(x).all((-2, -1)) & (diagonal > 0).all(-1)
        return plausible & self._holds(x.astype(working_dtype(x.dtype)), tolerance(x), xp)

    def _holds(self, x: Any, slack: float, xp: Any) -> Any:
        """What remains to check of a finite matrix with a positive diagonal."""
        raise NotImplementedError

    def _some_member(self, like: Array) -> Array:
        return jnp.eye(like.shape[-1], dtype=like.dtype)


class _LowerCholesky(_SquareMatrices):
    def bijector(self) -> "Bijector":
        from jaxprob.bijectors._matrices import ToLowerCholesky

        return ToLowerCholesky()

    def __str__(self) -> str:
        return "a lower-triangular matrix with a positive diagonal"

    def _holds(self, x: Any, slack: float, xp: Any) -> Any:
        return (xp.triu(x, 1) == 0).all((-2, -1))


class _CorrCholesky(_LowerCholesky):
    def bijector(self) -> "Bijector":
        from jaxprob.bijectors._matrices import ToCorrCholesky

        return ToCorrCholesky()

    def __str__(self) -> str:
        return f"{super().__str__()} and rows of length 1"

    def _holds(self, x: Any, slack: float, xp: Any) -> Any:
        return super()._holds(x, slack, xp) & (abs((x**2).sum(-1) - 1) <= slack).all(-1)


class _PositiveDefinite(_SquareMatrices):
    def bijector(self) -> "Bijector":
        from jaxprob.bijectors._matrices import ToPositiveDefinite

        return ToPositiveDefinite()

    def __str__(self) -> str:
        return "a symmetric, positive definite matrix"

    def _holds(self, x: Any, slack: float, xp: Any) -> Any:
        scale = xp.sqrt(xp.diagonal(x, axis1=-2, axis2=-1))
        symmetric = abs(x - x.mT) <= slack * scale[..., :, None] * scale[..., None, :]
        factors = _factors_on_host(x) if xp is np else triangular.cholesky(x)[..., -1, -1] > 0
        return symmetric.all((-2, -1)) & factors


class _CorrMatrix(_PositiveDefinite):
    def bijector(self) -> "Bijector":
        from jaxprob.bijectors._matrices import ToCorrMatrix

        return ToCorrMatrix()

    def __str__(self) -> str:
        return f"{super().__str__()} with 1 on its diagonal"

    def _holds(self, x: Any, slack: float, xp: Any) -> Any:
        is_unit = abs(xp.diagonal(x, axis1=-2, axis2=-1) - 1) <= slack
        return super()._holds(x, slack, xp) & is_unit.all(-1)

    def _keep_inside(self, x: Array) -> Array:
        """Shrink the correlations of a matrix that rounding has made singular, or all but so."""
        size = x.shape[-1]
        identity, margin = jnp.eye(size, dtype=x.dtype), size * jnp.finfo(x.dtype).eps
        is_clear = self._holds((x - margin * identity).astype(working_dtype(x.dtype)), 1, jnp)
        return jnp.where(is_clear[..., None, None], x, x - 2 * margin * (x - identity))


def _factors_on_host(x: np.ndarray) -> np.ndarray:
    """Which matrices have a Cholesky factor. NumPy raises for the whole batch if one has none."""
    try:
        np.linalg.cholesky(x)
    except np.linalg.LinAlgError:
        return np.array([_factors_on_host(part) for part in x] if x.ndim > 2 else False)
    return np.ones(x.shape[:-2], bool)


lower_cholesky = _LowerCholesky()
corr_cholesky = _CorrCholesky()
positive_definite = _PositiveDefinite()
corr_matrix = _CorrMatrix()
