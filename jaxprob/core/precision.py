"""A GPU multiplies float32 matrices with 10 bits of mantissa, which is too few for a density."""

import contextlib
from collections.abc import Iterator

import jax


def every_digit() -> str:
    """A CPU's default keeps them all, and "highest" can make its products ten times slower."""
    return "default" if jax.default_backend() == "cpu" else "highest"


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """For the products traced inside, unless the user has named a precision, there or for all."""
    with jax.default_matmul_precision(jax.default_matmul_precision.value or every_digit()):
        yield
