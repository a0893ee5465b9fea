"""What is printed, and the progress bars."""

import io
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprob as jp
from tests.distributions.table import TABLE
from tests.helpers import KEY, quietly


@jp.model
def hostile(site):
    top = site("<b>top</b>", jp.HalfNormal(1))
    x = site("x", jp.Uniform(0, 1 + top), shape=(12,), dims="<i>")
    site("y", jp.Normal(site.record("total", x.sum()), 5))


def test_a_distribution_shows_its_parameters_and_shapes():
    assert repr(jp.Normal(0, 2.5)) == "Normal(loc=0, scale=2.5)"
    assert repr(jp.Independent(jp.Bernoulli(logits=np.zeros((3, 4))), 1)) == (
        "Independent(base=Bernoulli(logits=<float32[3, 4]>), ndims=1)"
        " batch_shape=(3,) event_shape=(4,)"
    )
    seen = []
    jax.eval_shape(lambda x: seen.append(repr(jp.Poisson(x))), jnp.ones(2))
    assert seen == ["Poisson(rate=<traced float32[2]>) batch_shape=(2,)"]


def test_every_family_prints_whatever_its_leaves_are():
    for row in TABLE.values():
        d = row.build()
        for tree in d, jax.tree.map(lambda _: None, d), jax.tree.map(lambda _: 0, d):
            assert repr(tree).startswith(f"{type(d).__name__}(")


def test_a_model_shows_its_sites():
    posterior = jp.condition(hostile(), y=[1.0, 2.0])
    assert repr(posterior).splitlines() == [
        "model hostile given y",
        "site        kind      family      shape      support",
        "<b>top</b>  unknown   HalfNormal  ()         non-negative and finite",
        "x           unknown   Uniform     (<i>: 12)  computed in the model",
        "total       record                ()",
        "y           observed  Normal      (2)        finite",
    ]
    page = posterior._repr_html_()
    assert "&lt;b&gt;top" in page and "<b>" not in page and "<i>" not in page
    assert "cannot be run" in repr(jp.model(lambda site: site("x", 1))())


def test_a_run_shows_its_summary_and_warnings():
    run = quietly(jp.nuts, jp.condition(hostile(), y=3.0), KEY, num_draws=20)
    text, page, summary = repr(run), run._repr_html_(), run.summary()
    assert "x[9]" in text and "left out: 2." in text and run.warnings[0] in text
    assert "Warning: " in page and "&lt;b&gt;" in page and "<b>" not in page + summary._repr_html_()
    frame = summary.to_pandas()
    assert frame.shape == (14, 9)
    assert frame.loc["x[11]", "mean"] == pytest.approx(float(run.draws["x"][..., 11].mean()), 1e-5)
    assert repr(jax.tree.map(lambda x: np.stack([x, x]), run)).startswith("(2,) runs of 4 chains")


def test_a_missing_library_names_its_extra(monkeypatch):
    run = jp.nuts(jp.Normal(), KEY)
    monkeypatch.setitem(sys.modules, "arviz", None)
    monkeypatch.setitem(sys.modules, "pandas", None)
    for call, extra in (run.to_arviz, "arviz"), (run.summary().to_pandas, "pandas"):
        with pytest.raises(ImportError, match=rf"jaxprob\[{extra}\]"):
            call()


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    "call, words",
    [
        (jp.nuts, ["Warming up", "Sampling", "of 1,000 draws, 0 divergences"]),
        (jp.hmc, ["Warming up", "Sampling"]),
        (jp.vi, ["Fitting", "step 40, ELBO"]),
    ],
)
def test_progress_is_shown_in_a_terminal_and_not_in_a_pipe(call, words, monkeypatch):
    def printed(stream, **options):
        monkeypatch.setattr(sys, "stderr", stream)
        call(jp.Normal(), KEY, **options)
        return stream.getvalue()

    assert printed(io.StringIO()) == printed(Terminal(), progress=False) == ""
    for text in printed(Terminal()), printed(io.StringIO(), progress=True):
        assert all(word in text for word in ["Compiling", "left", *words]), text


def test_progress_is_drawn_in_a_terminal_of_no_size(monkeypatch):
    reader, writer = pytest.importorskip("pty").openpty()
    with open(reader, "rb", 0) as screen, open(writer, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        jp.nuts(jp.Normal(), KEY)
        print("done", file=terminal, flush=True)
        assert b"Compiling" in screen.read(1000)
