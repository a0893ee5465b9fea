"""A line on standard error that counts the transitions."""

import sys
from typing import Self

from jaxprob.mcmc._driver import Status
from jaxprob.mcmc._schedule import Kind
from jaxprob.mcmc._stage import Job


class Progress:
    def __init__(self, job: Job, num_draws: int, wanted: bool | None) -> None:
        self.shown = sys.stderr is not None and sys.stderr.isatty() if wanted is None else wanted
        self.lengths = [0 if s.kind in (Kind.START, Kind.CHECK) else s.length for s in job.stages]
        self.total = sum(self.lengths) + num_draws * job.thin

    def __enter__(self) -> Self:
        self._write("Compiling")
        return self

    def __exit__(self, *_: object) -> None:
        self._write("", end="\r")

    def show(self, status: Status) -> None:
        done = sum(self.lengths[: status.stages]) + status.transitions
        self._write(
            f"{'Sampling' if status.transitions else 'Warming up'}: {done:,} of {self.total:,}"
        )

    def _write(self, text: str, end: str = "") -> None:
        if self.shown:
            print(f"\r{text:40}", end=end, file=sys.stderr, flush=True)
