"""keep=, extend=, interventions, the prior predictive and intervals, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxprob as jp
from tests.distributions.table import TABLE
from tests.helpers import KEY, assert_follows, assert_frequencies, eager_and_jit
from tests.models.fits import fit_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NAN, INF, COUNT = np.nan, np.inf, 4000
ANY = {"unused": np.zeros(COUNT)}


@jp.model
def one_site(site, d):
    site("unused", jp.Normal())
    site("x", d)


def kept(d, data, wrap=lambda f: f):
    posterior = jp.condition(one_site(d), x=data)
    return np.asarray(wrap(lambda m: jp.predict(m, KEY, ANY, keep="x"))(posterior)["x"], float)


def assert_conditional(draws, data, mean, covariance, df=INF):
    """Of a normal or a t distribution, along each gap and along their sum."""
    draws, data, mean = draws.reshape(COUNT, -1), np.ravel(data), np.ravel(mean)
    seen, gaps = ~np.isnan(data), np.isnan(data)
    assert_allclose(draws[:, seen], np.tile(data[seen], (COUNT, 1)), rtol=1e-6)
    inverse, miss = np.linalg.inv(covariance[seen][:, seen]), (data - mean)[seen]
    gain = covariance[gaps][:, seen] @ inverse
    centre, spread = (
        mean[gaps] + gain @ miss,
        covariance[gaps][:, gaps] - gain @ covariance[seen][:, gaps],
    )
    spread *= 1 if df == INF else (df + miss @ inverse @ miss) / (df + seen.sum())
    for way in *np.eye(gaps.sum()), np.ones(gaps.sum()):
        exact = stats.t(df + seen.sum(), way @ centre, np.sqrt(way @ spread @ way))
        assert_follows(draws[:, gaps] @ way, exact.cdf)


T = np.array([0.0, 0.4, 0.7, 1.5, 2.0, 2.2])
KERNEL = np.exp(-(np.subtract.outer(T, T) ** 2) / 2) + 0.05 * np.eye(6)
ROOT, DATA = np.linalg.cholesky(KERNEL), np.array([NAN, 2.5, NAN, -1.0, 0.5, NAN])
STEPS = np.tril(0.8 ** np.subtract.outer(range(6), range(6)).clip(0))
PAIR = np.array([[1.0, 0.8], [0.8, 1.0]])

GAUSSIANS = {
    "covariance": (lambda: jp.MultivariateNormal(T, covariance_matrix=KERNEL), T, KERNEL),
    "precision": (lambda: jp.MultivariateNormal(precision_matrix=KERNEL), 0, np.linalg.inv(KERNEL)),
    "student": (lambda: jp.MultivariateStudentT(3, T, ROOT), T, KERNEL, 3),
    "low rank": (
        lambda: jp.LowRankMultivariateNormal(T, ROOT[:, :2], 0.1 + T),
        T,
        ROOT[:, :2] @ ROOT[:, :2].T + np.diag(0.1 + T),
    ),
    "matrix": (
        lambda: jp.MatrixNormal(T.reshape(3, 2), ROOT[:3, :3], ROOT[:2, :2]),
        T,
        np.kron(KERNEL[:3, :3], KERNEL[:2, :2]),
    ),
    "moved walk": (
        lambda: jp.Transformed(jp.GaussianRandomWalk(0.5, 6), jp.bijectors.Affine(T, 2)),
        T,
        np.tri(6) @ np.tri(6).T,
    ),
    "copula": (
        lambda: jp.GaussianCopula(jp.Normal(T, 2), KERNEL / KERNEL[0, 0]),
        T,
        4 * KERNEL / KERNEL[0, 0],
    ),
    "independent": (lambda: jp.Independent(jp.Normal(T, 2), 1), T, 4 * np.eye(6)),
    "state space": (
        lambda: jp.LinearGaussianSSM(
            jp.Normal(),
            0.8,
            jp.Normal(),
            [[1], [1]],
            jp.MultivariateNormal(covariance_matrix=PAIR),
            3,
        ),
        0,
        np.kron((STEPS @ STEPS.T)[:3, :3], np.ones((2, 2))) + np.kron(np.eye(3), PAIR),
    ),
}


@pytest.mark.parametrize("name", GAUSSIANS)
def test_gaps_are_drawn_given_the_rest(name):
    make, mean, *spread = GAUSSIANS[name]
    draws = kept(d := make(), jp.missing(DATA.reshape(d.event_shape)))
    assert_conditional(draws, DATA, mean * np.ones(6), *spread)


def test_traced_gaps_differ_between_repeats():
    data = np.stack([DATA, DATA[::-1]])
    draws = kept(jp.MultivariateNormal(T, scale_tril=ROOT), jp.missing(data), jax.jit)
    for i in 0, 1:
        assert_conditional(draws[:, i], data[i], T, KERNEL)


def test_hidden_states_and_components_are_inferred_from_the_rest():
    row = TABLE["HiddenMarkov"]
    joint = (np.array([[0.25], [0.75]]) * stats.norm.pdf(0.2, [[-1], [2]])) * [
        [0.9, 0.1],
        [0.3, 0.7],
    ]
    for d, weights in [
        (row.build(0), joint.sum(0)),
        (
            jp.Mixture(
                jp.Categorical(probs=[1, 3]), jp.Independent(jp.Normal([[-1, -1], [2, 2]]), 1)
            ),
            joint.sum(1),
        ),
    ]:
        draws = kept(d, jp.missing([0.2, NAN]))[:, 1]
        shares = weights / weights.sum()
        assert_follows(draws, lambda x, p=shares: stats.norm.cdf(x[:, None], [-1, 2]) @ p)


def test_censored_entries_are_drawn_within_their_bounds():
    draws = kept(jp.Exponential(2), jp.censored([1, 3], right=[False, True]))
    assert np.all(draws[:, 0] == 1)
    assert_follows(draws[:, 1], stats.expon(3, 0.5).cdf)
    counts = kept(jp.Geometric(probs=0.3), jp.between([1, 2], [4, 2]))
    assert np.all(counts[:, 1] == 2) and counts[:, 0].min() == 2
    assert_frequencies(np.bincount(counts[:, 0].astype(int))[2:], 0.7 ** np.arange(3))


@jp.model
def series(site, length, form):
    scale = site("scale", jp.HalfNormal())
    if form == "family":
        h = site("h", jp.GaussianRandomWalk(scale, length))
    else:

        def step(site, previous, _):
            return (h := site("h", jp.Normal(previous, scale))), h

        _, h = site.scan(step, 0.0, None, length)
    site("y", jp.Normal(1.0 * h, 1))


PAST = {"scale": np.full((2, 2000), 0.5), "h": np.linspace(-3, 3, 3 * COUNT).reshape(2, 2000, 3)}


@pytest.mark.parametrize("form", ["family", "scan"])
def test_a_latent_series_goes_on_from_each_draw(form):
    found = jp.predict(series(7, form), KEY, PAST, extend=("h",))
    assert_allclose(found["h"][..., :3], PAST["h"], atol=1e-6)
    assert_follows(np.diff(found["h"][..., 2:]).ravel(), stats.norm(0, 0.5).cdf)
    assert_follows((found["y"][..., 6] - PAST["h"][..., 2]).ravel(), stats.norm(0, np.sqrt(2)).cdf)
    with pytest.raises(ValueError, match=r"extend names 'h'.*\(2,\).*shorter.*\(3,\)"):
        jp.predict(series(2, form), KEY, PAST, extend="h")


def test_an_observed_series_goes_on_from_its_data():
    def ahead(model, fit, **options):
        h = jp.predict(model, KEY, fit, **options)["h"]
        assert_array_equal(h[0, :3], [1, 2, 4])
        assert_follows(h[:, 4], stats.norm(4, np.sqrt(0.5)).cdf)

    fit = fit_of(jp.condition(series(3, "scan"), h=[1, 2, 4]), scale=0.5)
    ahead(series(5, "scan"), fit, extend="h")
    ahead(jp.condition(series(5, "scan"), h=jp.missing([1, 2, 4, NAN, NAN])), fit, keep="h")
    imputed = jp.condition(series(3, "scan"), h=jp.impute([1, NAN, 4]))
    ahead(series(5, "scan"), fit_of(imputed, scale=0.5, **{"h.imputed": [2.0]}), extend="h")

    with pytest.raises(NotImplementedError, match=r"gaps of 'h'.*later steps"):
        jp.predict(imputed, KEY, fit, keep="h")
    inner = jp.condition(series(3, "scan"), h=jp.missing([1, NAN, 4]))
    assert np.isnan(jax.jit(lambda m: jp.predict(m, KEY, fit, keep="h"))(inner)["h"]).all()


@jp.model
def trial(site):
    illness = site("illness", jp.Normal(0, 2), shape=(2,))
    dose = site("dose", jp.Normal(site("bias", jp.Normal()) + illness, 1))
    uptake = site("uptake", jp.Normal(dose, 1))
    site("response", jp.Normal(site("gain", jp.Normal()) * uptake - illness, 1))


TRIAL = jp.condition(trial(), dose=[[0.5, 1.0]] * 3, response=np.zeros((3, 2)))
DRAWS = {"illness": [1.0, -1], "bias": 0.0, "uptake": np.zeros((3, 2)), "gain": 3.0}


@eager_and_jit
def test_an_intervention_has_no_density_and_leaves_its_causes_alone(wrap):
    values = {
        "illness": [1.0, -1],
        "bias": 0.5,
        "uptake": [2.0, 3],
        "gain": 1.0,
        "response": [0, 0],
    }
    exact = stats.norm.logpdf([0.5, -0.5, 0.5, 0, 1, 1, 1, 4]).sum() - 2 * np.log(2)
    assert_allclose(wrap(lambda x: jp.do(trial(), dose=x).log_prob(values))(2), exact, rtol=1e-6)


def test_prediction_under_an_intervention():
    done, fit = jp.do(TRIAL, {"dose": 2}), fit_of(TRIAL, **DRAWS)
    assert list(done.observed) == ["response"] and "dose" not in done.event_shape
    kept = jp.predict(done, KEY, fit, keep="uptake")
    assert_follows(kept["response"][:, 0, 1], stats.norm(1, 1).cdf)
    found = jp.predict(done, KEY, fit)
    assert found["dose"].shape == (COUNT, 3, 2) and np.all(found["dose"] == 2)
    assert_follows(found["response"][:, 0, 1], stats.norm(7, np.sqrt(10)).cdf)
    # The draws of a site that is set are ignored.
    no_gain = jp.predict(jp.do(TRIAL, gain=0), KEY, fit, keep="dose")
    assert_follows(no_gain["response"][:, 0, 0], stats.norm(-1, 1).cdf)


def test_an_intervention_that_was_fitted_leaves_the_draws_alone():
    done = jp.do(TRIAL, dose=2)
    fit = fit_of(done, **DRAWS, dose=np.full((3, 2), 2.0))
    assert "uptake" not in jp.predict(done, KEY, fit)
    assert "uptake" in jp.predict(jp.do(TRIAL, dose=3), KEY, fit)


def test_kept_data_must_not_depend_on_what_is_drawn():
    def ahead(y):
        posterior = jp.condition(series(5, "family"), y=jp.missing(y))
        return jp.predict(posterior, KEY, PAST, extend="h", keep="y")["y"]

    assert_follows(
        (ahead([0, 0, 0, NAN, NAN])[..., 3] - PAST["h"][..., 2]).ravel(),
        stats.norm(0, np.sqrt(1.25)).cdf,
    )
    with pytest.raises(ValueError, match="keeps data of 'y' that depends on entries of 'h'"):
        ahead([0, 0, 0, 9, NAN])


@jp.model
def exposure(site):
    site("y", jp.Normal(site("b", jp.Normal()) * site("x", jp.Gamma(2, 1)), 0.5))


def test_a_censored_value_that_the_model_uses_is_an_unknown_within_its_bounds():
    for x, bounds in [
        (jp.censored([1, 2, 3], left=[0, 1, 0], right=[0, 0, 1]), [[0, 3], [2, INF]]),
        (jp.between([1, 1.5, 3], [1, 2, 4]), [[1.5, 3], [2, 4]]),
    ]:
        posterior = jp.condition(exposure(), x=x, y=[2.0, 3, 7])
        filled = np.array([1, 1.8, 3.5])
        exact = (
            stats.gamma.logpdf(filled, 2).sum()
            + stats.norm.logpdf([2, 3, 7], 2 * filled, 0.5).sum()
        )
        found = posterior.log_prob({"b": 2.0, "x.imputed": filled[1:]})
        assert_allclose(found, exact + stats.norm.logpdf(2), rtol=1e-5)
        z = {"b": np.zeros(2), "x.imputed": np.array([[-8.0, -8], [8, 8]])}
        reached = jp.potential(posterior).constrain(z)["x.imputed"]
        assert np.all(np.greater(reached, bounds[0]) & np.less(reached, bounds[1]))


def test_an_intervention_in_a_scan_and_on_an_index():
    walk = jp.do(series(3, "scan"), h=pd.Series([1, 2, 3]))
    assert_allclose(
        walk.log_prob({"scale": 1.0, "y": [1, 2, 3]}),
        stats.halfnorm.logpdf(1) + 3 * stats.norm.logpdf(0),
        rtol=1e-6,
    )
    arms = jp.model(
        lambda site: site.record("y", jnp.array([5, 7])[site("arm", jp.Bernoulli(probs=0.5))])
    )
    assert [jp.do(arms(), arm=arm).sample(KEY)["y"] for arm in (0.0, True)] == [5, 7]


def test_the_prior_predictive_has_every_site_in_the_datas_shape():
    found = jp.prior_predictive(TRIAL, KEY, (COUNT,))
    assert found.keys() == {"illness", "bias", "dose", "uptake", "gain", "response"}
    assert found["dose"].shape == found["response"].shape == (COUNT, 3, 2)
    assert_follows(found["dose"][:, 0, 0], stats.norm(0, np.sqrt(6)).cdf)
    assert_follows(found["dose"][:, 0, 0] - found["dose"][:, 1, 0], stats.norm(0, np.sqrt(2)).cdf)


@jp.model
def lamps(site):
    site("life", jp.Weibull(site("scale", jp.Flat()), 1.5))


def test_intervals_score_their_mass_and_equal_bounds_the_density():
    low, high = np.array([-INF, 0, 1, 2, 30, -INF]), np.array([1, 0.5, 1, INF, 31, INF])

    def exact(scale):
        d = stats.weibull_min(1.5, 0, scale)
        return np.log(np.where(low == high, d.pdf(1), d.sf(low) - d.sf(high))).sum()

    def ours(scale, low, high):
        return jp.condition(lamps(), life=jp.between(low, high)).log_prob({"scale": scale})

    program = jax.jit(jax.value_and_grad(ours))
    value, slope = program(2.0, low, high)
    assert_allclose([value, slope], [exact(2), (exact(2 + 1e-6) - exact(2 - 1e-6)) / 2e-6], 1e-4)
    assert np.isnan(program(2.0, high, low)[0])


def test_a_fit_takes_intervals():
    # Three of four lie in (0, 1] and one beyond, so exp(-rate) is 1/4.
    found = jp.fit(jp.Exponential(), jp.between([0, 0, 0, 1], [1, 1, 1, INF]))
    assert_allclose(found.distribution.rate, np.log(4), rtol=1e-3)


SHARES = jp.model(lambda site, n: site("p", jp.Dirichlet(np.ones(n))))


@pytest.mark.parametrize(
    "action, error, message",
    [
        (lambda: jp.predict(TRIAL, KEY, {}, keep="dos"), ValueError, r"keep names 'dos'.*'dose'\?"),
        (
            lambda: jp.predict(TRIAL, KEY, {}, keep="gain"),
            ValueError,
            "'gain', which is an unknown",
        ),
        (lambda: jp.predict(TRIAL, KEY, {}, keep="dose", resample="dose"), ValueError, "must not"),
        (lambda: jp.predict(TRIAL, KEY, {}, extend="dose"), ValueError, "neither draws nor"),
        (lambda: jp.predict(series(7, "scan"), KEY, PAST), ValueError, "pass extend='h'"),
        (lambda: jp.predict(TRIAL, KEY, {}, keep="dose"), ValueError, "keeps data of 'dose'"),
        (
            lambda: jp.predict(SHARES(3), KEY, {"p": [[0.5, 0.5]]}, extend="p"),
            NotImplementedError,
            "new entries of 'p': Dirichlet has no formula",
        ),
        (lambda: jp.do(TRIAL, dos=1), ValueError, "do names 'dos'"),
        (lambda: jp.do(TRIAL, dose=[1, 2, 3]), ValueError, r"'dose' has shape \(3,\)"),
        (lambda: jp.do(TRIAL, dose=[1, None]), ValueError, "'dose' has a gap"),
        (lambda: jp.condition(jp.do(trial(), dose=1), dose=[1, 1]), ValueError, "'dose'"),
        (lambda: jp.between([0, 3], [1, 2]), ValueError, "low is 3.0 at index 1 and high is 2.0"),
        (lambda: jp.between([0, None], 2), ValueError, "low has a gap: nan at index 1"),
        (lambda: jp.between([0, 1], [1, 2, 3]), ValueError, "must broadcast"),
        (lambda: jp.prior_predictive(lamps(), KEY), NotImplementedError, "'scale' is improper"),
    ],
)
def test_bad_input_is_named(action, error, message):
    with pytest.raises(error, match=message):
        action()
