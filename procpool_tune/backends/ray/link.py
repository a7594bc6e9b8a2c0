"""The supervisor's end of one actor. It has a thread, so that no transfer holds up the sweep."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import OutOfMemoryError, RayError

from ...model import events as m
from ...model import layout, orders
from ...model.records import Verdict
from ...slot.worker.checkpoints import sealed
from ...store.logs import TrialLog
from .agent import ACTOR_ENV, Agent, News
from .cluster import Demand
from .transfer import Batch, read_batches, write_batch

_SILENCE_SECONDS = 180.0
_NOT_THE_TRIALS = (layout.CHECKPOINTS, layout.LOG)
_HOW_TO_SEND = (
    "\nThat was on a Ray node. Install it there, or send your own modules with "
    'runtime_env={"working_dir": "."}, given to RayBackend or to your own ray.init.'
)
_Actor: Any = ray.remote(Agent)


class Shared(NamedTuple):
    """What all the links of a sweep have in common."""

    job: Any
    demand: Demand
    folder: Path
    post: Callable[["Link", list[m.Event]], None]


class Link:
    """One call to the actor is in flight at a time. It takes commands there, and brings news."""

    def __init__(self, slot: int, shared: Shared) -> None:
        self.slot = slot
        self.is_up = False
        self.failure: Exception | None = None
        self._shared = shared
        self._actor: Any = _Actor.options(
            num_cpus=shared.demand.cpus,
            num_gpus=shared.demand.gpus,
            max_concurrency=2,
            max_restarts=0,
            max_task_retries=0,
            runtime_env={"env_vars": ACTOR_ENV},
        ).remote()
        self._lock = threading.Lock()
        self._commands: list[orders.WorkerCommand] = []
        self._listening = self._closing = False
        self._may_go_on = threading.Event()
        self._logs: dict[int, TrialLog] = {}
        self._trial_id = 0
        self._thread = threading.Thread(target=self._run, name=f"procpool_tune-{slot}", daemon=True)
        self.start = self._thread.start

    def send(self, command: orders.WorkerCommand | None) -> None:
        with self._lock:
            self._commands += [] if command is None else [command._replace(slot=0)]
            listening, self._listening = self._listening, False
        if listening:
            self._actor.nudge.remote()

    def go_on(self) -> None:
        """Its news has been dealt with. Waiting for this keeps a flood out of our memory."""
        self._may_go_on.set()

    def begin_closing(self) -> None:
        self._closing = True
        self.send(None)
        self.go_on()
        if not self.is_up:
            self.kill()

    def join(self, seconds: float) -> None:
        self._thread.join(max(seconds, 0))

    def kill(self) -> None:
        with contextlib.suppress(RayError):
            ray.kill(self._actor)

    def _run(self) -> None:
        shared = self._shared
        try:
            # No deadline: Ray may have no room yet. The backend has one for the pool as a whole.
            opening = self._actor.open.remote(shared.job, shared.demand, os.getcwd(), sys.path)
            spec = ray.get(opening)
            self.is_up = True
            events: list[m.Event] = [m.SlotAdded(self.slot, spec)]
            while True:
                if events:
                    self._may_go_on.clear()
                    shared.post(self, events)
                    if not self._closing:
                        self._may_go_on.wait()
                if self._closing:
                    break
                events = self._take(self._exchange())
            self._take(self._call("stop"))
            self._call("remove_files")
            self.kill()
        except Exception as error:
            self.is_up, self.failure = False, error
            shared.post(self, self._last_words(error))
            if not self._closing:
                self.kill()
        finally:
            for log in self._logs.values():
                log.close()

    def _call(self, method: str, *arguments: Any) -> Any:
        return ray.get(getattr(self._actor, method).remote(*arguments), timeout=_SILENCE_SECONDS)

    def _exchange(self) -> News:
        with self._lock:
            commands, self._commands, self._listening = self._commands, [], True
        for command in commands:
            if isinstance(command, orders.Assign):
                self._trial_id = command.assignment.trial_id
                if checkpoint := command.assignment.checkpoint:
                    for batch in read_batches(self._shared.folder / checkpoint):
                        self._call("push", batch)
        news: News = self._call("exchange", commands)
        self._listening = False
        return news

    def _take(self, news: News) -> list[m.Event]:
        folder = self._shared.folder
        for trial_id, data in news.output:
            if data is None:
                self._logs.pop(trial_id).close()
            else:
                self._logs.setdefault(trial_id, TrialLog(folder, trial_id)).write(data)
        for event in news.events:
            if isinstance(event, m.Reported) and event.checkpoint:
                with sealed(folder / event.checkpoint[0]) as partial:
                    self._fetch(event.checkpoint[0], partial)
        if news.left_files:
            own = layout.trial(self._trial_id)
            self._fetch(own, folder / own, _NOT_THE_TRIALS)
        return list(map(self._as_ours, news.events))

    def _fetch(self, source: str, target: Path, skip: tuple[str, ...] = ()) -> None:
        batch: Batch | None = []
        while batch is not None:
            write_batch(target, batch)
            batch = self._call("pull", source, skip)

    def _as_ours(self, event: m.Event) -> m.Event:
        if "slot" not in event._fields:
            return event
        if isinstance(event, m.Reported):
            # It has been copied here.
            event = event._replace(is_durable=True)
        elif isinstance(event, m.Exited) and (event.load_error or "").startswith("ModuleNotFound"):
            event = event._replace(load_error=f"{event.load_error}{_HOW_TO_SEND}")
        elif isinstance(event, m.Finished) and (event.error or "").startswith("ModuleNotFound"):
            event = event._replace(error=f"{event.error}{_HOW_TO_SEND}")
        return event._replace(slot=self.slot)  # type: ignore[call-arg]

    def _last_words(self, error: Exception) -> list[m.Event]:
        reason = f"a Ray actor or its node was lost ({type(error).__name__})"
        lost = m.SlotLost(self.slot, reason, fatal_if_last=False)
        if isinstance(error, OutOfMemoryError):
            return [m.Exited(self.slot, -9, verdict=Verdict.KERNEL), lost]
        return [lost]
