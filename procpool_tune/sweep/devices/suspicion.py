"""Tells a failing GPU from a failing trial, by running the trial on another."""

from collections import defaultdict

from ...model.status import FAILURES, Status
from ...model.trial_state import TrialState
from ..outbox import Outbox
from ..outcomes import Outcome, blames_device
from ..pool import Device, Pool

_FEWEST_STRIKES, _MOST_STRIKES = 3, 20
_MOST_GPUS_TRIED = 3


class Suspicion:
    """A device error is a strike against a GPU, until a trial ends well there.

    The strike is upheld if its trial ends well on another GPU, and withdrawn if it does not.
    """

    def __init__(self, outbox: Outbox, pool: Pool) -> None:
        self._outbox = outbox
        self._pool = pool
        self.victims: dict[int, set[Device]] = {}
        """The trials that are to be tried elsewhere, each with where it has failed."""
        self._strikes: defaultdict[Device, set[int]] = defaultdict(set)
        self._sound: set[Device] = set()
        self._own_fault: set[int] = set()
        self._false_alarms = 0

    def would_excuse(self, trial: TrialState, device: Device, outcome: Outcome) -> bool:
        tried = self.victims.get(trial.id, set()) | {device}
        has_had_a_fair_try = trial.id in self._own_fault or (
            trial.id in self.victims and (device in self._sound or device in self.victims[trial.id])
        )
        return (
            device in self._pool.on_gpus
            and outcome.status in (Status.FAILED, Status.CRASHED)
            and blames_device(outcome.error or "")
            and not has_had_a_fair_try
            and len(tried) < _MOST_GPUS_TRIED
            and not tried.issuperset(self._pool.on_gpus)
        )

    def excuses(self, trial: TrialState, device: Device, outcome: Outcome) -> bool:
        """Takes each attempt's outcome. Returns whether the trial is to run again, elsewhere."""
        if device not in self._pool.on_gpus:
            return False
        if self.would_excuse(trial, device, outcome):
            self.victims.setdefault(trial.id, set()).add(device)
            self._strikes[device].add(trial.id)
            self._sound.discard(device)
            return True
        tried = self.victims.pop(trial.id, set())
        if outcome.status not in FAILURES:
            self._false_alarms += len(self._strikes.pop(device, ()))
            self._sound.add(device)
            return False
        for other in tried:
            self._own_fault.add(trial.id)
            self._strikes[other].discard(trial.id)
            self._false_alarms += 1
        return False

    def guilty(self) -> dict[Device, str]:
        """The GPUs to give up, each with why."""
        return {
            device: f"{len(upheld)} trials in a row failed on it with device errors, and then ran "
            "well on another GPU"
            for device in self._benched()
            if len(upheld := self._strikes[device] - self.victims.keys()) >= self._enough
        }

    def avoided(self) -> set[Device]:
        """The GPUs that are to take no new trial for now."""
        if not (self._strikes or self.victims):
            return set()
        avoided = self._benched()
        for device in sorted(avoided):
            self._outbox.warn(
                f"GPU {','.join(device[1])} keeps giving device errors, so it takes no trials "
                "until those that failed have been tried on another"
            )
        trials = self._outbox.state.trials
        first = next((id for id in self.victims if trials[id].status is Status.PENDING), None)
        if first is not None:
            # A worker is started only for want of one, and a lease is taken likewise.
            fit = self.fit_for(first)
            if not any(s.has_worker and s.is_open for d in fit for s in self._pool.on_gpus[d]):
                avoided = self._pool.on_gpus.keys() - fit
        return avoided

    def fit_for(self, victim: int) -> set[Device]:
        usable = self._pool.on_gpus.keys() - self._benched()
        untried = usable - self.victims[victim]
        return {device for device in untried if not self._strikes.get(device)} or untried or usable

    @property
    def _enough(self) -> int:
        # Code that fails now and then on any GPU will also do so several times in a row.
        return min(_FEWEST_STRIKES + self._false_alarms, _MOST_STRIKES)

    def _benched(self) -> set[Device]:
        gpus = self._pool.on_gpus
        benched = {d for d, ids in self._strikes.items() if len(ids) >= self._enough and d in gpus}
        return benched if len(benched) < len(gpus) else set()
