"""The demo and every Python example in the manual run.

An example that is meant to warn says so, in a comment that starts with "# warns".
"""

import pathlib
import re
import runpy
import warnings

import pytest

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.manual
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order_and_warn_only_where_they_say_so(page):
    names = {"__name__": page.stem}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            exec(compile(block, page.name, "exec"), names)
        # Those of other libraries' insides are not the page's to mend.
        own = [str(w.message) for w in caught if "site-packages" not in w.filename]
        assert bool(own) == ("# warns" in block), (own, block)


def test_the_demo_prints_the_posterior(capsys):
    runpy.run_path(str(ROOT / "examples" / "eight_schools.py"), run_name="__main__")
    rows = {label: cells for label, *cells in map(str.split, capsys.readouterr().out.splitlines())}
    # By quadrature over mu and tau, with theta integrated out, the means are 4.40 and 3.60.
    assert abs(float(rows["mu"][0]) - 4.40) < 0.3 and abs(float(rows["tau"][0]) - 3.60) < 0.3
