"""Settings for all tests, the examples in docstrings included."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import settings

import jaxprob as jp

# Nearly all of the tests' time is compiling. XLA reads these when the first array is made.
_QUICK = "--xla_cpu_parallel_codegen_split_count=1"
if jax.__version_info__ < (0, 11):
    _QUICK += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _QUICK)


@pytest.fixture(autouse=True, scope="session")
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, jp=jp)


settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=30)
settings.load_profile("seeded")
