"""What the rest of the density says about each effect, from its gradients at a window's draws.

The gradients are taken with the sampler's later coordinates held still. Those follow the effect, so
one that is high in a hierarchy, or early in a series, learns what everything below it knows.

Everything here takes NumPy or JAX arrays that start with (chain, draw).
"""

import jax

from jaxprob.core.arrays import AnyArray
from jaxprob.core.host import array_module
from jaxprob.targets.coordinates import GaussianSurrogate
from jaxprob.targets.passes.reparam.maps import GradientSample


def estimate_surrogate(
    seen: GradientSample, context: AnyArray, used: AnyArray, previous: GaussianSurrogate
) -> GaussianSurrogate:
    """From the draws where `used` is true. `previous` stands in for whatever is undetermined."""
    xp = array_module(seen)
    used = _usable(seen, used)
    seen = jax.tree.map(lambda x: xp.where(_widened(used, x), x, 0).astype(float), seen)
    if previous.precision.ndim == previous.centre.ndim:
        fit = _by_own_slope if seen.gradient is None else _by_element
        found, fitted = fit(seen, _widened(used, seen.effect)), 1
    elif previous.coupling is None:
        found, fitted = _by_block(seen, None, used), seen.effect.shape[-1]
    else:
        found, fitted = _by_block(seen, context, used), seen.effect.shape[-1] + context.shape[-1]
    is_known = xp.isfinite(found.centre + found.slope).all() & xp.isfinite(found.precision).all()
    is_known &= used.sum() >= fitted + len(used)
    return jax.tree.map(lambda new, old: xp.where(is_known, new, old), found, previous)


def estimate_direction(
    seen: GradientSample, context: AnyArray, used: AnyArray, previous: GaussianSurrogate
) -> GaussianSurrogate:
    """For angles, whose centre is their circular mean."""
    xp, used = array_module(seen), _widened(_usable(seen, used), seen.effect)
    sine, cosine = (xp.where(used, f(seen.effect), 0).sum((0, 1)) for f in (xp.sin, xp.cos))
    return previous._replace(centre=xp.arctan2(sine, cosine))


def _by_element(seen: GradientSample, used: AnyArray) -> GaussianSurrogate:
    """By Stein's identity, E[pull * gradient] = E[width^2 * precision].

    That is the curvature with all else fixed, which is what limits the step size.
    """
    xp = array_module(seen)
    unit = abs(seen.width).max((0, 1))  # only ratios matter, and their squares must stay in range
    unit = xp.where(unit > 0, unit, 1)
    width, pull, gradient = seen.width / unit, seen.pull / unit, seen.gradient / unit
    weight = xp.maximum((width**2).sum((0, 1)), 1)
    centre, slope = ((width * x).sum((0, 1)) / weight for x in (width * seen.effect, pull))
    # Early on the chains are far apart, so each is measured from its own means.
    own_slope = (width * pull).sum(1, keepdims=True) / (width**2).sum(1, keepdims=True).clip(1e-30)
    products = (pull - width * own_slope) * _centred(gradient, used)
    return GaussianSurrogate(centre, slope, (products.sum((0, 1)) / weight).clip(0))


def _by_own_slope(seen: GradientSample, used: AnyArray) -> GaussianSurrogate:
    """By regression on each effect alone, where no coordinate moves one effect by itself."""
    centre, slope = (x.sum((0, 1)) / used.sum().clip(1) for x in (seen.effect, seen.pull))
    x, y = _centred(seen.effect, used), _centred(seen.pull, used)
    precision = -(x * y).sum((0, 1)) / (x**2).sum((0, 1)).clip(1e-30)
    return GaussianSurrogate(centre, slope, precision.clip(0))


def _by_block(seen: GradientSample, context: AnyArray | None, used: AnyArray) -> GaussianSurrogate:
    """By regression on the effects along the last axis, and on any context."""
    xp, count = array_module(seen), used.sum().clip(1)
    centre, slope = (x.sum((0, 1)) / count for x in (seen.effect, seen.pull))
    x, y = (_rows(_centred(v, _widened(used, v))) for v in (seen.effect, seen.pull))
    if context is None:
        return GaussianSurrogate(centre, slope, _symmetric_slopes(x, y, count))
    context = xp.where(used[..., None], context, 0).astype(float)
    v = _rows(_centred(context, used[..., None]))
    spread = (v**2).sum(0).clip(1e-30) ** 0.5
    standard = v / spread
    inverse = xp.linalg.solve(standard.T @ standard + 1e-4 * xp.eye(len(spread)), standard.T)
    rest_x, rest_y = (w - standard @ (inverse @ w) for w in (x, y))
    precision = _symmetric_slopes(rest_x, rest_y, count)
    coupling = (inverse @ (y + x @ precision)).mT / spread
    return GaussianSurrogate(centre, slope, precision, coupling, context.sum((0, 1)) / count)


def _symmetric_slopes(x: AnyArray, y: AnyArray, count: AnyArray) -> AnyArray:
    """The symmetric P for which y is nearest to -x P, made positive semidefinite.

    An effect that hardly moves says nothing of its own row of P, which symmetry takes from its
    column. Where neither is known a ridge leaves 0, in units that give each y a variance of 1.
    """
    xp, unit = array_module(x), ((y**2).sum(-2, keepdims=True) / count).clip(1e-30) ** 0.5
    x, y = xp.nan_to_num(x * unit).clip(-1e15, 1e15), xp.nan_to_num(y / unit)
    sizes, axes = xp.linalg.eigh(x.mT @ x)
    sizes = abs(sizes)[..., None] + 0.5
    slopes = -axes.mT @ (x.mT @ y + y.mT @ x) @ axes / (sizes + sizes.mT)
    # Weighted by how well they are known, so that the doubtful entries give way.
    values, vectors = xp.linalg.eigh(slopes * (sizes * sizes.mT) ** 0.5)
    vectors = unit.mT * (axes @ (vectors / sizes**0.5))
    return (vectors * values.clip(0)[..., None, :]) @ vectors.mT


def _usable(seen: GradientSample, used: AnyArray) -> AnyArray:
    is_finite = array_module(seen).isfinite(sum(jax.tree.leaves(seen)))
    return used & is_finite.reshape(*used.shape, -1).all(-1)


def _widened(flags: AnyArray, like: AnyArray) -> AnyArray:
    return flags.reshape(*flags.shape, *[1] * (like.ndim - flags.ndim))


def _centred(x: AnyArray, used: AnyArray) -> AnyArray:
    """Less each chain's mean, and 0 where it is not used."""
    return used * (x - x.sum(1, keepdims=True) / used.sum(1, keepdims=True).clip(1))


def _rows(x: AnyArray) -> AnyArray:
    """With all the draws on the last axis but one."""
    return array_module(x).moveaxis(x.reshape(-1, *x.shape[2:]), 0, -2)
