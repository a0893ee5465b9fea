"""All of JAX's strict modes at once."""

import contextlib

import jax


@contextlib.contextmanager
def strictly():
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.transfer_guard("disallow"),
        jax.debug_nans(True),
    ):
        yield
