"""`gpus_per_trial="auto"`: how many trials one GPU runs at once, which is called its level.

Whether a GPU does more steps a second with more trials on it.

How many trials fit in a GPU's memory, going by what trials have taken.
"""

import functools
import itertools
import math
import random
import statistics
from collections import Counter, deque
from dataclasses import dataclass
from typing import NamedTuple

from ...model import events
from ...model.causes import Cause
from ...model.options import format_size
from ...model.status import SUCCEEDED
from ..attempts import Attempt
from ..outbox import Outbox
from ..pool import Device, Pool
from .slot_limits import SlotLimits

_PEAKS_REMEMBERED = 200
_HEADROOM = 0.04
_DRAWS = 500
_WORST_ODDS = 0.35
_COST_OF_RUNNING_OUT = 0.5
"""In trials' lengths, for each slot: the GPU is drained, and then runs one trial alone."""
_RESOLUTION = 500

_REMEMBERED = 60
_STEPS_TO_COMPARE, _SECONDS_TO_COMPARE = 2, 1.0
_FEWEST_UNPAIRED = 2

_DECIDE_EVERY_SECONDS = 0.25
_GAIN_FOR_A_DOUBLING = 0.1
_IN_PROPORTION = 0.8
_CONTEXT_BYTES = 500 * 2**20
"""About what CUDA itself takes in a process, which torch's own figure leaves out."""
_LONGEST_PATIENCE = 64
_REASON = "its GPU is to run fewer trials"


class GpuCapacity(NamedTuple):
    """Apart, so that a small change in the figures costs no worker."""

    worth_having: int
    most: int
    safe: int
    """The most that are not expected ever to run out."""


class PeakMemoryModel:
    def __init__(self) -> None:
        self._peaks: dict[int, int] = {}

    def note(self, trial_id: int, size: int) -> None:
        self._peaks[trial_id] = max(self._peaks.get(trial_id, 0), size)
        if len(self._peaks) > _PEAKS_REMEMBERED:
            del self._peaks[next(iter(self._peaks))]

    def fit(self, room: int, slots: int) -> GpuCapacity:
        if not self._peaks or room <= 0:
            return GpuCapacity(1, 1, 1)
        shares = sorted(-(-size * _RESOLUTION // room) for size in self._peaks.values())
        return _fit(tuple(shares), slots)


@functools.lru_cache(maxsize=32)
def _fit(shares: tuple[int, ...], slots: int) -> GpuCapacity:
    """By the odds, since a rare large trial should not keep small ones from sharing."""
    dice, limit = random.Random(0), (1 - _HEADROOM) * _RESOLUTION
    fitted = Counter(
        sum(total <= limit for total in itertools.accumulate(dice.choices(shares, k=slots)))
        for _ in range(_DRAWS)
    )
    rates, overflows = {1: 1.0}, fitted[0]
    for count in range(2, slots + 1):
        overflows += fitted[count - 1]
        if (odds := overflows / _DRAWS) <= _WORST_ODDS:
            rates[count] = count / (1 + _COST_OF_RUNNING_OUT * count * odds)
    best = max(rates.values())
    return GpuCapacity(
        worth_having=min(count for count, rate in rates.items() if rate >= 0.95 * best),
        most=max(count for count, rate in rates.items() if rate >= 0.9 * best),
        safe=min(fitted),
    )


class StepTimes:
    """What one attempt's steps have cost, at each level: that is, with that many trials allowed.

    A step's cost is its share of the GPU's time: its seconds, divided among the trials running.
    """

    def __init__(self) -> None:
        self.steps: dict[int, int] = {}
        self._costs: dict[int, float] = {}
        self.is_over = False

    def add(self, level: int, steps: int, cost: float) -> None:
        self.steps[level] = self.steps.get(level, 0) + steps
        self._costs[level] = self._costs.get(level, 0.0) + cost

    def forget(self, level: int) -> None:
        del self.steps[level], self._costs[level]

    def log_cost(self, level: int) -> float:
        return math.log(max(self._costs[level] / self.steps[level], 1e-9))

    def tells_of(self, level: int) -> bool:
        if self.is_over or level not in self.steps:
            return level in self.steps
        seconds = self._costs[level] * level
        return self.steps[level] >= _STEPS_TO_COMPARE and seconds >= _SECONDS_TO_COMPARE


class ThroughputModel:
    def __init__(self) -> None:
        self._paces: dict[int, deque[StepTimes]] = {}

    def add(self, pace: StepTimes, level: int, steps: int, cost: float) -> None:
        if level not in pace.steps:
            self._paces.setdefault(level, deque(maxlen=_REMEMBERED)).append(pace)
        pace.add(level, steps, cost)

    def forget(self, level: int) -> None:
        for pace in self._paces.pop(level, ()):
            pace.forget(level)

    def knows(self, level: int) -> bool:
        return bool(self._at(level))

    def gain(self, lower: int, higher: int) -> float | None:
        """The ratio of steps a second, or None if it is too soon to say."""
        before, after = self._at(lower), self._at(higher)
        # Configs differ in speed, so a trial is best compared with itself.
        both = [pace for pace in after if pace.tells_of(lower)]
        coming = sum(not (pace.is_over or pace.tells_of(higher)) for pace in before)
        if len(both) > coming:
            ratios = (math.exp(pace.log_cost(lower) - pace.log_cost(higher)) for pace in both)
            return statistics.fmean(ratios)
        if coming or not before or len(after) < _FEWEST_UNPAIRED:
            return None
        old, new = [p.log_cost(lower) for p in before], [p.log_cost(higher) for p in after]
        # One trial too many costs little and one too few a lot, so doubt counts for more.
        doubt = 2 * statistics.stdev(new) * math.sqrt(1 / len(old) + 1 / len(new))
        return math.exp(statistics.fmean(old) - statistics.fmean(new) + doubt)

    def _at(self, level: int) -> list[StepTimes]:
        return [pace for pace in self._paces.get(level, ()) if pace.tells_of(level)]


@dataclass
class _StepInterval:
    """The time since an attempt's last step."""

    level: int | None
    """None if the time says nothing of the GPU's speed."""
    seconds: float = 0.0
    cost: float = 0.0
    in_stride: float = 0.0
    """The seconds of all the GPU's trials, less those of any that were still setting up."""


class _AttemptStats:
    """What has been seen of a running attempt."""

    def __init__(self, attempt: Attempt, level: int) -> None:
        self.attempt = attempt
        self.pace = StepTimes()
        self.first_step = self.step = attempt.trial.step
        self.first_span = self.span = _StepInterval(level)
        self.peak: int | None = None

    @property
    def has_stepped(self) -> bool:
        return self.step > self.first_step


class _Backoff:
    """Set by a setback, and lifted after some trials: more of them each time."""

    def __init__(self) -> None:
        self.level = math.inf
        self._patience = 1
        self._trials_left = 0

    def lower_to(self, level: int, was_foreseen: bool = False) -> None:
        if was_foreseen:
            self._patience = 1
        elif self.level == math.inf:
            self._patience = min(2 * self._patience, _LONGEST_PATIENCE)
        self.level, self._trials_left = min(self.level, level), self._patience * level

    def trial_ended(self) -> None:
        self._trials_left -= 1
        if self._trials_left <= 0:
            self.level = math.inf


class AutoShare:
    def __init__(
        self,
        device: Device,
        outbox: Outbox,
        pool: Pool,
        capacity: SlotLimits,
        sizes: PeakMemoryModel,
    ) -> None:
        self._device = device
        self._outbox = outbox
        self._pool = pool
        self._capacity = capacity
        self._footprints = sizes
        self._speeds = ThroughputModel()
        self._stints: dict[int, _AttemptStats] = {}
        self._level = self._proven = 1
        self._growth = 2.0
        self._raised_from: int | None = None
        """While it is not yet known whether the last raise has helped."""
        self._by_memory, self._by_speed = _Backoff(), _Backoff()
        self._memory = events.GpuMemory(device[1], 0, {})
        self._timed_to = self._decide_at = outbox.now
        capacity.bound(device, _REASON, 1)

    def observe_events(self, new_events: list[events.Event]) -> None:
        seconds, self._timed_to = self._outbox.now - self._timed_to, self._outbox.now
        was_held_up = any(type(event) is events.SupervisorStalled for event in new_events)
        stepping = sum(stint.has_stepped for stint in self._stints.values())
        for stint in self._stints.values():
            stint.span.seconds += seconds
            stint.span.in_stride += seconds * (stepping if stint.has_stepped else len(self._stints))
            stint.span.cost += seconds / len(self._stints)
            if was_held_up or stint.attempt.clock_stopped_at is not None:
                stint.span.level = None
        for event in new_events:
            if type(event) is events.Reported:
                self._reported(event)
            elif type(event) is events.Finished:
                self._finished(event)

    def follow(self, running: dict[int, Attempt]) -> None:
        """Call it after trials are placed."""
        for slot, stint in list(self._stints.items()):
            if running.get(slot) is not stint.attempt:
                self._stints.pop(slot).pace.is_over = True
        for slot, attempt in running.items():
            if attempt.slot.device == self._device and slot not in self._stints:
                self._stints[slot] = _AttemptStats(attempt, self._level)

    def measured(self, event: events.GpuMemory) -> None:
        self._memory = event
        for slot, stint in self._stints.items():
            if slot in event.held:
                stint.peak = max(stint.peak or 0, event.held[slot])
                if stint.has_stepped:
                    self._footprints.note(stint.attempt.trial.id, stint.peak)

    def _reported(self, event: events.Reported) -> None:
        stint = self._stints.get(event.slot)
        # Reports that arrive together are timed together, with the next.
        if stint and event.step > stint.step and stint.span.seconds:
            # The first also has the trial's setting up, so it is timed only if it is the last.
            if stint.has_stepped:
                self._time_steps(stint.pace, stint.span, event.step - stint.step)
            stint.step, stint.span = event.step, _StepInterval(self._level)

    def _finished(self, event: events.Finished) -> None:
        if (stint := self._stints.get(event.slot)) is None:
            return
        if event.cause == Cause.GPU_MEMORY and len(self._stints) > 1:
            self._by_memory.lower_to(len(self._stints) - 1, len(self._stints) > self._fit().safe)
            # It needed more than the others had left, which its rerun will take long to show.
            others = sum(size for slot, size in self._memory.held.items() if slot != event.slot)
            self._footprints.note(stint.attempt.trial.id, self._memory.room - others)
            if self._level >= len(self._stints):
                self._change(len(self._stints) - 1, "a trial ran out of memory")
        elif event.status in SUCCEEDED:
            seen = self._memory.held.get(event.slot) if stint.peak is None else stint.peak
            told = event.peak_gpu_memory
            if told and not (seen and seen >= told):
                seen = told + _CONTEXT_BYTES
            if seen is not None:
                self._footprints.note(stint.attempt.trial.id, seen)
            if stint.step - stint.first_step <= 1:
                self._time_steps(stint.pace, stint.first_span, 1)
            stint.pace.is_over = True
            self._by_memory.trial_ended()
            self._by_speed.trial_ended()

    def decide(self, trials_are_waiting: bool) -> None:
        if self._outbox.now < self._decide_at:
            return
        self._decide_at = self._outbox.now + _DECIDE_EVERY_SECONDS
        level, room = self._level, self._memory.room
        fit = self._fit()
        if level > fit.most:
            return self._change(fit.most, f"{format_size(room)} of memory holds no more")
        if self._raised_from is not None and not self._judge_raise(self._raised_from):
            return
        higher = self._proven if level < self._proven else math.ceil(level * self._growth)
        higher = int(min(higher, fit.worth_having, self._by_memory.level, self._by_speed.level))
        if higher > level and trials_are_waiting and len(self._stints) == level:
            is_new = higher > self._proven
            if not is_new or self._speeds.knows(level):
                self._change(higher, f"{format_size(room)} of memory holds that many")
                if is_new:
                    self._raised_from = level
                    self._speeds.forget(higher)

    def _fit(self) -> GpuCapacity:
        slots = len(self._pool.on_gpus.get(self._device, ()))
        return self._footprints.fit(self._memory.room, max(slots, 1))

    def _judge_raise(self, lower: int) -> bool:
        """Returns whether it has been shown to help."""
        if (gain := self._speeds.gain(lower, self._level)) is None:
            return False
        if gain < 1 + _GAIN_FOR_A_DOUBLING * math.log2(self._level / lower):
            self._by_speed.lower_to(lower)
            self._change(lower, f"{self._level} at once did {gain:.2f} times the steps a second")
            return False
        # Less than a gain in proportion means that the GPU is nearly full.
        self._growth = 2.0 if gain > _IN_PROPORTION * self._level / lower else 1.25
        self._proven, self._raised_from = self._level, None
        return True

    def _time_steps(self, pace: StepTimes, span: _StepInterval, steps: int) -> None:
        level = self._level
        if span.level != level or not span.cost:
            return
        # It says nothing of this level if the GPU was still filling, or draining.
        company = span.in_stride / span.seconds
        if level - (level - (self._raised_from or level // 2)) / 3 <= company < level + 0.25:
            self._speeds.add(pace, level, steps, span.cost)

    def _change(self, level: int, reason: str) -> None:
        self._level, self._raised_from = level, None
        self._capacity.bound(self._device, _REASON, level)
        self._outbox.record(
            {"event": "packing", "gpus": self._device[1], "trials": level, "reason": reason}
        )
        for slot in self._pool.on_gpus.get(self._device, ()):
            slot.has_shared_gpu = True
