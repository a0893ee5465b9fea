"""A run, a mode and both approximations answer the same questions, by label."""

import functools
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY

ROWS = {"g": list("abc") * 4, "y": [0.0, 5, 10] * 4}
NEW = {"g": list("cb"), "y": [10.0, 5]}


@jp.model
def levels(site, df):
    g = jp.groups(df, "g")
    level = site("level", jp.Normal(0, 50), shape=g)
    site("y", jp.Normal(site.record("mean", level[g.codes]), 0.1))


@functools.cache
def fitted(name):
    return getattr(jp, name)(jp.condition(levels(ROWS), ROWS), KEY)


def values_of(name):
    fit = fitted(name)
    if name in ("laplace", "vi"):
        return fit.sample(KEY, (200,))
    return fit.draws if name == "nuts" else fit.values


def average(x):
    return np.reshape(x, (-1, 2)).mean(0)


every_fit = pytest.mark.parametrize("name", ["laplace", "optimize", "vi", "nuts"])


@every_fit
def test_a_summary_and_arviz_have_the_labels(name):
    fit = fitted(name)
    assert (fit.coords, fit.dims) == ({"g": ("a", "b", "c")}, {"level": ("g",)})
    assert_allclose(fit.summary("level")["level[b]"]["mean"], 5, atol=0.01)
    data = fit.to_arviz(predictive=jp.predict(levels(ROWS), KEY, fit))
    shape = {"optimize": (1, 1), "nuts": (4, 1000)}.get(name, (1, 4000))
    assert data.log_likelihood["y"].shape == data.posterior_predictive["y"].shape == (*shape, 12)
    assert_allclose(data.posterior["level"].sel(g="c").mean(), 10, atol=0.01)


@every_fit
def test_new_groups_are_matched_by_label(name):
    for fit in fitted(name), pickle.loads(pickle.dumps(fitted(name))):
        assert_allclose(average(jp.predict(levels(NEW), KEY, fit)["mean"]), [10, 5], atol=0.02)
    scores = jp.log_likelihood(jp.condition(levels(NEW), NEW), fitted(name))["y"]
    spread = 0.1 if name == "optimize" else np.hypot(0.1, 0.05)
    assert_allclose(average(np.exp(scores)), stats.norm.pdf(0, 0, spread), rtol=0.03)


@every_fit
def test_the_dicts_of_a_fit_remember_it(name):
    values = values_of(name)
    assert isinstance(values, dict)
    copies = jax.tree.map(np.asarray, values), pickle.loads(pickle.dumps(values)), values | {}
    for copy in values, *copies, jax.jit(lambda x: x)(values):
        assert_allclose(average(jp.predict(levels(NEW), KEY, copy)["mean"]), [10, 5], atol=0.02)


def test_a_plain_dict_is_read_by_position():
    plain = dict(fitted("optimize").values)
    found = jp.predict(levels({"g": list("bcd")}), KEY, plain)["mean"]
    assert_array_equal(found, plain["level"])


def test_a_mode_of_a_lambda_can_be_pickled():
    mode = jp.optimize(lambda x: -((x - 2) ** 2), KEY, init=0.0)
    assert_allclose(pickle.loads(pickle.dumps(mode)).summary()["x"]["mean"], 2, atol=1e-3)


def test_arviz_is_told_which_values_are_bounds():
    @jp.model
    def lamps(site):
        site("life", jp.Exponential(site("rate", jp.Gamma(2, 2))))

    life = jp.censored([0.3, 1, 2], left=[False, True, False], right=[False, False, True])
    known = jp.optimize(jp.condition(lamps(), life=life), KEY).to_arviz().constant_data
    assert_array_equal(known["life"], [1, 0, 0])
    assert_array_equal([known["life_high"][1], known["life_low"][2]], [1, 2])


def test_a_float64_run_keeps_its_digits_through_pickles_and_files(tmp_path):
    with jax.enable_x64(True):
        run = jp.nuts({"t": jp.Normal(1.7e9, 1)}, KEY, init={"t": 1.7e9})
    copy = pickle.loads(pickle.dumps(run))
    pickle.loads(pickle.dumps(copy)).save(tmp_path / "run.zip")
    for other in copy, jp.load(tmp_path / "run.zip"):
        assert_array_equal(np.asarray(other.draws["t"]), np.asarray(run.draws["t"]))
