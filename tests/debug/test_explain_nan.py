import linecache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxprob as jp
from tests.helpers import KEY

explain_nan = jp.debug.explain_nan
X = np.float32([0, 1, -1])


def code_at(report):
    assert report.location.file == __file__
    return linecache.getline(*report.location).strip()


def test_a_finite_function_has_nothing_to_explain():
    report = explain_nan(lambda x: jax.nn.logsumexp(jnp.where(x > 0, x, -jnp.inf)), X)
    assert report.ok and report and "finite" in str(report)


def test_harmless_infinities_are_passed_over_inside_jit():
    @jax.jit
    def f(x):
        masked = jnp.exp(jnp.where(x > 5, x, -jnp.inf))
        dropped = jnp.log(x)[1]
        return masked + dropped + 2 / (x + 1)

    report = explain_nan(f, X)
    assert (report.stage, report.operation, report.indices) == ("value", "div", ((2,),))
    assert report.inputs == (2, 0) and code_at(report).startswith("return masked")
    assert "divides by zero" in str(report) and not report


def test_a_nan_is_traced_to_the_inf_behind_it():
    report = explain_nan(lambda x: jnp.exp(100 * x) / jnp.exp(100 * x).sum(), X)
    assert (report.operation, report.inputs) == ("exp", (100,)) and "log space" in report.remedy


@pytest.mark.parametrize(
    "f, operation, remedy",
    [
        (lambda x: jnp.sqrt(x)[1], "sqrt", "exclude_unused, or"),
        (lambda x: jnp.log(x)[1], "log", "exclude_unused, or"),
        (lambda x: jnp.sqrt(x).sum(), "sqrt", "safe.sqrt"),
        (lambda x: jnp.arccos(1 - x) @ x, "acos", "discards nothing"),
        (jp.safe.exclude_unused(lambda x: jnp.log(x)[1] + jnp.sqrt(x)[0]), "sqrt", "safe.sqrt"),
    ],
)
def test_a_gradient_gets_the_remedy_that_applies(f, operation, remedy):
    report = explain_nan(f, X[:2])
    assert (report.stage, report.operation, report.indices) == ("gradient", operation, ((0,),))
    assert remedy in report.remedy and f"derivative of {operation}" in str(report)


def test_a_library_function_is_placed_at_this_call_and_not_an_earlier_one():
    jnp.linalg.norm(X)
    report = explain_nan(lambda x: jnp.linalg.norm(0 * x), X)
    assert "sqrt (inside norm)" in str(report) and "0 * x" in code_at(report)


@pytest.mark.parametrize("length, stage, step", [(5000, "gradient", 4999), (9000, "value", 5000)])
def test_it_names_the_step_of_a_scan(length, stage, step):
    def f(loss):
        def drain(level, _):
            root = jnp.sqrt(level - loss)
            return level - loss, root

        return lax.scan(drain, 5000.0, length=length)[1].sum()

    report = explain_nan(f, 1.0)
    assert (report.stage, report.steps, report.operation) == (stage, (step,), "sqrt")
    assert report.inputs == (4999 - step,) and code_at(report).startswith("root =")


def test_it_sees_into_branches_and_while_loops():
    def f(x):
        return lax.while_loop(lambda y: y > -9, lambda y: lax.cond(y > 2, jnp.sqrt, jnp.log, y), x)

    report = explain_nan(f, 9.0)  # 3, 1.73, 0.55, -0.6
    assert (report.operation, report.steps) == ("log", (4,)) and report.inputs[0] < 0


def test_a_gap_in_the_data_is_named():
    data = {"y": np.array([1, np.nan, 2]), "name": "heights"}
    report = explain_nan(lambda w, data: jnp.mean((w - data["y"]) ** 2), 1.0, data)
    assert (
        "args[1]['y']" in str(report) and report.indices == ((1,),) and "missing" in report.remedy
    )
    assert "args[0]" in str(explain_nan(lambda x: x, np.nan))


def test_a_distribution_is_blamed_at_the_line_that_calls_it():
    report = explain_nan(lambda rate: jp.Exponential(rate).log_prob(X), 1.0)
    assert "support" in report.remedy and "Exponential" in code_at(report)
    assert report.indices == ((2,),)


def test_a_boolean_index_still_gets_a_line_and_a_remedy(capsys):
    def f(x):
        roots = jnp.sqrt(x)
        return roots[roots > 0].sum()

    report = explain_nan(f, X)
    assert code_at(report).startswith("roots =") and "exclude_unused" in report.remedy
    assert report.stage == "gradient" and not capsys.readouterr().out


def test_traced_arguments_are_refused():
    with pytest.raises(TypeError, match="explain_nan needs concrete"):
        jax.jit(lambda x: explain_nan(jnp.sqrt, x))(1.0)


def test_a_sampler_with_no_start_points_at_the_line():
    @jp.model
    def spoilt(site):
        scales = jnp.sqrt(site("a", jp.Normal(0, 1)) ** 2 * X)
        site("y", jp.Normal(0, scales[1]))

    with pytest.raises(
        ValueError, match=r"(?s)sqrt.*test_explain_nan.py:\d+.*scales = .*exclude_un"
    ):
        jp.nuts(jp.condition(spoilt(), y=1.0), KEY)


def test_explain_nan_points_at_the_line():
    def loss(x):
        roots = jnp.sqrt(x)
        return roots[1]

    report = str(jp.debug.explain_nan(loss, jnp.array([0.0, 1.0])))
    assert "sqrt" in report and f"test_explain_nan.py:{loss.__code__.co_firstlineno + 1}" in report
