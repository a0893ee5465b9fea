"""Saving, extending, checkpoints and Ctrl-C."""

import collections
import json
import os
import pathlib
import pickle
import signal
import subprocess
import sys
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxprob as jp
from jaxprob.sampling import session
from jaxprob.sampling.engine import pacing
from tests.helpers import KEY, assert_moments, assert_trees_close, compilations, quietly


@jp.model
def line(site, x, prior=5):
    slope, noise = site("slope", jp.Normal(0, prior)), site("noise", jp.LogNormal())
    site("y", jp.Normal(site.record("fit", slope * x), noise))


def posterior(last=5.9, prior=5):
    return jp.condition(line([1, 2, 3, 4, 5, 6], prior), y=[1.1, 1.7, 3.4, 3.9, 5.2, last])


def sample(target=None, key=KEY, **options):
    return quietly(jp.nuts, target or posterior(), key, **{"num_draws": 130, "thin": 9} | options)


def assert_same(run, other):
    assert_trees_close((run.draws, run.stats), (other.draws, other.stats), rtol=0, atol=0)
    assert run.num_gradients == other.num_gradients and run.warnings == other.warnings


def test_an_extended_run_is_the_longer_run_and_compiles_no_sampler(tmp_path):
    whole, short = sample(), sample(num_draws=47)
    with compilations() as compiled:
        assert_same(quietly(short.extend, 83), whole)
    assert not any("advance" in message for message in compiled)
    short.save(tmp_path / "run")
    assert_same(jp.load(tmp_path / "run"), short)
    assert_same(quietly(jp.load(tmp_path / "run", posterior()).extend, 83), whole)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    with pytest.raises(ValueError, match="target="):
        jp.load(tmp_path / "run").extend()
    for other in posterior(last=6.0), posterior(prior=4), jp.Normal():
        with pytest.raises(ValueError, match="not that of"):
            jp.load(tmp_path / "run", other)


def test_the_pieces_into_which_time_cuts_a_run_do_not_change_it(monkeypatch):
    whole = sample()
    monkeypatch.setattr(pacing, "_PIECE_SECONDS", 1e-3)
    assert_same(sample(), whole)


def test_a_function_and_its_trees_survive_a_file_and_a_pickle(tmp_path):
    def bowl(p):
        return -(p["a"][0] ** 2 + jnp.sum(p["a"][1][0] ** 2) + p["b"] ** 2) / 2

    init = {"a": (0.0, [jnp.zeros(40)]), "b": 1.0, "nothing": None}
    run = quietly(jp.hmc, bowl, KEY, init=init, num_draws=20)
    run.save(tmp_path / "run")
    longer = quietly(run.extend, 5)
    assert_same(quietly(jp.load(tmp_path / "run", bowl).extend, 5), longer)
    assert_same(quietly(pickle.loads(pickle.dumps(run)).extend, 5, target=bowl), longer)


def test_a_class_of_the_users_loads_as_a_dict_and_float64_keeps_its_digits(tmp_path):
    pair = collections.namedtuple("pair", "left right")
    with jax.enable_x64(True):
        run = sample(pair(jp.Normal(), jp.Normal(np.zeros(2))))
        run.save(tmp_path / "run")
        assert isinstance(jp.load(tmp_path / "run", run._target).draws, pair)
    assert_array_equal(jp.load(tmp_path / "run").draws["right"], run.draws.right, strict=True)


def test_a_run_extends_under_jit_and_after_it():
    first = jax.jit(
        lambda key: jp.nuts(jp.Normal(3, 2), key, num_draws=50).extend(950, target=jp.Normal(3, 2))
    )(KEY)
    assert len(np.unique(first.draws)) > 2000
    assert_moments(first.extend(target=jp.Normal(3, 2)).draws[:, 50:], 3, 4)


def test_format_version_1_still_opens():
    run = jp.load(
        pathlib.Path(__file__).parents[1] / "promises/released/version_1.zip", posterior()
    )
    assert run.draws["fit"].shape == (2, 5, 6) and run.stats["lp"].shape == (2, 5)
    assert_array_equal(quietly(run.extend, 3).draws["slope"][:, :5], run.draws["slope"])


def refuses(path, message, call):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"{path.name}.*{message}"):
        call()
    assert path.read_bytes() == before


def test_the_checkpoint_of_another_run_is_refused_by_name(tmp_path):
    path = tmp_path / "chains.zip"
    run = sample(checkpoint=path)
    assert_same(sample(checkpoint=str(path)), run)
    assert_same(jp.load(path), run)
    others = {
        "other data": {"target": posterior(last=5.9001)},
        "another model": {"target": posterior(prior=4)},
        "saved unknowns": {"target": jp.Normal()},
        "key": {"key": jax.random.key(1)},
        "init": {"init": {"slope": 1}},
    }
    changes = {"num_draws": 9, "num_chains": 2, "thin": 1, "target_accept": 0.9, "num_warmup": 9}
    others |= {name: {name: x} for name, x in (changes | {"metric": "diagonal"}).items()}
    for message, options in others.items():
        refuses(path, message, lambda options=options: sample(checkpoint=path, **options))
    run.save(path)
    refuses(path, "saved run", lambda: sample(checkpoint=path))
    with pytest.raises(FileNotFoundError, match="nowhere"):
        sample(checkpoint=tmp_path / "nowhere" / "chains.zip")
    with pytest.raises(ValueError, match="under jit"):
        jax.jit(lambda key: sample(key=key, checkpoint=path))(KEY)


def test_a_damaged_file_is_refused_wherever_the_damage_is(tmp_path):
    path = tmp_path / "chains.zip"
    run = sample(checkpoint=path, num_draws=5)
    whole = path.read_bytes()
    for contents in b"", b"notes", whole[: len(whole) // 2], whole[:-9]:
        path.write_bytes(contents)
        refuses(path, "damaged", lambda: sample(checkpoint=path, num_draws=5))
    for place in range(0, len(whole), 97):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            loaded = jp.load(path)
        except ValueError as error:
            assert "damaged" in str(error)
        else:  # it hit a date or the like
            assert_trees_close(loaded, run._with(_target=None), rtol=0, atol=0)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format": "jaxprob run", "version": 99}))
    refuses(path, "version 99", lambda: jp.load(path))


def press_ctrl_c(monkeypatch, when):
    def report(_, status):
        if when(status):
            monkeypatch.undo()
            # As Python handles it. A real signal is ignored when the tests run in the background.
            signal.default_int_handler(signal.SIGINT, None)

    monkeypatch.setattr(session.Progress, "report", report)


def test_ctrl_c_keeps_the_finished_draws(monkeypatch, tmp_path):
    whole, path = sample(), tmp_path / "chains.zip"
    press_ctrl_c(monkeypatch, lambda status: status.windows_done == 14)
    with pytest.raises(KeyboardInterrupt):
        sample(checkpoint=path)
    refuses(path, "no draws yet", lambda: jp.load(path))
    press_ctrl_c(monkeypatch, lambda status: status.transitions >= 200)
    part = sample(checkpoint=path)
    count = part.draws["fit"].shape[1]
    assert "interrupted" in part.warnings[0] and 22 <= count < 130
    assert_same(jp.load(path, posterior()), part)
    assert_same(quietly(part.extend, 130 - count), whole)
    assert_same(sample(checkpoint=path), whole)


DYING = """
import os, signal, sys
from jaxprob.sampling.files import checkpoint
from tests.sampling.test_long_runs import sample

checkpoint.Checkpoint.is_due = lambda self: True
name, left = sys.argv[2], int(sys.argv[3])
real = getattr(os, name)

def die_at_last(*args):
    global left
    left -= 1
    if name == "replace" or left:
        real(*args)
    if not left:
        os.kill(os.getpid(), signal.SIGKILL)

setattr(os, name, die_at_last)
sample(checkpoint=sys.argv[1])
"""


def test_a_run_that_is_killed_again_and_again_gives_the_same_draws(tmp_path):
    """In early warm-up, in the middle of a write in late warm-up, and while it samples."""
    path, root, reached = tmp_path / "chains.zip", pathlib.Path(__file__).parents[2], []
    for moment in ("replace", "3"), ("fsync", "13"), ("replace", "4"):
        command = [sys.executable, "-c", DYING, path, *moment]
        assert subprocess.run(command, cwd=root, timeout=120).returncode == -signal.SIGKILL
        with zipfile.ZipFile(path) as archive:
            reached.append(json.loads(archive.read("manifest.json"))["stages"])
    assert reached == [3, 15, 17] and jp.load(path, posterior()).draws["fit"].shape[1] < 130
    assert_same(sample(checkpoint=path), sample())


CACHED = """
import jax, jaxprob as jp
misses = []
jax.monitoring.register_event_listener(lambda name, **_: misses.append(name.endswith("misses")))
jp.nuts(jp.Normal(0, [1, 2]), jax.random.key(0))
print(sum(misses))
"""


def test_with_the_persistent_cache_a_new_process_compiles_nothing(tmp_path):
    cache = {
        "JAX_COMPILATION_CACHE_DIR": tmp_path,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command, environment = [sys.executable, "-c", CACHED], os.environ | cache
    first, second = (
        int(subprocess.check_output(command, env=environment, timeout=120)) for _ in "12"
    )
    assert first > 0 == second


ON_SOME_CORES = """
import os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax, numpy as np, jaxprob as jp
x = np.random.default_rng(0).normal(size=(100_000, 10))
prior = jp.model(lambda site, x: site("y", jp.Bernoulli(logits=x @ site("b", jp.Flat((10,))))))(x)
options = dict(thin=1, modes='ignore', num_draws=5, num_warmup=10, max_tree_depth=4)
run = jp.nuts(jp.condition(prior, y=x[:, 0] ** 2 > 1), jax.random.key(0), **options)
print(run.draws["b"].tolist())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it chooses cores")
def test_long_sums_give_the_same_draws_on_one_core_and_on_all():
    command = [sys.executable, "-W", "ignore", "-c", ON_SOME_CORES]
    assert subprocess.check_output([*command, "1"]) == subprocess.check_output([*command, "64"])
