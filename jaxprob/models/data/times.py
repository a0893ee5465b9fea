"""Labels that are times: how far apart they are, and the steps that lie between them."""

import calendar
import datetime
import itertools
import math
import numbers
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxprob.core import labels as labelling
from jaxprob.core.display import listing
from jaxprob.core.labels import Labels

_MICROSECOND = datetime.timedelta(microseconds=1)
_SLACK = 0.02  # of a step: twelfths of a year are written with few digits
_FINEST = 4  # steps within the smallest gap, unless the times are whole days, months or numbers
_MOST_STEPS, _MOST_STEPS_PER_TIME = 2000, 100
_OWN_STEPS = (
    "To take one step for each label, make the column an ordered categorical. Otherwise convert it"
    " to dates or to numbers that are a whole number of steps apart."
)


class Clock(NamedTuple):
    readings: list[Any]  # a number for each label
    label_at: Callable[[Any], Hashable]  # the inverse
    counts: bool  # whether 1 is a natural step, as a day or a month is


def every_step(labels: Labels, name: str, may_sort: bool = False) -> Labels:
    """These times, in order, with any evenly spaced ones between them that are lacking."""
    if len(labels) < 2 or _are_tuples_of_times(labels):
        return labels
    clock = _clock_of(labels, name)
    if may_sort and clock.readings != sorted(clock.readings):
        return every_step(tuple(labels[i] for i in np.argsort(clock.readings)), name)
    if clock.readings != sorted(set(clock.readings)):
        early, late = next(
            pair
            for pair, (a, b) in zip(
                itertools.pairwise(labels), itertools.pairwise(clock.readings), strict=True
            )
            if a >= b
        )
        raise _doubt(name, f"{labelling.text(early)!r} is sorted before {labelling.text(late)!r}")
    return _filled(labels, clock, _step_of(labels, clock, name), name)


def continued(fitted: Labels, new: Labels, name: str) -> Labels | None:
    """The fitted steps, and all further ones to the last new time. None without a clock."""
    try:
        if len(fitted) < 2 or _are_tuples_of_times(fitted) or every_step(fitted, name) != fitted:
            return None
    except ValueError:  # the user gave their order
        return None
    labels = labelling.joined(fitted, new)
    clock = _clock_of(labels, name)
    first, last = clock.readings[0], clock.readings[len(fitted) - 1]
    if min(clock.readings) < first:
        early = labels[clock.readings.index(min(clock.readings))]
        raise NotImplementedError(
            f"The series over {name!r} can only go on after {labelling.text(fitted[-1])}, but the"
            f" new data has {labelling.text(early)!r}, before its start. Fit it with all of them,"
            " as the categories of the column."
        )
    step = (last - first) / (len(fitted) - 1)
    return _filled(labels, clock, int(step) if clock.counts and step % 1 == 0 else step, name)


def _filled(labels: Labels, clock: Clock, step: float, name: str) -> Labels:
    start = clock.readings[0]
    steps = np.array([(reading - start) / step for reading in clock.readings])
    places = np.rint(steps).astype(int)
    if (is_off := abs(steps - places) > _SLACK).any() or len(set(places)) < len(places):
        raise _no_step(name, [label for label, off in zip(labels, is_off, strict=True) if off])
    if places.max() > max(_MOST_STEPS, _MOST_STEPS_PER_TIME * len(labels)):
        raise _no_step(name, labels)
    known = dict(zip(places.tolist(), labels, strict=True))
    return tuple(
        known[i] if i in known else clock.label_at(start + i * step)
        for i in range(places.max() + 1)
    )


def _step_of(labels: Labels, clock: Clock, name: str) -> float:
    gaps = [b - a for a, b in itertools.pairwise(clock.readings)]
    if clock.counts:
        return math.gcd(*gaps)
    span = sum(gaps)
    for parts in range(1, _FINEST + 1):
        counts = np.array(gaps) / min(gaps) * parts
        step = span / np.rint(counts).sum()
        steps = np.cumsum(gaps) / step
        if (abs(steps - np.rint(steps)) <= _SLACK).all():
            return float(step)
    raise _no_step(name, labels)


def _clock_of(labels: Sequence[Any], name: str) -> Clock:
    if all(isinstance(label, numbers.Real) for label in labels):
        return _of_numbers(labels, name)
    if all(isinstance(label, datetime.date) for label in labels):
        return _of_dates(labels)
    if all(isinstance(label, datetime.timedelta) for label in labels):
        if all(label == datetime.timedelta(label.days) for label in labels):
            return Clock([label.days for label in labels], datetime.timedelta, True)
        readings = [label // _MICROSECOND for label in labels]
        return Clock(readings, lambda reading: round(reading) * _MICROSECOND, False)
    return _of_text(list(map(labelling.text, labels)), name)


def _of_numbers(labels: Sequence[float], name: str) -> Clock:
    if not all(label % 1 == 0 for label in labels):
        return Clock(list(labels), lambda reading: round(reading, 9), False)
    written = [str(int(label)) for label in labels]
    for form, whole in (r"(19|20)\d\d(0[1-9]|1[0-2])", 4), (r"(19|20)\d\d[01]\d[0-3]\d", 6):
        if all(re.fullmatch(form, x) for x in written) and len({x[:whole] for x in written}) > 1:
            raise _doubt(name, f"{written[0]} looks like a date that is written as a number")
    return Clock(list(map(int, labels)), type(labels[0]), True)


def _of_dates(labels: Sequence[Any]) -> Clock:
    """Days and months go by the calendar, and anything finer by the time that has passed."""
    first = labels[0]
    hours = {x.time() if isinstance(x, datetime.datetime) else datetime.time() for x in labels}
    if len(hours) > 1:
        times = [
            x if isinstance(x, datetime.datetime) else datetime.datetime.combine(x, datetime.time())
            for x in labels
        ]
        readings = [(time - times[0]) // _MICROSECOND for time in times]
        return Clock(readings, lambda reading: times[0] + round(reading) * _MICROSECOND, False)

    are_ends = all(x.day == calendar.monthrange(x.year, x.month)[1] for x in labels)
    if not are_ends and (len({x.day for x in labels}) > 1 or first.day > 28):
        start = first.toordinal()
        days = [x.toordinal() for x in labels]
        return Clock(days, lambda day: first + datetime.timedelta(day - start), True)

    def in_month(count: int) -> Hashable:
        year, month = count // 12, count % 12 + 1
        day = calendar.monthrange(year, month)[1] if are_ends else first.day
        return first.replace(year=year, month=month, day=day)

    return Clock([12 * x.year + x.month - 1 for x in labels], in_month, True)


def _of_text(labels: list[str], name: str) -> Clock:
    """ISO dates, months and quarters, single letters, and one word with a number."""
    for form, parts, written in (
        (r"(\d{4})-(0[1-9]|1[0-2])", 12, "{}-{:02}"),
        (r"(\d{4})Q([1-4])", 4, "{}Q{}"),
        (r"(\d{4})-Q([1-4])", 4, "{}-Q{}"),
    ):
        if found := _matches(form, labels):
            readings = [int(x[1]) * parts + int(x[2]) - 1 for x in found]
            return Clock(readings, lambda n: written.format(n // parts, n % parts + 1), True)  # noqa: B023
    if _matches(r"\d{4}-\d\d-\d\d([ T][\d:.+Z-]+)?", labels):
        return _of_iso_dates(labels)
    if _matches(r"[a-z]", labels) or _matches(r"[A-Z]", labels):
        return Clock(list(map(ord, labels)), chr, True)
    found = _matches(r"(\D*)(\d+)(\D*)", labels)
    if found and len({(x[1], x[3]) for x in found}) == 1:
        before, width, after = found[0][1], min(len(x[2]) for x in found), found[0][3]
        return Clock([int(x[2]) for x in found], lambda n: f"{before}{n:0{width}}{after}", True)
    raise _doubt(name, f"its labels are text, such as {listing(labels[:3])}")


def _of_iso_dates(labels: list[str]) -> Clock:
    clock = _of_dates([datetime.datetime.fromisoformat(label) for label in labels])
    separator, size = labels[0][10:11] or " ", len(labels[0])

    def written(reading: Any) -> str:
        time: Any = clock.label_at(reading)
        return str(time.isoformat(separator)[:size])

    return clock._replace(label_at=written)


def _matches(form: str, labels: list[str]) -> list[re.Match[str]]:
    """One for each label, or none."""
    found = [match for label in labels if (match := re.fullmatch(form, label))]
    return found if len(found) == len(labels) else []


def _are_tuples_of_times(labels: Labels) -> bool:
    """Several columns, such as year and month, are in order. How they count is not known."""
    return isinstance(labels[0], tuple) and "text" not in labelling.kind_of(labels[0])


def _doubt(name: str, why: str) -> ValueError:
    return ValueError(
        f"The model takes a step in time for each {name!r}, whose order or spacing is in doubt:"
        f" {why}. {_OWN_STEPS}"
    )


def _no_step(name: str, labels: Sequence[Hashable]) -> ValueError:
    return ValueError(
        f"The model takes a step in time for each {name!r}, but no one length of step fits"
        f" {listing(map(labelling.text, labels)) or 'them'}. {_OWN_STEPS}"
    )
