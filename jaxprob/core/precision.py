"""A GPU multiplies float32 matrices with 10 bits of mantissa, which is too few for a density."""

import contextlib
from collections.abc import Iterator

import jax


def default_platform() -> str:
    """Where new arrays go, which `jax.default_device` may have chosen."""
    device = jax.default_device.value
    return jax.default_backend() if device is None else str(getattr(device, "platform", device))


def every_digit() -> str:
    """A CPU's default keeps them all, and "highest" can make its products ten times slower."""
    return "default" if default_platform() == "cpu" else "highest"


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """For the products traced inside, unless the user has named a precision, there or for all."""
    with jax.default_matmul_precision(jax.default_matmul_precision.value or every_digit()):
        yield
