"""What runs in each Ray actor: a local backend with one slot, in a scratch folder on its node.

The node need not share a file system with the supervisor. So a trial's output travels in the
actor's replies, and its checkpoints and other files are pulled and pushed by calls to the actor. A
folder moves in batches, so that a large one never has to fit in memory.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import ray

from ...gpus import devices
from ...gpus.planning import SHARING_ENV, PoolPlan, hidden_gpus, rendezvous
from ...model import actions, events, layout
from ...system.file_io import anonymous_file
from ...system.resources import unused_ports
from ..local import LocalBackend
from .cluster import Demand

Batch = list[tuple[str, int, bytes | None]]
"""Each piece is a relative path, an offset and the bytes there. None stands for a folder."""

_BATCH_BYTES = 16 * 2**20

ACTOR_ENV = {"RAY_kill_child_processes_on_worker_exit": "0"}
"""Ray would kill the keeper, which must outlive the actor to end the trial's whole tree."""

_LONG_POLL_SECONDS = 5.0

TrialOutput = list[tuple[int, bytes | None]]
"""What trials have printed, by id. None ends an attempt's output."""


def read_batches(folder: Path, skip: Collection[str] = ()) -> Iterator[Batch]:
    """Yield a folder's contents in batches, without the top-level entries named in `skip`."""
    batch: Batch = []
    size = 0
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if name.parts[0] in skip:
            continue
        if path.is_dir():
            batch.append((str(name), 0, None))
        elif path.is_file():
            with open(path, "rb") as file:
                for offset in range(0, max(path.stat().st_size, 1), _BATCH_BYTES):
                    batch.append((str(name), offset, data := file.read(_BATCH_BYTES)))
                    if (size := size + len(data)) >= _BATCH_BYTES:
                        yield batch
                        batch, size = [], 0
    if batch:
        yield batch


def write_batch(folder: Path, batch: Batch) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, offset, data in batch:
        path = folder / name
        # An earlier attempt may have left a file where this one has a folder, or the reverse.
        if data is None:
            if not path.is_dir():
                path.unlink(missing_ok=True)
                path.mkdir()
        else:
            if path.is_dir():
                shutil.rmtree(path)
            with open(path, "ab" if offset else "wb") as file:
                file.write(data)


class ActorUpdate(NamedTuple):
    """What has happened in an actor since its last reply."""

    output: TrialOutput
    events: list[events.Event]
    left_files: bool = False
    """Whether an attempt has ended with files of its own in its folder."""


class _ForwardedLog(NamedTuple):
    """A trial's log that collects what is written, for the actor's next reply."""

    trial_id: int
    output: TrialOutput

    def write(self, data: bytes) -> None:
        self.output.append((self.trial_id, data))

    def close(self) -> None:
        self.output.append((self.trial_id, None))


class Agent:
    """The actor's class. Its methods are called one at a time, except for `wake`."""

    def open(self, job: bytes, demand: Demand, directory: str, path: list[str]) -> events.SlotSpec:
        """Set up the slot and return its spec. `directory` and `path` are the caller's own."""
        if not ray.get_runtime_context().runtime_env.get("working_dir"):
            # Where the node has the caller's folders, trials find the same modules and files there.
            sys.path += [entry for entry in path if entry not in sys.path and os.path.exists(entry)]
            with contextlib.suppress(OSError):
                os.chdir(directory)
        descriptor = anonymous_file("procpool_tune-job")
        with open(descriptor, "wb", closefd=False) as file:
            file.write(job)
        self._root = Path(
            tempfile.mkdtemp(prefix="procpool_tune-", dir=os.environ.get("RAY_TMPDIR"))
        )
        self._output: TrialOutput = []
        self._trial: Path | None = None
        self._published: list[Path] = []
        self._reading: Iterator[Batch] | None = None
        spec = _spec(demand)
        self._backend = LocalBackend(
            PoolPlan([spec], []),
            descriptor,
            str(self._root),
            lambda trial: _ForwardedLog(trial, self._output),
        )
        # Drop the backend's `SlotAdded`. The supervisor announces the slot under its own number.
        self._backend.poll(0)
        return spec

    def exchange(self, actions_to_run: list[actions.WorkerAction]) -> ActorUpdate:
        """Carry out the actions, and wait a few seconds at most for events or for a `wake`."""
        # The supervisor has fetched these by now. The trial may still ask for the latest.
        while len(self._published) > 1:
            shutil.rmtree(self._published.pop(0), ignore_errors=True)
        for action in actions_to_run:
            if isinstance(action, actions.Assign):
                self._begin(action.assignment)
            self._backend.execute(action)
        new_events = self._backend.poll(_LONG_POLL_SECONDS)
        for event in new_events:
            if isinstance(event, events.Reported) and event.checkpoint:
                self._published.append(self._root / event.checkpoint[0])
        return self._update(
            new_events,
            any(isinstance(event, events.Finished | events.Exited) for event in new_events),
        )

    def wake(self) -> None:
        """End the wait in `exchange`, because the supervisor has more actions to send."""
        self._backend.wake()

    def pull(self, folder: str, skip: tuple[str, ...]) -> Batch | None:
        """Return the next batch of a folder, or None after the last."""
        self._reading = self._reading or read_batches(self._root / folder, skip)
        if (batch := next(self._reading, None)) is None:
            self._reading = None
        return batch

    def push(self, batch: Batch) -> None:
        """Take part of the checkpoint that the next attempt starts from."""
        write_batch(self._root / "incoming", batch)

    def stop(self) -> ActorUpdate:
        self._backend.close()
        return self._update([], ended=True)

    def remove_files(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)

    def _begin(self, assignment: events.Assignment) -> None:
        shutil.rmtree(self._root / layout.TRIALS, ignore_errors=True)
        self._trial, self._published = self._root / layout.trial(assignment.trial_id), []
        if assignment.checkpoint:
            self.push([])
            os.renames(self._root / "incoming", self._root / assignment.checkpoint)

    def _update(self, new_events: list[events.Event], ended: bool) -> ActorUpdate:
        output, left_files = self._output.copy(), False
        self._output.clear()
        if ended and self._trial is not None:
            left_files = any(path.name != layout.CHECKPOINTS for path in self._trial.glob("*"))
            self._trial = None
        return ActorUpdate(output, new_events, left_files)


def _spec(demand: Demand) -> events.SlotSpec:
    env = demand.env | rendezvous(*unused_ports(1))
    node = ray.get_runtime_context().get_node_id()
    if not demand.gpus:
        return events.SlotSpec(
            env | (hidden_gpus(os.environ) if demand.hide_gpus else {}), node=node
        )
    # Ray has set this process's mask, and the keeper inherits it.
    gpus = tuple(map(str, ray.get_gpu_ids()))
    found = devices.take_inventory(os.environ).devices
    watched = tuple(device.gpu.position for device in found if device.gpu)
    shared = demand.gpus < 1
    env |= {name: value for name, value in SHARING_ENV.items() if shared and name not in os.environ}
    return events.SlotSpec(env=env, gpus=gpus, node=node, shared=shared, watched=watched)
