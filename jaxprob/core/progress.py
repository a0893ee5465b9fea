"""A progress bar on standard error, or as a widget in a notebook."""

import functools
import importlib.util
import shutil
import sys
from typing import Any, Self


class Bar:
    """It says "Compiling" until the first `show`. If `wanted` is None, it is silent in a pipe."""

    def __init__(self, wanted: bool | None) -> None:
        is_watched = _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
        self.is_shown = is_watched if wanted is None else wanted
        self._bar: Any = None

    def __enter__(self) -> Self:
        if self.is_shown:
            bar = _tqdm()(desc="Compiling", total=1, leave=False, bar_format="{desc}")
            self._bar = None if bar.disable else bar  # as TQDM_DISABLE asks
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def show(self, label: str, done: int, total: int, note: str = "") -> None:
        if (bar := self._bar) is None:
            return
        is_new = bar.desc != label
        if (
            bar.desc == "Compiling" or done < bar.n or total != bar.total
        ):  # the time so far says nothing of that left
            bar.reset(total)
            bar.n = bar.last_print_n = bar.initial = done
        bar.desc, bar.postfix = label, note
        bar.bar_format = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
        bar.update(done - bar.n)
        if is_new:
            bar.refresh()


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def _tqdm() -> Any:
    if _in_notebook() and importlib.util.find_spec("ipywidgets"):
        return importlib.import_module("tqdm.notebook").tqdm
    # tqdm would draw nothing in a terminal that gives its size as 0, as a container's may.
    columns, rows = shutil.get_terminal_size((100, 24))
    return functools.partial(importlib.import_module("tqdm").tqdm, ncols=columns - 1, nrows=rows)
