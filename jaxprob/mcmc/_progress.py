"""What the progress bar says of a run."""

from jaxprob.core.progress import Bar
from jaxprob.mcmc._driver import Status
from jaxprob.mcmc._schedule import Kind
from jaxprob.mcmc._stage import Job


class Progress(Bar):
    def __init__(self, job: Job, num_draws: int, wanted: bool | None) -> None:
        super().__init__(wanted)
        self._lengths = [0 if s.kind in (Kind.START, Kind.CHECK) else s.length for s in job.stages]
        self._total, self._num_draws = sum(self._lengths) + num_draws * job.thin, num_draws
        self._pieces = self._divergences = self._draws = 0

    def report(self, status: Status) -> None:
        if not self.is_shown:
            return
        for piece in status.kept[self._pieces :]:
            self._divergences += int(piece.info.diverging.sum())
            self._draws += piece.step_size.shape[1]
        self._pieces = len(status.kept)
        done = sum(self._lengths[: status.stages]) + int(status.transitions)
        if status.transitions:
            note = f"{self._draws:,} of {self._num_draws:,} draws, {self._divergences} divergences"
            self.show("Sampling", done, self._total, note)
        else:
            self.show("Warming up", done, self._total)
