"""The time to read a frame of a million rows: building a grouped model of it, and observing it."""

import time

import numpy as np
import pandas as pd
import polars as pl

import jaxprob as jp

ROWS, LABELS = 1_000_000, 10_000


@jp.model
def sales(site, df):
    shop = jp.groups(df, "shop")
    level = site("level", jp.Normal(), shape=shop)[shop.codes]
    site("y", jp.Normal(level + site("slope", jp.Normal()) * df.price + df.stock / 1000, 1))


if __name__ == "__main__":
    random = np.random.default_rng(0)
    columns = {
        "shop": np.array([f"shop {i}" for i in range(LABELS)])[random.integers(LABELS, size=ROWS)],
        "stock": random.integers(1000, size=ROWS),
        **{name: random.normal(size=ROWS) for name in ("price", "unused", "y")},
    }
    for library in pd, pl:
        jp.condition(sales(few := library.DataFrame(columns)[:100]), few)  # which imports
        df, start = library.DataFrame(columns), time.perf_counter()
        jp.condition(sales(df), df)
        print(f"{library.__name__}: {time.perf_counter() - start:.2f} s")
