"""Fits start from the search for modes, and say what they leave out."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxprob as jp
from tests.helpers import KEY, quietly
from tests.sampling import multimodal


@pytest.mark.parametrize("fit", [jp.optimize, jp.laplace, jp.vi])
def test_a_fit_finds_the_true_frequency_among_many_peaks(fit):
    for key in jax.random.split(KEY, 2):
        result = quietly(fit, multimodal.frequency(), key)
        assert result.summary()["speed"]["mean"] == pytest.approx(4.7, abs=0.1)
        assert not any("modes" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    "fit, centre, missing", [(jp.optimize, 4, "80%"), (jp.laplace, -6, "20%"), (jp.vi, -6, "20%")]
)
def test_a_fit_names_the_mass_that_it_leaves_out(fit, centre, missing):
    """The highest mode is the narrow one, and the heaviest the wide one."""
    with pytest.warns(UserWarning, match=f"2 modes.*{missing}"):
        result = fit(multimodal.unequal_widths().target, KEY)
    assert result.summary()["x[0]"]["mean"] == pytest.approx(centre, abs=0.1)


def test_laplaces_evidence_counts_every_mode():
    problem = multimodal.unknown_sign()
    found = quietly(jp.laplace, problem.target, KEY).log_evidence
    assert found == pytest.approx(problem.log_evidence, abs=0.02)


def test_laplaces_evidence_counts_every_labelling():
    @jp.model
    def clusters(site):
        parts = jp.Normal(site("mu", jp.Normal(0, 10), shape=(3,)), 1)
        site("y", jp.Mixture(jp.Categorical(probs=np.ones(3) / 3), parts), shape=(90,))

    y = np.random.default_rng(0).normal([[-8], [0], [8]], 1, (3, 30))
    one = stats.multivariate_normal(np.zeros(30), 100 + np.eye(30))
    exact = special.gammaln(4) - 90 * np.log(3) + one.logpdf(y).sum()
    found = jp.laplace(jp.condition(clusters(), y=y.ravel()), KEY)
    assert found.log_evidence == pytest.approx(exact, abs=0.05) and found.warnings == []
