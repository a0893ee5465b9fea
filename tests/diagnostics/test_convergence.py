import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import jaxprob as jp

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz as az

ARVIZ = {
    "rhat": lambda x: az.rhat(x),
    "ess_bulk": lambda x: az.ess(x, method="bulk"),
    "ess_tail": lambda x: az.ess(x, method="tail", prob=(0.05, 0.95)),
    "mcse": lambda x: az.mcse(x, method="mean"),
}
each_diagnostic = pytest.mark.parametrize("name", ARVIZ)


def hard_chains(chains, draws):
    """Independent, sticky, antithetic, heavy-tailed, tied, shifted and unequally spread."""
    noise = np.random.default_rng(draws).normal(size=(7, chains, draws))
    number = np.arange(chains)[:, None]
    quantities = [
        noise[0],
        signal.lfilter([1], [1, -0.97], noise[1]),
        signal.lfilter([1], [1, 0.8], noise[2]),
        1 / noise[3],
        np.round(2 * noise[4]),
        noise[5] + number,
        noise[6] * 3.0**number,
    ]
    return np.stack(quantities, -1)


@each_diagnostic
@pytest.mark.parametrize("shape", [(4, 1000), (2, 333), (1, 200), (3, 12), (4, 5)])
def test_agreement_with_arviz(name, shape):
    x = hard_chains(*shape)
    expected = [np.squeeze(ARVIZ[name](x[..., i])) for i in range(x.shape[-1])]
    assert_allclose(getattr(jp.diagnostics, name)(x), expected, rtol=1e-9)


@each_diagnostic
@pytest.mark.usefixtures("x64")
def test_under_jit_and_vmap(name):
    f, x = getattr(jp.diagnostics, name), hard_chains(4, 101)
    assert_allclose(jax.jit(jax.vmap(f, 2))(x), f(x), rtol=1e-9)


@each_diagnostic
def test_what_cannot_be_judged_is_nan_and_spares_the_rest(name):
    f, x = getattr(jp.diagnostics, name), hard_chains(4, 100)[..., :4]
    x[..., 1], x[..., 2], x[2, 7, 3] = 1.5, np.arange(4)[:, None], np.nan
    assert np.isnan(f(x)).tolist() == [False, True, True, True]
    assert np.isnan(f(x[:, :3])).all() and f(x[..., :0]).shape == (0,)
    with pytest.raises(ValueError, match="chain, draw"):
        f(x[0, :, 0])


def test_many_quantities_are_taken_in_blocks():
    x = np.random.default_rng(0).normal(size=(4, 500, 20, 30))
    assert_allclose(jp.diagnostics.ess_bulk(x)[-1, -1], jp.diagnostics.ess_bulk(x[..., -1, -1]))


def test_chains_that_never_move_do_not_get_a_large_effective_sample_size():
    """Misleading diagnostic: a stuck sampler scores as well as independent draws, or better."""
    stuck = jnp.full((4, 500), 1.25)
    # Source: definition. Constant chains hold at most one draw each; NaN is a right answer too.
    assert not jp.diagnostics.ess_bulk(stuck) > 10
    assert not jp.diagnostics.ess_tail(stuck) > 10
