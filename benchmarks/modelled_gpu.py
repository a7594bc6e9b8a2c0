"""The real core, driving modelled GPUs on a simulated clock. No GPU is used.

A trial takes its memory after setting up, and runs out if that is not there. Trials slow each
other once they need more than the whole GPU's compute, and a little before that.
"""

import math
import random
from collections import Counter
from typing import NamedTuple

from procpool_tune.core.outbox import Outbox
from procpool_tune.core.scheduling import SchedulerGroup
from procpool_tune.core.sweep import Sweep
from procpool_tune.model import actions, events
from procpool_tune.model.causes import Cause
from procpool_tune.model.options import Policy
from procpool_tune.model.state import SweepState
from procpool_tune.space.space import Point, Space
from procpool_tune.store.files import SweepFiles

GB = 10**9
MEMORY, CONTEXT = 24 * GB, GB // 2
START_SECONDS, SETUP_SECONDS, READ_EVERY_SECONDS = 5.0, 2.0, 2.0
FRICTION, JITTER = 0.02, 0.1


class Job(NamedTuple):
    memory: int
    compute: float
    """The share of the GPU that it keeps busy."""
    step_seconds: float
    steps: int
    reports: bool = True


class Run:
    def __init__(self, job):
        self.job, self.step, self.left = job, 0, SETUP_SECONDS
        self.memory, self.compute = 0, 0.0


class Machine:
    """`level` is how many trials each GPU runs, or with `packed` the most that it may."""

    def __init__(self, jobs, *, gpus, level, packed=False, seed=0):
        self.jobs, self.dice, self.now = jobs, random.Random(seed), 0.0
        self.specs = [
            events.SlotSpec({}, (str(n % gpus),), shared=level > 1, packed=packed and level > 1)
            for n in range(gpus * level)
        ]
        header = {"metrics": ["loss"], "modes": ["min"], "seed": 0, "name": "modelled"}
        self.state = SweepState(header, Space.of({}))
        self.sweep = Sweep(
            outbox=Outbox(self.state),
            schedulers=SchedulerGroup([], self.state, SweepFiles(None), len(jobs)),
            policy=Policy(),
            total=len(jobs),
            searcher_learns=False,
            answer=lambda ask: events.Suggested(ask.trial_id, Point({}, {})),
            now=0.0,
        )
        self.journal, self.starting, self.runs, self.contexts = [], {}, {}, set()
        self.read_at = 0.0 if packed else math.inf

    def run(self):
        new_events = [events.SlotAdded(*pair) for pair in enumerate(self.specs)]
        while True:
            self.sweep.step(new_events, self.now)
            records, commands = self.sweep.take_output()
            self.journal += records
            if self.sweep.stop_reason:
                return self
            new_events = [event for command in commands for event in self._obey(command)]
            new_events = new_events or self._pass_time()

    def _obey(self, command):
        if isinstance(command, actions.StartWorker):
            self.starting[command.slot] = self.now + START_SECONDS
        elif isinstance(command, actions.Assign):
            self.runs[command.slot] = Run(self.jobs[command.assignment.trial_id])
        elif isinstance(command, actions.Retire | actions.Kill):
            assert command.slot not in self.runs, "a trial was interrupted"
            self.starting.pop(command.slot, None)
            self.contexts.discard(command.slot)
            yield events.Exited(command.slot, 0)

    def _held(self, gpus):
        here = (slot for slot in self.contexts if self.specs[slot].gpus == gpus)
        return {s: CONTEXT + (self.runs[s].memory if s in self.runs else 0) for s in here}

    def _slowdowns(self):
        demand, count = Counter(), Counter()
        for slot, run in self.runs.items():
            demand[self.specs[slot].gpus] += run.compute
            count[self.specs[slot].gpus] += 1
        by_gpu = {g: max(demand[g], 1) * (1 + FRICTION * (count[g] - 1)) for g in count}
        return {s: by_gpu[self.specs[s].gpus] if r.memory else 1 for s, r in self.runs.items()}

    def _pass_time(self):
        slowdowns = self._slowdowns()
        ends = [self.now + run.left * slowdowns[slot] for slot, run in self.runs.items()]
        assert ends or self.starting, "the sweep waits for nothing"
        then = min(*ends, *self.starting.values(), self.read_at)
        seconds, self.now, new_events = then - self.now, then, []
        for slot in [slot for slot, due in self.starting.items() if due <= then]:
            del self.starting[slot]
            new_events.append(events.Ready(slot, 1))
        for slot, run in list(self.runs.items()):
            run.left -= seconds / slowdowns[slot]
            if run.left < 1e-6:
                new_events += self._advance(slot, run)
        if then >= self.read_at:
            self.read_at += READ_EVERY_SECONDS
            for gpus in sorted({spec.gpus for spec in self.specs if spec.packed}):
                new_events.append(events.GpuMemory(gpus, MEMORY, self._held(gpus)))
        return new_events

    def _advance(self, slot, run):
        job = run.job
        run.left = job.step_seconds * self.dice.lognormvariate(0, JITTER)
        if not run.memory:
            self.contexts.add(slot)
            run.memory, run.compute = job.memory, job.compute
            if sum(self._held(self.specs[slot].gpus).values()) > MEMORY:
                del self.runs[slot]
                yield events.Finished(
                    slot, "out_of_memory", 0, None, "full", "raised", cause=Cause.GPU_MEMORY
                )
            return
        run.step += 1
        if job.reports:
            yield events.Reported(slot, run.step, {"loss": 1.0}, None, waits=False)
        if run.step == job.steps:
            del self.runs[slot]
            yield events.Finished(slot, "completed", 1.0, 1.0)
