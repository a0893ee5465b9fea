"""What a release saved or pickled opens whole. The `subjects` modules wrote the files."""

import pathlib
import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxprob as jp
from tests.helpers import quietly
from tests.promises import subjects, subjects_0_1_0
from tests.promises.subjects import CHECKPOINTS, KEY, PICKLES, RUNS, UNFINISHED, by_name, of_run

FOLDER = pathlib.Path(__file__).parent / "released"
FORMAT_2 = FOLDER / "0.1.0"
VALUES = {**np.load(FOLDER / "values.npz"), **np.load(FORMAT_2 / "values.npz")}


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


@pytest.mark.parametrize("suffix", ["zip", "pickle"])
@pytest.mark.parametrize("name", subjects_0_1_0.RUNS)
def test_a_rewritten_run_opens_and_goes_on_in_its_own_coordinates(name, suffix):
    path = FORMAT_2 / f"{name}.{suffix}"
    run = jp.load(path) if suffix == "zip" else pickle.loads(path.read_bytes())
    assert_as_released(name, of_run(run))
    assert_as_released(name, of_run(pickle.loads(pickle.dumps(run))))
    target = subjects_0_1_0.RUNS[name]() if suffix == "zip" else None
    assert_as_released(f"{name} extended", quietly(run.extend, 2, target=target).draws, 1e-2)


def test_a_saved_run_has_kept_its_labels():
    run = jp.load(FORMAT_2 / "recentred.zip")
    assert list(run.coords["school"]) == list("abcdefgh") and run.dims["theta"] == ("school",)
    theta = np.asarray(run.draws["theta"])
    assert run.summary()["theta[c]"]["mean"] == pytest.approx(theta[..., 2].mean(), rel=1e-5)


def test_a_fitted_flow_opens_and_pickles_again():
    fit = pickle.loads((FORMAT_2 / "flow.pickle").read_bytes())
    assert_as_released("flow", subjects_0_1_0.of_flow(fit), 1e-4)
    assert_as_released("flow", subjects_0_1_0.of_flow(pickle.loads(pickle.dumps(fit))), 1e-4)


def assert_finishes(path, target, options, unbroken, kept):
    found = np.asarray(quietly(jp.nuts, target, KEY, checkpoint=path, **options).draws["tau"])
    assert found.shape == unbroken.shape
    assert_allclose(found[:, :kept], unbroken[:, :kept], rtol=1e-6)
    error = np.hypot(jp.diagnostics.mcse(found), jp.diagnostics.mcse(unbroken))
    assert abs(found.mean() - unbroken.mean()) < 4 * error


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_an_unfinished_checkpoint_is_finished(name, tmp_path):
    path, kept = shutil.copy(FOLDER / f"{name}.zip", tmp_path), CHECKPOINTS[name][1]
    assert_finishes(path, subjects.posterior(), UNFINISHED, VALUES["unbroken"], kept)


@pytest.mark.parametrize("name", subjects_0_1_0.CHECKPOINTS)
def test_an_unfinished_checkpoint_in_learned_coordinates_is_finished(name, tmp_path):
    path, kept = shutil.copy(FORMAT_2 / f"{name}.zip", tmp_path), CHECKPOINTS[name][1]
    target, options = subjects_0_1_0.recentred(), subjects_0_1_0.UNFINISHED
    assert_finishes(path, target, options, VALUES["unbroken_tau"], kept)
