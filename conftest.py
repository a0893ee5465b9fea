"""The names that the examples in docstrings take for granted."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprob as jp


@pytest.fixture(autouse=True, scope="session")
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, jp=jp)
