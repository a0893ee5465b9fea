"""Shared by the tests."""

import contextlib
import logging
import warnings

import jax
import numpy as np
import pytest
from scipy import stats

import jaxprob as jp

KEY = jax.random.key(0)

eager_and_jit = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])


def import_nnx():
    """Flax 0.12.12 reads a private name that JAX 0.12.2 has dropped, so NNX cannot load there."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


def f64(x):
    return np.asarray(x, dtype=np.float64)


def quick_jit(f):
    """For a program that takes far longer to optimise than to run."""
    return jax.jit(f, compiler_options={"xla_backend_optimization_level": 0})


def assert_trees_close(actual, expected, rtol=1e-9, atol=1e-11):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(a, b, rtol=rtol, atol=atol, equal_nan=False)


def assert_follows(draws, cdf):
    """Kolmogorov's bound, which right draws exceed with probability 3e-8."""
    assert stats.kstest(np.asarray(draws, float), cdf).statistic < 3 / np.sqrt(len(draws))


def assert_frequency(hits, p):
    assert abs(np.mean(hits) - p) < 6 * np.sqrt(p * (1 - p) / np.size(hits))


def assert_frequencies(counts, probs):
    counts, probs = np.asarray(counts), np.asarray(probs)
    assert stats.chisquare(counts, counts.sum() * probs / probs.sum()).pvalue > 1e-6


def assert_mean(draws, expected):
    """Within 4.5 Monte Carlo standard errors, for (chain, draw, ...) arrays that mix."""
    draws = np.asarray(draws, float)
    assert np.all(jp.diagnostics.ess_bulk(draws) > 200)
    error = (draws.mean((0, 1)) - expected) / jp.diagnostics.mcse(draws)
    assert np.all(abs(error) < 4.5), error


def assert_moments(draws, mean, variance):
    assert_mean(draws, mean)
    assert_mean((np.asarray(draws, float) - mean) ** 2, variance)


def quietly(sampler, *args, **options):
    """For runs whose warnings the test reads itself."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return sampler(*args, **options)


@contextlib.contextmanager
def compilations():
    """A list that receives a message for each program that is compiled, or loaded from disk.

    It first shows that it counts, so an empty list means that nothing was compiled.
    """
    messages = []

    class Collect(logging.Handler):
        def emit(self, record):
            if record.getMessage().startswith("Compiling"):
                messages.append(record.getMessage())

    logger, handler = logging.getLogger("jax"), Collect()
    logger.addHandler(handler)
    try:
        with jax.log_compiles():
            jax.jit(lambda x: x + 1)(1.0)  # a new function, whose program the disk may hold
            assert len(messages) == 1, "the counter of compilations does not count"
            messages.clear()
            yield messages
    finally:
        logger.removeHandler(handler)
