"""Drives the pure core with a simulated backend and clock, and checks every command it gives."""

import heapq
import itertools
import json
import random

from procpool_tune.core.outbox import Outbox
from procpool_tune.core.resume import JournalPrescan
from procpool_tune.core.scheduling import SchedulerGroup
from procpool_tune.core.sweep import Sweep
from procpool_tune.model import actions, events, layout
from procpool_tune.model.options import Limits, Policy, Reuse
from procpool_tune.model.state import SweepState
from procpool_tune.model.trial import Trials
from procpool_tune.search.plan import Plan
from procpool_tune.search.proposer import Proposer
from procpool_tune.space.space import Space

from .files_in_memory import FilesInMemory
from .simulated_attempt import TIMEOUT, attempt
from .simulated_other_sweeps import SimulatedOtherSweeps
from .simulated_user import SimulatedUser

ONE_SLOT = (events.SlotSpec({}),)


class Simulation:
    """`curve(config, step)` is a trial's loss, its metrics, or None for a step without.

    Each report names its model, and `disk` has the model in each checkpoint. With `past`, it
    resumes from those records, and has lost the checkpoints in `missing`.
    """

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
        bad_gpus=(),
        bad_trials=(),
        crowded_gpus=(),
        checkpoint_every=1,
        per_worker=False,
        restores=True,
        metrics=("loss",),
        runs_inline=False,
        seed=0,
        past=(),
        missing=(),
        ranking=(),
        where=None,
        meddles=False,
        slow_disk=False,
        **policy,
    ):
        self.space, self.curve, self.steps = Space.of(space), curve, steps
        self.specs, self.fault_rate, self.checkpoint_every = specs, fault_rate, checkpoint_every
        self.per_worker, self.restores, self.metrics = per_worker, restores, list(metrics)
        self.bad_gpus, self.bad_trials, self.crowded_gpus = bad_gpus, bad_trials, crowded_gpus
        self.rival, self.ranking = SimulatedOtherSweeps(self), dict(ranking)
        self.meddler = SimulatedUser(self) if meddles else None
        self.slow_disk, self._unsynced = slow_disk, set()
        self.dice = random.Random(seed)
        self.state, self._files = self.new_state(), FilesInMemory()
        self.trials = Trials(self.state, self._files)
        group = SchedulerGroup(schedulers, self.state, self._files, trials)
        self.journal, hindsight = [], JournalPrescan(past)
        for record in past[: hindsight.whole]:
            self._write([record])
            self.state.apply(record)
            group.replay(record, hindsight)
        saved = {r["checkpoint"][0]: r["metrics"]["model"] for r in past if "checkpoint" in r}
        kept = {c.path for trial in self.state.trials for c in trial.on_disk} - set(missing)
        self.disk = {path: saved[path] for path in kept}
        self.now = 0.0
        self.proposer = Proposer(self.space, Plan(self.space, trials), None, 0, where)
        self.proposer.remember(self.state.trials)
        self._files.keep_up_with(outbox := Outbox(self.state))
        self.reuse = policy.get("reuse", Reuse.ALWAYS)
        self.sweep = Sweep(
            outbox=outbox,
            schedulers=group,
            policy=Policy(Limits(TIMEOUT), **policy),
            total=trials,
            searcher_learns=not runs_inline,
            answer=self.proposer.suggest if runs_inline else None,
            now=0.0,
            missing_checkpoints=missing,
            boot="now",
        )
        self.workers, self.running, self.lost, self.told = {}, {}, set(), []
        self._agenda, self._order = [], itertools.count()
        self._last_suggestion, self._tidied = 0.0, set()

    def new_state(self):
        modes = ["min"] * len(self.metrics)
        header = {"metrics": self.metrics, "modes": modes, "seed": 0, "name": "simulated"}
        return SweepState(header | self.ranking, self.space)

    def run(self):
        new_events = [events.SlotAdded(*pair) for pair in enumerate(self.specs)]
        for slot, spec in enumerate(self.specs):
            if spec.watched:
                new_events.append(
                    events.GpuRoom(slot, 3 if spec.gpus[0] in self.crowded_gpus else 10, 10)
                )
        for _ in range(200_000):
            self.sweep.step(new_events, self.now)
            if self.sweep.ending:
                self.sweep.close(self.sweep.ending, self.now)
                cut_off = [job.trial_id for job in self.running.values()]
                self.running.clear()
                self._flush(closing=True)
                self.sweep.synced_at_close([*map(events.Synced, sorted(self._unsynced))])
                self._flush(closing=True)
                for trial_id in cut_off:
                    self._on_deletestraycheckpoints(actions.DeleteStrayCheckpoints(trial_id))
                return self
            self._flush()
            if self.meddler:
                self.meddler.perhaps()
            due = min(self.sweep.next_deadline, self._agenda[0][0] if self._agenda else 1e99)
            assert due < 1e99, "the sweep waits for nothing"
            self.now, new_events = max(self.now, due), []
            while self._agenda and self._agenda[0][0] <= self.now:
                new_events += filter(None, [heapq.heappop(self._agenda)[2]()])
        raise AssertionError("the sweep does not end")

    def _write(self, records):
        for line in map(json.dumps, records):
            self.journal.append(json.loads(line))
            self._files.data += line.encode() + b"\n"

    def _flush(self, closing=False):
        records, commands = self.sweep.take_output()
        self._write(records)
        for command in commands:
            if isinstance(command, actions.LeaseAction):
                self.rival.execute(command)
            elif isinstance(command, actions.RemoveSlot):
                assert command.slot not in self.workers
                self.lost.add(command.slot)
            elif not (closing and isinstance(command, actions.WorkerAction)):
                getattr(self, f"_on_{type(command).__name__.lower()}")(command)

    def later(self, action, slot=None, delay=None):
        """An action for a slot lapses if its worker is replaced meanwhile."""
        worker = self.workers.get(slot)
        due = self.now + (self.dice.choice([0, 0.1, 1, 3]) if delay is None else delay)

        def act():
            return action() if slot is None or self.workers.get(slot) is worker else None

        heapq.heappush(self._agenda, (due, next(self._order), act))

    def is_unlucky(self):
        return self.dice.random() < self.fault_rate

    def exit(self, slot, code=-9, kill_reason=None):
        worker = self.workers.pop(slot)
        self.running.pop(slot, None)
        if self.specs[slot].watched:
            self.later(lambda: events.Released(slot), delay=0.2)
        return events.Exited(slot, code, worker["serial"], 1.0, kill_reason)

    def _on_startworker(self, command):
        slot = command.slot
        assert slot not in self.workers and slot not in self.lost
        self.rival.check_use(self.specs[slot])
        self.workers[slot] = {"serial": -1, "idle": False}

        def ready():
            self.workers[slot]["idle"] = True
            return events.Ready(slot, 1)

        self.later(ready, slot)
        if self.is_unlucky() and self.dice.random() < 0.2:
            self.later(lambda: self.exit(slot), slot)
        if slot and self.is_unlucky() and self.dice.random() < 0.2:
            self.later(lambda: self.lost.add(slot) or events.SlotLost(slot, "gone"))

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
        if self.specs[slot].packed:
            held = {slot: self.dice.choice([1, 1, 5])}
            self.later(lambda: events.GpuMemory(self.specs[slot].gpus, 10, held), slot)
        self.workers[slot].update(idle=False, serial=job.serial, trial=attempt(self, slot, job))
        self.later(lambda: self._advance(slot), slot)

    def _alone(self, jobs):
        return {job.serial for job in jobs if self.state.trials[job.trial_id].alone}

    def _advance(self, slot, answer=None):
        worker = self.workers[slot]
        event, then = worker["trial"].send(answer)
        if then is None:
            self.later(lambda: self._advance(slot), slot)
        return event

    def _on_answer(self, command):
        if command.slot in self.workers:
            assert command.serial == self.workers[command.slot]["serial"]
            self.later(lambda: self._advance(command.slot, command), command.slot)

    def _on_retire(self, command):
        assert command.slot not in self.running
        if command.slot in self.workers:
            self.later(lambda: self.exit(command.slot, 0), command.slot)

    def _on_kill(self, command):
        if command.slot in self.workers:
            self.later(lambda: self.exit(command.slot), command.slot)

    def _on_ask(self, command):
        self._last_suggestion = (
            max(self._last_suggestion, self.now + self.dice.choice([0, 2])) + 1e-6
        )
        answer = self.proposer.suggest(command)
        self.later(lambda: answer, delay=self._last_suggestion - self.now)

    def _on_tell(self, command):
        self.told.append(command.observation)

    def _on_forget(self, command):
        self.told = [told for told in self.told if told.trial_id not in command.trial_ids]

    def _on_delete(self, command):
        in_use = {job.checkpoint for slot, job in self.running.items() if slot not in self.lost}
        assert command.checkpoint not in in_use
        assert command.checkpoint in self.disk.keys() | self._tidied
        self.disk.pop(command.checkpoint, None)
        self._tidied.discard(command.checkpoint)

    def _on_sync(self, command):
        self._unsynced.add(path := command.checkpoint)
        self.later(lambda: self._unsynced.discard(path) or events.Synced(path), delay=5)

    def _on_deletestraycheckpoints(self, command):
        kept = {checkpoint.path for checkpoint in self.state.trials[command.trial_id].on_disk}
        for path in self.disk.keys() - kept:
            if layout.owner(path) == command.trial_id:
                self._tidied.add(path)
                del self.disk[path]

    def _on_warn(self, command):
        assert command.text in self.state.warnings
