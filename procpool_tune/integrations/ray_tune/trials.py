"""A trial as Ray shows it to callbacks, to name creators and in results."""

import platform
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import procpool_tune as pt

from ...model import layout
from ...model.records import Metrics
from ...model.status import FAILURES, SUCCEEDED
from ...space.space import Config
from . import object_metrics
from .checkpoints import FINAL_FOLDER, Checkpoint

NameCreator = Callable[[Any], str]
"""A script's function that takes a `TrialIdentity` or a `Trial`, and returns a name for it."""
KeyOrder: TypeAlias = "dict[object, KeyOrder] | None"
"""The keys of a space, nested and in the order that they were written in. A leaf is None."""


def flat(nested: Mapping[Any, object], delimiter: str = "/", prefix: str = "") -> Metrics:
    """Returns nested dicts as one dict, with names such as "eval/loss"."""
    row: Metrics = {}
    for key, value in nested.items():
        name = f"{prefix}{key}"
        row |= (
            flat(value, delimiter, name + delimiter) if isinstance(value, dict) else {name: value}
        )
    return row


class TuneError(RuntimeError):
    """The error that `tune.run` raises if trials have failed, and the base of a trial's error."""


class Naming(NamedTuple):
    """The facts about an experiment that are needed to show its trials as Ray would.

    The supervisor and the workers have equal copies, so both give a trial the same id and name.
    """

    experiment: str
    trainable: str
    name_creator: NameCreator | None = None
    dirname_creator: NameCreator | None = None
    objectives: tuple[str, ...] = ()
    prefix: str = ""
    """The start of each trial's id. It differs between sweeps."""
    keys: KeyOrder = None
    configs_change: bool = False
    """Whether the scheduler may give a trial a new config while it runs, as PBT does."""

    def in_written_order(self, config: Config) -> Config:
        """Returns a config with its keys in the script's order, and not in the grid's."""
        return _in_order(config, self.keys)


def _in_order(config: Config, keys: KeyOrder) -> Config:
    if not (keys and type(config) is dict):
        return config
    order: dict[Any, object] = {**keys, **config}
    return {key: _in_order(config[key], keys.get(key)) for key in order if key in config}


class TrialIdentity:
    """A trial's id, name and config. A worker knows this much, and a name creator may use it."""

    def __init__(self, naming: Naming, number: int, config: Config) -> None:
        self.naming = naming
        self.trial_id = f"{naming.prefix}{number:05}"
        self.trainable_name = naming.trainable
        self.experiment_tag = str(number)
        self.config = self.evaluated_params = config
        # The name creator may itself read the default name, with `str(trial)`.
        self._name = f"{self.trainable_name}_{self.trial_id}"
        if naming.name_creator is not None:
            self._name = naming.name_creator(self)

    def __repr__(self) -> str:
        return self._name


class Trial(TrialIdentity):
    """Ray's `Trial`, as a view of the procpool_tune trial in `ours`."""

    PENDING = "PENDING"
    RUNNING = "RUNNING"
    PAUSED = "PAUSED"
    TERMINATED = "TERMINATED"
    ERROR = "ERROR"

    def __init__(self, naming: Naming, trial: pt.Trial) -> None:
        self.ours = trial
        # Only a trial that `learn_from` carried over can lack a folder, and Ray has no such trials.
        assert trial.directory is not None
        self.directory = trial.directory
        self.path = self.local_path = self.logdir = str(trial.directory)
        super().__init__(naming, trial.id, naming.in_written_order(trial.config))

    @property
    def status(self) -> str:
        status = self.ours.status
        if status in SUCCEEDED or status == "interrupted":
            return self.TERMINATED
        return self.ERROR if status in FAILURES else status.upper()

    @property
    def error(self) -> Exception | None:
        if self.status != self.ERROR:
            return None
        return object_metrics.rebuild_error(self.directory, self.ours.error or "", TuneError)

    def result(self, metrics: Metrics) -> Metrics:
        """Returns one of this trial's reports as a Ray result, with its objects and its config."""
        given = {k: v for k, v in metrics.items() if k != "config"}
        result = object_metrics.unpack(given, self.directory)
        where = {
            "hostname": platform.node(),
            "node_ip": "127.0.0.1",
            "experiment_id": self.naming.prefix.rstrip("_"),
        }
        return {"done": False, "config": self.config, **where, **result, "trial_id": self.trial_id}

    @property
    def last_result(self) -> Metrics:
        result = self.result(self.ours.metrics)
        return result | {"done": result["done"] or self.ours.status in SUCCEEDED}

    @property
    def results(self) -> list[Metrics]:
        return [self.result(metrics) for metrics in self.ours.history]

    @property
    def checkpoint(self) -> Checkpoint | None:
        final = self.directory / FINAL_FOLDER
        folder = final if final.exists() else self.ours.checkpoint
        return Checkpoint(str(folder)) if folder else None

    @property
    def checkpoints(self) -> list[tuple[Checkpoint, Metrics]]:
        """The checkpoints that are still on disk, oldest first, each with its result."""
        folders = Path(self.path, layout.CHECKPOINTS).glob("step-*")
        by_step = sorted((int(folder.name.split("-")[1]), str(folder)) for folder in folders)
        results = self.results
        if (final := self.directory / FINAL_FOLDER).exists():
            by_step.append((len(results), str(final)))
        return [
            (Checkpoint(path), results[step - 1]) for step, path in by_step if step <= len(results)
        ]
