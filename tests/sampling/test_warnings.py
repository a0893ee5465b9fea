import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprob as jp
from tests.helpers import KEY, quietly
from tests.rough import bowl_with_a_wrong_rule


def warning_about(run, topic):
    (message,) = (message for message in run.warnings if topic in message)
    return message


def test_a_funnel_has_divergences_and_a_low_energy_fraction():
    @jp.model
    def funnel(site):
        site("bystander", jp.Normal())
        site("x", jp.Normal(0, jnp.exp(site("neck", jp.Normal(0, 2)))), shape=(15,))

    with pytest.warns(UserWarning) as issued:
        run = jp.nuts(funnel(), KEY, max_tree_depth=7, reparameterize=False, thin=1)
    assert [str(w.message) for w in issued] == run.warnings and issued[0].filename == __file__
    options = {"max_tree_depth": 7, "reparameterize": False, "thin": 1}
    runs = [run, *(quietly(jp.nuts, funnel(), jax.random.key(n), **options) for n in range(1, 12))]
    for run in runs:
        assert not any("bystander" in message for message in run.warnings if "diverged" in message)
    # Whether a chain gets far enough into the neck to diverge is chance, which rounding changes.
    run = max(runs, key=lambda run: int(run.stats["diverging"].sum()))
    for topic in "diverged", "energy fraction":
        message = warning_about(run, topic)
        assert "'neck'" in message and "bystander" not in message and "non-centred" in message
    assert "adaptive_steps=True" in warning_about(run, "diverged")


def test_a_ridge_saturates_the_tree_and_mixes_slowly():
    @jp.model
    def ridge(site):
        site("bystander", jp.Normal())
        site("b", jp.Normal(site("a", jp.Normal()), 0.003))

    run = quietly(
        jp.nuts, ridge(), KEY, metric="diagonal", max_tree_depth=4, reparameterize=False, thin=1
    )
    assert "max_tree_depth" in warning_about(run, "tree depth")
    for topic in "tree depth", "mix slowly", "disagree":
        assert "'a'" in warning_about(run, topic) and "bystander" not in warning_about(run, topic)


def with_wrong_slope(slope):
    @jax.custom_jvp
    def bowl(x):
        return -jnp.sum(x**2) / 2

    bowl.defjvps(lambda dx, _, x: jnp.sum(slope(x) * dx))
    return lambda p: bowl(p["broken"]) - jnp.sum(p["sound"] ** 2)


@pytest.mark.parametrize(
    "slope, wrap",
    [
        (lambda x: 1000 - x, lambda f: f),
        (lambda x: 1000 - x, jax.jit),
        (lambda x: x, lambda f: f),
    ],
)
def test_a_wrong_gradient_stops_the_run_early_and_is_located(slope, wrap):
    init = {"broken": jnp.ones(3), "sound": jnp.ones(2)}
    run = quietly(wrap(lambda key: jp.nuts(with_wrong_slope(slope), key, init=init)), KEY)
    message = warning_about(run, "finite differences")
    assert "gradient for 'broken' is wrong" in message and "check_grads" in message
    assert run.num_gradients < 100_000 and np.isfinite(run.draws["broken"]).all()


@pytest.mark.usefixtures("x64")
def test_a_collapse_with_a_right_gradient_does_not_blame_it():
    def thin_ring(x):
        return -(((jnp.linalg.norm(x) - 1) / 1e-7) ** 2)

    run = quietly(jp.nuts, thin_ring, KEY, init=jnp.array([0.6, 0.8]), num_warmup=20)
    assert "agrees with finite differences" in warning_about(run, "collapsed")


def test_a_collapse_where_nothing_nearby_is_finite():
    run = quietly(jp.nuts, lambda x: jnp.where(x == 1, x, jnp.nan), KEY, init=1.0, max_tree_depth=5)
    assert "could not be compared" in warning_about(run, "collapsed") and np.all(run.draws == 1)


def test_too_few_draws():
    assert "too few" in quietly(jp.nuts, jp.Normal(), KEY, num_draws=1).warnings[0]


def test_each_of_a_batch_of_runs_is_judged_by_itself():
    def sample(width):
        target = jp.Mixture(jp.Categorical(probs=[1, 1]), jp.Normal([-1, 1], width))
        return jp.nuts(target, KEY, init=jnp.array([-1, -1, 1, 1]))

    warnings = jax.jit(jax.vmap(sample))(jnp.array([2.0, 0.01])).warnings
    assert warnings and all(message.startswith("Run 1: ") for message in warnings)


@pytest.mark.parametrize(
    "target", [jp.Gamma(3), jp.Beta(2, 5), jp.Normal(np.zeros(60))], ids=lambda d: type(d).__name__
)
def test_healthy_runs_raise_no_alarm_whatever_the_key(target):
    for seed in range(8):
        assert not jp.nuts(target, jax.random.key(seed)).warnings


def test_a_wrong_gradient_is_named_instead_of_crawled_through():
    run = jp.nuts(bowl_with_a_wrong_rule, KEY, init=jnp.ones(3))
    assert "gradient" in " ".join(run.warnings).lower()


def test_a_run_returned_by_jit_still_has_its_warnings():
    @jp.model
    def unidentified(site):
        site.factor("sum", -0.5 * (site("first", jp.Flat()) + site("second", jp.Flat())) ** 2)

    run = jax.jit(lambda key: jp.nuts(unidentified(), key, num_draws=200, max_tree_depth=5))(KEY)
    assert run.warnings


def test_the_fixed_entries_of_a_correlation_factor_raise_no_alarm():
    @jp.model
    def correlations(site):
        site("factor", jp.LKJCholesky(3, 4.0))

    assert not jp.nuts(correlations(), KEY, target_accept=0.95).warnings
