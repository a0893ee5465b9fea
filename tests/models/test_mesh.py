"""Data may lie on the mesh that `jax.make_mesh` gives, whose axes are explicit."""

import os
import subprocess
import sys

import pytest

ON_TWO_DEVICES = """
import contextlib, jax, numpy as np, jaxprob as jp
from numpy.testing import assert_allclose
from scipy import stats

@jp.model
def line(site, x):
    site("y", jp.Normal(x @ site("b", jp.Normal(0, 1), shape=(1,)), 0.5))

mesh, key = jax.make_mesh((2,), ("rows",)), jax.random.key(0)
x = np.linspace(-1, 2, 20, dtype="f")
y, precision = 2 * x, 1 + x @ x / 0.25
rows = jax.device_put((x[:, None], y), jax.NamedSharding(mesh, jax.P("rows")))
mean, draws = x @ y / 0.25 / precision, {"b": np.full((2, 200, 1), 2.0)}
for context in contextlib.nullcontext(), jax.set_mesh(mesh):
    with context:
        posterior = jp.condition(line(rows[0]), y=rows[1])
        assert line(rows[0]).sample(key, (3,))["y"].shape == (3, 20)
        predicted, scores = jp.predict(posterior, key, draws), jp.log_likelihood(posterior, draws)
        assert_allclose(np.asarray(predicted["y"]).mean((0, 1)), y, atol=0.15)
        assert_allclose(scores["y"], stats.norm.logpdf(0, 0, 0.5), rtol=1e-5)
        for fitted in jp.vi(posterior, key), jp.laplace(posterior, key):
            found = np.asarray(fitted.sample(key, (4000,))["b"])
            assert_allclose([found.mean(), found.std()], [mean, precision**-0.5], rtol=0.05)
        assert_allclose(jp.fit(jp.Normal(), rows[1]).distribution.scale, y.std(), rtol=1e-3)
"""


@pytest.mark.slow
def test_prediction_and_fitting_on_a_default_mesh():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", ON_TWO_DEVICES], env=environment, check=True, timeout=280)
