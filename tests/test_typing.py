"""A type checker sees the arguments of constructors and of decorated models."""

import pathlib
import re
import subprocess
import sys

PROGRAM = """\
import jaxprob as jp

@jp.model
def line(site: jp.Site, x: list[float], *, noise: float = 1.0) -> None:
    site("y", jp.StudentT(3, loc=x, scale=noise))

line([1.0], noise=2.0).sample
jp.Bernoulli(probs=0.5).log_prob([0, 1])
jp.Normal(mean=0)  # wrong
jp.Gamma()  # wrong
jp.Bernoulli(0.5)  # wrong
line([1.0], nose=2.0)  # wrong
line("x")  # wrong
"""


def test_mypy_finds_exactly_the_wrong_calls():
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "-c", PROGRAM]
    root = pathlib.Path(__file__).parent.parent
    options = ["--config-file=", "--cache-dir=.mypy_cache/user"]
    output = subprocess.run(command + options, cwd=root, capture_output=True, text=True).stdout
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r":(\d+): error", output))) == wrong, output
