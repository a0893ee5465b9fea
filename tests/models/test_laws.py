"""Two laws of new data, over small random models and frames, in pandas and polars."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import jaxprob as jp
from tests.models.fits import as_if_saved, first_prediction, fit_of, held_out_score

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SHOPS, KINDS = ["a", "b", "c", "d"], ["bus", "car", "van"]
FEATURES = [
    lambda x: x,
    lambda x: (x - x.mean()) / x.std(),
    lambda x: jnp.where(x > jnp.median(x), 1.0, x / abs(x).max()),
    lambda x: jnp.maximum(x - jnp.quantile(x, 0.3), 0) ** 2,
    lambda x: (x - x.min()) / (x.max() - x.min()),
]


@jp.model
def random_model(site, df, design, parts):
    feature, has_slopes, has_kinds, has_row_effects = parts
    shop, x = jp.groups(df, "shop"), FEATURES[feature](df.x)
    mean = site("level", jp.Normal(0, 2), shape=shop)[shop.codes]
    mean += x * (site("slopes", jp.Normal(), shape=shop)[shop.codes] if has_slopes else 1)
    mean += design @ site("weights", jp.Normal(), shape=2)
    mean += site("kinds", jp.Normal(), shape=3)[df.kind] if has_kinds else 0
    site.record("mean", mean)
    own = site("own", jp.Normal(0, 0.5), shape=len(df)) if has_row_effects else 0
    site("y", jp.Normal(mean + own, 1))


def random_rows(random, count, shops):
    numbers = {name: random.normal(size=count).round(2) for name in ("x", "u", "v", "y")}
    labels = {"shop": np.resize(shops, count), "kind": np.resize(random.permutation(KINDS), count)}
    return pd.DataFrame(numbers | labels)


def posterior_of(rows, parts, library=pd, random=None):
    """With `random`, its columns and categories are in any order."""
    shuffled = (lambda x: x) if random is None else (lambda x: random.permutation(x).tolist())
    kinds = shuffled(sorted(set(rows.kind)))
    frame = library.DataFrame({name: rows[name].tolist() for name in shuffled(list(rows))})
    if library is pd:
        frame = frame.astype({"kind": pd.CategoricalDtype(kinds)})
    else:
        frame = frame.cast({"kind": pl.Enum(kinds)})
    return jp.condition(random_model(frame, frame[shuffled(["u", "v"])], parts), frame)


def random_case(seed):
    random = np.random.default_rng(seed)
    parts = seed % len(FEATURES), *map(bool, random.integers(2, size=3))
    old = posterior_of(random_rows(random, 9, SHOPS[:3]), parts)
    draws = {name: random.normal(size=shape) for name, shape in old.event_shape.items()}
    return random, parts, as_if_saved(fit_of(old, 1, **draws)), random_rows(random, 5, SHOPS[::-1])


def answers(posterior, parts, fit):
    means = first_prediction("mean", posterior, fit, resample=["own"] * parts[-1])
    return means, held_out_score("y", posterior, fit)


def assert_alike(found, expected, rows, chosen):
    """An unseen group's effect is random, so only its score is compared."""
    is_seen = (rows.shop != "d").to_numpy()[chosen]
    assert_allclose(found[0][is_seen], expected[0][chosen][is_seen], rtol=1e-4, atol=1e-5)
    assert_allclose(found[1], expected[1][chosen], rtol=1e-3)


cases = pytest.mark.parametrize("seed, library", [(seed, (pd, pl)[seed % 2]) for seed in range(6)])


@cases
def test_reordering_rows_columns_or_categories_changes_no_result(seed, library):
    random, parts, fit, rows = random_case(seed)
    expected, order = answers(posterior_of(rows, parts), parts, fit), random.permutation(5)
    found = answers(posterior_of(rows.iloc[order], parts, library, random), parts, fit)
    assert_alike(found, expected, rows, order)


@cases
def test_a_rows_answer_does_not_depend_on_the_other_new_rows(seed, library):
    random, parts, fit, rows = random_case(seed)
    expected, chosen = (
        answers(posterior_of(rows, parts), parts, fit),
        random.permutation(5)[: 1 + seed % 3],
    )
    found = answers(posterior_of(rows.iloc[chosen], parts, library), parts, fit)
    assert_alike(found, expected, rows, chosen)
