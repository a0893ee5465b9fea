"""docs/families.md says what the code does. Rewrite it with:

python -m tests.distributions.test_catalogue
"""

import inspect
import pathlib

import jax

import jaxprob as jp
from tests.distributions.table import TABLE

PAGE = pathlib.Path(__file__).parents[2] / "docs" / "families.md"
INTRODUCTION = """\
# Families

This table is generated from the code. All families have `log_prob`, and all but `Flat` can draw.

- **Tails** are `cdf`, `sf`, `log_cdf`, `log_sf`, `log_prob_between`, `icdf` and `isf`.
- **Pathwise** is `reparameterized`: draws carry the gradients of the parameters.
- Of alternative arguments exactly one is given. A parameter called `mean` is stored as `loc`.
- A combinator has a method only if its parts do. Its row is for a typical base.

"""
COLUMNS = {"Tails": "log_cdf"} | {name: name for name in ("mean", "variance", "entropy", "mode")}


def examples():
    coin = jp.Categorical(probs=[1, 1])
    found = {
        "Flat": jp.Flat(),
        "Joint": jp.Joint([jp.Normal()]),
        "Delta": jp.Delta(0),
        "Censored": jp.Censored(jp.Normal(), 0),
        "ZeroInflated": jp.ZeroInflated(jp.Poisson(1), gate=0.5),
        "Hurdle": jp.Hurdle(jp.Poisson(1), gate=0.5),
        "HiddenMarkov": jp.HiddenMarkov(coin, coin.broadcast_to((2,)), jp.Normal([0, 1]), 3),
        "LinearGaussianSSM": jp.LinearGaussianSSM(jp.Normal(), 1, jp.Normal(), 1, jp.Normal(), 3),
    }
    for row in TABLE.values():
        found.setdefault(type(d := row.build()).__name__, d)
    return found


def has(d, method):
    try:
        jax.eval_shape(lambda d: d.log_cdf(1.0) if method == "log_cdf" else getattr(d, method)(), d)
    except NotImplementedError:
        return False
    return True


def arguments(family):
    names = [name for name in inspect.signature(family).parameters if name[0] != "_"]
    plain = [name for name in names if name not in family._alternatives]
    if "mean" in plain:
        plain.remove("loc")  # under which the mean is stored
    either = " or ".join(f"{name}=" for name in family._alternatives)
    return ", ".join(filter(None, [*plain, either]))


def page():
    found, rows = examples(), [["Family", "Pathwise", *COLUMNS], ["---"] * 7]
    for name in jp.__all__:
        family = getattr(jp, name)
        is_family = isinstance(family, type) and issubclass(family, jp.Distribution)
        if is_family and name not in ("Approximation", "Distribution", "Model"):
            d = found[name]
            flags = [d.reparameterized and name != "Flat", *(has(d, m) for m in COLUMNS.values())]
            rows.append([f"`{name}({arguments(family)})`", *("yes" * flag for flag in flags)])
    return INTRODUCTION + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def test_the_table_of_families_is_current():
    assert PAGE.read_text("utf-8") == page()


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
