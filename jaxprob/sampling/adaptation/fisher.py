"""The metric, learnt from draws and their gradients together.

The inverse mass matrix S that brings the target closest to a standard normal, in Fisher
divergence, solves S cov(gradients) S = cov(draws) (Seyboldt, Carlson and Carpenter, 2026). For a
Gaussian this is exact after a few draws, long before they could estimate their own covariance.

Everything here takes NumPy or JAX arrays, with any leading axes.
"""

from typing import NamedTuple

from jaxprob.core.arrays import AnyArray
from jaxprob.core.host import array_module
from jaxprob.mcmc._metric import scales_of


class Scatter(NamedTuple):
    """Sums of products of deviations: matrices, or for a diagonal metric one column."""

    draws: AnyArray
    gradients: AnyArray
    count: AnyArray  # of shape (..., 1, 1), so that it broadcasts like the others

    @classmethod
    def of(cls, draws: AnyArray, gradients: AnyArray, length: AnyArray, dense: bool) -> "Scatter":
        """From the first `length` rows of arrays of shape (..., rows, size)."""
        xp = array_module(draws)

        def scatter(rows: AnyArray) -> AnyArray:
            return rows.mT @ rows if dense else (rows**2).sum(-2)[..., None]

        count = xp.full((*draws.shape[:-2], 1, 1), length - 1.0)
        return cls(scatter(centred(draws, length)), scatter(centred(gradients, length)), count)


def centred(rows: AnyArray, length: AnyArray) -> AnyArray:
    """The first `length` rows less their mean, and then zeros."""
    xp = array_module(rows)
    used = (xp.arange(rows.shape[-2]) < length)[:, None]
    # Measuring from the first row makes a coordinate that never changed exactly 0.
    rows = xp.where(used, rows.astype(float) - rows[..., :1, :], 0)
    return xp.where(used, rows - rows.sum(-2, keepdims=True) / length, 0)


def estimate_scales(scatter: Scatter, previous: AnyArray) -> AnyArray:
    """The root of the best diagonal S. `previous` stands in where a chain has not moved."""
    xp, (spread, slope_spread) = array_module(scatter), _spreads(scatter)
    # Where the gradient is constant, as between two walls, the draws alone give the scale.
    scales = xp.where(
        _is_usable(slope_spread),
        spread**0.5 / slope_spread**0.5,
        spread / scatter.count[..., 0] ** 0.5,
    )
    return xp.where(_is_usable(spread), scales, previous).clip(1e-18, 1e18)


def estimate_root(scatter: Scatter, previous: AnyArray) -> AnyArray:
    """A root of the best dense S. `previous` stands in for whatever is undetermined."""
    scales = estimate_scales(scatter, scales_of(previous, dense=True))
    root, xp = scales[..., None] * root_after_scaling(scatter, scales), array_module(scatter)
    return xp.where(xp.isfinite(root).all((-2, -1), keepdims=True), root, previous)


def root_after_scaling(scatter: Scatter, scales: AnyArray) -> AnyArray:
    """The same for the coordinates divided by their scales, or NaN if it cannot be found."""
    xp, (spread, slope_spread) = array_module(scatter), _spreads(scatter)
    known = _is_usable(spread) & _is_usable(slope_spread)

    def standardised(matrix: AnyArray, by: AnyArray) -> AnyArray:
        pair = known[..., :, None] & known[..., None, :]
        return xp.where(pair, matrix * by[..., :, None] * by[..., None, :], 0)

    # The ridge leaves the diagonal solution in place along directions that no draw has explored.
    size, eps = scales.shape[-1], float(xp.finfo(scales.dtype).eps)
    share = xp.maximum(xp.where(scatter.count < 2 * size, 1e-5, 1e-11), 10 * size * eps)
    ridge = share * xp.where(known, spread * slope_spread, 1)[..., None] * xp.eye(size)
    draws = standardised(scatter.draws, 1 / scales) + ridge
    gradients = standardised(scatter.gradients, scales) + ridge
    return _root_of_solution(draws, gradients)


def _root_of_solution(draws: AnyArray, gradients: AnyArray) -> AnyArray:
    """With gradients = G G^T, the solution is G^-T (G^T draws G)^(1/2) G^-1."""
    xp = array_module(draws)
    # Only the ratio matters, and a common scale keeps the product in range.
    unit = _diagonal(draws).max(-1)[..., None, None]
    try:
        factor = xp.linalg.cholesky(gradients / unit)
        values, vectors = xp.linalg.eigh(factor.mT @ (draws / unit) @ factor)
        values = xp.maximum(values, xp.finfo(values.dtype).eps * values[..., -1:])
        return xp.linalg.solve(factor.mT, vectors * values[..., None, :] ** 0.25)
    except ValueError:  # NumPy raises where JAX gives NaN
        return draws * xp.nan


def _spreads(scatter: Scatter) -> tuple[AnyArray, AnyArray]:
    return _diagonal(scatter.draws) ** 0.5, _diagonal(scatter.gradients) ** 0.5


def _diagonal(matrices: AnyArray) -> AnyArray:
    return matrices[..., 0] if matrices.shape[-1] == 1 else matrices.diagonal(0, -2, -1)


def _is_usable(spread: AnyArray) -> AnyArray:
    return array_module(spread).isfinite(spread) & (spread > 0)
