"""Data that does not fit 32 bits is named, and any other passes in silence."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxprob as jp
from tests.helpers import KEY, compilations

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RANDOM = np.random.default_rng(0)
INCOME = RANDOM.integers(20_000, 90_000, 200)
SECONDS = 1.7e9 + np.linspace(0, 300, 200)


@jp.model
def line(site, x, feature=lambda x: x):
    site("y", jp.Normal(site("slope", jp.Normal()) * feature(x), 1))


def check(*args):
    """As every way in does, with no draw to compile."""
    return jax.eval_shape(jp.potential(line(*args)).init, KEY)["slope"].shape


WRAPPING = {
    "power": lambda x: x**2 / 1e9,
    "square": jnp.square,
    "product": lambda x: x[1:] * x[:-1],
    "array power": lambda x: x ** (x * 0 + 2),
    "sum": lambda x: (x * 1000).sum(),
    "running sum": lambda x: jnp.cumsum(x * 1000),
    "inner product": lambda x: x @ x,
    "product of all": lambda x: x[:3].prod(),
    "difference": lambda x: -20_000 * x - 20_000 * x,
    "narrowed": lambda x: x.astype(jnp.int16),
    "from floats": lambda x: (x * 1e6).astype(int),
    "in a scan": lambda x: jax.lax.map(lambda one: one * one, x),
}


@pytest.mark.parametrize("name", WRAPPING)
def test_integers_do_not_wrap_in_silence(name):
    assert check(INCOME // 10_000 if name != "narrowed" else INCOME // 10, WRAPPING[name]) == ()
    with compilations() as compiled, pytest.warns(UserWarning, match="from 'x' does not fit int"):
        check(INCOME, WRAPPING[name])
    assert not compiled


def test_nor_does_a_column_in_a_sampler():
    frame = pd.DataFrame({"income": INCOME, "y": 2 * INCOME**2 / 1e9})
    posterior = jp.condition(line(frame, lambda frame: frame.income**2 / 1e9), frame)
    with pytest.raises(UserWarning, match=r"'x.income' does not fit int32, at .*test_digits.py"):
        jp.nuts(posterior, KEY)


def test_they_fit_in_64_bits(x64):
    assert check(INCOME, WRAPPING["power"]) == check(SECONDS) == ()


@pytest.mark.parametrize(
    "use",
    [
        lambda: check(SECONDS),
        lambda: check(list(SECONDS)),
        lambda: check(1.7e9 + 60.0 * np.arange(100_000)),  # its range is wide, its steps are not
        lambda: check(np.c_[INCOME, SECONDS]),
        lambda: check(np.int64(1000 * SECONDS)),
        lambda: check(np.int64(SECONDS), lambda t: t - t.mean()),
        lambda: check(1e-60 * INCOME),
        lambda: check(pd.DataFrame({"t": SECONDS}), lambda frame: frame.t),
        lambda: jp.condition(line(1.0), y=SECONDS),
        lambda: jp.missing(np.r_[SECONDS, np.nan]),
        lambda: jp.impute(SECONDS),
        lambda: jp.censored(SECONDS, right=False),
        lambda: jp.fit(jp.Normal(), SECONDS),
    ],
)
def test_digits_are_not_lost_in_silence(use):
    with pytest.raises(UserWarning, match="loses its variation when it is rounded to float32"):
        use()


@pytest.mark.parametrize(
    "x",
    [
        SECONDS - SECONDS[0],
        np.float32(SECONDS),
        1e4 + RANDOM.normal(size=200),
        1.7e9 + 86_400.0 * np.arange(1000),
        np.linspace(0, 1, 10**6),
        np.sort(RANDOM.lognormal(10, 2, 10**5)),
        RANDOM.normal(size=(2, 10**5)),
        np.full(200, 0.1) * INCOME / INCOME,
        np.full(20, np.inf),
    ],
)
def test_what_keeps_its_digits_is_silent(x):
    assert check(x) == ()


def test_whole_seconds_are_exact_until_they_meet_a_float():
    assert check(np.int64(SECONDS), lambda t: t - t[0]) == ()
