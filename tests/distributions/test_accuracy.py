"""Values and slopes against mpmath, to the tolerance that docs/accuracy.md states."""

import functools

import jax
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from tests.distributions.textbook import TEXTBOOK
from tests.helpers import KEY, quick_jit

LEVELS = np.array([1e-30, 1e-12, 1e-4, 0.1, 0.45] * 2)
TOLERANCES = {np.float64: (1000, 1e-8), np.float32: (100, 1e-3)}


def partial(f, point, i):
    step = abs(point[i]) * mp.mpf(1e-20)
    above, below = (f(*point[:i], point[i] + h, *point[i + 1 :]) for h in (step, -step))
    return (above - below) / (2 * step)


def misses(f, point, free, value, slopes, dtype, floor):
    """What is further off than the sensitivity of `f` to its first `free` inputs excuses."""
    (c, r), info, point = TOLERANCES[dtype], np.finfo(dtype), list(map(mp.mpf, point))
    eps, tiny, huge = float(info.eps), float(info.tiny), float(info.max)
    exact, gradient = f(*point), [partial(f, point, i) for i in range(free)]
    if not tiny < abs(exact) < huge:
        return
    scale = abs(exact) + floor + sum(abs(t * g) for t, g in zip(point, gradient, strict=False))
    if not abs(value - exact) <= c * (eps * scale + tiny):
        yield "value", value, float(exact)
    for i, (found, g) in enumerate(zip(slopes, gradient, strict=False)):
        allowed = r * abs(g) + c * (eps * scale / max(abs(point[i]), 1) + tiny)
        if abs(g) < huge and not abs(found - g) <= allowed:
            slope = functools.partial(lambda i, *t: partial(f, t, i), i)
            allowed += c * eps * sum(abs(point[j] * partial(slope, point, j)) for j in range(free))
            if not abs(found - g) <= allowed:
                yield f"slope {i}", found, float(g)


def cases(entry, seed):
    """Rows of parameters, with values in both tails or among the draws, all exact in float32."""
    random = np.random.default_rng(seed)
    columns = [np.float32(draw(random, len(LEVELS))).astype(float) for draw in entry.ranges]

    def value(parameters, key, level, upper):
        d = entry.make(*parameters)
        if entry.tail is None:
            return entry.unpack(d.sample(key))
        return [d._solve_tail(jax.numpy.log(level), upper)]

    keys, upper = jax.random.split(KEY, len(LEVELS)), np.arange(len(LEVELS)) % 2 == 0
    values = quick_jit(jax.vmap(value))(columns, keys, LEVELS, upper)
    with np.errstate(over="ignore"):
        rows = np.float32([*columns, *values]).astype(float).T
    return rows[[is_interior(entry, row) for row in rows]]


def is_interior(entry, row):
    """Rounding to float32 puts some values on an edge or past it."""
    if not np.all(np.isfinite(row) & ((abs(row) > 1e-37) | (row == 0))):
        return False
    try:
        point = list(map(mp.mpf, row))
        tails = [] if entry.tail is None else [entry.tail(*point, side) for side in (True, False)]
        density = entry.log_prob(*point)
    except (ZeroDivisionError, IndexError):
        return False
    return (
        all(mp.im(t) == 0 and t > 0 for t in tails) and mp.im(density) == 0 and abs(density) < 1e30
    )


def log_tail(entry, *point):
    *point, upper = point
    other = entry.tail(*point, not upper)
    return mp.log1p(-other) if other < 0.5 else mp.log(entry.tail(*point, bool(upper)))


def quantile(entry, *point):
    """By Newton's method, from the value that the row's level was computed at."""
    *parameters, level, x, upper = point
    for _ in range(3):
        gap = entry.tail(*parameters, x, bool(upper)) - level
        x += (gap if upper else -gap) / mp.exp(entry.log_prob(*parameters, x))
    return x


def checks(entry, rows):
    """Our function, the exact one, their inputs, and how many of those are continuous."""
    count = len(entry.ranges)
    is_discrete = entry.make(*rows[0, :count]).support.is_discrete
    free = count if is_discrete else rows.shape[1]

    def density(*t):
        return entry.make(*t[:count]).log_prob(entry.pack(*t[count:]))

    def tail(*t):
        return entry.make(*t[:count])._either_tail(t[-2], t[-1] == 1)

    def inverse(*t):
        d, level = entry.make(*t[:count]), t[count]
        return jax.numpy.where(t[-1] == 1, d.isf(level), d.icdf(level))

    yield density, entry.log_prob, rows, free
    if entry.tail is None:
        return
    sided = np.array([[*row, upper] for row in rows for upper in (0, 1)])
    yield tail, functools.partial(log_tail, entry), sided, free
    if not is_discrete and entry.plain_quantiles:
        levels = np.float32([entry.tail(*map(mp.mpf, row[:-1]), row[-1]) for row in sided])
        inputs = np.insert(sided, count, levels, 1)[(levels > 1e-35) & (levels < 0.5)]
        yield inverse, functools.partial(quantile, entry), inputs, free


def faults(name, seed):
    rows = cases(TEXTBOOK[name], seed)
    assert len(rows) >= 3
    for ours, exact, inputs, free in checks(TEXTBOOK[name], rows):
        program = quick_jit(jax.vmap(jax.value_and_grad(lambda t, ours=ours: ours(*t))))
        exact, floor = functools.cache(exact), ours.__name__ == "density"
        for dtype in TOLERANCES:
            values, slopes = map(np.float64, program(list(inputs.T.astype(dtype))))
            for row, value, slope in zip(inputs, values, slopes.T, strict=True):
                for miss in misses(exact, row, free, value, slope[:free], dtype, floor):
                    yield ours.__name__, dtype.__name__, row.tolist(), *miss


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", TEXTBOOK)
def test_values_and_slopes_in_both_precisions(name):
    with mp.workdps(90):
        assert list(faults(name, seed=0)) == []


WIDE = {
    "Poisson": (lambda: jp.Poisson(3e5), stats.poisson(3e5)),
    "Binomial": (lambda: jp.Binomial(10**5, probs=0.9996), stats.binom(10**5, 0.9996)),
    "skewed": (lambda: jp.NegativeBinomial2(300, 0.05), stats.nbinom(0.05, 0.05 / 300.05)),
    "rare": (lambda: jp.NegativeBinomial2(0.1, 1e-4), stats.nbinom(1e-4, 1e-4 / 0.1001)),
    "peaked": (lambda: jp.NegativeBinomial2(1e5, 150), stats.nbinom(150, 150 / 100150)),
    "two ends": (lambda: jp.BetaBinomial(0.2, 0.4, 10**5), stats.betabinom(10**5, 0.2, 0.4)),
    "short": (lambda: jp.BetaBinomial(2, 0.5, 110), stats.betabinom(110, 2, 0.5)),
}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", WIDE)
def test_entropy_of_a_count_equals_the_whole_sum(name):
    make, reference = WIDE[name]
    logs = reference.logpmf(np.arange(min(reference.support()[1], 400_000) + 1))
    assert_allclose(make().entropy(), -np.exp(logs) @ logs, rtol=1e-8)


def entropy_by_sum(reference):
    reach = 14 * reference.std() + 20
    counts = np.arange(max(int(reference.mean() - reach), 0), reference.mean() + reach)
    return stats.entropy(reference.pmf(counts))


# Of a size n and a share p. The references subtract nothing large, as `logpmf` would.
NEARLY_NORMAL = {
    "Poisson": (lambda n, p: jp.Poisson(n * p), lambda n, p: stats.binom(n * 1e7, p * 1e-7)),
    "Binomial": (lambda n, p: jp.Binomial(n, probs=p), stats.binom),
    "negative": (lambda n, p: jp.NegativeBinomial(n, probs=p), lambda n, p: stats.nbinom(n, 1 - p)),
    "Multinomial": (lambda n, p: jp.Multinomial(n, probs=[p, 1 - p]), stats.binom),
}


@pytest.mark.parametrize("name", NEARLY_NORMAL)
def test_entropy_of_a_wide_count_keeps_its_slope_in_float32(name):
    make, reference = NEARLY_NORMAL[name]
    sizes, p, step = np.array([1e2, 1e3, 4e3, 2e4, 1e6, 1e9]), 0.25, 1e-4
    found = jax.vmap(jax.value_and_grad(lambda p, n: make(n, p).entropy()), (None, 0))(p, sizes)
    below, at, above = (
        np.array([entropy_by_sum(reference(n, p + shift)) for n in sizes])
        for shift in (-step, 0, step)
    )
    assert_allclose(found[0], at, rtol=2e-6)
    assert_allclose(found[1], (above - below) / (2 * step), rtol=1e-3)


def test_entropy_of_a_binomial_that_is_nearly_full():
    found = jp.Binomial(2**40, logits=np.log(2**40 / 100)).entropy()
    assert_allclose(found, entropy_by_sum(stats.poisson(100)), rtol=1e-5)
