"""What the progress bar and the check of indices add to a run of NUTS."""

import contextlib
import io
import time
import warnings

import jax
import numpy as np
from timing import best_times

import jaxprob as jp


@jp.model
def wards(site, ward):
    spread, z = site("spread", jp.HalfNormal(1)), site("z", jp.Normal(), shape=(50,))
    site("stay", jp.Normal(spread * z[ward], 1))


def main():
    random, key = np.random.default_rng(0), jax.random.key(0)
    ward = random.integers(50, size=1000)
    posterior = jp.condition(wards(ward), stay=random.normal(random.normal(size=50)[ward]))
    began = time.perf_counter()
    jp.nuts(posterior, key, progress=False)
    cold, outline = time.perf_counter() - began, posterior._outline()
    with contextlib.redirect_stderr(io.StringIO()):
        silent, shown, check = best_times(
            lambda: jp.nuts(posterior, key, progress=False),
            lambda: jp.nuts(posterior, key, progress=True),
            lambda: posterior._check_indices(outline),
        )
    print(f"progress: {shown / silent - 1:+.1%} of a warm run of {silent:.2f} s")
    print(f"indices: {check / cold:.2%} of a cold run of {cold:.2f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
