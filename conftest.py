"""Settings for all tests, the examples in docstrings included.

Nearly all of the tests' time is tracing and compiling, and these settings shorten it.
"""

import gc
import os
import pathlib
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import settings

import jaxprob as jp

ROOT = pathlib.Path(__file__).parent
MEMORY_MAPS = pathlib.Path("/proc/self/maps")
MOST_MEMORY_MAPS = 20_000  # Linux allows 65,530, and a large module adds tens of thousands


def compile_quickly():
    """Test programs are small, so optimising them takes longer than it saves."""
    flags = ["--xla_cpu_parallel_codegen_split_count=1", "--xla_backend_optimization_level=0"]
    if jax.__version_info__ < (0, 11):
        flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ.setdefault("XLA_FLAGS", " ".join(flags))  # read when the first array is made


def shared_cache():
    """Outside the checkout, so that clones and runs of CI share it."""
    home = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    folder = home / "jaxprob-tests" / f"jax-{jax.__version__}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return tempfile.mkdtemp(prefix="jaxprob-tests-")
    return str(folder)


def keep_programs_on_disk():
    """For the other workers, for child processes and for the next run."""
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR") or shared_cache()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    # This process's JAX has read the environment already.
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def keep_workers_apart():
    """ArviZ 0.23 stamps a file on import, which fails if two processes do so at once."""
    worker = os.environ.get("PYTEST_XDIST_WORKER", "main")
    os.environ["XDG_CACHE_HOME"] = str(ROOT / ".cache" / worker)


compile_quickly()
keep_programs_on_disk()
keep_workers_apart()
gc.set_threshold(100_000)  # tracing makes millions of objects, and few cycles

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, jp=jp)


@pytest.fixture(autouse=True, scope="module")
def _forget_programs_when_there_are_too_many():
    """Each holds memory maps, of which a process may have only so many."""
    yield
    if not MEMORY_MAPS.exists() or MEMORY_MAPS.read_bytes().count(b"\n") > MOST_MEMORY_MAPS:
        jax.clear_caches()
        gc.unfreeze()
    gc.collect()
    gc.freeze()  # or else each run in float64 would search all that earlier modules left
