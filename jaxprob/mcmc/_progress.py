"""A line on standard error that counts the transitions."""

import sys
from typing import Self

from jaxprob.mcmc._schedule import Kind, Stage


class Progress:
    def __init__(self, stages: list[Stage], wanted: bool | None) -> None:
        self.shown = sys.stderr is not None and sys.stderr.isatty() if wanted is None else wanted
        self.done, self.total = 0, sum(map(_transitions, stages))

    def __enter__(self) -> Self:
        self._write("Compiling")
        return self

    def __exit__(self, *_: object) -> None:
        self._write("", end="\r")

    def add(self, stage: Stage) -> None:
        self.done += _transitions(stage)
        phase = "Sampling" if stage.kind == Kind.SAMPLE else "Warming up"
        self._write(f"{phase}: {self.done:,} of {self.total:,}")

    def _write(self, text: str, end: str = "") -> None:
        if self.shown:
            print(f"\r{text:40}", end=end, file=sys.stderr, flush=True)


def _transitions(stage: Stage) -> int:
    return 0 if stage.kind in (Kind.START, Kind.CHECK) else stage.length
