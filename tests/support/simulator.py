"""Drives the pure core with a simulated backend and clock, and checks every command it gives."""

import heapq
import itertools
import json
import random

from procpool_tune.model import events as m
from procpool_tune.model import layout
from procpool_tune.model.options import Limits, Policy
from procpool_tune.model.records import Verdict
from procpool_tune.model.state import SweepState
from procpool_tune.search.plan import Plan
from procpool_tune.search.proposer import Proposer
from procpool_tune.space.space import Space
from procpool_tune.sweep.core import Sweep
from procpool_tune.sweep.scheduling import SchedulerGroup

TIMEOUT = 1_000
FAULTS = ["raise", "crash", "hang", "keeper stuck", "out of GPU memory", "leak"]
WAIT = object()
ONE_SLOT = (m.SlotSpec({}),)


class Simulation:
    """`curve(config, step)` is a trial's loss. With `past`, it resumes from those records."""

    def __init__(
        self,
        space,
        curve,
        *,
        trials,
        steps,
        schedulers=(),
        specs=ONE_SLOT,
        fault_rate=0.0,
        checkpoint_every=1,
        per_worker=False,
        seed=0,
        past=(),
        **policy,
    ):
        self.space, self.curve, self.steps = Space.of(space), curve, steps
        self.specs, self.fault_rate, self.checkpoint_every = specs, fault_rate, checkpoint_every
        self.per_worker = per_worker
        self.dice = random.Random(seed)
        self.state = self.new_state()
        group = SchedulerGroup(schedulers, self.state, None, trials)
        self.journal = list(past)
        for record in past:
            self.state.apply(record)
            group.replay(record)
        self.disk = {c.path for trial in self.state.trials for c in trial.checkpoints}
        self.now = 0.0
        self.sweep = Sweep(
            state=self.state,
            schedulers=group,
            policy=Policy(Limits(TIMEOUT), **policy),
            total=trials,
            searcher_learns=True,
            propose=None,
            now=0.0,
        )
        self.proposer = Proposer(self.space, Plan(self.space, trials), None, 0)
        self.workers, self.running, self.lost, self.told = {}, {}, set(), []
        self._agenda, self._order = [], itertools.count()
        self._last_suggestion, self._tidied = 0.0, set()

    def new_state(self):
        header = {"metrics": ["loss"], "modes": ["min"], "seed": 0, "name": "simulated"}
        return SweepState(header, self.space)

    def run(self):
        events = [m.SlotAdded(*pair) for pair in enumerate(self.specs)]
        for _ in range(200_000):
            self.sweep.step(events, self.now)
            if self.sweep.ending:
                self.sweep.close(self.sweep.ending, self.now)
                self._flush()
                return self
            self._flush()
            due = min(self.sweep.next_deadline, self._agenda[0][0] if self._agenda else 1e99)
            assert due < 1e99, "the sweep waits for nothing"
            self.now, events = max(self.now, due), []
            while self._agenda and self._agenda[0][0] <= self.now:
                events += filter(None, [heapq.heappop(self._agenda)[2]()])
        raise AssertionError("the sweep does not end")

    def _flush(self):
        records, commands = self.sweep.take_output()
        self.journal += json.loads(json.dumps(records))
        for command in commands:
            getattr(self, f"_on_{type(command).__name__.lower()}")(command)

    def _later(self, action, slot=None, delay=None):
        """An action for a slot lapses if its worker is replaced meanwhile."""
        worker = self.workers.get(slot)
        due = self.now + (self.dice.choice([0, 0.1, 1, 3]) if delay is None else delay)

        def act():
            return action() if slot is None or self.workers.get(slot) is worker else None

        heapq.heappush(self._agenda, (due, next(self._order), act))

    def _unlucky(self):
        return self.dice.random() < self.fault_rate

    def _exit(self, slot, code=-9, verdict=None):
        worker = self.workers.pop(slot)
        self.running.pop(slot, None)
        if self.specs[slot].watched:
            self._later(lambda: m.Released(slot), delay=0.2)
        return m.Exited(slot, code, worker["serial"], 1.0, verdict)

    def _on_startworker(self, command):
        slot = command.slot
        assert slot not in self.workers and slot not in self.lost
        self.workers[slot] = {"serial": -1, "idle": False}

        def ready():
            self.workers[slot]["idle"] = True
            return m.Ready(slot, 1)

        self._later(ready, slot)
        if self._unlucky() and self.dice.random() < 0.2:
            self._later(lambda: self._exit(slot), slot)
        if slot and self._unlucky() and self.dice.random() < 0.2:
            self._later(lambda: self.lost.add(slot) or m.SlotLost(slot, "gone"))

    def _on_assign(self, command):
        slot, job = command
        assert self.workers[slot]["idle"] and slot not in self.running, "booked twice"
        assert job.checkpoint is None or job.checkpoint in self.disk
        on_gpu = [s for s in self.workers if self.specs[s].gpus == self.specs[slot].gpus]
        on_gpu = [s for s in on_gpu if s not in self.lost and self.specs[s].shared]
        here = [job, *(self.running[s] for s in on_gpu if s in self.running)]
        if any(other.serial in self._alone(here) for other in here):
            assert len(on_gpu) <= 1, "a trial that needs its GPU to itself has company"
        self.running[slot] = job
        self.workers[slot].update(idle=False, serial=job.serial, trial=self._trial(slot, job))
        self._later(lambda: self._advance(slot), slot)

    def _alone(self, jobs):
        return {job.serial for job in jobs if self.state.trials[job.trial_id].alone}

    def _advance(self, slot, answer=None):
        worker = self.workers[slot]
        event, then = worker["trial"].send(answer)
        if then is None:
            self._later(lambda: self._advance(slot), slot)
        return event

    def _trial(self, slot, job):
        config = self.space.config(self.state.point(self.state.trials[job.trial_id]))
        next_decision, status = job.next_decision, "completed"
        fault = self.dice.choice(FAULTS) if self._unlucky() else None
        fault_at = self.dice.randint(job.step, max(self.steps, job.step)) if fault else self.steps
        if self.per_worker and self.dice.random() < 0.5:
            yield m.ClockSwitched(slot, running=False), None
            if fault is None or self.dice.random() < 0.5:
                yield m.ClockSwitched(slot, running=True), None
            else:
                fault_at = job.step
        for step in range(job.step + 1, fault_at + 1):
            checkpoint = None
            if self.checkpoint_every and step % self.checkpoint_every == 0:
                checkpoint = [layout.checkpoint(job.trial_id, step, job.attempt), 10]
                self.disk.add(checkpoint[0])
            waits = step >= next_decision or checkpoint is not None
            report = m.Reported(slot, step, {"loss": self.curve(config, step)}, checkpoint, waits)
            answer = yield report, WAIT if waits else None
            if waits:
                next_decision = answer.next_decision
                if answer.stop:
                    status = "stopped"
                    break
        if fault == "hang":
            self._later(lambda: self._exit(slot, verdict=Verdict.TIMEOUT), slot, TIMEOUT)
        if fault in ("crash", "hang", "keeper stuck"):
            yield self._exit(slot, -11) if fault == "crash" else None, WAIT
        status = {"raise": "failed", "out of GPU memory": "out_of_memory"}.get(fault, status)
        error = fault if status in ("failed", "out_of_memory") else None
        self.workers[slot]["idle"] = True
        del self.running[slot]
        yield (
            m.Finished(slot, status, 1.0, None, error, fault, False, status == "out_of_memory"),
            WAIT,
        )

    def _on_answer(self, command):
        if command.slot in self.workers:
            assert command.serial == self.workers[command.slot]["serial"]
            self._later(lambda: self._advance(command.slot, command), command.slot)

    def _on_retire(self, command):
        assert command.slot not in self.running
        if command.slot in self.workers:
            self._later(lambda: self._exit(command.slot, 0), command.slot)

    def _on_kill(self, command):
        if command.slot in self.workers:
            self._later(lambda: self._exit(command.slot), command.slot)

    def _on_ask(self, command):
        self._last_suggestion = (
            max(self._last_suggestion, self.now + self.dice.choice([0, 2])) + 1e-6
        )
        point = self.proposer.propose(command.trial_id)
        delay = self._last_suggestion - self.now
        self._later(lambda: m.Suggested(command.trial_id, point), delay=delay)

    def _on_tell(self, command):
        self.told.append(command.observation)

    def _on_delete(self, command):
        in_use = {job.checkpoint for slot, job in self.running.items() if slot not in self.lost}
        assert command.checkpoint not in in_use
        assert command.checkpoint in self.disk | self._tidied
        self.disk.discard(command.checkpoint)
        self._tidied.discard(command.checkpoint)

    def _on_tidy(self, command):
        kept = {checkpoint.path for checkpoint in self.state.trials[command.trial_id].checkpoints}
        folder = layout.checkpoints(command.trial_id)
        self._tidied |= {path for path in self.disk - kept if path.startswith(folder)}
        self.disk -= self._tidied

    def _on_warn(self, command):
        assert command.text in self.state.warnings
