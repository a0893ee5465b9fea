"""The two halves of a potential, and a potential in a fit's coordinates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxprob as jp
from jaxprob.tracing.mapping import map_in_blocks
from tests.helpers import KEY, quietly

ERRORS, Y = np.array([15.0, 10, 16, 11, 9]), np.array([28.0, 8, -3, 7, -1])


@jp.model
def trials(site, errors):
    effect = site("effect", jp.Normal(0, site("tau", jp.HalfNormal(5))), shape=len(errors))
    site("y", jp.Normal(effect, errors))
    site.factor("tilt", 0.1 * effect[0])


POSTERIOR = jp.condition(trials(ERRORS), y=Y)


def test_the_halves_of_a_potential():
    U, z = jp.potential(POSTERIOR), {"tau": 0.5, "effect": np.arange(5.0)}
    prior = stats.halfnorm.logpdf(np.exp(0.5), 0, 5) + 0.5
    prior += stats.norm.logpdf(z["effect"], 0, np.exp(0.5)).sum()
    assert_allclose(U.log_prior(z), prior, rtol=1e-5)
    assert_allclose(U.log_likelihood(z), stats.norm.logpdf(Y, z["effect"], ERRORS).sum(), rtol=1e-5)


def test_the_likelihood_sums_over_discrete_unknowns():
    @jp.model
    def switch(site):
        site("y", jp.Normal(site("x", jp.Normal()) * site("on", jp.Bernoulli(probs=0.3)), 1))

    U = jp.potential(jp.condition(switch(), y=1.5))
    expected = special.logsumexp(stats.norm.logpdf(1.5, [0, 2]), b=[0.7, 0.3])
    assert_allclose(U.log_prior({"x": 2.0}), stats.norm.logpdf(2), rtol=1e-5)
    assert_allclose(U.log_likelihood({"x": 2.0}), expected, rtol=1e-5)


def test_draws_from_the_prior_can_be_unconstrained():
    model = jp.model(lambda site: site("y", jp.Normal(0, site("tau", jp.HalfNormal(5)))))
    draws = jp.prior_predictive(posterior := jp.condition(model(), y=1.0), KEY, (7,))
    assert_allclose(jp.potential(posterior).unconstrain(draws)["tau"], np.log(draws["tau"]), 1e-5)


def test_a_prime_number_of_points_takes_as_few_steps_as_a_round_one():
    x = jnp.arange(4099.0)
    code = jax.make_jaxpr(lambda x: map_in_blocks(jnp.square, x, x.shape))(x)
    assert [e.params["length"] for e in code.eqns if e.primitive.name == "scan"] == [65]
    assert_allclose(map_in_blocks(jnp.square, x, x.shape), x**2)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "method", [jp.laplace, jp.nuts, pytest.param(jp.vi, marks=pytest.mark.slow)]
)
def test_a_fit_gives_exact_and_nearly_standard_coordinates(method):
    posterior = jp.condition(trials(ERRORS), y=Y)
    U, V = (
        jp.potential(posterior),
        jp.potential(posterior, coordinates=quietly(method, posterior, KEY)),
    )
    x = jax.vmap(V.init)(jax.random.split(KEY, 500))

    @jax.jit
    def by_the_jacobian(V, x):
        def position(x):
            values = V.constrain(x)
            return jnp.append(values["effect"], jnp.log(values["tau"]))

        z = {"effect": position(x)[:5], "tau": position(x)[5]}
        return U.log_density(z) + jnp.linalg.slogdet(jax.jacfwd(position)(x))[1]

    assert_allclose(-V(x[0]), by_the_jacobian(V, x[0]), rtol=1e-9)
    assert_allclose(V.log_prior(x[:3]) + V.log_likelihood(x[:3]), V.log_density(x[:3]), rtol=1e-9)
    assert np.median(abs(jax.vmap(jax.grad(V))(x) - x)) < 0.3


def test_the_coordinates_of_another_model_are_refused():
    fit = jp.laplace({"x": jp.Normal()}, KEY)
    with pytest.raises(ValueError, match="These coordinates are for the unknowns 'x'"):
        jp.potential(POSTERIOR, coordinates=fit)
    with pytest.raises(TypeError, match=r"coordinates must be the result of jp\.nuts"):
        jp.potential(POSTERIOR, coordinates={"tau": 1.0})
