"""Implements `gpus_per_trial="auto"`, by choosing how many trials each GPU runs at once: its level.

A small model leaves most of a GPU idle, but nobody knows beforehand how many of them fit, or
whether running more at once gets more done. The level therefore starts at 1 and is raised by
experiment, within two limits that are measured as the sweep runs.

Memory is the first. `PeakMemoryModel` remembers what trials have taken, and estimates the odds that
a given number of them overflow the GPU. Speed is the second. After each raise, `ThroughputModel`
compares the GPU's steps a second with those at the level before, and a raise that did not help is
undone. After either kind of setback the level is capped for a number of trials, which doubles each
time, so that the sweep does not keep paying for the same experiment.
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
from ...model.checks import format_size
from ...model.status import SUCCEEDED
from ..attempts import Attempt
from ..outbox import Outbox
from ..pool import Device, Pool, SlotLimits

_PEAKS_REMEMBERED = 200
_HEADROOM = 0.04
"""The share of a GPU's free memory that is not planned for."""
_DRAWS = 500
_WORST_ODDS = 0.35
"""A level is ruled out if its trials overflow the memory more often than this."""
_COST_OF_RUNNING_OUT = 0.5
"""What an overflow costs each slot, in trials' lengths: the GPU is drained, and runs one alone."""
_RESOLUTION = 500
"""Peaks are rounded up to this many parts of the memory, so that estimates can be cached."""

_ATTEMPTS_REMEMBERED = 60
_STEPS_TO_COMPARE, _SECONDS_TO_COMPARE = 2, 1.0
_FEWEST_UNPAIRED = 2

_DECIDE_EVERY_SECONDS = 0.25
_GAIN_FOR_A_DOUBLING = 0.1
"""Twice the trials must do this much more, as a share, for the raise to be kept."""
_IN_PROPORTION = 0.8
_CONTEXT_BYTES = 500 * 2**20
"""Roughly what CUDA itself takes in each process, which torch's own figure leaves out."""
_LONGEST_PATIENCE = 64
_REASON = "its GPU is to run fewer trials"


class GpuCapacity(NamedTuple):
    """How many trials a GPU's memory can hold.

    The level grows only to `worth_having`, and shrinks only when it is above `most`. The gap is
    hysteresis, so that noise in the figures does not restart workers.
    """

    worth_having: int
    most: int
    safe: int
    """The most trials that are not expected ever to run out of memory."""


class PeakMemoryModel:
    """The peak GPU memory of recent trials, from which a GPU's capacity is estimated."""

    def __init__(self) -> None:
        self._peaks: dict[int, int] = {}

    def note(self, trial_id: int, size: int) -> None:
        self._peaks[trial_id] = max(self._peaks.get(trial_id, 0), size)
        if len(self._peaks) > _PEAKS_REMEMBERED:
            del self._peaks[next(iter(self._peaks))]

    def capacity(self, room: int, slots: int) -> GpuCapacity:
        if not self._peaks or room <= 0:
            return GpuCapacity(1, 1, 1)
        shares = sorted(-(-size * _RESOLUTION // room) for size in self._peaks.values())
        return _capacity(tuple(shares), slots)


@functools.lru_cache(maxsize=32)
def _capacity(shares: tuple[int, ...], slots: int) -> GpuCapacity:
    """Estimate a capacity by drawing random sets of trials, with sizes in parts of the memory.

    This goes by the odds and not by the largest, so a rare large trial does not keep small ones
    apart.
    """
    rng, limit = random.Random(0), (1 - _HEADROOM) * _RESOLUTION
    fitted = Counter(
        sum(total <= limit for total in itertools.accumulate(rng.choices(shares, k=slots)))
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
    """What one attempt's steps have cost at each level.

    A step's cost is its share of the GPU's time: its seconds, divided among the trials that were
    running.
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

    def has_measured(self, level: int) -> bool:
        """Return whether enough steps were timed at a level, or all that ever will be."""
        if self.is_over or level not in self.steps:
            return level in self.steps
        seconds = self._costs[level] * level
        return self.steps[level] >= _STEPS_TO_COMPARE and seconds >= _SECONDS_TO_COMPARE


class ThroughputModel:
    """Compares a GPU's steps a second at two levels, from the step times of recent attempts."""

    def __init__(self) -> None:
        self._by_level: dict[int, deque[StepTimes]] = {}

    def add(self, times: StepTimes, level: int, steps: int, cost: float) -> None:
        if level not in times.steps:
            self._by_level.setdefault(level, deque(maxlen=_ATTEMPTS_REMEMBERED)).append(times)
        times.add(level, steps, cost)

    def forget(self, level: int) -> None:
        for times in self._by_level.pop(level, ()):
            times.forget(level)

    def knows(self, level: int) -> bool:
        return bool(self._at(level))

    def gain(self, lower: int, higher: int) -> float | None:
        """Return the ratio of steps a second, higher level to lower, or None if it is too soon."""
        before, after = self._at(lower), self._at(higher)
        # Configs differ in speed, so it is best to compare a trial with itself at both levels.
        both = [times for times in after if times.has_measured(lower)]
        coming = sum(not (times.is_over or times.has_measured(higher)) for times in before)
        if len(both) > coming:
            ratios = (math.exp(times.log_cost(lower) - times.log_cost(higher)) for times in both)
            return statistics.fmean(ratios)
        if coming or not before or len(after) < _FEWEST_UNPAIRED:
            return None
        old, new = [p.log_cost(lower) for p in before], [p.log_cost(higher) for p in after]
        # One trial too many costs little and one too few a lot, so uncertainty favours more.
        margin = 2 * statistics.stdev(new) * math.sqrt(1 / len(old) + 1 / len(new))
        return math.exp(statistics.fmean(old) - statistics.fmean(new) + margin)

    def _at(self, level: int) -> list[StepTimes]:
        return [times for times in self._by_level.get(level, ()) if times.has_measured(level)]


@dataclass
class _StepInterval:
    """The time since an attempt's last step."""

    level: int | None
    """The level during the interval, or None if its length says nothing of the GPU's speed."""
    seconds: float = 0.0
    cost: float = 0.0
    busy_seconds: float = 0.0
    """The sum of seconds times the number of trials on the GPU. Once this attempt has stepped,
    trials that are still setting up are left out. Divided by `seconds`, it is the mean concurrency.
    """


class _AttemptStats:
    """What has been seen of a running attempt."""

    def __init__(self, attempt: Attempt, level: int) -> None:
        self.attempt = attempt
        self.times = StepTimes()
        self.first_step = self.step = attempt.trial.step
        self.first_interval = self.interval = _StepInterval(level)
        self.peak: int | None = None

    @property
    def has_stepped(self) -> bool:
        return self.step > self.first_step


class _Backoff:
    """A cap on the level, which a setback imposes and which is lifted after some trials.

    The wait doubles with each new setback, unless the memory model had foreseen the risk.
    """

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
    """Chooses the level of one GPU, and sets it as a limit on that GPU's open slots."""

    def __init__(
        self,
        device: Device,
        outbox: Outbox,
        pool: Pool,
        limits: SlotLimits,
        peaks: PeakMemoryModel,
    ) -> None:
        self._device = device
        self._outbox = outbox
        self._pool = pool
        self._limits = limits
        self._peaks = peaks
        self._throughput = ThroughputModel()
        self._running: dict[int, _AttemptStats] = {}
        self._level = self._proven = 1
        """The present level. `_proven` is the last to which a raise was shown to help."""
        self._growth = 2.0
        self._raised_from: int | None = None
        """The level before the last raise, until it is known whether that raise has helped."""
        self._by_memory, self._by_speed = _Backoff(), _Backoff()
        self._memory = events.GpuMemory(device[1], 0, {})
        self._timed_to = self._decide_at = outbox.now
        limits.set_limit(device, _REASON, 1)

    def observe_events(self, new_events: list[events.Event]) -> None:
        """Charge the time since the last call to each attempt, and time the steps that ended."""
        seconds, self._timed_to = self._outbox.now - self._timed_to, self._outbox.now
        was_stalled = any(type(event) is events.SupervisorStalled for event in new_events)
        stepping = sum(stats.has_stepped for stats in self._running.values())
        for stats in self._running.values():
            stats.interval.seconds += seconds
            stats.interval.busy_seconds += seconds * (
                stepping if stats.has_stepped else len(self._running)
            )
            stats.interval.cost += seconds / len(self._running)
            if was_stalled or stats.attempt.clock_stopped_at is not None:
                stats.interval.level = None
        for event in new_events:
            if type(event) is events.Reported:
                self._reported(event)
            elif type(event) is events.Finished:
                self._finished(event)

    def track(self, running: dict[int, Attempt]) -> None:
        """Start and stop following attempts on this GPU. Call this after trials are placed."""
        for slot, stats in list(self._running.items()):
            if running.get(slot) is not stats.attempt:
                self._running.pop(slot).times.is_over = True
        for slot, attempt in running.items():
            if attempt.slot.device == self._device and slot not in self._running:
                self._running[slot] = _AttemptStats(attempt, self._level)

    def measured(self, event: events.GpuMemory) -> None:
        self._memory = event
        for slot, stats in self._running.items():
            if slot in event.held:
                stats.peak = max(stats.peak or 0, event.held[slot])
                if stats.has_stepped:
                    self._peaks.note(stats.attempt.trial.id, stats.peak)

    def _reported(self, event: events.Reported) -> None:
        stats = self._running.get(event.slot)
        # Reports that arrive together are timed together, with the next.
        if stats and event.step > stats.step and stats.interval.seconds:
            # The first step includes the trial's setup, so it is timed only if it is the only one.
            if stats.has_stepped:
                self._time_steps(stats.times, stats.interval, event.step - stats.step)
            stats.step, stats.interval = event.step, _StepInterval(self._level)

    def _finished(self, event: events.Finished) -> None:
        if (stats := self._running.get(event.slot)) is None:
            return
        if event.cause == Cause.GPU_MEMORY and len(self._running) > 1:
            self._by_memory.lower_to(
                len(self._running) - 1, len(self._running) > self._capacity().safe
            )
            # The trial needed more than the others had left, which its retry will be slow to show.
            others = sum(size for slot, size in self._memory.held.items() if slot != event.slot)
            self._peaks.note(stats.attempt.trial.id, self._memory.room - others)
            if self._level >= len(self._running):
                self._change(len(self._running) - 1, "a trial ran out of memory")
        elif event.status in SUCCEEDED:
            seen = self._memory.held.get(event.slot) if stats.peak is None else stats.peak
            reported = event.peak_gpu_memory
            if reported and not (seen and seen >= reported):
                seen = reported + _CONTEXT_BYTES
            if seen is not None:
                self._peaks.note(stats.attempt.trial.id, seen)
            if stats.step - stats.first_step <= 1:
                self._time_steps(stats.times, stats.first_interval, 1)
            stats.times.is_over = True
            self._by_memory.trial_ended()
            self._by_speed.trial_ended()

    def decide(self, trials_are_waiting: bool) -> None:
        """Lower the level if memory or speed demands it, or raise it if that may help."""
        if self._outbox.now < self._decide_at:
            return
        self._decide_at = self._outbox.now + _DECIDE_EVERY_SECONDS
        level, room = self._level, self._memory.room
        capacity = self._capacity()
        if level > capacity.most:
            return self._change(capacity.most, f"{format_size(room)} of memory holds no more")
        if self._raised_from is not None and not self._raise_has_helped(self._raised_from):
            return
        higher = self._proven if level < self._proven else math.ceil(level * self._growth)
        higher = int(
            min(higher, capacity.worth_having, self._by_memory.level, self._by_speed.level)
        )
        if higher > level and trials_are_waiting and len(self._running) == level:
            is_new = higher > self._proven
            if not is_new or self._throughput.knows(level):
                self._change(higher, f"{format_size(room)} of memory holds that many")
                if is_new:
                    self._raised_from = level
                    self._throughput.forget(higher)

    def _capacity(self) -> GpuCapacity:
        slots = len(self._pool.on_gpus.get(self._device, ()))
        return self._peaks.capacity(self._memory.room, max(slots, 1))

    def _raise_has_helped(self, lower: int) -> bool:
        """Return whether the last raise is known to have helped. If it has not, undo it."""
        if (gain := self._throughput.gain(lower, self._level)) is None:
            return False
        if gain < 1 + _GAIN_FOR_A_DOUBLING * math.log2(self._level / lower):
            self._by_speed.lower_to(lower)
            self._change(lower, f"{self._level} at once did {gain:.2f} times the steps a second")
            return False
        # Less than a gain in proportion means that the GPU is nearly full.
        self._growth = 2.0 if gain > _IN_PROPORTION * self._level / lower else 1.25
        self._proven, self._raised_from = self._level, None
        return True

    def _time_steps(self, times: StepTimes, interval: _StepInterval, steps: int) -> None:
        level = self._level
        if interval.level != level or not interval.cost:
            return
        # The interval says nothing of this level if the GPU was still filling, or draining.
        mean_concurrency = interval.busy_seconds / interval.seconds
        if (
            level - (level - (self._raised_from or level // 2)) / 3
            <= mean_concurrency
            < level + 0.25
        ):
            self._throughput.add(times, level, steps, interval.cost)

    def _change(self, level: int, reason: str) -> None:
        self._level, self._raised_from = level, None
        self._limits.set_limit(self._device, _REASON, level)
        self._outbox.record(
            {"event": "packing", "gpus": self._device[1], "trials": level, "reason": reason}
        )
        for slot in self._pool.on_gpus.get(self._device, ()):
            slot.has_shared_gpu = True
