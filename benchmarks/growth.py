"""How a default float32 run of NUTS grows with rows, with sites and with shapes. It needs Linux.

python benchmarks/growth.py [rows] [flat] [nested] [shapes]
"""

import pathlib
import subprocess
import sys
import time
import warnings

import jax
import numpy as np

import jaxprob as jp


@jp.model
def regression(site, x):
    mean = site("a", jp.Normal(0, 10)) + x @ site("b", jp.Normal(0, 10), shape=x.shape[1:])
    site("y", jp.Normal(mean, site("noise", jp.HalfNormal(3))))


@jp.model
def loop(site, count, nested):
    prior = (site("mu", jp.Normal(0, 5)), site("tau", jp.HalfNormal(2))) if nested else (0, 2)
    for i in range(count):
        site(f"y{i}", jp.Normal(site(f"x{i}", jp.Normal(*prior)), 1))


def rows(count):
    random = np.random.default_rng(0)
    x = random.standard_normal((count, 10), np.float32)
    y = np.float32(random.normal(3 + x @ np.arange(10), 2))
    return lambda: jp.condition(regression(x), y=y)


def flat(count, nested=False):
    y = np.random.default_rng(0).normal(0, 2, count)
    return lambda: jp.condition(loop(count, nested), {f"y{i}": x for i, x in enumerate(y)})


def nested(count):
    return flat(count, nested=True)


def seconds(build):
    start = time.perf_counter()
    jax.block_until_ready(jp.nuts(build(), jax.random.key(0)).draws)
    return time.perf_counter() - start


def megabytes():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) / 256


def shapes():
    """The memory in use, as one new shape of data follows another."""
    for count in range(1, 61):
        seconds(rows(100 + count))
        if count % 10 == 0:
            print(f"shapes {count:9}{megabytes():7.0f} MB", flush=True)


SIZES = {"rows": (10**4, 10**6), "flat": (100, 1000), "nested": (100, 1000)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--measure"]:
        name, size = sys.argv[2], int(sys.argv[3])
        build = globals()[name](size)
        print(f"{name:7}{size:9}{seconds(build):7.2f} s cold{seconds(build):7.2f} s warm")
    else:
        for name in sys.argv[1:] or [*SIZES, "shapes"]:
            if name == "shapes":
                shapes()
            for size in SIZES.get(name, ()):
                subprocess.run([sys.executable, __file__, "--measure", name, str(size)], check=True)
