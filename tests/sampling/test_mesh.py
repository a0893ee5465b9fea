import pathlib
import re
import socket
import subprocess
import sys

import pytest

import jaxprob as jp
from tests.helpers import KEY

SCRIPT = [sys.executable, pathlib.Path(__file__).with_name("on_a_mesh.py")]


def test_chains_and_rows_on_four_devices(tmp_path):
    subprocess.run([*SCRIPT, tmp_path], check=True, timeout=240)


def test_two_processes_get_the_same_draws(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    both = [subprocess.Popen([*SCRIPT, tmp_path, port, i], stdout=subprocess.PIPE) for i in "01"]
    try:
        outputs = [process.communicate(timeout=240)[0] for process in both]
    finally:
        for process in both:
            process.kill()
    first, second = (re.findall(rb"^-?\d+\.\d+$", output, re.MULTILINE) for output in outputs)
    assert [process.returncode for process in both] == [0, 0]
    assert len(first) == 2 and first == second


def test_a_mesh_must_be_one():
    with pytest.raises(TypeError, match="mesh must be"):
        jp.nuts(jp.Normal(), KEY, mesh=4)
