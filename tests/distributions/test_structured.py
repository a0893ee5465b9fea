"""What the table of families leaves out of those on graphs, spheres and correlations."""

import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import jaxprob as jp
from jaxprob.distributions.spatial import spectra
from tests.distributions import references as ref
from tests.helpers import quick_jit

NAMES = ["a", "b, c", "d", "e", "isle", "北"]
NAMED = [[NAMES[i] for i in pair] for pair in ref.BORDERS]


@jp.model
def mapped(site, df, borders):
    site("x", jp.ICAR(2, borders, 6 if df is None else jp.groups(df, "name")))


@pytest.mark.parametrize(
    "form",
    [
        list,
        np.array,
        pd.DataFrame,
        lambda pairs: pl.DataFrame(pairs, orient="row"),
        lambda pairs: {"from": [a for a, _ in pairs], "to": [b for _, b in pairs]},
    ],
)
def test_a_model_takes_edges_by_number_or_by_label(form):
    x = np.array([1, 2, -3, -2, 0.5, 2])
    for frame, pairs in (None, list(map(list, ref.BORDERS))), ({"name": NAMES[::-1]}, NAMED):
        model = pickle.loads(pickle.dumps(mapped(frame, form(pairs))))
        assert_allclose(model.log_prob({"x": x}), ref.icar(2).logpdf(x), rtol=1e-6)
    assert model.log_prob({"x": x + np.array([1, -1, 0, 0, 0, 0])}) == -np.inf


def test_the_free_coordinates_of_an_icar_keep_lengths():
    support = jp.ICAR(1, ref.BORDERS, 6).support
    onto = support.bijector()
    basis, back = quick_jit(lambda z: (y := onto.forward(z), onto.inverse(y)))(np.eye(4))
    assert support.contains(basis).all()
    assert_allclose([np.dot(basis, basis.T), back], [np.eye(4)] * 2, atol=1e-6)


def test_the_determinants_of_a_large_graph():
    """The eigenvalues of a torus are sums of cosines. One more node is an island."""
    side = 47
    places = np.arange(side**2).reshape(side, side)
    cosines = np.cos(np.arange(side) * 2 * np.pi / side)
    steps = [np.stack([places, np.roll(places, 1, axis)], -1) for axis in (0, 1)]
    d = jp.ICAR(1, np.reshape(steps, (-1, 2)), side**2 + 1)
    exact = np.add.outer(cosines, cosines).ravel() / 2

    a, (values, weights) = np.tanh(np.linspace(-9, 9, 99)), spectra.spectrum(d.edges, d.nodes)
    found = np.log1p(-np.outer(a, values)) @ weights
    assert len(values) < 100
    assert_allclose(found, np.log1p(-np.outer(a, exact)).sum(1), rtol=0, atol=1e-6)
    assert_allclose(spectra.log_pseudo_det(d.edges, d.nodes), np.log(4 - 4 * exact[1:]).sum())
    variances = spectra.pseudo_inverse_diagonal(d.edges, d.nodes)[:-1]
    assert_allclose(variances, np.sum(1 / (4 - 4 * exact[1:])) / side**2)


@pytest.mark.usefixtures("x64")
def test_a_projected_normal_in_many_dimensions():
    """Along its axis, the integral over a ray is a parabolic cylinder function."""
    t, pole = np.array([-20, -1, 0, 3, 20]), np.eye(40)[0]
    radial = special.gammaln(40) + np.log(special.pbdv(-40, -t)[0]) - t**2 / 4
    found = jp.ProjectedNormal(t[:, None] * pole).log_prob(pole)
    assert_allclose(found, radial - 20 * np.log(2 * np.pi), rtol=1e-9)


def test_the_spare_length_of_a_direction_integrates_to_one():
    lengths = np.linspace(0.01, 5, 2000)
    onto = jp.constraints.sphere.bijector()
    log_det = quick_jit(onto.forward_and_log_det)(lengths[:, None] * [0.6, 0, 0.8])[1]
    assert_allclose(integrate.trapezoid(np.exp(log_det) * lengths**2, lengths), 1, rtol=1e-5)
    with pytest.raises(NotImplementedError, match="Many vectors have one direction"):
        onto.inverse_and_log_det([1, 0])


def test_a_correlation_matrix_that_rounds_to_singular_is_moved_inside():
    kept = quick_jit(jp.constraints.corr_matrix._keep_inside)(
        np.float32([np.ones((3, 3)), np.eye(3)])
    )
    assert jp.constraints.corr_matrix.contains(np.asarray(kept)).all()
    assert_allclose(kept, [np.ones((3, 3)), np.eye(3)], rtol=1e-6)


def test_a_copula_of_two_families_with_gaps_and_ends():
    matrix = np.array([[1, 0.6], [0.6, 1]])
    d = jp.GaussianCopula([jp.Exponential(2), jp.Normal(3, 1)], matrix)
    x = np.array([[0.5, -2], [np.nan, 1], [0, np.nan], [0, 1], [-1, 1]])
    z = stats.norm.isf(np.exp(-1))
    joint = stats.multivariate_normal.logpdf([z, -5], None, matrix) - stats.norm.logpdf(z)
    right = [joint + np.log(2) - 1, stats.norm.logpdf(-2), np.log(2), -np.inf, -np.inf]
    assert_allclose(d.marginal_log_prob(x, ~np.isnan(x)), right, rtol=1e-5)


def test_a_fold_of_a_bounded_base():
    d = jp.Folded(jp.Uniform([-1, -4], [3, -2]))
    assert_allclose(
        np.exp(d.log_prob([[0.5], [2.5], [3.5]])), [[0.5, 0], [0.25, 0.5], [0, 0.5]], 1e-6
    )


@pytest.mark.parametrize(
    "action, error, message",
    [
        (lambda: jp.ICAR(1, [(1, 2), (2, 3)], 3), ValueError, r"0 to 2, but have \[2, 3\] at"),
        (lambda: jp.ICAR(1, [(0, 1), (1, 1)], 3), ValueError, r"different nodes.*\[1, 1\] at"),
        (lambda: jp.ICAR(1, np.eye(3), 3), ValueError, "np.argwhere"),
        (lambda: jp.ICAR(1, NAMED, 6), TypeError, "nodes are only counted"),
        (lambda: jp.ICAR(1, [("a", "z")], NAMES), ValueError, "edges name 'z'"),
        (lambda: jp.ICAR(1, [], ["a", "a"]), ValueError, "nodes must differ"),
        (lambda: jax.jit(lambda e: jp.ICAR(1, e, 2))(np.eye(2)), TypeError, "must be concrete"),
        (lambda: jp.CAR(0, 1, 1, [], 2), ValueError, "correlation must be strictly between"),
        (lambda: jp.CAR([0, 0, 0], 0, 1, [], 2), ValueError, r"loc has shape \(3,\)"),
        (lambda: jp.LKJ(1), ValueError, "LKJ's dimension"),
        (lambda: jp.ProjectedNormal([1]), ValueError, "at least 2"),
        (lambda: jp.Folded(jp.Poisson(1)), ValueError, "must be continuous"),
        (lambda: jp.GaussianCopula(jp.Poisson(1), np.eye(2)), ValueError, "must be continuous"),
        (lambda: jp.GaussianCopula([jp.Normal()], np.eye(2)), ValueError, "1 marginals.*for 2"),
    ],
)
def test_bad_input_is_named(action, error, message):
    with pytest.raises(error, match=message):
        action()
