"""What the progress bar and the check of indices add to a run of NUTS."""

import contextlib
import io
import time
import warnings

import jax
import numpy as np
from timing import best_times

import jaxprob as jp
from jaxprob.sampling.reports.progress import Progress


@jp.model
def wards(site, ward):
    spread, z = site("spread", jp.HalfNormal(1)), site("z", jp.Normal(), shape=(50,))
    site("stay", jp.Normal(spread * z[ward], 1))


def timing(method, spent):
    def timed(*args):
        began, result = time.perf_counter(), method(*args)
        spent.append(time.perf_counter() - began)
        return result

    return timed


def main():
    random, key = np.random.default_rng(0), jax.random.key(0)
    ward = random.integers(50, size=1000)
    posterior = jp.condition(wards(ward), stay=random.normal(random.normal(size=50)[ward]))
    began = time.perf_counter()
    jp.nuts(posterior, key, progress=False)
    cold, outline = time.perf_counter() - began, posterior._outline()
    (check,) = best_times(lambda: posterior._check_data(outline))
    print(f"indices: {check / cold:.2%} of a cold run of {cold:.2f} s")

    # Two runs differ by more than the bar costs, so the time inside it is measured directly.
    spent = []
    for name in "__enter__", "report", "__exit__":
        setattr(Progress, name, timing(getattr(Progress, name), spent))
    with contextlib.redirect_stderr(io.StringIO()):
        jp.nuts(posterior, key, progress=True)
        spent.clear()
        began = time.perf_counter()
        for _ in range(10):
            jp.nuts(posterior, key, progress=True)
    warm = time.perf_counter() - began
    print(f"progress: {sum(spent) / warm:.1%} of a warm run of {warm / 10:.2f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
