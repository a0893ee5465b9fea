import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxprob as jp
from tests.helpers import KEY, assert_moments, assert_trees_close, quietly


@jp.model
def nested(site):
    top = site("top", jp.Gamma(3, 2))
    site.record("share", site("x", jp.Uniform(0, top), shape=(2,)) / top)
    site("p", jp.Dirichlet([2, 3, 4]))


@pytest.mark.usefixtures("x64")
def test_the_energy_includes_every_jacobian():
    U, z = (
        jp.potential(nested()),
        {"top": 0.3, "x": np.array([-1.0, 2.0]), "p": np.array([0.5, -1])},
    )
    values = U.constrain(z)
    assert_allclose(values["share"], special.expit(z["x"]))
    jacobian = jax.jacfwd(lambda p: U.constrain(z | {"p": p})["p"][:2])(z["p"])
    exact = (
        stats.gamma.logpdf(np.exp(0.3), 3, scale=0.5)
        + 0.3
        + stats.logistic.logpdf(z["x"]).sum()
        + stats.dirichlet.logpdf(values["p"], [2, 3, 4])
        + np.linalg.slogdet(jacobian)[1]
    )
    assert_allclose([U.log_density(z), -U(z)], exact, rtol=1e-12)
    assert_trees_close(U.unconstrain(values), z)


@pytest.mark.usefixtures("x64")
def test_eager_jit_and_vmap_agree_up_to_second_derivatives():
    U = jp.potential(nested())
    z = jax.vmap(U.init)(jax.random.split(KEY, 2))

    def derivatives(U, z):
        return U(z), jax.grad(U)(z), jax.hessian(U)(z)

    first = jax.tree.map(lambda x: x[0], z)
    eager = derivatives(U, first)
    assert_trees_close(jax.jit(derivatives)(U, first), eager)
    mapped = jax.jit(jax.vmap(derivatives, (None, 0)))(U, z)
    assert_trees_close(jax.tree.map(lambda x: x[0], mapped), eager)
    assert_allclose(U(z), mapped[0])


def test_blackjax_samples_from_the_potential():
    @jp.model
    def counts(site):
        site("y", jp.Poisson(site("rate", jp.Gamma(2, 1))))

    U = jp.potential(jp.condition(counts(), y=[3, 5, 4]))
    kernel = blackjax.nuts(U.log_density, step_size=0.25, inverse_mass_matrix=jnp.ones(1))

    def chain(key):
        def step(state, key):
            state, _ = kernel.step(key, state)
            return state, state.position

        start_key, key = jax.random.split(key)
        return jax.lax.scan(step, kernel.init(U.init(start_key)), jax.random.split(key, 1500))[1]

    draws = U.constrain(jax.jit(jax.vmap(chain))(jax.random.split(KEY, 4)))["rate"]
    assert_moments(draws[:, 500:], 14 / 4, 14 / 4**2)  # the conjugate Gamma(14, 4)


@pytest.mark.parametrize(
    "d, reference",
    [
        (jp.Beta(0.1, 0.1), stats.beta(0.1, 0.1)),
        (jp.Dirichlet([0.03, 0.03, 1]), stats.dirichlet([0.03, 0.03, 1])),
    ],
    ids=["Beta", "Dirichlet"],
)
def test_mass_closer_to_an_edge_than_float32_reaches(d, reference):
    draws = quietly(jp.nuts, d, KEY, num_draws=4000).draws
    assert_moments(draws, reference.mean(), reference.var())
    assert np.isfinite(d.log_prob(draws)).all()


def test_the_energy_stays_exact_where_the_value_underflows():
    assert_allclose(jp.potential(jp.Gamma(0.01))(-300.0), 3 + special.gammaln(0.01), rtol=1e-4)
    assert np.isnan(jax.jit(lambda a: jp.potential(jp.Gamma(a))(0.0))(-0.5))


def test_a_subclass_that_changes_the_density_is_believed():
    class Tilted(jp.Gamma):
        def log_prob(self, x):
            return super().log_prob(x) - x

    assert_allclose(jp.potential(Tilted(1))(0.0), 2, rtol=1e-5)


def test_a_start_is_found_far_from_the_origin():
    @jp.model
    def tanks(site):
        site("serial", jp.Uniform(0, site("top", jp.HalfCauchy(100))))

    U = jp.potential(jp.condition(tanks(), serial=[40, 900]))
    z = U.init(KEY)
    assert U.constrain(z)["top"] > 900 and np.isfinite(U(z))


def test_a_value_outside_its_support_has_no_unconstrained_point():
    U, values = jp.potential(nested()), {"top": 1.0, "x": [0.5, 2.0], "p": [0.2, 0.3, 0.5]}
    assert np.isnan(U.unconstrain(values)["x"]).tolist() == [False, True]
    with pytest.raises(ValueError, match="'p' must be a vector of non-negative"):
        U.unconstrain(values | {"p": [1, 1, 1]})
    with pytest.raises(ValueError, match=r"lacks \['x', 'p'\]"):
        U({"top": 0.0})


def invalid_parameter(site, x):
    site("y", jp.Normal(site("a", jp.Normal()), -(site("b", jp.Normal()) ** 2)))


def gap_in_a_covariate(site, x):
    site("y", jp.Normal(site("a", jp.Normal()) * x, 1))


def never_in_the_support(site, x):
    site("y", jp.Uniform(3, 3 + site("a", jp.HalfNormal())))


def zero_density(site, x):
    site("y", jp.Gamma(2, site("a", jp.HalfNormal())))


def impossible_factor(site, x):
    site.factor("never", jnp.log(0 * site("a", jp.Normal())))
    site("y", jp.Normal())


def nan_gradient(site, x):
    site("y", jp.Normal(site("a", jp.Normal()) + jnp.sqrt(0 * site("b", jp.Normal())), 1))


@pytest.mark.parametrize(
    "function, message",
    [
        (invalid_parameter, "At site 'y', Normal's scale must be positive"),
        (gap_in_a_covariate, "At site 'y', Normal's loc must be finite.*'x' holds nan at index 1"),
        (never_in_the_support, "At site 'y', the value must be between 3"),
        (zero_density, "At site 'y', the log density of Gamma is -inf at index 1 for the value 0"),
        (impossible_factor, "The factor 'never' is -inf"),
        (nan_gradient, "gradient for 'b' is not"),
    ],
)
def test_no_finite_start_names_the_cause(function, message):
    posterior = jp.condition(jp.model(function)([1, np.nan]), y=[1, 0])
    with pytest.raises(ValueError, match=message):
        jp.potential(posterior).init(KEY)


def test_no_finite_start_in_a_sampler_and_under_jit():
    posterior = jp.condition(jp.model(never_in_the_support)(0), y=1)
    with pytest.raises(ValueError, match="At site 'y'"):
        jp.nuts(posterior, KEY)
    assert np.isnan(jax.jit(jp.potential(posterior).init)(KEY)["a"])
    run = jax.jit(lambda key: jp.nuts(posterior, key, num_draws=10))(KEY)
    assert "No starting point" in run.warnings[0] and np.isfinite(run.draws["a"]).all()
