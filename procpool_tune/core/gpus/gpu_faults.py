"""Tells a failing GPU from a failing trial, by running the trial on another.

Sends a trial that has run out of memory to a GPU with more room, if there is one.
"""

from collections import Counter, defaultdict
from collections.abc import Collection

from ...model.causes import CAUSES, Cause
from ...model.errors import CALLER_ADVICE
from ...model.events import GpuRoom
from ...model.options import format_size
from ...model.status import FAILURES, Status
from ...model.trial_state import TrialState
from ..outbox import Outbox
from ..outcomes import Outcome, blames_device
from ..pool import Device, Pool

_CLEARLY_MORE = 1.15
_WORTH_TELLING = 0.25
_MOST_TURNED_AWAY = 2

_FEWEST_STRIKES, _MOST_STRIKES = 3, 20
_MOST_GPUS_TRIED = 3


class OomRetry:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._rooms: dict[Device, GpuRoom] = {}
        self._turned_away: dict[int, tuple[Device, int]] = {}
        """By trial: where it last ran out, and the room that there was."""

    def measured(self, device: Device, event: GpuRoom) -> None:
        self._rooms[device] = event

    def ran_out(self, trial_id: int, device: Device, untried: Collection[Device]) -> bool:
        """Returns whether one of those others has more room."""
        if (here := self._rooms.get(device)) is None:
            return False
        if (taken := here.total - here.room) > _WORTH_TELLING * here.total:
            who, advice = "other programs hold", ""
            if here.held_by_caller > taken / 2:
                who, taken, advice = "this script holds", here.held_by_caller, f". {CALLER_ADVICE}"
            self._outbox.warn(
                f"trial {trial_id} ran out of memory on GPU {','.join(device[1])}, where {who} "
                f"{format_size(taken)} of {format_size(here.total)}{advice}",
                topic=f"crowded {device}",
            )
        if has_a_chance := bool(self._roomier(here.room, untried)):
            self._turned_away[trial_id] = device, here.room
        return has_a_chance

    def forget(self, trial_id: int) -> None:
        self._turned_away.pop(trial_id, None)

    def fit_for(self, trial_id: int, devices: set[Device]) -> set[Device]:
        _, room = self._turned_away.get(trial_id, (None, 0))
        return (self._roomier(room, devices) if room else None) or devices

    def avoided(self, usable: Collection[Device]) -> set[Device]:
        """A crowded GPU would otherwise start every trial that is left, only to pass it on."""
        counts = Counter(device for device, _ in self._turned_away.values())
        return {
            device
            for device, count in counts.items()
            if count >= _MOST_TURNED_AWAY and self._roomier(self._rooms[device].room, usable)
        }

    def _roomier(self, room: int, devices: Collection[Device]) -> set[Device]:
        rooms = self._rooms
        return {d for d in devices if d in rooms and rooms[d].room > _CLEARLY_MORE * room}


class GpuFaultDetector:
    """A device error is a strike against a GPU, until a trial ends well there.

    The strike is upheld if its trial ends well on another GPU, and withdrawn if it does not.
    """

    def __init__(self, outbox: Outbox, pool: Pool) -> None:
        self._outbox = outbox
        self._pool = pool
        self.retrying_elsewhere: dict[int, set[Device]] = {}
        """The trials that are to be tried elsewhere, each with where it has failed."""
        self._strikes: defaultdict[Device, set[int]] = defaultdict(set)
        self._sound: set[Device] = set()
        self._own_fault: set[int] = set()
        self._false_alarms = 0
        self._errors_in_a_row: Counter[Device] = Counter()
        self.oom_retry = OomRetry(outbox)

    def should_retry_elsewhere(self, trial: TrialState, device: Device, outcome: Outcome) -> bool:
        tried = self.retrying_elsewhere.get(trial.id, set()) | {device}
        has_had_a_fair_try = trial.id in self._own_fault or (
            trial.id in self.retrying_elsewhere
            and (device in self._sound or device in self.retrying_elsewhere[trial.id])
        )
        return (
            device in self._pool.on_gpus
            and outcome.cause is not None
            and CAUSES[outcome.cause].gpu_suspected
            and blames_device(outcome.error or "")
            and not has_had_a_fair_try
            and len(tried) < _MOST_GPUS_TRIED
            and not tried.issuperset(self._pool.on_gpus)
        )

    def excuses(
        self, trial: TrialState, device: Device, outcome: Outcome, will_run_alone: bool
    ) -> bool:
        """Takes each attempt's outcome. Returns whether the trial is to run again, elsewhere.

        A trial that ran out of memory on a shared GPU first gets that GPU to itself.
        """
        if device not in self._pool.on_gpus:
            return False
        self.oom_retry.forget(trial.id)
        untried = (
            self._pool.on_gpus.keys() - self.retrying_elsewhere.get(trial.id, set()) - {device}
        )
        lacked_memory = outcome.cause is Cause.GPU_MEMORY
        if (
            lacked_memory
            and not will_run_alone
            and self.oom_retry.ran_out(trial.id, device, untried)
        ):
            self.retrying_elsewhere.setdefault(trial.id, set()).add(device)
            return True
        if self.should_retry_elsewhere(trial, device, outcome):
            self.retrying_elsewhere.setdefault(trial.id, set()).add(device)
            self._strike(device, trial.id)
            return True
        tried = self.retrying_elsewhere.pop(trial.id, set())
        if outcome.status not in FAILURES:
            self._false_alarms += len(self._strikes.pop(device, ()))
            self._sound.add(device)
            del self._errors_in_a_row[device]
            return False
        # A GPU that refuses a second process is in exclusive mode, and is not failing.
        is_taken = "busy or unavailable" in (outcome.error or "")
        if blames_device(outcome.error or "") and not (lacked_memory or is_taken):
            self._lose_to_device_error(device)
        for other in tried:
            self._strikes[other].discard(trial.id)
            if outcome.status is not Status.OUT_OF_MEMORY:
                self._own_fault.add(trial.id)
                self._false_alarms += 1
        return False

    def forget(self, trial_id: int) -> None:
        """For a trial that has finished, perhaps with no further attempt."""
        for device in self.retrying_elsewhere.pop(trial_id, ()):
            self._strikes[device].discard(trial_id)
            self.oom_retry.forget(trial_id)

    def guilty(self) -> dict[Device, str]:
        """The GPUs to give up, each with why."""
        return {
            device: f"{len(upheld)} trials in a row failed on it with device errors, and then ran "
            "well on another GPU"
            for device in self._benched()
            if len(upheld := self._strikes[device] - self.retrying_elsewhere.keys())
            >= self._enough(device)
        }

    def avoided(self, not_held: Collection[Device], waiting: float) -> set[Device]:
        """The GPUs that are to take no new trial for now, while that many trials are to start."""
        if not (self._strikes or self.retrying_elsewhere):
            return set()
        benched, trials = self._benched(), self._outbox.state.trials
        avoided = benched | self.oom_retry.avoided(self._pool.on_gpus.keys() - benched)
        pending = [id for id in self.retrying_elsewhere if trials[id].status is Status.PENDING]
        if not pending:
            return avoided
        fit = self.fit_for(pending[0])
        has_worker = any(s.has_worker and s.is_open for d in fit for s in self._pool.on_gpus[d])
        # Another sweep may keep those for hours, so other trials go first.
        can_wait = fit.issubset(not_held) and waiting > len(pending) and not avoided
        if has_worker or can_wait:
            return avoided
        # A worker is started only for want of one, and a lease is taken likewise.
        return self._pool.on_gpus.keys() - fit

    def fit_for(self, victim: int) -> set[Device]:
        usable = self._pool.on_gpus.keys() - self._benched()
        untried = self.oom_retry.fit_for(victim, usable - self.retrying_elsewhere[victim])
        return {device for device in untried if not self._strikes.get(device)} or untried or usable

    def _strike(self, device: Device, trial_id: int) -> None:
        self._strikes[device].add(trial_id)
        self._sound.discard(device)
        if device in self._benched():
            self._outbox.warn(
                f"GPU {','.join(device[1])} keeps giving device errors, so it takes no trials "
                "until those that failed have been tried on another"
            )

    def _lose_to_device_error(self, device: Device) -> None:
        self._errors_in_a_row[device] += 1
        if self._errors_in_a_row[device] == _FEWEST_STRIKES:
            self._outbox.warn(
                f"{_FEWEST_STRIKES} trials in a row failed with device errors on GPU "
                f"{','.join(device[1])}, and no other GPU ran them; it may be failing"
            )

    def _enough(self, device: Device) -> int:
        # Code that fails now and then on any GPU will also do so several times in a row.
        by_chance = min(_FEWEST_STRIKES + self._false_alarms, _MOST_STRIKES)
        # One passing fault can end all the trials that share it.
        return max(by_chance, len(self._pool.on_gpus[device]) + 1)

    def _benched(self) -> set[Device]:
        gpus = self._pool.on_gpus
        benched = {
            d for d, ids in self._strikes.items() if d in gpus and len(ids) >= self._enough(d)
        }
        return benched if len(benched) < len(gpus) else set()
