"""Our Ray backend beside Ray Tune, and what one supervisor can drive with 1,000 simulated slots."""

import argparse
import contextlib
import heapq
import math
import time
from statistics import median

import procpool_tune as pt
from procpool_tune.model import actions, events
from procpool_tune.supervisor import sweep

from .common import print_setting, print_table, scratch
from .timing import seconds

ON_RAY = {
    "Ray Tune, reuse_actors=True": (500, {"reuse_actors": True}),
    "ours, reusing workers": (5_000, {"ours": True, "max_trials_per_worker": math.inf}),
    "ours, a new process for each trial": (500, {"ours": True}),
}
SLOTS = 1_000
SIMULATED = [(100_000, 0, 0), (20_000, 0, 20), (10_000, 1, 10)]
"""For each simulated sweep: its trials, and each trial's seconds and reports."""


class SimulatedSlots:
    """No process and no network: each trial takes a set time, and reports evenly over it."""

    def __init__(self, trial_seconds, reports):
        self._seconds, self._reports = trial_seconds, reports
        self._due = [(0, n, events.SlotAdded(n, events.SlotSpec({}))) for n in range(SLOTS)]
        self._count = SLOTS
        self.starts = []

    def execute(self, command):
        slot, now = command.slot, time.monotonic()
        if isinstance(command, actions.StartWorker):
            self._post(now, events.Ready(slot, 0))
        elif isinstance(command, actions.Assign):
            self.starts.append(now)
            for step in range(1, self._reports + 1):
                report = events.Reported(slot, step, {"loss": 1 / step}, None, False)
                self._post(now + self._seconds * step / self._reports, report)
            self._post(
                now + self._seconds,
                events.Finished(slot, "completed", self._seconds, {"loss": now}),
            )

    def _post(self, due, event):
        self._count += 1
        heapq.heappush(self._due, (due, self._count, event))

    def poll(self, seconds):
        if self._due:
            time.sleep(max(min(seconds, self._due[0][0] - time.monotonic()), 0))
        now, new_events = time.monotonic(), []
        while self._due and self._due[0][0] <= now:
            new_events.append(heapq.heappop(self._due)[2])
        return new_events

    def wake(self):
        pass

    close = wake


def rate_on_ray(trials, options):
    return trials / seconds("with_ray", trials, after_init=True, **options)


def simulate(trials, trial_seconds, reports):
    slots = SimulatedSlots(trial_seconds, reports)
    sweep.prepared = lambda *_: contextlib.nullcontext((lambda *_: slots, []))
    with scratch():
        pt.run(print, {"x": pt.uniform(0, 1)}, num_samples=trials, timeout=60, progress=False)
    rate = (trials - SLOTS) / (slots.starts[-1] - slots.starts[SLOTS - 1])
    busy = f"{rate * trial_seconds / SLOTS:.0%}" if trial_seconds else ""
    return [trial_seconds, reports, f"{rate:,.0f}", f"{rate * reports:,.0f}", busy]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--scale", type=float, default=1, help="multiplies the numbers of trials and rounds"
    )
    scale = parser.parse_args().scale
    print_setting("ray")
    rounds = [
        [rate_on_ray(max(round(trials * scale), 1), options) for trials, options in ON_RAY.values()]
        for _ in range(max(round(3 * scale), 1))
    ]
    print_table(
        ["runner", "trials a second", "to the first row"],
        [
            [name, median(one[row] for one in rounds), median(one[row] / one[0] for one in rounds)]
            for row, name in enumerate(ON_RAY)
        ],
    )
    print_table(
        ["seconds a trial", "reports a trial", "trials a second", "reports a second", "slots busy"],
        # A rate is measured only once every slot has had a trial.
        [simulate(max(round(trials * scale), 2 * SLOTS), *shape) for trials, *shape in SIMULATED],
    )
