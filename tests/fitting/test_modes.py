import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, assert_follows, assert_moments

pytestmark = pytest.mark.usefixtures("x64")


@jp.model
def regression(site, x, link):
    site("y", link(x @ site("beta", jp.Flat((x.shape[1],)))))


def logit(predictor):
    return jp.Bernoulli(logits=predictor)


@pytest.mark.parametrize(
    "data, theirs, link",
    [
        (sm.datasets.spector, sm.Logit, logit),
        (sm.datasets.cpunish, sm.Poisson, lambda predictor: jp.Poisson(jnp.exp(predictor))),
    ],
)
def test_coefficients_and_standard_errors_match_statsmodels(data, theirs, link):
    table = data.load_pandas()
    x, y = sm.add_constant(table.exog).to_numpy(), table.endog
    expected = theirs(y, x).fit(disp=False, maxiter=200)
    posterior = jp.condition(regression(x, link), y=y)
    mode, gaussian = jp.optimize(posterior, KEY), jp.laplace(posterior, KEY)
    assert mode.converged and gaussian.converged
    assert_allclose(mode.values["beta"], expected.params, rtol=1e-6)
    assert_allclose(mode.log_density, expected.llf, rtol=1e-10)
    assert_allclose(gaussian.mean()["beta"], expected.params, rtol=1e-6)
    assert_allclose(gaussian.variance()["beta"] ** 0.5, expected.bse, rtol=1e-5)


def test_the_jacobian_moves_the_mode_and_the_best_start_wins():
    assert_allclose(jp.optimize(jp.Gamma(3, 2), KEY, jacobian=True).values, 1.5, rtol=1e-7)
    peaks = jp.Mixture(jp.Categorical(probs=[1, 9]), jp.Normal([-1, 1.5], 0.1))
    assert_allclose(jp.optimize(peaks, KEY, num_starts=16).values, 1.5, rtol=1e-6)
    assert_allclose(jp.optimize(peaks, KEY, init=-1.2, optimizer=optax.adam(0.01)).values, -1, 1e-4)


def test_many_unknowns_and_many_targets():
    centres = np.linspace(-3, 50, 300)
    mode = jp.optimize(jp.Normal(centres, np.geomspace(0.1, 10, 300)), KEY, num_starts=1)
    assert mode.converged
    assert_allclose(mode.values, centres, atol=1e-4)
    modes = jax.vmap(lambda a: jp.optimize(jp.Gamma(a, 1), KEY))(jnp.array([2.0, 50, 0.5]))
    assert_allclose(modes.values[:2], [1, 49], rtol=1e-6)
    assert modes.converged.tolist() == [True, True, False]


def test_laplace_is_a_distribution_over_the_sites_and_a_start_for_nuts():
    @jp.model
    def size(site):
        site.record("double", 2 * site("x", jp.LogNormal(1, 0.5)))
        site.factor("constant", -7.0)

    fitted, reference = jp.laplace(size(), KEY), stats.lognorm(0.5, 0, np.e)
    draws, log_prob = fitted.sample_and_log_prob(KEY, (4000,))
    assert_follows(draws["double"] / 2, reference.cdf)
    assert_allclose([log_prob, fitted.log_prob(draws)], [reference.logpdf(draws["x"])] * 2, 1e-6)
    assert fitted.log_prob({"x": -1}) == -np.inf and fitted.log_evidence == pytest.approx(-7)
    with pytest.raises(NotImplementedError, match="'x'"):
        fitted.mean()
    for start in fitted, jp.optimize(size(), KEY, init=fitted):
        assert_moments(np.log(jp.nuts(size(), KEY, init=start).draws["x"]), 1, 0.25)


def test_separable_data_and_a_ridge_are_named():
    separable = jp.condition(regression([[1, -2], [1, -1], [1, 1], [1, 3]], logit), y=[0, 0, 1, 1])
    with pytest.warns(UserWarning, match="'beta' runs off"):
        assert not jp.optimize(separable, KEY).converged

    @jp.model
    def ridge(site):
        site("bystander", jp.Normal())
        site.factor("sum", -((site("a", jp.Flat()) + site("b", jp.Flat())) ** 2))

    with pytest.warns(UserWarning, match="not positive definite along 'a', 'b',"):
        fitted = jp.laplace(ridge(), KEY)
    assert not fitted.converged and np.isfinite(fitted.sample(KEY)["a"])


def test_too_few_steps_and_no_start():
    with pytest.warns(UserWarning, match="'x'"):
        assert not jp.optimize(jp.Normal(50), KEY, optimizer=optax.sgd(0.01), max_steps=9).converged
    with pytest.raises(ValueError, match="starts is valid"):
        jp.optimize(nowhere(), KEY)


@jp.model
def nowhere(site):
    site.factor("root", jnp.sqrt(-1 - site("x", jp.Normal()) ** 2))
