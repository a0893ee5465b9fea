import contextlib
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxprob as jp
from tests.helpers import KEY, compilations
from tests.rough import AGE, HEIGHT, assert_close, density_at, growth, growth_density, wards


@jp.model
def line(site, x, noise=0.5):
    slope = site("slope", jp.Normal(0, 1))
    site("y", jp.Normal(site.record("mean", slope * x, dims="row"), noise), dims=("row",))


def undecorated(site):
    site("x", jp.Normal())


X, Y = np.array([1.0, 2.0, 3.0]), np.array([0.5, 2.5, 2.0])


def test_the_joint_density_broadcasts_over_leading_axes():
    slopes = np.linspace(-1, 1, 130).reshape(2, 65)
    exact = stats.norm.logpdf(slopes) + stats.norm.logpdf(Y, slopes[..., None] * X, 0.5).sum(-1)
    assert_allclose(
        line(X).log_prob({"slope": slopes, "y": Y, "mean": "ignored"}), exact, rtol=1e-5
    )
    assert_allclose(jp.condition(line(X), y=Y).log_prob({"slope": slopes}), exact, rtol=1e-5)
    assert line(X).event_shape == {"slope": (), "y": (3,)} and line(X).reparameterized


def test_an_impossible_joint_has_zero_gradient():
    @jp.model
    def nested(site):
        site("y", jp.Normal(site("loc", jp.Normal()), jnp.sqrt(site("variance", jp.HalfNormal()))))

    value, gradient = jax.value_and_grad(nested().log_prob)(
        {"loc": 1.0, "variance": -1.0, "y": 0.0}
    )
    assert value == -np.inf and all(slope == 0 for slope in gradient.values())


def test_an_invalid_parameter_computed_from_a_site_gives_nan_even_eagerly():
    @jp.model
    def careless(site):
        site("y", jp.Normal(0, site("scale", jp.Normal())))

    assert np.isnan(careless().log_prob({"scale": -1.0, "y": 0.0}))
    assert np.isnan(jp.potential(careless())({"scale": -1.0, "y": 0.0}))


def test_adding_a_site_changes_no_other_sites_noise():
    @jp.model
    def pair(site, extra):
        if extra:
            site("first", jp.Normal())
        site("second", jp.Normal())

    with_extra = pair(True).sample(KEY, (500,))
    assert_array_equal(with_extra["second"], pair(False).sample(KEY, (500,))["second"])
    assert abs(np.corrcoef(with_extra["first"], with_extra["second"])[0, 1]) < 0.2


def test_scopes_nest_and_discrete_sites_index():
    def part(site):
        return site("pick", jp.Categorical(probs=[0, 1]))

    @jp.model
    def whole(site):
        site.record("value", jnp.array([5.0, 7.0])[part(site.scope("a").scope("b"))])

    values, log_prob = whole().sample_and_log_prob(KEY)
    assert values == {"a.b.pick": 1, "value": 7} and log_prob == 0


def test_which_arguments_are_leaves():
    @jp.model
    def anything(site, data, *, size, link, name):
        site(name, jp.Normal(link(data["list"].sum() + data["float"]), 1e-3), shape=(size,))

    model = anything(
        {"list": [[1, 2]], "float": 0.5}, size=np.int64(2), link=jnp.negative, name="x"
    )
    assert [leaf.shape for leaf in jax.tree.leaves(model)] == [(), (1, 2)]
    assert_allclose(model.sample(KEY)["x"], [-3.5, -3.5], atol=0.01)


def test_a_distribution_as_an_argument_and_gradients_through_draws():
    @jp.model
    def shifted(site, prior):
        site("x", prior)

    gradient = jax.grad(lambda m: m.sample(KEY, (10,))["x"].mean())(shifted(jp.Normal(1.0, 2.0)))
    assert_allclose(jax.tree.leaves(gradient)[0], 1, rtol=1e-6)


def test_small_integers_do_not_wrap_around_in_a_model():
    @jp.model
    def difference(site, a):
        site.record("b", a - 2)

    assert difference(np.uint8([1])).sample(KEY)["b"] == -1


def test_new_numbers_compile_nothing():
    line(X).sample(KEY, (2,))
    with compilations() as compiled:
        line([4.0, 5.0, 6.0], noise=2.0).sample(KEY, (2,))
    assert not compiled


def test_a_model_made_without_the_decorator_pickles():
    model = jp.model(undecorated)()
    assert jax.tree.structure(pickle.loads(pickle.dumps(model))) == jax.tree.structure(model)


def test_every_way_to_give_observations():
    expected = jp.condition(line(X), y=Y).log_prob({"slope": 1})
    for data in {"y": list(Y)}, [("y", Y)], pd.DataFrame({"y": Y, "label": list("abc")}):
        assert jp.condition(line(X), data).log_prob({"slope": 1}) == expected
    assert jp.condition(jp.condition(line(X), y=Y), slope=1).log_prob({}) == expected


def one_site(declare):
    return jp.model(declare)()


@pytest.mark.parametrize(
    "action, message",
    [
        (lambda: jp.condition(line, y=Y), r"Call it first: line\("),
        (lambda: jp.condition(line(X), Y), "must be named"),
        (lambda: jp.condition(line(X), slop=1), r"'slop'.*is it 'slope'"),
        (lambda: jp.condition(line(X), mean=Y), "'mean', which is a recorded value"),
        (lambda: jp.condition(jp.condition(line(X), y=Y), y=Y), "'y', which is already observed"),
        (lambda: jp.condition(line(X), y=[1, None, 2]), "'y' has a gap: nan at index 1"),
        (lambda: jp.condition(line(X), y=[1, np.nan, 2]), r"jp.missing\(y\).*jp.impute\(y\)"),
        (lambda: jp.condition(line(X), y=["a", "b", "c"]), "'y' must be a real number"),
        (lambda: jp.condition(line(X), y=Y[:, None]), r"'y' has shape \(3, 1\).*\(3,\)"),
        (lambda: jp.condition(line(X), pd.DataFrame({"z": Y})), "None of the frame's columns"),
        (lambda: jp.condition(line(X, -1.0), y=Y), "scale must be positive"),
        (
            lambda: jp.condition(one_site(lambda s: s("u", jp.Uniform(0, 2))), u=[1, 3]),
            "'u'.*is 3 at index 1",
        ),
        (lambda: line(), "missing a required argument: 'x'"),
        (lambda: line({1, 2}), "argument 'x' must be"),
        (lambda: line(X).log_prob({"slope": 1}), r"lacks \['y'\]"),
        (lambda: line(X).log_prob({"slope": 1, "y": Y, "z": 1}), "'z', which is not in the model"),
        (lambda: line(X).log_prob({"slope": 1, "y": Y[:2]}), r"'y' has shape \(2,\)"),
        (lambda: line(X).log_prob({"slope": Y, "y": [Y, Y]}), "must broadcast"),
        (lambda: one_site(lambda s: s("x", 1.0)).sample(KEY), "site 'x' must be a distribution"),
        (lambda: one_site(lambda s: s(jp.Normal(), "x")).sample(KEY), "name must be a string"),
        (lambda: one_site(lambda s: s("x", jp.Normal(), dims=("a",))).sample(KEY), "'x'.*dims"),
    ],
)
def test_bad_input_is_named(action, message):
    with pytest.raises((ValueError, TypeError), match=message):
        action()


def test_an_improper_site_cannot_be_run_forward():
    with pytest.raises(NotImplementedError, match=r"'level' is improper.*nuts"):
        one_site(lambda s: s("level", jp.Transformed(jp.Flat(), jp.bijectors.Exp()))).sample(KEY)


def test_a_models_own_draws_score_one_by_one():
    """Three draws of three wards: the draws' axis must not be taken for the wards'."""
    prior = wards(np.arange(3), 3)
    values = jax.tree.map(np.float64, prior.sample(KEY, (3,)))
    spread, effect, stay = values["spread"], values["effect"], values["stay"]
    terms = stats.norm.logpdf(effect, 0, spread[:, None]) + stats.norm.logpdf(stay, effect, 0.01)
    assert_allclose(prior.log_prob(values), stats.halfnorm.logpdf(spread) + terms.sum(1), atol=1e-2)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_site_outside_its_support_makes_the_joint_impossible(wrap):
    values = {"spread": -1.0, "effect": jnp.zeros(2), "stay": jnp.zeros(2)}
    assert wrap(lambda values: wards(np.arange(2), 2).log_prob(values))(values) == -np.inf


def test_what_cannot_be_run_forward_is_not_sampled_that_way():
    @jp.model
    def tilted(site):
        site.factor("tilt", 5 * site("x", jp.Normal(0.0, 1.0)))

    with pytest.raises(NotImplementedError, match="tilt"):
        tilted().sample(KEY)
    with pytest.raises(NotImplementedError, match="stay"):
        jp.condition(wards(np.arange(2), 2), stay=[0.5, 1.0]).sample(KEY)


def test_the_weights_of_a_callable_argument_are_leaves():
    @jp.model
    def decoded(site, network):
        site("y", jp.Normal(network(2.0), 1.0))

    prior = decoded(jax.tree_util.Partial(jnp.multiply, jnp.float32(0.5)))
    gradient = jax.grad(lambda prior: prior.log_prob({"y": 4.0}))(prior)
    assert_allclose(jax.tree.leaves(gradient), [6.0], rtol=1e-5)  # (4 - 0.5 * 2) * 2


def test_empty_arrays():
    d, nothing = jp.Gamma(2.0, 1.0), np.zeros(0)
    assert d.log_prob(nothing).shape == d.sample(KEY, (0,)).shape == (0,)
    assert jp.Poisson(nothing).sample(KEY, (3,)).shape == (3, 0)
    assert jp.log_prob(d, nothing) == 0
    posterior = jp.condition(growth(nothing), height=nothing)
    assert_close(density_at(posterior, slope=0.3), stats.norm.logpdf(0.3))


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey], ids=["typed", "legacy"])
def test_both_kinds_of_key_work(make_key):
    for d in jp.Gamma(2.0, 1.0), jp.Poisson(30.0), growth(AGE):
        a, again, b = (jax.tree.leaves(d.sample(make_key(seed), (20,)))[0] for seed in (1, 1, 2))
        assert np.array_equal(a, again) and not np.array_equal(a, b)


def test_pickling():
    d, posterior = jp.Bernoulli(logits=AGE), jp.condition(growth(AGE), height=HEIGHT)
    d_copy, posterior_copy = pickle.loads(pickle.dumps((d, posterior)))
    np.testing.assert_array_equal(d_copy.sample(KEY, (9,)), d.sample(KEY, (9,)))
    assert_close(density_at(posterior_copy, slope=0.3), growth_density(0.3, AGE, HEIGHT))
    assert jax.tree.structure(d_copy) == jax.tree.structure(d)


def test_two_threads_inside_two_models_at_once():
    meeting = threading.Barrier(2)

    def draw(name, meet):
        @jp.model
        def pair(site):
            first = site(f"{name}_first", jp.Normal(0.0, 1.0))
            if meet:  # wait here until the other thread is half way through its model too
                with contextlib.suppress(threading.BrokenBarrierError):
                    meeting.wait(timeout=2)
            site(f"{name}_second", jp.Normal(first, 1.0))

        return jax.tree.map(float, pair().sample(KEY))

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(draw, "ab", [True, True]))
    assert together == [draw("a", False), draw("b", False)]


def test_new_numbers_do_not_retrace():
    traces = []

    @jax.jit
    def score(d, posterior):
        traces.append(None)
        return d.log_prob(0.5) + density_at(posterior, slope=0.3)

    for scale, age, height in (1.0, AGE, HEIGHT), (2.0, HEIGHT, AGE):
        result = score(jp.Normal(0.0, scale), jp.condition(growth(age), height=height))
        assert_close(result, stats.norm.logpdf(0.5, 0, scale) + growth_density(0.3, age, height))
    assert len(traces) == 1
