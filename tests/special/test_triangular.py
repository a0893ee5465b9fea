import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxprob.special import triangular
from tests.helpers import quick_jit


@pytest.mark.parametrize("batch, size", [((), 1), ((), 4), ((), 5), ((2, 3), 6), ((2, 3), 11)])
def test_every_method_matches_numpy(x64, batch, size):
    wide = np.random.default_rng(0).normal(size=(*batch, size, size + 2))
    lower = np.linalg.cholesky(wide @ wide.mT)

    def everything(wide, lower):
        solved = [triangular.solve(lower, wide, transposed) for transposed in (False, True)]
        factors = triangular.cholesky(wide @ wide.mT), triangular.triangularize(wide)
        return *factors, *solved, triangular.cholesky(-lower @ lower.mT)

    *found, indefinite = quick_jit(everything)(wide, lower)
    expected = lower, lower, np.linalg.solve(lower, wide), np.linalg.solve(lower.mT, wide)
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, atol=1e-11)
    assert np.isnan(indefinite[..., 0, 0]).all()


def test_no_batch_reaches_lapack():
    def calls(size):
        lowered = jax.jit(triangular.cholesky).lower(jnp.ones((777, size, size))).as_text()
        return [line for line in lowered.splitlines() if "custom_call" in line]

    assert not calls(3) and calls(20) and not any("777" in line for line in calls(20))
