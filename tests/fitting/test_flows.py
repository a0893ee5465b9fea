"""Flows, trained by `fit` and `vi`. benchmarks/flows.py has the same at the default size."""

import pickle
import re
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jaxprob as jp
from tests.helpers import KEY, assert_follows, compilations, import_nnx, quietly

ROWS = 2000
UNITS, OFFSETS = np.array([1e6, 1e-4]), np.array([3e7, 0])


def small(size=2, context_size=0, **options):
    return jp.flow(KEY, size, context_size, layers=2, hidden=(16,), bins=6, **options)


def bend(seed):
    """A parabola in units far apart, and the log density of each row."""
    noise = np.random.default_rng(seed).normal(size=(ROWS, 2))
    x = np.stack([noise[:, 0], noise[:, 0] ** 2 + noise[:, 1] / 2], 1)
    return OFFSETS + UNITS * x, stats.norm.logpdf(noise).sum(1) - np.log(UNITS.prod() / 2)


def briefly(x, **options):
    """For two passes over the rows."""
    return quietly(jp.fit, small(), x, key=KEY, max_steps=14, **options)


@pytest.fixture(scope="module")
def fitted():
    return jp.fit(small(), bend(0)[0], key=KEY)


def test_a_new_flow_is_a_standard_normal():
    x = bend(0)[0] / UNITS - [30, 0]
    assert_allclose(small().log_prob(x), stats.norm.logpdf(x).sum(1), rtol=1e-4)


def test_raw_columns_are_learned_to_a_tenth_of_a_nat(fitted):
    x, truth = bend(1)
    assert fitted.converged and abs(np.mean(truth - fitted.distribution.log_prob(x))) < 0.1
    assert_allclose(fitted.log_likelihood, fitted.distribution.log_prob(bend(0)[0]).sum(), 1e-5)
    assert fitted.num_steps < 5000 and np.ptp(fitted.held_out_history) > 0.3


def test_it_integrates_to_one_and_draws_from_that_density(fitted):
    first, second = np.linspace(-7, 7, 350), np.linspace(-10, 40, 700)
    grid = OFFSETS + UNITS * np.stack(np.meshgrid(first, second, indexing="ij"), -1)
    density = np.exp(np.asarray(fitted.distribution.log_prob(grid), float)) * UNITS.prod()
    marginal = np.trapezoid(density, first, axis=0)
    assert np.trapezoid(marginal, second) == pytest.approx(1, abs=2e-3)
    x, log_prob = fitted.distribution.sample_and_log_prob(KEY, (ROWS,))
    cdf = (marginal.cumsum() - marginal / 2) / marginal.sum()
    assert_follows(x[:, 1] / UNITS[1], lambda y: np.interp(y, second, cdf))
    assert_allclose(log_prob, fitted.distribution.log_prob(x), atol=1e-3)


def test_it_is_finite_far_away_and_survives_a_pickle(fitted):
    flow = pickle.loads(pickle.dumps(fitted)).distribution
    x = np.float32([OFFSETS, [1e12, 0], [0, -1e6], [-1e30, 1e25], [np.inf, 0], [np.nan, 0]])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(flow.log_prob)))(x)
    assert np.isfinite(values[:4]).all() and np.isfinite(slopes[:5]).all()
    assert_array_equal(values[4:], [-np.inf, np.nan])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_gives_the_same_fit_and_compiles_nothing(fitted, frame):
    x = bend(0)[0]
    with compilations() as compiled:
        again = briefly(frame({"a": x[:, 0], "b": x[:, 1]}))
    assert_array_equal(again.held_out_history, fitted.held_out_history[:3])
    assert not compiled


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_read_by_the_names_of_the_fitted_columns(frame):
    x, c = bend(0)[0], np.random.default_rng(1).normal([0, 50], size=(ROWS, 2))
    table = frame({"v": c[:, 1], "b": x[:, 1], "u": c[:, 0], "a": x[:, 0]})

    def fit(flow, data, context):
        return quietly(jp.fit, flow, data, context=context, key=KEY, max_steps=7)

    flow = fit(small(2, 2), table[["a", "b"]], table[["u", "v"]]).distribution
    assert_array_equal(flow.given(table).log_prob(table), flow.given(c).log_prob(x))
    assert fit(flow, table, table).log_likelihood == fit(flow, x, c).log_likelihood
    with pytest.raises(ValueError, match=r"context must have .* but lacks \['u'\]"):
        flow.given(table[["a", "v"]])


def test_rows_of_no_weight_may_hold_anything(fitted):
    x, weights = np.r_[bend(0)[0], [[np.nan, np.inf]]], np.r_[np.full(ROWS, 2), 0]
    found = briefly(x, weights=weights)
    assert_array_equal(found.held_out_history, fitted.held_out_history[:3])
    assert_allclose(found.log_likelihood, 2 * found.distribution.log_prob(x[:-1]).sum(), 1e-5)


def test_a_fit_under_jit_is_as_good(fitted):
    found = jax.jit(lambda x: jp.fit(small(), x, key=KEY))(bend(0)[0])
    assert found.converged and abs(found.log_likelihood - fitted.log_likelihood) < 0.02 * ROWS


def test_heavy_tails_are_learned():
    x, new = np.random.default_rng(0).standard_t(2, (2, ROWS, 2))
    flow = jp.fit(small(), x, key=KEY).distribution
    assert abs(np.mean(stats.t.logpdf(new, 2).sum(1) - flow.log_prob(new))) < 0.1


@pytest.mark.parametrize(
    "change, options, message",
    [
        (lambda x: x, {"max_steps": 20}, "Raise max_steps"),
        (lambda x: x[:, [0, 0]], {"max_steps": 20}, r"Columns \[1\] of data follow"),
        (lambda x: np.c_[x[:, 0], x[:, 1] > 1e-4], {"max_steps": 500}, r"Columns \[1\].*spikes"),
    ],
)
def test_a_fit_that_fails_says_why(change, options, message, capsys):
    with pytest.warns(UserWarning):
        result = jp.fit(small(), change(bend(0)[0]), key=KEY, progress=True, **options)
    assert not result.converged and any(re.search(message, text) for text in result.warnings)
    assert "held-out log likelihood" in capsys.readouterr().err


def test_a_conditional_flow_of_one_column():
    def draw(seed):
        random = np.random.default_rng(seed)
        year = random.integers(1900, 2000, ROWS)
        truth = stats.lognorm(0.3, scale=np.exp(np.sin((year - 1950) / 15)))
        x = truth.rvs(random_state=random)
        return x, np.c_[year, np.full(ROWS, 7)], truth.logpdf(x)

    (x, context, _), (new_x, new_context, truth) = draw(0), draw(1)
    flow = jp.fit(small(1, 2, kind="autoregressive"), x, context=context, key=KEY).distribution
    d = flow.given(new_context)
    assert d.batch_shape == (ROWS,) and d[:3].sample(KEY, (4,)).shape == (4, 3, 1)
    assert abs(np.mean(truth - d.log_prob(new_x[:, None]))) < 0.1


def equinox_network(inputs, outputs):
    return eqx.nn.MLP(inputs, outputs, 16, 1, jnp.tanh, key=KEY)


def nnx_network(inputs, outputs):
    nnx = import_nnx()
    rngs = nnx.Rngs(0)
    layers = nnx.Linear(inputs, 16, rngs=rngs), nnx.Linear(16, outputs, rngs=rngs)
    return nnx.Sequential(layers[0], jnp.tanh, layers[1])


@pytest.mark.parametrize("make", [equinox_network, nnx_network])
def test_training_through_another_librarys_conditioner(make):
    normal = jp.Independent(jp.Normal([0, 0], 1), 1)
    start = jp.Transformed(normal, jp.bijectors.Coupling(make(1, 2), split=1))
    (x, _), (new, truth) = bend(0), bend(1)
    found = jp.fit(start, (x - OFFSETS) / UNITS, key=KEY, fixed="base").distribution
    assert type(found.bijector.conditioner) is type(start.bijector.conditioner)
    log_probs = found.log_prob((new - OFFSETS) / UNITS) - np.log(UNITS.prod())
    assert abs(np.mean(truth - log_probs)) < 0.1


class Regression(jp.Distribution):
    network: Any

    def given(self, context):
        loc, log_scale = jax.vmap(self.network)(context[:, None]).T
        return jp.Normal(loc, jnp.exp(log_scale))


def test_a_family_of_ones_own_takes_a_context():
    first, second = ((bend(0)[0] - OFFSETS) / UNITS).T
    found = jp.fit(Regression(equinox_network(1, 2)), second, context=first, key=KEY).distribution
    d = found.given(jnp.array([-1.0, 0, 1]))
    assert_allclose([d.loc, d.scale], [[1, 0, 1], [0.5] * 3], atol=0.1)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: jp.fit(small(), x), "needs key="),
        (lambda x: jp.fit(small(), np.where(x > 4, np.nan, x), key=KEY), "NaN in row 2, column 1"),
        (lambda x: jp.fit(small(), x * [1, 0] + 3, key=KEY), "Column 1 of data is 3.0 in every"),
        (lambda x: jp.fit(small(), x.T, key=KEY), r"must be \(rows, 2\)"),
        (lambda x: jp.fit(small(), x[:2], key=KEY), "data has 2 rows"),
        (lambda x: jp.fit(small(), x, key=KEY, holdout=1), "holdout must be"),
        (lambda x: jp.fit(small(), x, key=KEY, context=x), "can take no context="),
        (lambda x: jp.fit(small(), x, key=KEY, context=x[1:]), "context must have 5"),
        (lambda x: jp.fit(small(), jp.missing(x), key=KEY), "plain rows"),
        (lambda x: jp.fit(jp.Normal(), x, key=KEY, context=x), r"given\(context\)"),
        (lambda x: small(1, 2, kind="autoregressive").log_prob([0]), r"flow.given\(context\)"),
        (lambda x: small(1, 2, kind="autoregressive").given(x.T), "context_size, 2"),
        (lambda x: small(kind="planar"), "kind must be one of"),
        (lambda x: small(0), "size"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(np.arange(10.0).reshape(5, 2))


@jp.model
def banana(site):
    x = site("x", jp.Normal(0, 1))
    site("y", jp.Normal(x**2, 0.5))
    site("side", jp.Bernoulli(logits=3 * x))


def test_the_flow_guide_follows_a_banana_and_sums_a_discrete_site_out():
    fitted = quietly(jp.vi, banana(), KEY, guide="flow", max_steps=4000)
    draws = fitted.sample(KEY, (20_000,))
    assert_allclose([draws["x"].std(), draws["y"].std()], [1, 1.5], rtol=0.15)
    agreeing = stats.halfnorm.expect(lambda x: special.expit(3 * x))
    assert np.mean(draws["side"] == (draws["x"] > 0)) == pytest.approx(agreeing, abs=0.02)
    assert fitted.log_evidence == pytest.approx(0, abs=0.02)
