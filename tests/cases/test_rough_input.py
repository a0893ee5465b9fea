"""jaxprob under ordinary mistakes, awkward input and hard posteriors.

Every test holds the library to a documented rule. An error is matched only on the name of
the site or argument at fault, never on its wording. Where the rules allow either an answer or
a refusal, both pass, and a wrong answer does not. Everything runs in float32 unless it says so.
"""

import contextlib
import faulthandler
import json
import logging
import pickle
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxprob as jp

KEY = jax.random.key(0)
NAN, INF = float("nan"), float("inf")
HEIGHT = np.array([0.5, -1.0, 2.0, 0.25, 1.5], np.float32)
AGE = np.array([1.0, -2.0, 3.0, 0.0, 2.0], np.float32)


@pytest.fixture(autouse=True)
def float32_by_default():
    with jax.enable_x64(False):
        yield


def cases(**named):
    """Rows for `parametrize`, each under its own id."""
    return [pytest.param(*row, id=name) for name, row in named.items()]


def assert_close(actual, expected, tol=1e-4):
    actual = np.asarray(actual).astype(np.float64)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tol, atol=tol, equal_nan=False)


def refused(name):
    """The block must raise an error that names `name`."""
    return pytest.raises((ValueError, TypeError), match=rf"\b{name}\b")


@contextlib.contextmanager
def right_or_refused(*names):
    """The block must pass its assertions, or raise an error that names one of `names`."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if not any(re.search(rf"\b{name}\b", str(error)) for name in names):
            raise


@jp.model
def growth(site, age):
    slope = site("slope", jp.Normal(0.0, 1.0))
    site("height", jp.Normal(slope * age, 1.0))


@jp.model
def clinic(site):
    load = site("load", jp.Normal(0.0, 1.0))
    site("visits", jp.Poisson(jnp.exp(load)))


def growth_density(slope, age, height):
    return stats.norm.logpdf(slope) + stats.norm.logpdf(height, slope * age).sum()


def clinic_density(load, visits):
    return stats.norm.logpdf(load) + stats.poisson.logpmf(visits, np.exp(load)).sum()


def density_at(posterior, **values):
    """The joint log density. Every unknown here is real, so there is no Jacobian."""
    return jp.potential(posterior).log_density(jax.tree.map(jnp.float32, values))


# ---- 1. Input as people bring it ----------------------------------------------------------------


@pytest.mark.parametrize(
    "make, x, expected",
    cases(
        ints=(lambda: jp.Gamma(2, 3), 1, stats.gamma.logpdf(1, 2, scale=1 / 3)),
        list_value=(lambda: jp.Normal(0, 1), [1, 2], stats.norm.logpdf([1, 2])),
        list_parameters=(
            lambda: jp.Normal([0, 1], [1, 2]),
            1,
            stats.norm.logpdf(1, [0, 1], [1, 2]),
        ),
        nested_list=(
            lambda: jp.MultivariateNormal([0, 0], covariance_matrix=[[2, 1], [1, 2]]),
            [1, 0],
            stats.multivariate_normal.logpdf([1, 0], cov=[[2, 1], [1, 2]]),
        ),
        integer_weights=(lambda: jp.Categorical(probs=np.array([1, 1, 2])), 2, np.log(0.5)),
    ),
)
def test_ints_and_lists_stand_for_float_arrays(make, x, expected):
    result = make().log_prob(x)
    assert result.dtype == jnp.float32
    assert_close(result, expected)


@pytest.mark.parametrize(
    "make, x, expected",
    cases(
        bool=(
            lambda: jp.Bernoulli(logits=1.0),
            np.array([True, False]),
            stats.bernoulli.logpmf([1, 0], special.expit(1)),
        ),
        uint8_plus_one=(
            lambda: jp.Poisson(250.0),
            np.uint8([255]),
            stats.poisson.logpmf([255], 250),
        ),
        uint8_total=(
            lambda: jp.Binomial(np.uint8([255]), probs=0.5),
            np.uint8([130]),
            stats.binom.logpmf([130], 255, 0.5),
        ),
        uint8_difference=(
            lambda: jp.Normal(np.uint8([200]), 50.0),
            np.uint8([100]),
            stats.norm.logpdf([100], 200, 50),
        ),
        int8_width=(lambda: jp.Uniform(np.int8([-100]), np.int8([100])), 0.0, np.log([1 / 200])),
        int64_timestamp=(
            lambda: jp.Normal(1.7e12, 1e10),
            np.int64([1_710_000_000_000]),
            stats.norm.logpdf([1.71e12], 1.7e12, 1e10),
        ),
    ),
)
def test_integer_arrays_do_not_wrap_around(make, x, expected):
    assert_close(make().log_prob(x), expected, tol=1e-3)


def test_numpy_float64_works_with_x64_off():
    x = np.linspace(0.5, 3.0, 4)
    d = jp.Gamma(np.float64(2.0), np.full(4, 3.0))
    assert d.log_prob(x).dtype == d.sample(KEY).dtype == d.mean().dtype == jnp.float32
    assert_close(d.log_prob(x), stats.gamma.logpdf(x, 2, scale=1 / 3))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("family", ["Normal", "Gamma"])
def test_python_scalars_do_not_widen(family, dtype):
    with jax.enable_x64(True):
        d = getattr(jp, family)(jnp.ones(2, dtype), 2.0)
        results = d.log_prob(0.5), d.sample(KEY), d.mean()
        assert [str(result.dtype) for result in results] == [dtype] * 3


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_logits_score_correctly(dtype):
    logits = jnp.zeros(70_000, dtype)  # more classes than the largest float16
    result = jp.Categorical(logits=logits).log_prob(69_999)
    assert_close(result, -np.log(70_000), tol=float(jnp.finfo(dtype).eps))
    assert result.dtype == dtype


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("family", ["Bernoulli", "Categorical"])
def test_half_precision_logits_draw_rare_events_at_their_rate(family, dtype):
    """Uniform noise drawn in half precision is too coarse for a probability of 1 in 8,000."""
    n, logits = 1_000_000, -9.0 if family == "Bernoulli" else [0.0, -9.0]
    draws = getattr(jp, family)(logits=jnp.asarray(logits, dtype)).sample(KEY, (n,))
    expected = n * special.expit(-9.0)
    assert abs(np.count_nonzero(draws) - expected) < 5 * np.sqrt(expected)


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


@pytest.mark.parametrize("not_a_key", [0, None, (2, 3)], ids=["seed", "none", "shape"])
def test_something_else_in_place_of_the_key_is_refused(not_a_key):
    with refused("key"):
        jp.Normal(0.0, 1.0).sample(not_a_key)


def test_an_int_in_place_of_a_shape():
    with right_or_refused("shape"):
        assert jp.Normal(jnp.zeros(2), 1.0).sample(KEY, 5).shape == (5, 2)


COUNTS = cases(
    Poisson=(lambda p: jp.Poisson(10 * p), stats.poisson.logpmf(1, 3)),
    Bernoulli=(lambda p: jp.Bernoulli(probs=p), np.log(0.3)),
    Categorical=(lambda p: jp.Categorical(probs=jnp.array([1 - p, p])), np.log(0.3)),
)


@pytest.mark.parametrize("make, expected", COUNTS)
def test_whole_floats_are_counts(make, expected):
    assert_close(make(0.3).log_prob(1.0), expected)


@pytest.mark.parametrize("make, _", COUNTS)
def test_fractions_and_negative_counts_are_outside_the_support(make, _):
    score = jax.value_and_grad(lambda p, x: make(p).log_prob(x))
    for x in -1, 0.5:
        assert tuple(map(float, score(0.3, x))) == (-INF, 0.0)
        assert tuple(map(float, jax.jit(score)(0.3, x))) == (-INF, 0.0)


LARGE_COUNTS = cases(
    Poisson=(lambda: jp.Poisson(2.0**25), stats.poisson(2**25)),
)


@pytest.mark.parametrize("make, reference", LARGE_COUNTS)
def test_large_counts_score_correctly(make, reference):
    x = 2**25 + np.array([0, 4096])  # exact in float32, although x + 1 is not
    assert_close(make().log_prob(x), reference.logpmf(x), tol=1e-2)


@pytest.mark.parametrize("make, reference", LARGE_COUNTS)
def test_large_counts_are_drawn_with_the_right_spread(make, reference):
    z = (np.asarray(make().sample(KEY, (20_000,)), float) - reference.mean()) / reference.std()
    assert abs(z.mean()) < 0.04 and abs(z.std() - 1) < 0.03, (z.mean(), z.std())


# ---- 2. Invalid parameters ----------------------------------------------------------------------

# family, its other arguments, the argument under test, a good value, a bad one, a point to score
INVALID = cases(
    negative_scale=("Normal", {"loc": 0.0}, "scale", 1.0, -1.0, 0.5),
    zero_scale=("Normal", {"loc": 0.0}, "scale", 1.0, 0.0, 0.5),
    nan_rate=("Poisson", {}, "rate", 1.0, NAN, 0),
    negative_rate=("Poisson", {}, "rate", 1.0, -1.0, 0),
    negative_gamma=("Gamma", {"rate": 1.0}, "concentration", 1.0, -0.5, 0.5),
    negative_weight=("Categorical", {}, "probs", [0.5, 0.5], [1.5, -0.5], 0),
    indefinite=(
        "MultivariateNormal",
        {"loc": np.zeros(2)},
        "covariance_matrix",
        [[2.0, 1.0], [1.0, 2.0]],
        [[1.0, 2.0], [2.0, 1.0]],
        np.zeros(2),
    ),
    factor_as_covariance=(
        "MultivariateNormal",
        {"loc": np.zeros(2)},
        "covariance_matrix",
        [[2.0, 1.0], [1.0, 2.0]],
        [[2.0, 0.0], [1.0, 2.0]],
        np.zeros(2),
    ),
)


@pytest.mark.parametrize("family, others, name, good, bad, x", INVALID)
def test_concrete_invalid_parameters_raise(family, others, name, good, bad, x):
    with pytest.raises(ValueError, match=name):
        getattr(jp, family)(**others, **{name: np.array([good, bad])})


@pytest.mark.parametrize("family, others, name, good, bad, x", INVALID)
def test_traced_invalid_parameters_give_nan_and_spare_the_rest(family, others, name, good, bad, x):
    def score(value):
        return getattr(jp, family)(**others, **{name: value}).log_prob(x)

    for transform in jax.jit, jax.vmap:
        result = transform(score)(jnp.array([good, bad]))
        assert np.isfinite(result[0]) and np.isnan(result[1]), result


DRAW_WITH_TRACED_PARAMETER = """
import json, sys
import jax
import jaxprob as jp
family, others, name, values = json.loads(sys.argv[1])
draw = jax.jit(lambda v: getattr(jp, family)(**others, **{name: v}).sample(jax.random.key(0), (8,)))
for value in values:
    print(json.dumps(draw(value).tolist()), flush=True)
"""


@pytest.mark.parametrize(
    "family, others, name",
    cases(
        Poisson=("Poisson", {}, "rate"),
        Gamma_concentration=("Gamma", {"rate": 1.0}, "concentration"),
        Gamma_rate=("Gamma", {"concentration": 2.0}, "rate"),
        Binomial_probs=("Binomial", {"total_count": 100}, "probs"),
        Binomial_total=("Binomial", {"probs": 0.3}, "total_count"),
        VonMises=("VonMises", {"loc": 0.0}, "concentration"),
    ),
)
def test_sampling_with_traced_invalid_parameters_returns(family, others, name):
    """A rejection loop that never accepts cannot be interrupted, hence the child process."""
    invalid, extreme = [-1.0, NAN], [0.0, 1e-30, 1e30, INF]  # the extremes need only return
    job = json.dumps([family, others, name, invalid + extreme])
    child = subprocess.run(
        [sys.executable, "-c", DRAW_WITH_TRACED_PARAMETER, job],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert child.returncode == 0, child.stderr
    draws = np.array([json.loads(line) for line in child.stdout.splitlines()[: len(invalid)]])
    if draws.dtype.kind == "f":
        assert np.isnan(draws).all(), draws
    else:  # an integer cannot be NaN, but it must not pass for a count
        assert (draws < 0).all(), draws


@pytest.mark.parametrize(
    "make",
    cases(
        Normal=(lambda: jp.Normal(0.0, 1.0),),
        Uniform=(lambda: jp.Uniform(0.0, 1.0),),
        Gamma=(lambda: jp.Gamma(2.0, 1.0),),
        Poisson=(lambda: jp.Poisson(2.0),),
    ),
)
def test_nan_in_gives_nan_out(make):
    assert np.isnan(make().log_prob(NAN))
    assert np.isnan(jax.jit(lambda x: make().log_prob(x))(NAN))


# ---- 3. Mistakes in models ----------------------------------------------------------------------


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


def test_a_discrete_unknown_is_not_treated_as_continuous():
    @jp.model
    def herd(site):
        animals = site("animals", jp.Poisson(3.0))
        site("weight", jp.Normal(animals, 1.0))

    with right_or_refused("animals"):
        draws = run_nuts(jp.condition(herd(), weight=2.0)).draws["animals"]
        assert np.all(draws == np.round(draws)) and abs(np.mean(draws) - 2.16) < 0.2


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


def test_a_model_with_no_unknowns():
    posterior = jp.condition(growth(AGE), slope=0.3, height=HEIGHT)
    with right_or_refused("growth", "slope", "height", "posterior", "target"):
        assert not run_nuts(posterior).draws


# ---- 4. Hard posteriors: right, or say so -------------------------------------------------------


def run_nuts(target, **options):
    """A small run with no NaN draws. One that never ends stops the process, with a traceback."""
    options = {"num_draws": 500, "num_warmup": 500, "num_chains": 4, "progress": False, **options}
    faulthandler.dump_traceback_later(180, exit=True, file=sys.__stderr__)
    try:
        run = jp.nuts(target, KEY, **options)
        assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(run.draws))
    finally:
        faulthandler.cancel_dump_traceback_later()
    return run


def assert_moments(draws, mean, sd):
    """Allows about four standard errors at an effective sample size of 400."""
    z = (np.asarray(draws, np.float64) - mean) / sd
    shift, spread = z.mean(axis=(0, 1)), z.std(axis=(0, 1))
    assert np.all(abs(shift) < 0.2) and np.all(abs(spread - 1) < 0.2), (shift, spread)


def assert_right_or_warned(run, name, mean, sd):
    if not run.warnings:
        assert_moments(run.draws[name], mean, sd)


def test_an_easy_posterior_is_right_and_has_no_warnings():
    """Without this, warning about every run would pass the whole section."""
    run = run_nuts(jp.condition(growth(AGE), height=HEIGHT), num_draws=1000)
    precision = 1 + AGE @ AGE
    assert_moments(run.draws["slope"], AGE @ HEIGHT / precision, precision**-0.5)
    assert not run.warnings


def test_centred_funnel():
    @jp.model
    def funnel(site):
        neck = site("neck", jp.Normal(0.0, 3.0))
        site("x", jp.Normal(0.0, jnp.exp(neck / 2)), shape=(9,))

    run = run_nuts(funnel())
    assert_right_or_warned(run, "neck", 0.0, 3.0)
    assert run.warnings or np.mean(run.draws["neck"] < -5) > 0.01  # the true share is 0.048


@pytest.mark.parametrize("flaw", ["only_the_sum_is_known", "never_used", "separation"])
def test_improper_posterior(flaw):
    @jp.model
    def improper(site):
        first, second = site("first", jp.Flat()), site("second", jp.Flat())
        if flaw == "only_the_sum_is_known":
            site("y", jp.Normal(first + second, 1.0))
        elif flaw == "never_used":
            site("y", jp.Normal(first, 1.0))
        else:
            site("y", jp.Bernoulli(logits=first + second * AGE))

    with right_or_refused("first", "second"):
        posterior = jp.condition(improper(), y=np.float32(AGE > 0))
        assert run_nuts(posterior, max_tree_depth=8).warnings


@pytest.mark.parametrize("start", [1.0, -1.0], ids=["start_outside_it", "start_inside_it"])
def test_density_that_is_nan_in_a_region(start):
    def log_density(values):  # Gamma(2, 1), with its constraint forgotten
        return jnp.log(values["wait"]) - values["wait"]

    with right_or_refused("init", "wait") if start < 0 else contextlib.nullcontext():
        run = run_nuts(log_density, init={"wait": jnp.float32(start)})
        assert_right_or_warned(run, "wait", 2.0, np.sqrt(2))
        assert start < 0 or np.all(run.draws["wait"] > 0)


@pytest.mark.parametrize("factor", [-1.0, 0.5], ids=["wrong_sign", "half_the_size"])
def test_wrong_custom_gradient(factor):
    @jax.custom_jvp
    def bowl(x):
        return -0.5 * jnp.sum(x**2)

    bowl.defjvps(lambda dx, _, x: -factor * jnp.sum(x * dx))
    run = run_nuts(lambda values: bowl(values["x"]), init={"x": jnp.ones(3)}, max_tree_depth=8)
    assert_right_or_warned(run, "x", 0.0, 1.0)


def test_two_far_apart_modes():
    """With 16 chains, starts on either side of zero are all but sure to find both."""

    @jp.model
    def twin_peaks(site):
        weights = jp.Categorical(probs=jnp.array([0.1, 0.9]))
        site("x", jp.Mixture(weights, jp.Normal(jnp.array([-10.0, 10.0]), 1.0)))

    assert_right_or_warned(run_nuts(twin_peaks(), num_chains=16), "x", 8.0, np.sqrt(37))


def test_scales_eight_orders_of_magnitude_apart():
    scales = np.logspace(-4, 4, 5, dtype=np.float32)

    @jp.model
    def spread_out(site):
        site("x", jp.Normal(0.0, scales))

    assert_right_or_warned(run_nuts(spread_out()), "x", 0.0, scales)


def test_data_far_from_the_origin():
    n = 100
    y = np.float32(1e4 + np.random.default_rng(0).normal(size=n))

    @jp.model
    def gauge(site):  # both priors are as good as flat
        level, noise = site("level", jp.Normal(0.0, 1e5)), site("noise", jp.HalfNormal(1e3))
        site("y", jp.Normal(level, noise))

    run = run_nuts(jp.condition(gauge(), y=y))
    assert_right_or_warned(run, "level", y.mean(dtype=float), y.std(dtype=float) / np.sqrt(n - 4))


# ---- 5. Purity ----------------------------------------------------------------------------------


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


@pytest.mark.parametrize(
    "make, derived",
    cases(
        probs=(lambda: jp.Bernoulli(logits=jnp.zeros(2)), "probs"),
        logits=(lambda: jp.Categorical(probs=jnp.array([0.25, 0.75])), "logits"),
        precision=(
            lambda: jp.MultivariateNormal(jnp.zeros(2), scale_tril=jnp.eye(2)),
            "precision_matrix",
        ),
    ),
)
def test_use_inside_jit_and_grad_leaves_no_trace(make, derived):
    d = make()
    before = jax.tree.structure(d)
    with jax.checking_leaks():
        jax.jit(jax.grad(lambda x: x * getattr(d, derived).sum()))(1.0)
    np.testing.assert_array_equal(getattr(d, derived), getattr(make(), derived))
    assert jax.tree.structure(d) == before


def test_changing_the_source_array_does_not_change_the_distribution():
    """On CPU, JAX may share memory with a NumPy array that starts on a 64-byte boundary."""
    memory = np.zeros(1024 + 16, np.float32)
    loc = memory[-memory.ctypes.data % 64 // 4 :][:1024]
    d = jax.block_until_ready(jp.Normal(loc, 1.0))
    loc += 100
    assert_close(d.mean(), np.zeros(1024))


@pytest.mark.parametrize(
    "make",
    cases(
        Normal=(lambda a: jp.Normal(a, 1.0),),
        MultivariateNormal=(
            lambda a: jp.MultivariateNormal(a[..., None] * jnp.ones(2), scale_tril=jnp.eye(2)),
        ),
    ),
)
def test_a_distribution_returned_by_vmap_is_the_batched_one(make):
    a = jnp.arange(3.0)
    mapped, batched = jax.vmap(make)(a), make(a)
    x = mapped.sample(KEY, (2000,))
    assert mapped.batch_shape == (3,) and x.shape == (2000, 3, *batched.event_shape)
    assert_close(mapped.log_prob(x), np.asarray(batched.log_prob(x)))
    assert abs(np.corrcoef(x[:, 0].ravel(), x[:, 1].ravel())[0, 1]) < 0.1  # no shared noise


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


def test_nuts_on_new_data_does_not_recompile(caplog):
    def compilations(action):
        caplog.clear()
        with caplog.at_level(logging.WARNING), jax.log_compiles():
            action()
        return sum(message.startswith("Compiling") for message in caplog.messages)

    first, second = (jp.condition(growth(AGE), height=HEIGHT + shift) for shift in (0, 1))
    run_nuts(first)
    assert compilations(lambda: jax.jit(lambda x: x + 1)(1.0)) == 1  # the counter itself works
    assert compilations(lambda: run_nuts(second)) == 0
