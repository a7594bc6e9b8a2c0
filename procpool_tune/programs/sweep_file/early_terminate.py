"""W&B's `early_terminate`, as a scheduler.

W&B calls it Hyperband, but it is one bracket of asynchronous successive halving. At each of a few
steps, which W&B calls bands, a trial stops unless it is among the best `1 / eta` of those that got
there.
"""

import math

from ...model import checks
from ...model.trial import Trial, internal_state, progress_of
from ...schedulers.base import Decision, Scheduler, SweepView
from ...schedulers.rungs import Standings
from .yaml_reader import Entry

_MOST_BANDS = 100


class WandbHyperband(Scheduler):
    """ASHA with given rungs. They count evaluations, unless `step_by` names a counter."""

    _is_strict = True
    """Whether a trial is judged by its value at the band, and not by its best value so far."""

    def __init__(self, bands: set[int], eta: float, is_strict: bool = True) -> None:
        self._is_strict = is_strict
        self._bands = bands
        self._eta = eta
        self.grace_period = min(bands)

    def setup(self, sweep: SweepView) -> None:
        self._standings = Standings(sweep)
        self._best: dict[int, float] = {}

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        value, previous, evaluations, *_ = progress_of(trial)
        if internal_state(trial)[1].counter is None and value > previous:
            value, previous = evaluations, evaluations - 1
        if not self._is_strict and loss is not None:
            self._best[trial.id] = min(loss, self._best.get(trial.id, loss))
        band = max((band for band in self._bands if previous < band <= value), default=None)
        if band is None or not (losses := self._standings.losses(trial, loss)):
            return Decision.CONTINUE
        peers = self._standings.at(band, trial)
        is_lenient = not self._is_strict and len(losses) == 1 and losses[0] < math.inf
        lags = peers.lags(
            trial.id, (self._best[trial.id],) if is_lenient else losses, 1 / self._eta
        )
        peers.enter(trial.id, losses)
        return Decision.STOP if lags else Decision.CONTINUE


def scheduler_of(entry: Entry) -> WandbHyperband:
    entry.section(("type", "min_iter", "max_iter", "s", "eta", "strict"))
    if "type" in entry:
        entry["type"].one_of(("hyperband",))
    with entry.locating_errors():
        is_strict = checks.boolean("strict", entry.get("strict", True))
        if not 1 < (eta := checks.number("eta", entry.get("eta", 3))) <= 1_000:
            raise ValueError(f"eta must be above 1 and at most 1000, not {eta:g}")
        given = {
            k: checks.whole(k, entry.get(k), 1) for k in ("min_iter", "max_iter", "s") if k in entry
        }
    if given.keys() >= {"max_iter", "s"}:
        bands = [given["max_iter"] / eta ** (n + 1) for n in range(min(given["s"], _MOST_BANDS))]
        if "min_iter" in given:
            entry["min_iter"].warn("it has no effect together with `max_iter` and `s`, as in W&B")
    elif "min_iter" in given:
        bands = [given["min_iter"] * eta**power for power in range(_MOST_BANDS)]
        bands = [band for band in bands if band <= given.get("max_iter", band)]
        if "s" in given:
            entry["s"].warn("it has no effect without `max_iter`, as in W&B")
    else:
        raise entry.error("give either `min_iter`, or `max_iter` and `s`")
    if not (whole := {int(band + 1e-9) for band in bands} - {0}):
        raise entry.error("it leaves no step to compare trials at; raise `max_iter`")
    return WandbHyperband(whole, eta, is_strict)
