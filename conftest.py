"""Settings for all tests, the examples in docstrings included."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import settings

import jaxprob as jp


@pytest.fixture(autouse=True, scope="session")
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, jp=jp)


settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=30)
settings.load_profile("seeded")
