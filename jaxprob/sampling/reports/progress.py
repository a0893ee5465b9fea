"""The progress bar of a run, which says what the run is doing."""

from jaxprob.core.progress import Bar
from jaxprob.sampling.plan import Plan, Remedy
from jaxprob.sampling.state import RunState

_SAMPLING = {
    None: "Sampling",
    Remedy.FLOAT64: "Sampling in float64",
    Remedy.RETUNE: "Sampling again",
    Remedy.SHRINK: "Sampling with smaller steps",
    Remedy.SPLIT: "Sampling with adaptive steps",
    Remedy.THIN: "Sampling on, and keeping 1 in {thin}",
}
_WARMING = {Remedy.FLOAT64: "Warming up in float64", Remedy.RETUNE: "Tuning again"}


class Progress(Bar):
    def __init__(self, plan: Plan, wanted: bool | None) -> None:
        super().__init__(wanted)
        self.begin(plan)

    def begin(self, plan: Plan) -> None:
        """For each pass of the run."""
        self._plan, self._lengths = plan, [0 if w.probes else w.length for w in plan.windows]
        self._total = sum(self._lengths) + plan.num_draws * plan.thin
        self._done = self._pieces = self._divergences = self._draws = 0

    def announce(self, label: str) -> None:
        self.show(label, self._done, self._total)

    def report(self, state: RunState) -> None:
        if not self.is_shown:
            return
        for piece in state.kept[self._pieces :]:
            self._divergences += int(piece.info.diverging.sum())
            self._draws += piece.step_size.shape[1]
        self._pieces, plan = len(state.kept), self._plan
        self._done = sum(self._lengths[: state.windows_done]) + int(state.transitions)
        latest = plan.effort.remedies[-1] if plan.effort.remedies else None
        if state.transitions:
            note = f"{self._draws:,} of {plan.num_draws:,} draws, {self._divergences} divergences"
            self.show(_SAMPLING[latest].format(thin=plan.thin), self._done, self._total, note)
        else:
            self.announce(_WARMING.get(latest, "Warming up"))  # type: ignore[arg-type]
