"""Ordinary mistakes in a model are refused by name."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprob as jp
from tests.helpers import KEY
from tests.rough import AGE, HEIGHT, INF, cases, clinic, density_at, growth, refused


@pytest.mark.parametrize(
    "age, height",
    cases(
        column_observation=(AGE, HEIGHT[:, None]),
        column_covariate=(AGE[:, None], HEIGHT),
        one_row_short=(AGE, HEIGHT[:4]),
        one_value_for_all=(AGE, HEIGHT[:1]),
    ),
)
def test_an_observation_of_the_wrong_shape_is_refused(age, height):
    with refused("height"):
        density_at(jp.condition(growth(age), height=height), slope=0.3)


def test_a_misspelt_name_is_refused():
    with refused("hieght"):
        jp.potential(jp.condition(growth(AGE), hieght=HEIGHT)).init(KEY)


@pytest.mark.parametrize("second", ["site", "record"])
def test_a_duplicate_name_is_refused(second):
    @jp.model
    def twice(site):
        slope = site("slope", jp.Normal(0.0, 1.0))
        site("slope", jp.Normal(slope, 1.0)) if second == "site" else site.record("slope", slope)

    with refused("slope"):
        twice().sample(KEY)


@pytest.mark.parametrize("bad", [-1, 2.5, INF])
def test_an_observation_outside_the_support_is_refused(bad):
    with refused("visits"):
        jp.potential(jp.condition(clinic(), visits=np.array([1, bad, 0]))).init(KEY)


@pytest.mark.parametrize("control", ["scan", "vmap", "cond"])
def test_site_inside_bare_control_flow_is_refused(control):
    @jp.model
    def walk(site):
        start = site("start", jp.Normal(0.0, 1.0))

        def move(x):
            return site("stride", jp.Normal(x, 1.0))

        if control == "scan":
            end, _ = jax.lax.scan(lambda x, _: (move(x), None), start, length=3)
        elif control == "vmap":
            end = jax.vmap(move)(start + jnp.arange(3.0)).sum()
        else:
            end = jax.lax.cond(start > 0, move, lambda x: x, start)
        site("finish", jp.Normal(end, 1.0))

    with refused("stride"):
        walk().sample(KEY)
