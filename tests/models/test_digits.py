"""Arithmetic on the data is done in 64 bits. What cannot be is named, and the rest is silent."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxprob as jp
from tests.helpers import KEY
from tests.models.fits import as_if_saved, first_prediction, fit_of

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
}
HOPELESS = {
    "narrowed": lambda x: x.astype(jnp.int16),
    "from floats": lambda x: (x * 1e6).astype(int),
    "in a scan": lambda x: jax.lax.map(lambda one: one * one, x),
}


def feature_of(x, feature):
    model = jp.model(lambda site, x: site.record("f", site("b", jp.Normal()) * feature(x)))(x)
    return jax.jit(lambda model: jp.predict(model, KEY, {"b": 1.0})["f"])(model)


@pytest.mark.parametrize("name", WRAPPING)
def test_integers_do_not_wrap(name):
    with jax.enable_x64(True):
        exact = np.asarray(WRAPPING[name](jnp.asarray(INCOME)))
    assert_allclose(feature_of(INCOME, WRAPPING[name]), exact, rtol=1e-6)


@pytest.mark.parametrize("name", HOPELESS)
def test_integers_that_cannot_be_widened_are_refused(name):
    assert check(INCOME // 10_000 if name != "narrowed" else INCOME // 10, HOPELESS[name]) == ()
    with pytest.raises(ValueError, match=r"from 'x' does not fit int.*test_digits.py"):
        check(INCOME, HOPELESS[name])


@pytest.mark.parametrize(
    "t, feature",
    [
        (SECONDS, lambda t: t - t[0]),
        (SECONDS, lambda t: (t - 1_700_000_001.5) / 60),
        (SECONDS, lambda t: t % 7),
        (np.int64(SECONDS), lambda t: t - t.mean()),
        (np.int64(1000 * SECONDS), lambda t: t - t.min()),
        (51.5 + 1e-7 * np.arange(50), lambda t: (t - t.mean()) / t.std()),
    ],
)
def test_an_offset_is_taken_away_before_the_digits_are_lost(t, feature):
    assert_allclose(feature_of(t, feature), feature(t), rtol=1e-5, atol=1e-5)


def test_so_is_the_fits_offset_from_one_new_row():
    def centred(frame):
        return frame.t - frame.t.mean()

    @jp.model
    def trend(site, frame):
        site("y", jp.Normal(site.record("f", site("b", jp.Normal()) * centred(frame))))

    fit = as_if_saved(fit_of(trend(pd.DataFrame({"t": SECONDS})), 1, b=1.0))
    assert_allclose(first_prediction("f", trend(pd.DataFrame({"t": [1.7e9 + 401]})), fit), 251)


def test_a_constant_that_has_changed_is_not_taken_for_the_old_one():
    offset = [1.7e9]
    model = jp.model(lambda site, t: site.record("f", t - offset[0]))(SECONDS)
    offset[0] = 0.0
    assert_allclose(model.sample(KEY)["f"], SECONDS)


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
        lambda: check(np.int64(SECONDS)),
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
