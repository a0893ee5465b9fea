"""Models under ordinary mistakes and awkward input. All in float32."""

import contextlib
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY
from tests.rough import (
    AGE,
    HEIGHT,
    INF,
    NAN,
    assert_close,
    cases,
    clinic,
    clinic_density,
    density_at,
    growth,
    growth_density,
    refused,
)


def test_pandas_columns_are_read_by_position():
    age = pd.Series(AGE, index=[3, 0, 4, 1, 2])
    height = pd.Series(HEIGHT, index=[4, 2, 1, 0, 3])
    posterior = jp.condition(growth(age), height=height)
    assert_close(density_at(posterior, slope=0.3), growth_density(0.3, AGE, HEIGHT))


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "boolean"])
def test_nullable_columns_without_gaps_are_plain_arrays(dtype):
    posterior = jp.condition(clinic(), visits=pd.Series([1, 0, 1], dtype=dtype))
    assert_close(density_at(posterior, load=0.3), clinic_density(0.3, [1, 0, 1]))


GAPS = cases(
    nan=(np.array([1.0, NAN, 0.0]),),
    Int64=(pd.Series([1, pd.NA, 0], dtype="Int64"),),
    Float64=(pd.Series([1, pd.NA, 0], dtype="Float64"),),
    boolean=(pd.Series([True, pd.NA, False], dtype="boolean"),),
)


@pytest.mark.parametrize("visits", GAPS)
def test_a_bare_gap_in_an_observation_is_refused(visits):
    with refused("visits"):
        density_at(jp.condition(clinic(), visits=visits), load=0.3)


@pytest.mark.parametrize("visits", GAPS)
def test_a_declared_gap_is_left_out(visits):
    posterior = jp.condition(clinic(), visits=jp.missing(visits))
    assert_close(density_at(posterior, load=0.3), clinic_density(0.3, [1, 0]))


@pytest.mark.parametrize("hidden", [40, -999, NAN])
def test_what_lies_under_a_mask_does_not_matter(hidden):
    visits = np.ma.array([1, hidden, 0], mask=[False, True, False])
    posterior = jp.condition(clinic(), visits=visits)
    assert_close(density_at(posterior, load=0.3), clinic_density(0.3, [1, 0]))


def test_nan_covariates_in_dropped_rows_do_no_harm():
    kept = np.array([True, False, True, True, False])
    age, height = np.where(kept, AGE, NAN), np.where(kept, HEIGHT, NAN)
    posterior = jp.condition(growth(age), height=jp.missing(height))
    value, gradient = jax.value_and_grad(jp.potential(posterior).log_density)({"slope": 0.3})
    assert_close(value, growth_density(0.3, AGE[kept], HEIGHT[kept]))
    assert_close(gradient["slope"], -0.3 + AGE[kept] @ (HEIGHT - 0.3 * AGE)[kept])


def test_empty_arrays():
    d, nothing = jp.Gamma(2.0, 1.0), np.zeros(0)
    assert d.log_prob(nothing).shape == d.sample(KEY, (0,)).shape == (0,)
    assert jp.Poisson(nothing).sample(KEY, (3,)).shape == (3, 0)
    assert jp.log_prob(d, nothing) == 0
    posterior = jp.condition(growth(nothing), height=nothing)
    assert_close(density_at(posterior, slope=0.3), stats.norm.logpdf(0.3))


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey], ids=["typed", "legacy"])
def test_both_kinds_of_key_work(make_key):
    for d in jp.Gamma(2.0, 1.0), jp.Poisson(30.0), growth(AGE):
        a, again, b = (jax.tree.leaves(d.sample(make_key(seed), (20,)))[0] for seed in (1, 1, 2))
        assert np.array_equal(a, again) and not np.array_equal(a, b)


@pytest.mark.parametrize(
    "age, height",
    cases(
        column_observation=(AGE, HEIGHT[:, None]),
        column_covariate=(AGE[:, None], HEIGHT),
        one_row_short=(AGE, HEIGHT[:4]),
        one_value_for_all=(AGE, HEIGHT[:1]),
    ),
)
def test_an_observation_of_the_wrong_shape_is_refused(age, height):
    with refused("height"):
        density_at(jp.condition(growth(age), height=height), slope=0.3)


def test_a_misspelt_name_is_refused():
    with refused("hieght"):
        jp.potential(jp.condition(growth(AGE), hieght=HEIGHT)).init(KEY)


@pytest.mark.parametrize("second", ["site", "record"])
def test_a_duplicate_name_is_refused(second):
    @jp.model
    def twice(site):
        slope = site("slope", jp.Normal(0.0, 1.0))
        site("slope", jp.Normal(slope, 1.0)) if second == "site" else site.record("slope", slope)

    with refused("slope"):
        twice().sample(KEY)


@pytest.mark.parametrize("bad", [-1, 2.5, INF])
def test_an_observation_outside_the_support_is_refused(bad):
    with refused("visits"):
        jp.potential(jp.condition(clinic(), visits=np.array([1, bad, 0]))).init(KEY)


@pytest.mark.parametrize("control", ["scan", "vmap", "cond"])
def test_site_inside_bare_control_flow_is_refused(control):
    @jp.model
    def walk(site):
        start = site("start", jp.Normal(0.0, 1.0))

        def move(x):
            return site("stride", jp.Normal(x, 1.0))

        if control == "scan":
            end, _ = jax.lax.scan(lambda x, _: (move(x), None), start, length=3)
        elif control == "vmap":
            end = jax.vmap(move)(start + jnp.arange(3.0)).sum()
        else:
            end = jax.lax.cond(start > 0, move, lambda x: x, start)
        site("finish", jp.Normal(end, 1.0))

    with refused("stride"):
        walk().sample(KEY)


def test_pickling():
    d, posterior = jp.Bernoulli(logits=AGE), jp.condition(growth(AGE), height=HEIGHT)
    d_copy, posterior_copy = pickle.loads(pickle.dumps((d, posterior)))
    np.testing.assert_array_equal(d_copy.sample(KEY, (9,)), d.sample(KEY, (9,)))
    assert_close(density_at(posterior_copy, slope=0.3), growth_density(0.3, AGE, HEIGHT))
    assert jax.tree.structure(d_copy) == jax.tree.structure(d)


def test_two_threads_inside_two_models_at_once():
    meeting = threading.Barrier(2)

    def draw(name, meet):
        @jp.model
        def pair(site):
            first = site(f"{name}_first", jp.Normal(0.0, 1.0))
            if meet:  # wait here until the other thread is half way through its model too
                with contextlib.suppress(threading.BrokenBarrierError):
                    meeting.wait(timeout=2)
            site(f"{name}_second", jp.Normal(first, 1.0))

        return jax.tree.map(float, pair().sample(KEY))

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(draw, "ab", [True, True]))
    assert together == [draw("a", False), draw("b", False)]


def test_new_numbers_do_not_retrace():
    traces = []

    @jax.jit
    def score(d, posterior):
        traces.append(None)
        return d.log_prob(0.5) + density_at(posterior, slope=0.3)

    for scale, age, height in (1.0, AGE, HEIGHT), (2.0, HEIGHT, AGE):
        result = score(jp.Normal(0.0, scale), jp.condition(growth(age), height=height))
        assert_close(result, stats.norm.logpdf(0.5, 0, scale) + growth_density(0.3, age, height))
    assert len(traces) == 1
