"""A local maximum: its mass by Laplace's method, and whether a valley parts it from another."""

from typing import NamedTuple

import numpy as np

from jaxprob.multimodal.ascent import Evaluate, climb
from jaxprob.multimodal.whitening import LARGEST_DENSE, Whitening
from jaxprob.special.logs import LOG_SQRT_2PI

_ATTEMPTS = 6  # at finding the distance over which to take differences
_PROBES, _LANCZOS_STEPS = 4, 16
_FRACTIONS = np.array([0.01, 0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95, 0.99])[:, None]
_LEAST_DIP = 0.1  # in log density
_HALVINGS = 7  # of the way along a ridge that bends
_LEAST_PART = 0.1  # of a way's length, in either of its halves
_PATIENCE = 15  # steps of an ascent to the crest


class Peak(NamedTuple):
    position: np.ndarray
    height: float  # the log density
    whitening: Whitening
    log_mass: float = np.nan  # until it is measured

    def is_ridge(self, dtype: np.dtype) -> bool:
        """Whether it is flat along some direction, as far as this precision can tell."""
        scales, _, gains = self.whitening
        eps = np.finfo(dtype).eps
        return bool((1 + gains < 3 * eps**0.5).any() or scales.max() > 1e9 * scales.min())

    def distances(self, others: list["Peak"], whitening: Whitening) -> np.ndarray:
        """To each of them, in standard deviations."""
        offsets = np.array([other.position for other in others]) - self.position
        return np.linalg.norm(whitening.whiten(offsets), axis=1)

    def cloud(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Draws from its Gaussian approximation."""
        noise = generator.standard_normal((count, len(self.position)))
        return self.position + self.whitening.colour(noise)


def measured(evaluate: Evaluate, peak: Peak) -> Peak:
    """With log p - log|H| / 2 + d log(2 pi) / 2, which is -inf at a saddle.

    H is the change of the gradient over about one standard deviation, so a kink or a flat top gets
    the width that it has, and not that of its summit.
    """
    size = len(peak.position)
    whitening, rest = (_dense if size <= LARGEST_DENSE else _by_lanczos)(evaluate, peak)
    log_mass = peak.height + whitening.log_det + rest + size * LOG_SQRT_2PI
    return peak._replace(whitening=whitening, log_mass=log_mass)


def are_joined(evaluate: Evaluate, peak: Peak, others: list[Peak]) -> np.ndarray:
    """For each other peak, whether the straight way there never dips below both its ends."""
    ways = [peak.position + _FRACTIONS * (other.position - peak.position) for other in others]
    heights = evaluate(np.concatenate(ways))[0].reshape(len(others), -1)
    ends = np.minimum(peak.height, [other.height for other in others])
    rounding = 16 * np.finfo(heights.dtype).eps * abs(ends)
    return heights.min(1) >= ends - _LEAST_DIP - rounding


def share_a_ridge(evaluate: Evaluate, peak: Peak, other: Peak, whitening: Whitening) -> bool:
    """Whether a level way joins them, however it bends, as on a ring.

    From the middle of a straight way that dips, an ascent reaches the crest if there is one.
    Between two modes it leads back to one of them.
    """

    def is_level(a: Peak, b: Peak, halvings: int) -> bool:
        if not abs(a.height - peak.height) + abs(b.height - peak.height) < _LEAST_DIP:
            return False
        if are_joined(evaluate, a, [b])[0]:
            return True
        ends = climb(evaluate, (a.position + b.position)[None] / 2, whitening, 0, _PATIENCE)
        crest = Peak(ends.position[0], ends.height[0], whitening)
        (length,) = a.distances([b], whitening)
        is_between = crest.distances([a, b], whitening).min() > _LEAST_PART * length
        if not (halvings and is_between):
            return False
        return is_level(a, crest, halvings - 1) and is_level(crest, b, halvings - 1)

    return is_level(peak, other, _HALVINGS)


def _hessian_times(
    evaluate: Evaluate, position: np.ndarray, whitening: Whitening, rows: np.ndarray
) -> np.ndarray:
    offsets = whitening.colour(rows)
    heights, gradients = evaluate(position + np.concatenate([-offsets, offsets]))
    behind, ahead = np.split(np.where(np.isfinite(heights)[:, None], gradients, np.nan), 2)
    return whitening.force(behind.astype(float) - ahead) / 2


def _dense(evaluate: Evaluate, peak: Peak) -> tuple[Whitening, float]:
    whitening, axes = peak.whitening, np.eye(len(peak.position))
    values = np.ones(1)
    for _ in range(_ATTEMPTS):
        hessian = _hessian_times(evaluate, peak.position, whitening, axes)
        if not (is_finite := np.isfinite(hessian).all(1)).all():
            whitening = Whitening.of_root(whitening.colour(axes).T * np.where(is_finite, 1, 0.1))
            continue
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        widths = abs(values).clip(1e-2, 1e6) ** -0.5
        whitening = Whitening.of_root(whitening.colour(vectors.T).T * widths)
        if (abs(np.log(widths)) < 1).all():
            break
    # Over a whole standard deviation a curved ridge can look like a saddle, so look closer.
    if values.min() < -0.1:
        close = _hessian_times(evaluate, peak.position, whitening, axes / 30) * 30
        if np.linalg.eigvalsh(np.nan_to_num(close + close.T) / 2).min() < -0.1:
            return whitening, -np.inf
    return whitening, 0.0


def _by_lanczos(evaluate: Evaluate, peak: Peak) -> tuple[Whitening, float]:
    """-log|H| / 2 by stochastic Lanczos quadrature. All peaks share its probes, and its noise."""
    size = len(peak.position)
    current = np.random.default_rng(0).choice([-1, 1], (_PROBES, size)) / size**0.5
    previous, length = 0 * current, np.zeros((_PROBES, 1))
    tridiagonal = np.zeros((_PROBES, _LANCZOS_STEPS + 1, _LANCZOS_STEPS + 1))
    for i in range(_LANCZOS_STEPS):
        product = np.nan_to_num(_hessian_times(evaluate, peak.position, peak.whitening, current))
        along = np.vecdot(product, current)[:, None]
        product -= along * current + length * previous
        length = np.linalg.norm(product, axis=1, keepdims=True)
        tridiagonal[:, i : i + 2, i] = np.hstack([along, length])
        previous, current = current, product / length.clip(1e-30)
    values, vectors = np.linalg.eigh(tridiagonal[:, :-1, :-1])
    mean_log = (vectors[:, 0] ** 2 * np.log(abs(values).clip(1e-6))).sum(1).mean()
    scales = peak.whitening.scales * np.exp(-mean_log / 2)
    return peak.whitening._replace(scales=scales), 0.0
