"""What runs in each Ray actor: a local backend with one slot, in a scratch folder on its node.

Moves a folder between machines in batches, so that a large one never has to fit in memory.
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
from ...system.ports import unused_ports
from ..local import LocalBackend
from .cluster import Demand

Batch = list[tuple[str, int, bytes | None]]
"""Each piece is a relative path, an offset and the bytes there. None stands for a folder."""

_BATCH_BYTES = 16 * 2**20

ACTOR_ENV = {"RAY_kill_child_processes_on_worker_exit": "0"}
"""Ray would kill the keeper, which must outlive the actor to end the trial's whole tree."""

_LONG_POLL_SECONDS = 5.0

Output = list[tuple[int, bytes | None]]
"""What trials have printed, by id. None ends an attempt's output."""


def read_batches(folder: Path, skip: Collection[str] = ()) -> Iterator[Batch]:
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
        # An earlier attempt may have left the other kind under this name.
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
    output: Output
    events: list[events.Event]
    left_files: bool = False
    """Whether an attempt has ended with files of its own in its folder."""


class _ForwardedLog(NamedTuple):
    trial_id: int
    output: Output

    def write(self, data: bytes) -> None:
        self.output.append((self.trial_id, data))

    def close(self) -> None:
        self.output.append((self.trial_id, None))


class Agent:
    """Calls come one at a time, except for `nudge`."""

    def open(self, job: bytes, demand: Demand, directory: str, path: list[str]) -> events.SlotSpec:
        if not ray.get_runtime_context().runtime_env.get("working_dir"):
            # Where the node has the caller's folders, trials find what they would at home.
            sys.path += [entry for entry in path if entry not in sys.path and os.path.exists(entry)]
            with contextlib.suppress(OSError):
                os.chdir(directory)
        descriptor = anonymous_file("procpool_tune-job")
        with open(descriptor, "wb", closefd=False) as file:
            file.write(job)
        self._root = Path(
            tempfile.mkdtemp(prefix="procpool_tune-", dir=os.environ.get("RAY_TMPDIR"))
        )
        self._output: Output = []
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
        # This takes its announcement of the slot, which the caller makes under another number.
        self._backend.poll(0)
        return spec

    def exchange(self, commands: list[actions.WorkerAction]) -> ActorUpdate:
        """Carry out commands, and wait for news or a nudge."""
        while len(self._published) > 1:
            shutil.rmtree(self._published.pop(0), ignore_errors=True)
        for command in commands:
            if isinstance(command, actions.Assign):
                self._begin(command.assignment)
            self._backend.execute(command)
        new_events = self._backend.poll(_LONG_POLL_SECONDS)
        for event in new_events:
            if isinstance(event, events.Reported) and event.checkpoint:
                self._published.append(self._root / event.checkpoint[0])
        return self._news(
            new_events,
            any(isinstance(event, events.Finished | events.Exited) for event in new_events),
        )

    def nudge(self) -> None:
        self._backend.wake()

    def pull(self, folder: str, skip: tuple[str, ...]) -> Batch | None:
        """The next part of a folder, or None after the last."""
        self._reading = self._reading or read_batches(self._root / folder, skip)
        if (batch := next(self._reading, None)) is None:
            self._reading = None
        return batch

    def push(self, batch: Batch) -> None:
        """Take part of the checkpoint that the next attempt starts from."""
        write_batch(self._root / "incoming", batch)

    def stop(self) -> ActorUpdate:
        self._backend.close()
        return self._news([], ended=True)

    def remove_files(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)

    def _begin(self, assignment: events.Assignment) -> None:
        shutil.rmtree(self._root / layout.TRIALS, ignore_errors=True)
        self._trial, self._published = self._root / layout.trial(assignment.trial_id), []
        if assignment.checkpoint:
            self.push([])
            os.renames(self._root / "incoming", self._root / assignment.checkpoint)

    def _news(self, new_events: list[events.Event], ended: bool) -> ActorUpdate:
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
