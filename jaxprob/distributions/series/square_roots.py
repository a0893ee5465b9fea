"""Conditioning a Gaussian by square roots, with the derivatives of the covariance form.

A covariance that is held as a factor A, with P = A A^T, cannot lose its definiteness, and needs
half the digits. But the factor of a singular P has no derivative, while P has one. So the values
here come from factors, and the derivatives from formulas in P, evaluated at those values.

Kailath, Sayed and Hassibi (2000), Linear Estimation, chapter 12.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxprob.core.derivatives import custom_jvp
from jaxprob.core.precision import every_digit
from jaxprob.special import triangular


def times(*factors: Array) -> Array:
    """The matrix product, in full precision on any device."""
    result, *others = factors
    for factor in others:
        result = jnp.matmul(result, factor, precision=every_digit())
    return result


def symmetric(matrix: Array) -> Array:
    return (matrix + matrix.T) / 2


def solve_lower(root: Array, b: Array, transposed: bool = False) -> Array:
    return triangular.solve(root, b.reshape(len(b), -1), transposed).reshape(b.shape)


class Update(NamedTuple):
    """What seeing y = H x + e does to x, where x has the covariance P, and e has R."""

    root: Array  # the lower factor of S = H P H^T + R
    gain: Array  # K = P H^T S^-1
    covariance: Array  # P - K S K^T


@custom_jvp
def update(prior: Array, view: Array, error: Array, joint: Array) -> Update:
    """The update for P, H and R, read from `joint`: the lower factor for (y, x) together."""
    size = len(view)
    root, factor = joint[:size, :size], joint[size:, size:]
    gain = solve_lower(root, joint[size:, :size].T, transposed=True).T
    return Update(root, gain, times(factor, factor.T))


def _update_jvp(primals: Any, tangents: Any) -> tuple[Update, Update]:
    """In Joseph's form, which uses no P, and so keeps its digits when P is huge."""
    root, gain, covariance = result = update(*primals)
    view = primals[1]
    d_prior, d_view, d_error, _ = tangents
    d_prior, d_error = (
        jnp.zeros(t.shape, t.dtype) if isinstance(t, SymbolicZero) else t
        for t in (d_prior, d_error)
    )
    kept = jnp.eye(len(gain), dtype=gain.dtype) - times(gain, view)
    d_cross, d_passed = times(d_prior, view.T), times(gain, d_error)
    d_total = times(view, d_cross) + d_error
    d_gain = times(kept, d_cross) - d_passed  # still to be divided by S
    d_covariance = times(kept, d_prior, kept.T) + times(d_passed, gain.T)
    if not isinstance(d_view, SymbolicZero):
        d_seen, d_left = times(d_view, gain, root, root.T), times(covariance, d_view.T)
        d_total += 2 * d_seen
        d_gain += d_left - times(gain, d_seen)
        d_covariance -= 2 * times(d_left, gain.T)
    white = solve_lower(root, solve_lower(root, symmetric(d_total)).T)
    d_root = times(root, jnp.tril(white) + jnp.tril(white, -1)) / 2
    d_gain = solve_lower(root, solve_lower(root, d_gain.T), transposed=True).T
    return result, Update(d_root, d_gain, symmetric(d_covariance))


update.defjvp(_update_jvp, symbolic_zeros=True)
