"""What a release saved or pickled opens whole. `subjects.py` wrote the files."""

import pathlib
import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxprob as jp
from tests.helpers import quietly
from tests.promises import subjects
from tests.promises.subjects import CHECKPOINTS, KEY, PICKLES, RUNS, UNFINISHED, by_name, of_run

FOLDER = pathlib.Path(__file__).parent / "released"
VALUES = dict(np.load(FOLDER / "values.npz"))


def assert_as_released(name, found, tolerance=0.0):
    found = by_name(name, found)
    assert found.keys() == {key for key in VALUES if key.split("[")[0] == name}
    for key, value in found.items():
        if tolerance and value.dtype.kind == "f":
            assert_allclose(value, VALUES[key], rtol=tolerance, atol=tolerance, err_msg=key)
        elif value.dtype.kind == "U":  # warnings may be reworded, but not lost
            assert value.shape == VALUES[key].shape
        else:
            assert_array_equal(value, VALUES[key], err_msg=key, strict=True)


@pytest.mark.parametrize("name", RUNS)
def test_a_saved_run_opens_and_goes_on(name):
    assert_as_released(f"{name}.zip", of_run(jp.load(FOLDER / f"{name}.zip")))
    run = jp.load(FOLDER / f"{name}.zip", RUNS[name][1]())
    # Another JAX or processor rounds in another way, which a few transitions amplify.
    assert_as_released(f"{name}.zip extended", quietly(run.extend, 2).draws, 1e-2)


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle_opens_and_pickles_again(name):
    subject, read = pickle.loads((FOLDER / f"{name}.pickle").read_bytes()), PICKLES[name][1]
    tolerance = 0 if name in RUNS else 2e-5
    assert_as_released(f"{name}.pickle", read(subject), tolerance)
    assert_as_released(f"{name}.pickle", read(pickle.loads(pickle.dumps(subject))), tolerance)


def test_a_pickled_run_has_kept_its_target():
    run = pickle.loads((FOLDER / "nuts.pickle").read_bytes())
    assert_as_released("nuts.zip extended", quietly(run.extend, 2).draws, 1e-2)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_an_unfinished_checkpoint_is_finished(name, tmp_path):
    path = shutil.copy(FOLDER / f"{name}.zip", tmp_path)
    run = quietly(jp.nuts, subjects.posterior(), KEY, checkpoint=path, **UNFINISHED)
    found, unbroken = np.asarray(run.draws["tau"]), VALUES["unbroken"]
    kept = CHECKPOINTS[name][1]
    assert found.shape == unbroken.shape
    assert_allclose(found[:, :kept], unbroken[:, :kept], rtol=1e-6)
    error = np.hypot(jp.diagnostics.mcse(found), jp.diagnostics.mcse(unbroken))
    assert abs(found.mean() - unbroken.mean()) < 4 * error
