"""The supervisor's side of the Ray backend: as many actors as the cluster has room for.

A call to Ray can block for long, as when it moves a large checkpoint, and the supervisor's loop
must not. So each actor has a thread here that makes its calls and posts its events. A checkpoint is
copied into the sweep's folder before the report that names it is posted, so the journal never names
one that a lost node took with it.

One more thread adds actors as nodes come. An actor that dies becomes a `SlotLost` event.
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
from ...model.spelling import spelled
from ...script_state.capture.pickling import pickle_given
from ...store.files import TrialLog
from ...system.ipc import Poller
from ...worker.checkpoints import sealed
from .agent import ACTOR_ENV, ActorUpdate, Agent, Batch, read_batches, write_batch
from .cluster import Demand, resized

_CALL_TIMEOUT_SECONDS = 180.0
"""An actor that does not answer a call in this time is taken to be lost."""
_SENT_SEPARATELY = (layout.CHECKPOINTS, layout.LOG)
_HOW_TO_SEND = (
    "\nThat was on a Ray node. Install it there, or send your own modules with "
    'runtime_env={"working_dir": "."}, given to RayBackend or to your own ray.init.'
)
_Actor: Any = ray.remote(Agent)

_ADD_EVERY_SECONDS = 1.0
_NOTICE_SECONDS = 15.0
_CLOSING_SECONDS = 15.0
_EXTRA_FAILURES = 3


class SharedByActors(NamedTuple):
    """What the handles of all a sweep's actors have in common."""

    job: "ray.ObjectRef[bytes]"
    demand: Demand
    folder: Path
    post: Callable[["ActorHandle", list[events.Event]], None]


class ActorHandle:
    """The supervisor's end of one actor, with the thread that talks to it.

    One `exchange` call is in flight at a time. It takes the waiting actions there, and brings
    events back.
    """

    def __init__(self, slot: int, shared: SharedByActors) -> None:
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
        self._actions: list[actions.WorkerAction] = []
        self._is_in_exchange = self._closing = False
        self._acknowledged = threading.Event()
        self._logs: dict[int, TrialLog] = {}
        self._trial_id = 0
        self._thread = threading.Thread(target=self._run, name=f"procpool_tune-{slot}", daemon=True)
        self.start = self._thread.start

    def send(self, action: actions.WorkerAction | None) -> None:
        """Queue an action, if there is one, and end the actor's wait so that it is sent soon."""
        with self._lock:
            self._actions += [] if action is None else [action._replace(slot=0)]
            is_in_exchange, self._is_in_exchange = self._is_in_exchange, False
        if is_in_exchange:
            self._actor.wake.remote()

    def acknowledge(self) -> None:
        """Say that the posted events have been handled.

        The thread waits for this before it fetches more, so that a flood of events cannot fill our
        memory.
        """
        self._acknowledged.set()

    def begin_closing(self) -> None:
        self._closing = True
        self.send(None)
        self.acknowledge()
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
                    self._acknowledged.clear()
                    shared.post(self, new_events)
                    if not self._closing:
                        self._acknowledged.wait()
                if self._closing:
                    break
                new_events = self._store(self._exchange())
            self._store(self._call("stop"))
            self._call("remove_files")
            self.kill()
        except Exception as error:
            self.is_up, self.failure = False, error
            shared.post(self, self._events_for_loss(error))
            if not self._closing:
                self.kill()
        finally:
            for log in self._logs.values():
                log.close()

    def _call(self, method: str, *arguments: object) -> Any:
        return ray.get(
            getattr(self._actor, method).remote(*arguments), timeout=_CALL_TIMEOUT_SECONDS
        )

    def _exchange(self) -> ActorUpdate:
        with self._lock:
            to_send, self._actions, self._is_in_exchange = self._actions, [], True
        for action in to_send:
            if isinstance(action, actions.Assign):
                self._trial_id = action.assignment.trial_id
                if checkpoint := action.assignment.checkpoint:
                    for batch in read_batches(self._shared.folder / checkpoint):
                        self._call("push", batch)
        update: ActorUpdate = self._call("exchange", to_send)
        self._is_in_exchange = False
        return update

    def _store(self, update: ActorUpdate) -> list[events.Event]:
        """Write an update's output, checkpoints and files to the sweep's folder. Returns its
        events.
        """
        folder = self._shared.folder
        for trial_id, data in update.output:
            if data is None:
                self._logs.pop(trial_id).close()
            else:
                self._logs.setdefault(trial_id, TrialLog(folder, trial_id)).write(data)
        for event in update.events:
            if isinstance(event, events.Reported) and event.checkpoint:
                with sealed(folder / event.checkpoint[0]) as partial:
                    self._fetch(event.checkpoint[0], partial)
        if update.left_files:
            own = layout.trial(self._trial_id)
            self._fetch(own, folder / own, _SENT_SEPARATELY)
        return list(map(self._to_local_event, update.events))

    def _fetch(self, source: str, target: Path, skip: tuple[str, ...] = ()) -> None:
        batch: Batch | None = []
        while batch is not None:
            write_batch(target, batch)
            batch = self._call("pull", source, skip)

    def _to_local_event(self, event: events.Event) -> events.Event:
        """Give an event this slot's number, and add advice to an error for a missing module."""
        if "slot" not in event._fields:
            return event
        if isinstance(event, events.Reported):
            # Its checkpoint has been copied to the sweep's folder, and synced there.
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

    def _events_for_loss(self, error: Exception) -> list[events.Event]:
        reason = f"a Ray actor or its node was lost ({type(error).__name__})"
        lost = events.SlotLost(self.slot, reason, fatal_if_last=False)
        if isinstance(error, OutOfMemoryError):
            return [events.Exited(self.slot, -9, kill_reason=Cause.KERNEL), lost]
        return [lost]


class RayPool:
    """A `Backend` whose slots are Ray actors."""

    def __init__(self, demand: Demand, most_wait: float, job: int, folder: Path) -> None:
        """`most_wait` is how long the sweep may go without a single slot."""
        with open(job, "rb", closefd=False) as file:
            file.seek(0)
            self._shared = SharedByActors(ray.put(file.read()), demand, folder, self._post)
        self._most_wait = most_wait
        self._poller = Poller()
        self.wake = self._poller.wake
        self._handles: dict[int, ActorHandle] = {}
        self._inbox: deque[tuple[ActorHandle, list[events.Event]]] = deque()
        self._announced: set[int] = set()
        self._withdrawn: set[int] = set()
        self._removed: list[ActorHandle] = []
        self._to_acknowledge: list[ActorHandle] = []
        self._had_slots_at = time.monotonic()
        self._announced_wait = False
        self._failures = self._most_actors = 0
        self._adder_error: Exception | None = None
        self._closing = threading.Event()
        self._adder = threading.Thread(
            target=self._add_actors, name="procpool_tune-ray", daemon=True
        )
        self._adder.start()

    def execute(self, action: actions.WorkerAction) -> None:
        if isinstance(action, actions.Assign) and (given := action.assignment.given):
            assignment = action.assignment._replace(given=pickle_given(given))
            action = action._replace(assignment=assignment)
        if (handle := self._handles.get(action.slot)) and isinstance(action, actions.RemoveSlot):
            self._remove(handle)
        elif handle:
            handle.send(action)

    def resize(self, asked: Resources) -> None:
        if asked.gpus is not None:
            raise ResourceError(
                "gpus cannot choose devices with Ray, which assigns them itself; leave gpus out"
            )
        if asked.max_workers is not None:
            self._shared = self._shared._replace(
                demand=resized(self._shared.demand, asked.max_workers)
            )

    def poll(self, seconds: float) -> list[events.Event]:
        while self._to_acknowledge:
            self._to_acknowledge.pop().acknowledge()
        self._poller.run(0 if self._inbox else seconds)
        new_events = self._check_on_cluster()
        for _ in range(len(self._inbox)):
            handle, posted = self._inbox.popleft()
            self._to_acknowledge.append(handle)
            self._announced.add(handle.slot)
            new_events += posted
            if handle.failure is not None:
                self._remove_dead_actor(handle, handle.failure)
            elif self._failures and any(isinstance(event, events.Ready) for event in posted):
                self._failures = 0
        return new_events + self._withdraw_surplus()

    def close(self) -> None:
        self._closing.set()
        self._adder.join(_CLOSING_SECONDS)
        handles, deadline = (
            [*self._handles.values(), *self._removed],
            time.monotonic() + _CLOSING_SECONDS,
        )
        for handle in handles:
            handle.begin_closing()
        for handle in handles:
            handle.join(deadline - time.monotonic())
            handle.kill()
        self._poller.close()

    def _withdraw_surplus(self) -> list[events.Event]:
        """Withdraw the slots beyond the limit. One that is still starting is withdrawn once it is
        up.
        """
        if len(self._handles) <= self._shared.demand.most:
            return []
        staying = [
            handle for handle in list(self._handles.values()) if handle.slot not in self._withdrawn
        ]
        surplus = staying[int(self._shared.demand.most) :]
        going = [handle.slot for handle in surplus if handle.slot in self._announced]
        self._withdrawn.update(going)
        return list(map(events.Withdrawn, going))

    def _remove(self, handle: ActorHandle) -> None:
        self._removed.append(self._handles.pop(handle.slot))
        handle.begin_closing()

    def _post(self, handle: ActorHandle, new_events: list[events.Event]) -> None:
        self._inbox.append((handle, new_events))
        self.wake()

    def _add_actors(self) -> None:
        """Keep adding actors while the cluster has room for more. This runs on its own thread."""
        numbers = itertools.count()
        try:
            while not self._closing.is_set():
                for _ in range(self._shared.demand.slots_wanted() - len(self._handles)):
                    slot = next(numbers)
                    self._handles[slot] = handle = ActorHandle(slot, self._shared)
                    handle.start()
                self._most_actors = max(self._most_actors, len(self._handles))
                self._closing.wait(_ADD_EVERY_SECONDS)
        except Exception as error:
            self._adder_error = error

    def _remove_dead_actor(self, handle: ActorHandle, failure: Exception) -> None:
        """Forget a failed actor, and raise SweepError if a new one would do no better."""
        if self._handles.pop(handle.slot, None) is None:
            return
        if not isinstance(failure, RayError):
            raise SweepError(
                f"cannot move a trial's files to or from {self._shared.folder}: {failure}"
            ) from failure
        self._failures += 1
        if self._failures > 2 * self._most_actors + _EXTRA_FAILURES:
            raise SweepError(
                "Ray's actors keep failing. Every node needs this version of procpool_tune, and "
                f"of Python. The last error: {failure}"
            ) from failure

    def _check_on_cluster(self) -> list[events.Event]:
        """Warn, and later raise ResourceError, if the sweep has had no actor for too long."""
        if self._adder_error is not None:
            raise SweepError(
                f"Ray has stopped answering: {self._adder_error}"
            ) from self._adder_error
        now, demand = time.monotonic(), self._shared.demand
        if any(handle.is_up for handle in list(self._handles.values())):
            self._had_slots_at, self._announced_wait = now, False
        elif now - self._had_slots_at > self._most_wait:
            raise ResourceError(
                f"Ray had no room for a worker with {demand} in {self._most_wait:g} s. Free or add "
                f"a node, then run again with {spelled(resume=True)}."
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
