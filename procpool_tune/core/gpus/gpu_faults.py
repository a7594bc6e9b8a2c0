"""Tells a bad GPU from a bad trial, by running the trial again on another GPU.

A failing GPU ends trials quickly, so it would take and ruin most of a sweep. Yet its errors look
just like those of a trial with a bug. A trial that fails with a device error is therefore retried
elsewhere, without using up a retry. If it ends well there, the error counts against the first GPU,
and if not, against the trial. A GPU with several errors in a row is quarantined until those retries
are over, and is given up if they confirm the errors. The last GPU that works is never quarantined.

Running out of memory is handled alike, since another program may hold most of one GPU. The trial is
retried on a GPU that has clearly more free memory, if there is one. No GPU is given up for that.
"""

from collections import Counter, defaultdict
from collections.abc import Collection

from ...model.causes import CAUSES, Cause
from ...model.checks import format_size
from ...model.errors import CALLER_ADVICE
from ...model.events import GpuRoom
from ...model.status import FAILURES, Status
from ...model.trial_state import TrialState
from ..outbox import Outbox
from ..outcomes import Outcome, blames_device
from ..pool import Device, Pool

_CLEARLY_MORE = 1.15
"""Another GPU is worth a try if it has this many times the free memory."""
_WORTH_TELLING = 0.25
"""The user is warned if others hold more than this share of a GPU on which a trial ran out."""
_MOST_SENT_AWAY = 2

_FEWEST_ERRORS, _MOST_ERRORS = 3, 20
_MOST_GPUS_TRIED = 3


class OomRetry:
    """Finds a GPU with more free memory for a trial that has run out of it."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._rooms: dict[Device, GpuRoom] = {}
        self._ran_out_on: dict[int, tuple[Device, int]] = {}
        """For each trial that is to move, the GPU where it last ran out, and the bytes that
        it had.
        """

    def measured(self, device: Device, event: GpuRoom) -> None:
        self._rooms[device] = event

    def ran_out(self, trial_id: int, device: Device, untried: Collection[Device]) -> bool:
        """Note that a trial ran out of memory, and return whether an untried GPU has more room."""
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
            self._ran_out_on[trial_id] = device, here.room
        return has_a_chance

    def forget(self, trial_id: int) -> None:
        self._ran_out_on.pop(trial_id, None)

    def devices_for(self, trial_id: int, devices: set[Device]) -> set[Device]:
        """Return those of the GPUs that have more room than the trial had, or all if none has."""
        _, room = self._ran_out_on.get(trial_id, (None, 0))
        return (self._roomier(room, devices) if room else None) or devices

    def avoided(self, usable: Collection[Device]) -> set[Device]:
        """Return the crowded GPUs, which would otherwise start every trial only to pass it on."""
        counts = Counter(device for device, _ in self._ran_out_on.values())
        return {
            device
            for device, count in counts.items()
            if count >= _MOST_SENT_AWAY and self._roomier(self._rooms[device].room, usable)
        }

    def _roomier(self, room: int, devices: Collection[Device]) -> set[Device]:
        rooms = self._rooms
        return {d for d in devices if d in rooms and rooms[d].room > _CLEARLY_MORE * room}


class GpuFaultDetector:
    """Counts device errors against GPUs, and decides which GPUs to avoid and to give up."""

    def __init__(self, outbox: Outbox, pool: Pool) -> None:
        self._outbox = outbox
        self._pool = pool
        self.retrying_elsewhere: dict[int, set[Device]] = {}
        """The trials that are to be tried on another GPU, each with the GPUs on which it has
        failed.
        """
        self._device_errors: defaultdict[Device, set[int]] = defaultdict(set)
        """For each GPU, the trials that had device errors there since one last ended well on it. A
        trial is taken out if it fails on another GPU too.
        """
        self._known_good: set[Device] = set()
        """The GPUs on which a trial has ended well since their last suspicious error."""
        self._own_fault: set[int] = set()
        """The trials that failed again after being moved, and so are not moved any more."""
        self._false_alarms = 0
        """How many errors turned out not to be a GPU's fault. Each raises the evidence needed."""
        self._errors_in_a_row: Counter[Device] = Counter()
        self.oom_retry = OomRetry(outbox)

    def suspects_gpu(self, trial: TrialState, device: Device, outcome: Outcome) -> bool:
        """Return whether the GPU may have caused a failure, and another GPU could settle that."""
        tried = self.retrying_elsewhere.get(trial.id, set()) | {device}
        has_had_a_fair_try = trial.id in self._own_fault or (
            trial.id in self.retrying_elsewhere
            and (device in self._known_good or device in self.retrying_elsewhere[trial.id])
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

    def attempt_ended(
        self, trial: TrialState, device: Device, outcome: Outcome, will_run_alone: bool
    ) -> bool:
        """Count an attempt's outcome, and return whether its trial is to run on another GPU.

        A trial that ran out of memory on a shared GPU is first given a GPU to itself.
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
        if self.suspects_gpu(trial, device, outcome):
            self.retrying_elsewhere.setdefault(trial.id, set()).add(device)
            self._suspect(device, trial.id)
            return True
        tried = self.retrying_elsewhere.pop(trial.id, set())
        if outcome.status not in FAILURES:
            self._false_alarms += len(self._device_errors.pop(device, ()))
            self._known_good.add(device)
            del self._errors_in_a_row[device]
            return False
        # A GPU that refuses a second process is in exclusive mode, and is not failing.
        is_taken = "busy or unavailable" in (outcome.error or "")
        if blames_device(outcome.error or "") and not (lacked_memory or is_taken):
            self._count_final_error(device)
        for other in tried:
            self._device_errors[other].discard(trial.id)
            if outcome.status is not Status.OUT_OF_MEMORY:
                self._own_fault.add(trial.id)
                self._false_alarms += 1
        return False

    def forget(self, trial_id: int) -> None:
        """Forget a trial that has finished, perhaps without the retry that it was due."""
        for device in self.retrying_elsewhere.pop(trial_id, ()):
            self._device_errors[device].discard(trial_id)
            self.oom_retry.forget(trial_id)

    def faulty(self) -> dict[Device, str]:
        """Return the GPUs to give up, each with the reason."""
        return {
            device: f"{len(confirmed)} trials in a row failed on it with device errors, and then "
            "ran well on another GPU"
            for device in self._quarantined()
            if len(confirmed := self._device_errors[device] - self.retrying_elsewhere.keys())
            >= self._errors_needed(device)
        }

    def avoided(self, not_held: Collection[Device], waiting: float) -> set[Device]:
        """Return the GPUs that are to take no new trial for now, while `waiting` have to start."""
        if not (self._device_errors or self.retrying_elsewhere):
            return set()
        quarantined, trials = self._quarantined(), self._outbox.state.trials
        avoided = quarantined | self.oom_retry.avoided(self._pool.on_gpus.keys() - quarantined)
        pending = [id for id in self.retrying_elsewhere if trials[id].status is Status.PENDING]
        if not pending:
            return avoided
        allowed = self.devices_for(pending[0])
        has_worker = any(s.has_worker and s.is_open for d in allowed for s in self._pool.on_gpus[d])
        # Another sweep may keep those GPUs for hours, so other trials go first.
        can_wait = allowed.issubset(not_held) and waiting > len(pending) and not avoided
        if has_worker or can_wait:
            return avoided
        # A worker is started, and a lease taken, only when no other slot can take a trial. Close
        # the other GPUs, so that one which this trial may use is opened.
        return self._pool.on_gpus.keys() - allowed

    def devices_for(self, trial_id: int) -> set[Device]:
        """Return the GPUs for a trial's retry, preferring untried ones that have had no errors."""
        usable = self._pool.on_gpus.keys() - self._quarantined()
        untried = self.oom_retry.devices_for(trial_id, usable - self.retrying_elsewhere[trial_id])
        return (
            {device for device in untried if not self._device_errors.get(device)}
            or untried
            or usable
        )

    def _suspect(self, device: Device, trial_id: int) -> None:
        self._device_errors[device].add(trial_id)
        self._known_good.discard(device)
        if device in self._quarantined():
            self._outbox.warn(
                f"GPU {','.join(device[1])} keeps giving device errors, so it takes no trials "
                "until those that failed have been tried on another"
            )

    def _count_final_error(self, device: Device) -> None:
        """Count a device error that no other GPU will check, and warn if there are several."""
        self._errors_in_a_row[device] += 1
        if self._errors_in_a_row[device] == _FEWEST_ERRORS:
            self._outbox.warn(
                f"{_FEWEST_ERRORS} trials in a row failed with device errors on GPU "
                f"{','.join(device[1])}, and no other GPU ran them; it may be failing"
            )

    def _errors_needed(self, device: Device) -> int:
        # Code that fails now and then on any GPU will also do so several times in a row.
        by_chance = min(_FEWEST_ERRORS + self._false_alarms, _MOST_ERRORS)
        # One passing fault can end all the trials that share the GPU.
        return max(by_chance, len(self._pool.on_gpus[device]) + 1)

    def _quarantined(self) -> set[Device]:
        """Return the GPUs that have had too many errors, unless that is all of them."""
        gpus = self._pool.on_gpus
        quarantined = {
            d
            for d, ids in self._device_errors.items()
            if d in gpus and len(ids) >= self._errors_needed(d)
        }
        return quarantined if len(quarantined) < len(gpus) else set()
