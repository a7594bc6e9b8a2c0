"""Keeps as many actors as the cluster has room for, as nodes come and go.

The supervisor's end of one actor. It has a thread, so that no transfer holds up the sweep.
"""

import contextlib
import itertools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import OutOfMemoryError, RayError

from ...model import actions, events, layout
from ...model.causes import Cause
from ...model.errors import ResourceError, SweepError
from ...model.options import Resources
from ...script_state.capture.pickling import pickle_given
from ...store.files import TrialLog
from ...system.ipc import Poller
from ...worker.checkpoints import sealed
from .agent import ACTOR_ENV, ActorUpdate, Agent, Batch, read_batches, write_batch
from .cluster import Demand, resized

_SILENCE_SECONDS = 180.0
_NOT_THE_TRIALS = (layout.CHECKPOINTS, layout.LOG)
_HOW_TO_SEND = (
    "\nThat was on a Ray node. Install it there, or send your own modules with "
    'runtime_env={"working_dir": "."}, given to RayBackend or to your own ray.init.'
)
_Actor: Any = ray.remote(Agent)

_SURVEY_EVERY_SECONDS = 1.0
_NOTICE_SECONDS = 15.0
_CLOSING_SECONDS = 15.0
_SPARE_FAILURES = 3


class Shared(NamedTuple):
    """What all the links of a sweep have in common."""

    job: Any
    demand: Demand
    folder: Path
    post: Callable[["ActorHandle", list[events.Event]], None]


class ActorHandle:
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
        self._commands: list[actions.WorkerAction] = []
        self._listening = self._closing = False
        self._may_go_on = threading.Event()
        self._logs: dict[int, TrialLog] = {}
        self._trial_id = 0
        self._thread = threading.Thread(target=self._run, name=f"procpool_tune-{slot}", daemon=True)
        self.start = self._thread.start

    def send(self, command: actions.WorkerAction | None) -> None:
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
            new_events: list[events.Event] = [events.SlotAdded(self.slot, spec)]
            while True:
                if new_events:
                    self._may_go_on.clear()
                    shared.post(self, new_events)
                    if not self._closing:
                        self._may_go_on.wait()
                if self._closing:
                    break
                new_events = self._take(self._exchange())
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

    def _exchange(self) -> ActorUpdate:
        with self._lock:
            commands, self._commands, self._listening = self._commands, [], True
        for command in commands:
            if isinstance(command, actions.Assign):
                self._trial_id = command.assignment.trial_id
                if checkpoint := command.assignment.checkpoint:
                    for batch in read_batches(self._shared.folder / checkpoint):
                        self._call("push", batch)
        news: ActorUpdate = self._call("exchange", commands)
        self._listening = False
        return news

    def _take(self, news: ActorUpdate) -> list[events.Event]:
        folder = self._shared.folder
        for trial_id, data in news.output:
            if data is None:
                self._logs.pop(trial_id).close()
            else:
                self._logs.setdefault(trial_id, TrialLog(folder, trial_id)).write(data)
        for event in news.events:
            if isinstance(event, events.Reported) and event.checkpoint:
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

    def _as_ours(self, event: events.Event) -> events.Event:
        if "slot" not in event._fields:
            return event
        if isinstance(event, events.Reported):
            # It has been copied here.
            event = event._replace(is_durable=True)
        elif isinstance(event, events.Exited) and (event.load_error or "").startswith(
            "ModuleNotFound"
        ):
            event = event._replace(load_error=f"{event.load_error}{_HOW_TO_SEND}")
        elif isinstance(event, events.Finished) and (event.error or "").startswith(
            "ModuleNotFound"
        ):
            event = event._replace(error=f"{event.error}{_HOW_TO_SEND}")
        return event._replace(slot=self.slot)  # type: ignore[call-arg]

    def _last_words(self, error: Exception) -> list[events.Event]:
        reason = f"a Ray actor or its node was lost ({type(error).__name__})"
        lost = events.SlotLost(self.slot, reason, fatal_if_last=False)
        if isinstance(error, OutOfMemoryError):
            return [events.Exited(self.slot, -9, kill_reason=Cause.KERNEL), lost]
        return [lost]


class RayPool:
    def __init__(self, demand: Demand, most_wait: float, job: int, folder: Path) -> None:
        """`most_wait` is how long the sweep may go without a single slot."""
        with open(job, "rb", closefd=False) as file:
            file.seek(0)
            self._shared = Shared(ray.put(file.read()), demand, folder, self._post)
        self._most_wait = most_wait
        self._poller = Poller()
        self.wake = self._poller.wake
        self._links: dict[int, ActorHandle] = {}
        self._inbox: deque[tuple[ActorHandle, list[events.Event]]] = deque()
        self._announced: set[int] = set()
        self._withdrawn: set[int] = set()
        self._dismissed: list[ActorHandle] = []
        self._heard: list[ActorHandle] = []
        self._had_slots_at = time.monotonic()
        self._announced_wait = False
        self._failures = self._most_links = 0
        self._survey_error: Exception | None = None
        self._closing = threading.Event()
        self._surveyor = threading.Thread(
            target=self._survey, name="procpool_tune-ray", daemon=True
        )
        self._surveyor.start()

    def execute(self, command: actions.WorkerAction) -> None:
        if isinstance(command, actions.Assign) and (given := command.assignment.given):
            assignment = command.assignment._replace(given=pickle_given(given))
            command = command._replace(assignment=assignment)
        if (link := self._links.get(command.slot)) and isinstance(command, actions.RemoveSlot):
            self._dismiss(link)
        elif link:
            link.send(command)

    def resize(self, asked: Resources) -> None:
        if asked.gpus is not None:
            raise ResourceError("gpus cannot choose devices with Ray, which assigns them")
        if asked.max_workers is not None:
            self._shared = self._shared._replace(
                demand=resized(self._shared.demand, asked.max_workers)
            )

    def poll(self, seconds: float) -> list[events.Event]:
        while self._heard:
            self._heard.pop().go_on()
        self._poller.run(0 if self._inbox else seconds)
        new_events = self._check_on_cluster()
        for _ in range(len(self._inbox)):
            link, news = self._inbox.popleft()
            self._heard.append(link)
            self._announced.add(link.slot)
            new_events += news
            if link.failure is not None:
                self._bury(link, link.failure)
            elif self._failures and any(isinstance(event, events.Ready) for event in news):
                self._failures = 0
        return new_events + self._withdraw_surplus()

    def close(self) -> None:
        self._closing.set()
        self._surveyor.join(_CLOSING_SECONDS)
        links, deadline = (
            [*self._links.values(), *self._dismissed],
            time.monotonic() + _CLOSING_SECONDS,
        )
        for link in links:
            link.begin_closing()
        for link in links:
            link.join(deadline - time.monotonic())
            link.kill()
        self._poller.close()

    def _withdraw_surplus(self) -> list[events.Event]:
        """Only those that the core knows of. Another is withdrawn when it has come up."""
        if len(self._links) <= self._shared.demand.most:
            return []
        staying = [link for link in list(self._links.values()) if link.slot not in self._withdrawn]
        surplus = staying[int(self._shared.demand.most) :]
        going = [link.slot for link in surplus if link.slot in self._announced]
        self._withdrawn.update(going)
        return list(map(events.Withdrawn, going))

    def _dismiss(self, link: ActorHandle) -> None:
        self._dismissed.append(self._links.pop(link.slot))
        link.begin_closing()

    def _post(self, link: ActorHandle, new_events: list[events.Event]) -> None:
        self._inbox.append((link, new_events))
        self.wake()

    def _survey(self) -> None:
        numbers = itertools.count()
        try:
            while not self._closing.is_set():
                for _ in range(self._shared.demand.slots_wanted() - len(self._links)):
                    slot = next(numbers)
                    self._links[slot] = link = ActorHandle(slot, self._shared)
                    link.start()
                self._most_links = max(self._most_links, len(self._links))
                self._closing.wait(_SURVEY_EVERY_SECONDS)
        except Exception as error:
            self._survey_error = error

    def _bury(self, link: ActorHandle, failure: Exception) -> None:
        if self._links.pop(link.slot, None) is None:
            return
        if not isinstance(failure, RayError):
            raise SweepError(
                f"cannot move a trial's files to or from {self._shared.folder}: {failure}"
            ) from failure
        self._failures += 1
        if self._failures > 2 * self._most_links + _SPARE_FAILURES:
            raise SweepError(
                "Ray's actors keep failing. Every node needs this version of procpool_tune, and "
                f"of Python. The last error: {failure}"
            ) from failure

    def _check_on_cluster(self) -> list[events.Event]:
        if self._survey_error is not None:
            raise SweepError(
                f"Ray has stopped answering: {self._survey_error}"
            ) from self._survey_error
        now, demand = time.monotonic(), self._shared.demand
        if any(link.is_up for link in list(self._links.values())):
            self._had_slots_at, self._announced_wait = now, False
        elif now - self._had_slots_at > self._most_wait:
            raise ResourceError(
                f"Ray had no room for a worker with {demand} in {self._most_wait:g} s. Free or add "
                "a node, then run again with resume=True."
            )
        elif (
            now - self._had_slots_at > min(_NOTICE_SECONDS, self._most_wait / 2)
            and not self._announced_wait
        ):
            self._announced_wait = True
            return [
                events.Notice(
                    f"waiting up to {self._most_wait:g} s for Ray to find room for {demand}"
                )
            ]
        return []
