"""Many rows under a normal likelihood, and many sites."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxprob as jp
from jaxprob.targets.analysis import Analysis
from jaxprob.targets.passes.reparam.survey import survey
from jaxprob.targets.prepare import Passes
from jaxprob.targets.staged import StagedTarget
from jaxprob.targets.target import Target
from tests.helpers import KEY, assert_moments, compilations, quietly

ROWS = 1200
RANDOM = np.random.default_rng(0)
X, Y, WEIGHTS = RANDOM.normal(size=(ROWS, 3)), RANDOM.normal(2, 1, ROWS), RANDOM.uniform(1, 2, ROWS)
GROUP = RANDOM.integers(3, size=ROWS)

# From three coefficients and a positive number to the distribution of the data.
CONDENSED = {
    "matrix": lambda b, s: jp.Normal(1 + X @ b, s),
    "columns": lambda b, s: jp.Normal(b[0] - b[1] * X[:, 0] + X[:, 1] * jnp.exp(b[2]) / 3, s),
    "groups": lambda b, s: jp.Normal((b * s)[GROUP], s),
    "one mean": lambda b, s: jp.Normal(
        b.sum(),
        s * s,
    ).broadcast_to((ROWS,)),
    "known errors": lambda b, s: jp.Normal(X @ b, WEIGHTS),
    "weights": lambda b, s: jp.Normal(X @ b, s / WEIGHTS),
    "collinear": lambda b, s: jp.Normal(X[:, [0, 0, 1]] @ b, s),
    "chosen by data": lambda b, s: jp.Normal(jnp.where(GROUP == 0, b[0], X @ b), s),
}
KEPT = {
    "curved": lambda b, s: jp.Normal(jnp.tanh(X @ b), s),
    "product": lambda b, s: jp.Normal((X @ b) * (X[:, 0] * s), s),
    "quotient": lambda b, s: jp.Normal(X[:, 0] / (WEIGHTS * s), s),
    "chosen by an unknown": lambda b, s: jp.Normal(jnp.where(X[:, 0] > b[0], b[1], b[2]), s),
    "scales by group": lambda b, s: jp.Normal(X @ b, jnp.exp(b)[GROUP]),
    "a floor of noise": lambda b, s: jp.Normal(X @ b, s + WEIGHTS),
    "stopped": lambda b, s: jp.Normal(jax.lax.stop_gradient(X @ b) + X @ b, s),
    "own rule": lambda b, s: jp.Normal(doubled_slope(X @ b), s),
    "another family": lambda b, s: jp.Laplace(X @ b, s),
}


def staged_plainly(target):
    return StagedTarget.of(Analysis.of(target), Passes(gaussians=False, reparameterize=False))


@jax.custom_jvp
def doubled_slope(x):
    return x + 0.0


doubled_slope.defjvps(lambda tangent, _, x: 2 * tangent)


@pytest.mark.parametrize("name", CONDENSED | KEPT)
def test_a_condensed_likelihood_has_the_density_and_gradient_of_its_rows(name, x64):
    @jp.model
    def model(site):
        b, s = site("b", jp.Normal(), shape=3), site("s", jp.HalfNormal())
        site("y", (CONDENSED | KEPT)[name](b, s))

    target, x = Target.of(jp.condition(model(), y=Y)), np.array([0.3, -0.7, 0.5, 0.2])
    staged = staged_plainly(target)
    assert (staged.offset is not None) == (name in CONDENSED)
    value, gradient = jax.jit(lambda g: g.given()(x))(staged.gradient)
    expected = jax.jit(Target.value_and_grad)(target, x)
    assert_allclose(value + (staged.offset or 0), expected[0], 1e-11)
    assert_allclose(gradient, expected[1], 1e-9)


@jp.model
def regression(site, x):
    mean = site("a", jp.Flat(())) + x @ site("b", jp.Flat(x.shape[1:]))
    site("y", jp.Normal(mean, jnp.exp(site("log_s", jp.Flat(())))))


def large_regression(rows, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(3, 1, (rows, 2)).astype(np.float32)
    return x, np.float32(random.normal(5 + x @ [1, -2], 2))


def test_a_million_rows_are_right_in_float32():
    x, y = large_regression(rows := 10**6)
    run = jp.nuts(jp.condition(regression(x), y=y), KEY)
    design = np.column_stack([np.ones(rows), x])
    fit, (squares,), *_ = np.linalg.lstsq(design, y.astype(float))
    variances = squares / (rows - 5) * np.diag(np.linalg.inv(design.T @ design))
    assert_moments(np.dstack([run.draws["a"], run.draws["b"]]), fit, variances)
    assert_moments(run.draws["log_s"], np.log(squares / (rows - 4)) / 2, 0.5 / (rows - 4))
    a, b, log_s = (np.float64(run.draws[name][0, 0]) for name in ("a", "b", "log_s"))
    assert_allclose(
        run.stats["lp"][0, 0], stats.norm.logpdf(y, a + x @ b, np.exp(log_s)).sum(), 1e-6
    )
    assert abs(np.mean(run.stats["energy"] + run.stats["lp"]) - 2) < 0.3  # the kinetic energy


def test_a_condensed_run_goes_on_with_its_own_data_alone(tmp_path):
    (x, y), (_, other) = large_regression(ROWS), large_regression(ROWS, seed=1)
    posterior = jp.condition(regression(x), y=y)
    whole, half = (quietly(jp.nuts, posterior, KEY, num_draws=n) for n in (200, 100))
    half.save(path := tmp_path / "run")
    for saved in jp.load(path, posterior), pickle.loads(pickle.dumps(half)):
        longer = quietly(saved.extend, 100)
        assert_array_equal(longer.draws["b"], whole.draws["b"])
        assert_array_equal(longer.stats["lp"], whole.stats["lp"])
    with pytest.raises(ValueError, match="changed"):
        jp.load(path, jp.condition(regression(x), y=other)).extend(100)
    with compilations() as compiled:
        quietly(jp.nuts, jp.condition(regression(x), y=other), KEY, num_draws=100)
    assert not compiled


def in_a_loop(count, chained=False):
    @jp.model
    def model(site):
        loc, scale = site("mean", jp.Normal(0, 2)), site("scale", jp.HalfNormal())
        for i in range(count):
            effect = site(f"x{i}", jp.Normal(loc, scale if i % 7 else 1.0))
            site(f"y{i}", jp.Normal(site.record(f"twice{i}", 2 * effect), 1 + i % 3))
            loc = effect if chained else loc

    return jp.condition(model(), {f"y{i}": Y[i] for i in range(count)})


@pytest.mark.parametrize("chained", [False, True])
def test_sites_in_a_loop_are_taken_together(chained, x64):
    small, large = (Target.of(in_a_loop(count, chained)) for count in (64, 128))
    x = np.random.default_rng(0).normal(size=small.size)
    staged = staged_plainly(small)
    found = jax.jit(lambda g: g.given()(x))(staged.gradient)
    values = small.constrain(small.packing.unpack(x))
    effects = np.array([values[f"x{i}"] for i in range(64)])
    locs = np.append(values["mean"], effects[:-1]) if chained else values["mean"]
    expected = (
        stats.norm.logpdf(values["mean"], 0, 2)
        + stats.halfnorm.logpdf(values["scale"])
        + np.log(values["scale"])
        + stats.norm.logpdf(effects, locs, np.where(np.arange(64) % 7, values["scale"], 1)).sum()
        + stats.norm.logpdf(Y[:64], 2 * effects, 1 + np.arange(64) % 3).sum()
    )
    assert_allclose(found[0], expected, 1e-12)
    assert_allclose(found[1], small.value_and_grad(x)[1], 1e-9)
    few, many = (len(x.gradient.program.code.jaxpr.eqns) for x in (staged, staged_plainly(large)))
    assert many - few < 64 * 8  # each pair of sites traces some eighty


def test_a_long_chain_of_sites_moves_only_its_start():
    assert len(survey(Target.of(in_a_loop(40, chained=True))).maps) == 32


def test_a_hierarchy_in_a_loop():
    @jp.model
    def model(site):
        mean = site("mean", jp.Normal())
        for i in range(16):
            site(f"y{i}", jp.Normal(site(f"x{i}", jp.Normal(mean, 1)), 1))
        site.record("sign", mean > 0)

    run = jp.nuts(jp.condition(model(), {f"y{i}": Y[i] for i in range(16)}), KEY)
    mean = Y[:16].sum() / 18
    assert_moments(run.draws["mean"], mean, 1 / 9)
    assert_moments(np.dstack([run.draws[f"x{i}"] for i in range(16)]), (mean + Y[:16]) / 2, 19 / 36)
    assert_array_equal(run.draws["sign"], run.draws["mean"] > 0, strict=True)


def test_too_many_sites_are_refused():
    @jp.model
    def model(site):
        standard = jp.Normal()
        for i in range(10**9):
            site(f"x{i}", standard)

    with pytest.raises(
        ValueError, match=r"'x5000' is one more than the 5,000 .* shape=.*site.scan"
    ):
        jp.nuts(model(), KEY)
