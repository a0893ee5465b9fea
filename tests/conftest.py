import jax
import pytest


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True, scope="module")
def _forget_compiled_programs():
    """Each holds memory mappings, of which a process may have only so many."""
    yield
    jax.clear_caches()
