"""The search for modes: ascents from many starts, in rounds, for as long as new peaks turn up."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxprob.multimodal.ascent import Ascents, Evaluate, climb
from jaxprob.multimodal.peaks import Peak, are_joined, measured, share_a_ridge
from jaxprob.multimodal.symmetry import Labelling, Relabeller, log_labellings
from jaxprob.multimodal.whitening import LARGEST_DENSE, Whitening
from jaxprob.special.logs import LOG_SQRT_2PI

MOST_MODES = 32  # that can be weighed one by one
_RADIUS = 1.5  # in standard deviations: points so near each other are in one mode
_ROUNDS = 1, 1, 2, 4, 8, 16  # batches of starts in each
_PATIENCE = 15, 50  # the least and most steps for which every ascent goes on
_FIRST_SHARE = 0.01  # of the budget, for which the first batch's ascents all go on
_NEGLIGIBLE = 10  # a ratio of masses, in nats, which leaves room for the error of Laplace's method
_NEIGHBOURS = 3  # to which a new peak looks for a way without a dip
_LEGS = 4  # of an ascent along a ridge, each by the curvature where it begins
_LEAST_CLIMB = 0.01  # in log density, which shows that a peak was none
_CLOUD = 256


class Terrain(NamedTuple):
    """A density, in whatever coordinates its gradient was compiled."""

    evaluate: Evaluate
    relabeller: Relabeller
    from_prior: Callable[[int], np.ndarray]  # the batch of draws with this number
    to_model: Callable[[np.ndarray], np.ndarray] = lambda points: points


class Visit(NamedTuple):
    """Some consecutive draws of a chain that has been tuned."""

    positions: np.ndarray
    log_densities: np.ndarray
    whitening: Whitening  # its metric

    def as_peak(self) -> Peak:
        """Mass from the entropy of the typical set, which holds in a funnel too."""
        size = self.positions.shape[1]
        height = float(self.log_densities.mean(dtype=float)) + size / 2
        log_mass = height + self.whitening.log_det + size * LOG_SQRT_2PI
        return Peak(self.positions[-1].astype(float), height, self.whitening, log_mass)


class Survey(NamedTuple):
    peaks: list[Peak]  # those that may matter, the heaviest first, in one labelling each
    labellings: tuple[Labelling, ...]
    is_settled: bool  # its last round found nothing new that matters
    holds_all_visits: bool  # every chain is at such a peak, and none needs relabelling
    is_all_visited: bool  # every such peak has a chain
    num_starts: int

    @property
    def weights(self) -> np.ndarray:
        """By Laplace's method."""
        masses = [peak.log_mass for peak in self.peaks]
        return special.softmax(masses) if len(masses) > 1 else np.ones(len(masses))

    def log_share(self, number: int = 0) -> float:
        """Of all the mass, that which one labelling of this peak holds."""
        return float(np.log(self.weights[number])) - log_labellings(self.labellings)


def starts_per_batch(size: int) -> int:
    return 64 if size <= 1000 else 24


def search(
    terrain: Terrain,
    whitening: Whitening,
    generator: np.random.Generator,
    budget: float,
    visits: Sequence[Visit] = (),
    known: Sequence[Peak] = (),
) -> Survey:
    """No round begins after `budget` gradients. `whitening` suits some mode."""
    state, batches, is_settled = _Search(terrain, whitening, generator, visits), 0, False
    state.peaks += known
    patience = int(np.clip(_FIRST_SHARE * budget / starts_per_batch(state.size), *_PATIENCE))
    with np.errstate(all="ignore"):
        for count in _ROUNDS:
            before, novelty = len(state.peaks), state.novelty
            for number in range(batches, batches := batches + count):
                state.explore(number, patience if number == 0 else _PATIENCE[1])
            # In the first round, one peak is no news.
            is_news = any(i >= before for i in state.leaders()[before == 0 :])
            is_settled = not is_news
            # Many unknowns have peaks of no mass without end, so there those prove nothing.
            is_rugged = state.novelty - novelty >= 2 + (before == 0) and state.size <= LARGEST_DENSE
            if is_settled and not is_rugged:
                break
            if state.gradients > budget or len(state.leaders()) > MOST_MODES:
                break
    leaders = state.leaders()
    is_home = set(state.homes) <= set(leaders) and not state.labellings
    is_all_visited = set(leaders) <= set(state.homes) and not state.labellings
    peaks = [state.peaks[i] for i in leaders]
    is_settled &= len(peaks) <= MOST_MODES
    return Survey(
        peaks[:MOST_MODES],
        state.labellings or (),
        is_settled,
        is_home,
        is_all_visited,
        state.num_starts,
    )


class _Search:
    """What has been found so far."""

    def __init__(
        self,
        terrain: Terrain,
        whitening: Whitening,
        generator: np.random.Generator,
        visits: Sequence[Visit],
    ) -> None:
        self.terrain, self.whitening, self.generator = terrain, whitening, generator
        self.visits, self.size, self.radius = visits, len(whitening.scales), _RADIUS
        self.peaks: list[Peak] = []
        self.homes: list[int] = []  # the peak of each visit
        self.summits: set[int] = set()  # those of them at which the gradient vanishes
        self.typical_masses: dict[int, float] = {}  # of those, by their chains
        self.labellings: tuple[Labelling, ...] | None = None  # until they are looked for
        self.copies: dict[int, int] = {}  # from a relabelling, shoulder or ridge to its peak
        self.novelty = self.gradients = self.num_starts = 0

    def evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.gradients += len(points)
        return self.terrain.evaluate(points)

    def leaders(self) -> list[int]:
        """The peaks that may matter, the heaviest first."""
        if len(self.peaks) < 2:
            return list(range(len(self.peaks)))
        masses = np.nan_to_num([peak.log_mass for peak in self.peaks], nan=-np.inf)
        least = masses.max() - _NEGLIGIBLE - self.size**0.5
        kept = {
            i for i, mass in [*enumerate(masses), *self.typical_masses.items()] if mass >= least
        }
        return sorted(kept - self.copies.keys(), key=lambda i: -masses[i])

    def explore(self, number: int, patience: int) -> None:
        """One batch of starts."""
        known = len(self.peaks)
        # Two starts in each chain show how far apart the peaks lie between which it moves freely.
        visits = self.visits if number == 0 else []
        anchors = [visit.positions[i] for visit in visits for i in (-1, 0)]
        anchors += [self.peaks[i].position for i in self.leaders()]
        fresh = self._starts(number, anchors)
        ends = climb(self.evaluate, np.vstack([*anchors, fresh]), self.whitening, _RADIUS, patience)
        self.num_starts += len(fresh)
        if visits:
            self._settle_visits(ends)
        (finished,) = np.nonzero(ends.joined == np.arange(len(ends.joined)))
        for i in sorted(finished, key=lambda i: -ends.height[i]):
            is_high = ends.height[i] > ends.height.max() - self._deepest
            # Only chains can tell whether an ascent that did not end has found a mode of its own.
            is_doubtful = ends.is_cut_short[i] and len(self.visits) > 0
            if ends.is_level[i] or (ends.has_stalled[i] and is_high) or is_doubtful:
                self._add(ends, int(i))
        if len(self.peaks) > max(known if number else 0, 1):
            self._weigh()
        self.novelty += sum(i not in self.copies for i in range(known, len(self.peaks)))

    @property
    def _deepest(self) -> float:
        """How far below the highest a peak may lie, and still make up for it by its width."""
        return 2 * _NEGLIGIBLE + 5 * self.size

    def _starts(self, number: int, anchors: list[np.ndarray]) -> np.ndarray:
        """From the prior, near zero, far from it, and at a known mode with some of it changed."""
        count, random = starts_per_batch(self.size) // 8, self.generator
        prior = self.terrain.from_prior(number)
        prior = prior[np.isfinite(prior).all(1)]
        near = random.standard_normal((count, self.size)).clip(-2, 2)
        # In many dimensions, independent coordinates would never all lie to one side.
        wide = random.standard_normal((4 * count, self.size)) + random.normal(0, 2, (4 * count, 1))
        wide *= np.exp(random.uniform(0, 4, (4 * count, 1)))
        if not anchors:
            return np.vstack([near, self._screened(prior, 3 * count), self._screened(wide, count)])
        # Where the prior is the target, most of its draws fall in the mode that is known.
        distances = np.linalg.norm(self.whitening.whiten(prior - anchors[0]), axis=1)
        unknown = prior[distances > (2 * self.size) ** 0.5 + 3]
        unknown = unknown if len(unknown) else prior[:count]
        donors = np.vstack([-anchors[0][None], near[:1], prior[: 2 * count]])
        donors = donors[random.integers(len(donors), size=2 * count)]
        donors[: count // 2 + 1] = -anchors[0]
        shares = np.geomspace(1, 1 / self.size, count)[np.arange(2 * count) % count, None]
        mixed = np.where(random.random(donors.shape) < shares, donors, anchors[0])
        screened = self._screened(unknown, 2 * count), self._screened(wide, count // 2)
        return np.vstack([near, *screened, mixed])

    def _screened(self, points: np.ndarray, count: int) -> np.ndarray:
        """The first so many, and as many of the rest as have the highest density."""
        first, rest = np.split(points, [count])
        if len(rest) <= count:
            return points
        heights = np.nan_to_num(self.evaluate(rest)[0], nan=-np.inf)
        return np.vstack([first, rest[np.argsort(-heights)[:count]]])

    def _settle_visits(self, ends: Ascents) -> None:
        """Every chain gets a peak, even if its ascent runs down a funnel and never ends."""
        last, first = ends.joined[: 2 * len(self.visits)].reshape(-1, 2).T
        gaps = self.whitening.whiten(ends.position[last] - ends.position[first])
        self.radius = max(_RADIUS, 2 * np.quantile(np.linalg.norm(gaps, axis=1), 0.6))
        self.homes = [self._add(ends, i) for i in last]
        self.summits = set(np.array(self.homes)[ends.is_level[last]].tolist())

    def _add(self, ends: Ascents, i: int) -> int:
        """The number of the peak at which this ascent has ended, which may be a new one."""
        peak = Peak(ends.position[i], ends.height[i], self.whitening)
        if self.peaks:
            distances = peak.distances(self.peaks, self.whitening)
            nearest = np.argsort(distances)[:_NEIGHBOURS]
            if distances[nearest[0]] < self.radius:
                return int(nearest[0])
            joined = nearest[are_joined(self.evaluate, peak, [self.peaks[i] for i in nearest])]
            if len(joined):
                if peak.height > self.peaks[joined[0]].height + 1:  # which was on the way up
                    self.peaks[joined[0]] = peak
                return int(joined[0])
        self.peaks.append(peak)
        return len(self.peaks) - 1

    def _weigh(self) -> None:
        highest = max(peak.height for peak in self.peaks)
        (contenders,) = np.nonzero([x.height > highest - self._deepest for x in self.peaks])
        fresh = [i for i in {*contenders.tolist(), *self.homes} if np.isnan(self.peaks[i].log_mass)]
        for i in fresh:
            self.peaks[i] = measured(self.evaluate, self.peaks[i])
            own = [
                x.as_peak() for x, home in zip(self.visits, self.homes, strict=True) if home == i
            ]
            if not own:
                continue
            typical = max(own, key=lambda peak: peak.log_mass)
            self.typical_masses[i] = typical.log_mass
            # Laplace's method errs alike at like peaks, so it is kept wherever there is a summit.
            is_far_below = not self.peaks[i].log_mass > typical.log_mass - 3 - self.size**0.5
            if is_far_below and (i not in self.summits or self.peaks[i].log_mass == -np.inf):
                self.peaks[i] = typical
        if self.size <= LARGEST_DENSE:
            self._merge_shoulders(fresh)
            self._merge_ridges(fresh)
        if len(self.leaders()) > 1:
            self._find_copies()

    def _merge_shoulders(self, numbers: list[int]) -> None:
        """By another peak's curvature a bent ridge looks level, so climb on by the peak's own."""
        for i in sorted(numbers, key=lambda i: self.peaks[i].height):
            leaders = self.leaders()
            higher = [j for j in leaders if self.peaks[j].height > self.peaks[i].height]
            if i in leaders and higher and (j := self._peak_above(i, higher)) is not None:
                self._merge(i, j)

    def _merge_ridges(self, numbers: list[int]) -> None:
        """Each with the nearest earlier peak, if a level ridge leads there."""
        for i in sorted(set(numbers) & set(self.leaders())):
            peak, earlier = self.peaks[i], [j for j in self.leaders() if j < i]
            if not earlier:
                continue
            j = earlier[peak.distances([self.peaks[j] for j in earlier], self.whitening).argmin()]
            if share_a_ridge(self.evaluate, peak, self.peaks[j], self.whitening):
                self._merge(i, j)

    def _merge(self, i: int, into: int) -> None:
        self.copies[i] = into
        self.homes = [into if home == i else home for home in self.homes]

    def _peak_above(self, i: int, candidates: list[int]) -> int | None:
        peak = self.peaks[i]
        for _ in range(_LEGS):
            ends = climb(self.evaluate, peak.position[None], peak.whitening, 0, _PATIENCE[0])
            if not ends.height[0] > peak.height + _LEAST_CLIMB:
                return None
            peak = Peak(ends.position[0], ends.height[0], peak.whitening)
            is_joined = are_joined(self.evaluate, peak, [self.peaks[j] for j in candidates])
            if is_joined.any():
                return candidates[is_joined.argmax()]
            peak = measured(self.evaluate, peak)
        return None

    def _find_copies(self) -> None:
        relabeller, to_model, leaders = (
            self.terrain.relabeller,
            self.terrain.to_model,
            self.leaders(),
        )
        cloud = to_model(self.peaks[leaders[0]].cloud(self.generator, _CLOUD))
        if self.labellings is None:
            self.labellings = relabeller.find(cloud)
        if not self.labellings:
            return
        places = to_model(np.array([self.peaks[i].position for i in leaders]))
        places = relabeller.fold(self.labellings, places)
        places = places / relabeller.fold(self.labellings, cloud).std(0)
        originals: list[int] = []
        for number in np.argsort(leaders):
            twins = [j for j in originals if abs(places[j] - places[number]).max() < 2 * _RADIUS]
            if twins:
                self.copies[leaders[number]] = leaders[twins[0]]
            else:
                originals.append(number)
