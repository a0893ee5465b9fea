"""The demo and every Python example in the manual run."""

import pathlib
import re
import runpy

import pytest

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page):
    names = {"__name__": page.stem}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(compile(block, page.name, "exec"), names)
    assert "jp" in names


def test_the_demo_prints_the_posterior(capsys):
    runpy.run_path(str(ROOT / "examples" / "eight_schools.py"), run_name="__main__")
    rows = {label: cells for label, *cells in map(str.split, capsys.readouterr().out.splitlines())}
    # By quadrature over mu and tau, with theta integrated out, the means are 4.40 and 3.60.
    assert abs(float(rows["mu"][0]) - 4.40) < 0.3 and abs(float(rows["tau"][0]) - 3.60) < 0.3
