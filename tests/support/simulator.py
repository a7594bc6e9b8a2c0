"""Drives the core with a simulated backend, disk and clock, and checks every action that it asks
for.

The simulator stands in for the supervisor and everything beyond it. Each action schedules its
result after a random delay, and workers fail at random, so one seed gives one exact interleaving,
in milliseconds. An `_on_...` method carries out each kind of action, and asserts that it was safe.
What must hold once the sweep is over is in invariants.py.

journal_digest.py compares journals before and after a change. A new feature of the simulator must
therefore draw no random numbers unless it is switched on.
"""

import heapq
import itertools
import json
import math
import random
import re
import typing
from collections import Counter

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
_HANDLERS = {
    kind: "_on" + re.sub("([A-Z])", r"_\1", kind.__name__).lower()
    for kind in typing.get_args(actions.Action)
}


class Simulation:
    """One simulated sweep. Call `run`, and then look at `journal`, `state` and `trials`.

    `curve(config, step)` gives a trial's loss, its metrics, or None for a step that has neither.
    Each report names its model, and `disk` has the model that is in each checkpoint. With `past`,
    the sweep resumes from those records, and has lost the checkpoints in `missing`. With
    `prefetch`, the backend can prefetch, and time runs on a scale at which most trials are short.
    Other keywords are fields of `Policy`.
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
        control_requests=False,
        slow_disk=False,
        prefetch=False,
        **policy,
    ):
        self.space, self.curve, self.steps = Space.of(space), curve, steps
        self.specs, self.fault_rate, self.checkpoint_every = specs, fault_rate, checkpoint_every
        self.per_worker, self.restores, self.metrics = per_worker, restores, list(metrics)
        self.bad_gpus, self.bad_trials, self.crowded_gpus = bad_gpus, bad_trials, crowded_gpus
        self.other_sweeps, self.ranking = SimulatedOtherSweeps(self), dict(ranking)
        self.user = SimulatedUser(self) if control_requests else None
        self.slow_disk, self._unsynced = slow_disk, set()
        self.rng = random.Random(seed)
        self.prefetch, self.time_scale = prefetch, 0.02 if prefetch else 1
        self.prefetched, self.prefetch_counts, self.begun = {}, Counter(), []
        self.state, self._files = self.new_state(), FilesInMemory()
        self.trials = Trials(self.state, self._files)
        budget = policy.get("checkpoint_budget", math.inf)
        group = SchedulerGroup(schedulers, self.state, self._files, trials, budget)
        self.journal, prescan = [], JournalPrescan(past)
        for record in past[: prescan.whole]:
            self._write([record])
            self.state.apply(record)
            group.replay(record, prescan)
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
            can_prefetch=prefetch,
        )
        self.workers, self.running, self.lost, self.told = {}, {}, set(), []
        self._agenda, self._order, self._emitted = [], itertools.count(), []
        self._most_trials = policy.get("max_trials_per_worker", math.inf)
        self._last_suggestion, self._deleted_as_stray = 0.0, set()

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
            if self.sweep.stop_reason:
                self.sweep.close(self.sweep.stop_reason, self.now)
                cut_off = [assignment.trial_id for assignment in self.running.values()]
                self.running.clear()
                self._flush(closing=True)
                self.sweep.synced_at_close([*map(events.Synced, sorted(self._unsynced))])
                self._flush(closing=True)
                for trial_id in cut_off:
                    self._on_delete_stray_checkpoints(actions.DeleteStrayCheckpoints(trial_id))
                return self
            self._flush()
            if self.prefetch:
                self._check_state_matches_workers()
            if self.user:
                self.user.perhaps()
            due = min(self.sweep.next_deadline, self._agenda[0][0] if self._agenda else 1e99)
            due = self.now if self._emitted else due
            assert due < 1e99, "the sweep waits for nothing"
            self.now, new_events, self._emitted = max(self.now, due), self._emitted, []
            while self._agenda and self._agenda[0][0] <= self.now:
                new_events += filter(None, [heapq.heappop(self._agenda)[2]()])
        raise AssertionError("the sweep does not end")

    def _write(self, records):
        for line in map(json.dumps, records):
            self.journal.append(json.loads(line))
            self._files.data += line.encode() + b"\n"

    def _flush(self, closing=False):
        records, new_actions = self.sweep.take_output()
        self._write(records)
        for action in new_actions:
            if isinstance(action, actions.LeaseAction):
                self.other_sweeps.execute(action)
            elif isinstance(action, actions.RemoveSlot):
                assert action.slot not in self.workers
                self.lost.add(action.slot)
            elif not (closing and isinstance(action, actions.WorkerAction)):
                getattr(self, _HANDLERS[type(action)])(action)

    def later(self, happen, slot=None, delay=None):
        """Schedule a function that may return an event. It lapses if the slot's worker changes."""
        worker = self.workers.get(slot)
        if delay is None:
            delay = self.rng.choice([0, 0.1, 1, 3]) * self.time_scale
        due = self.now + delay

        def act():
            return happen() if slot is None or self.workers.get(slot) is worker else None

        heapq.heappush(self._agenda, (due, next(self._order), act))

    def is_unlucky(self):
        return self.rng.random() < self.fault_rate

    def exit(self, slot, code=-9, kill_reason=None):
        """End a slot's worker, and return the event that says so."""
        worker = self.workers.pop(slot)
        self.running.pop(slot, None)
        if self.prefetched.pop(slot, None):
            self.prefetch_counts["lost with its worker"] += 1
        if self.specs[slot].watched:
            self.later(lambda: events.Released(slot), delay=0.2)
        return events.Exited(slot, code, worker["serial"], 1.0, kill_reason)

    def _on_start_worker(self, action):
        slot = action.slot
        assert slot not in self.workers and slot not in self.lost
        self.other_sweeps.check_use(self.specs[slot])
        self.workers[slot] = {"serial": -1, "idle": False, "trials": 0, "is_being_killed": False}

        def ready():
            self.workers[slot]["idle"] = True
            return events.Ready(slot, 1)

        self.later(ready, slot)
        if self.is_unlucky() and self.rng.random() < 0.2:
            self.later(lambda: self.exit(slot), slot)
        if slot and self.is_unlucky() and self.rng.random() < 0.2:
            self.later(lambda: self.lost.add(slot) or events.SlotLost(slot, "gone"))

    def _on_assign(self, action):
        self._begin(*action)

    def _begin(self, slot, assignment):
        assert self.workers[slot]["idle"] and slot not in self.running, "booked twice"
        assert assignment.checkpoint is None or assignment.checkpoint in self.disk
        on_gpu = [s for s in self.workers if self.specs[s].gpus == self.specs[slot].gpus]
        on_gpu = [s for s in on_gpu if s not in self.lost and self.specs[s].shared]
        here = [assignment, *(self.running[s] for s in on_gpu if s in self.running)]
        if any(other.serial in self._alone(here) for other in here):
            assert len(on_gpu) <= 1, "a trial that needs its GPU to itself has company"
        self.running[slot] = assignment
        self.begun.append((slot, assignment.trial_id))
        if self.specs[slot].packed:
            held = {slot: self.rng.choice([1, 1, 5])}
            self.later(lambda: events.GpuMemory(self.specs[slot].gpus, 10, held), slot)
        self.workers[slot].update(
            idle=False, serial=assignment.serial, trial=attempt(self, slot, assignment)
        )
        self.later(lambda: self._advance(slot), slot)

    def _on_prefetch(self, action):
        slot, assignment = action
        assert slot in self.running and slot not in self.prefetched and not self.specs[slot].gpus
        self.prefetched[slot] = assignment

    def _on_cancel_prefetch(self, action):
        if self.rng.random() < 0.5:
            # The worker may have claimed the assignment already, and then nothing is heard.
            self.prefetch_counts["cancelled too late"] += 1
        elif self.prefetched.pop(action.slot, None):
            self.prefetch_counts["cancelled"] += 1
            # A backend emits this at once, and so before anything that the worker says later.
            self._emitted.append(events.PrefetchCancelled(action.slot))

    def finish(self, event):
        """End a slot's attempt, begin or drop its prefetched one, and return the event to send."""
        slot, worker = event.slot, self.workers[event.slot]
        worker["idle"] = True
        worker["trials"] += 1
        assert event.is_last or worker["trials"] <= self._most_trials
        del self.running[slot]
        if not self.prefetch:
            return event
        is_clean = event.status == "completed" and not (event.recycle or event.is_last)
        # Even a clean worker declines if the supervisor has yet to read some of its output.
        begins = is_clean and slot not in self.lost and self.rng.random() < 0.9
        if assignment := self.prefetched.pop(slot, None):
            begun = "begun during a kill" if worker["is_being_killed"] else "begun"
            self.prefetch_counts[begun if begins else "dropped"] += 1
            if begins:
                self._begin(slot, assignment)
        return event._replace(begins_prefetched=begins)

    def _check_state_matches_workers(self):
        """What workers run is running in the state, and what they have yet to begin is not."""
        trials = self.state.trials
        running = [one for slot, one in self.running.items() if slot not in self.lost]
        waiting = [one for slot, one in self.prefetched.items() if slot not in self.lost]
        assert len({one.trial_id for one in running + waiting}) == len(running + waiting)
        for one in running:
            assert trials[one.trial_id].status == "running"
            assert trials[one.trial_id].attempts == one.attempt
        for one in waiting:
            assert trials[one.trial_id].status in ("pending", "interrupted")

    def _alone(self, assignments):
        return {
            assignment.serial
            for assignment in assignments
            if self.state.trials[assignment.trial_id].alone
        }

    def _advance(self, slot, answer=None):
        worker = self.workers[slot]
        event, then = worker["trial"].send(answer)
        if then is None:
            self.later(lambda: self._advance(slot), slot)
        return event

    def _on_answer(self, action):
        if action.slot in self.workers:
            assert action.serial == self.workers[action.slot]["serial"]
            self.later(lambda: self._advance(action.slot, action), action.slot)

    def _on_retire(self, action):
        assert action.slot not in self.running
        if action.slot in self.workers:
            self.later(lambda: self.exit(action.slot, 0), action.slot)

    def _on_kill(self, action):
        if action.slot in self.workers:
            self.workers[action.slot]["is_being_killed"] = True
            self.later(lambda: self.exit(action.slot), action.slot)

    def _on_ask(self, action):
        self._last_suggestion = (
            max(self._last_suggestion, self.now + self.rng.choice([0, 2]) * self.time_scale) + 1e-6
        )
        answer = self.proposer.suggest(action)
        self.later(lambda: answer, delay=self._last_suggestion - self.now)

    def _on_tell(self, action):
        self.told.append(action.observation)

    def _on_forget(self, action):
        self.told = [told for told in self.told if told.trial_id not in action.trial_ids]

    def _on_delete(self, action):
        in_use = {
            assignment.checkpoint
            for slot, assignment in self.running.items()
            if slot not in self.lost
        }
        assert action.checkpoint not in in_use
        assert action.checkpoint in self.disk.keys() | self._deleted_as_stray
        self.disk.pop(action.checkpoint, None)
        self._deleted_as_stray.discard(action.checkpoint)

    def _on_sync(self, action):
        self._unsynced.add(path := action.checkpoint)
        self.later(lambda: self._unsynced.discard(path) or events.Synced(path), delay=5)

    def _on_delete_stray_checkpoints(self, action):
        kept = {checkpoint.path for checkpoint in self.state.trials[action.trial_id].on_disk}
        for path in self.disk.keys() - kept:
            if layout.owner(path) == action.trial_id:
                self._deleted_as_stray.add(path)
                del self.disk[path]

    def _on_warn(self, action):
        assert action.text in self.state.warnings
