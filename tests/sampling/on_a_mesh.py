"""Run by test_mesh.py in new processes: python on_a_mesh.py FOLDER [PORT PROCESS]."""

import pathlib
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding

import jaxprob as jp

RANDOM = np.random.default_rng(0)
X = np.float32(RANDOM.normal(size=(64, 2)))
Y = np.float32(X @ [1, -2] + RANDOM.normal(size=64))
COVARIANCE = np.linalg.inv(np.eye(2) + X.T @ X)


@jp.model
def regression(site, x):
    site("y", jp.Normal(x @ site("beta", jp.Normal(), shape=(2,)), 1))


def posterior(mesh=None):
    def spread(x):
        return jax.make_array_from_callback(
            x.shape, NamedSharding(mesh, jax.P("rows")), x.__getitem__
        )

    x, y = (X, Y) if mesh is None else (spread(X), spread(Y))
    return jp.condition(regression(x), y=y)


def check(run):
    draws = np.asarray(run.draws["beta"], float)
    errors = (draws.mean((0, 1)) - COVARIANCE @ X.T @ Y) / jp.diagnostics.mcse(draws)
    assert np.all(abs(errors) < 4.5) and len(np.unique(draws[:, -1, 0])) == len(draws)
    np.testing.assert_allclose(draws.var((0, 1)), np.diag(COVARIANCE), rtol=0.35)
    print(draws.sum())
    return run


def mesh_of(kind=AxisType.Auto, **sizes):
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes), (kind,) * len(sizes))


def main(folder, port=None, process=None):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 1 if port else 4)
    if port:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
    key, options = jax.random.key(0), {"num_draws": 200, "num_warmup": 100}
    chains, rows = mesh_of(chains=jax.device_count()), mesh_of(rows=jax.device_count())
    path = pathlib.Path(folder, "chains.zip")
    check(jp.nuts(posterior(), key, mesh=chains, checkpoint=path, **options))
    check(jp.nuts(posterior(rows), key, num_chains=2, **options))
    if port:
        return
    check(jp.load(path, posterior()).extend(50, mesh=chains))
    for kind in AxisType.Auto, AxisType.Explicit:
        both = mesh_of(kind, chains=2, rows=2)
        check(jp.nuts(posterior(both), key, mesh=both, **options))
    with jax.set_mesh(both):
        check(jp.nuts(posterior(both), key, **options))
        check(jp.nuts(posterior(), key, mesh=both, **options))
    check(jax.jit(lambda key: jp.nuts(posterior(), key, mesh=chains, **options))(key))
    np.testing.assert_raises_regex(
        ValueError, "multiple of 4", jp.nuts, posterior(), key, mesh=chains, num_chains=3
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
