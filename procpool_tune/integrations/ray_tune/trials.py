"""A trial as Ray's callbacks, name creators and results show it."""

import platform
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import procpool_tune as pt

from ...model import layout
from ...model.status import FAILURES, SUCCEEDED
from . import object_metrics
from .checkpoints import FINAL_FOLDER, Checkpoint


def flat(nested: Mapping[Any, Any], delimiter: str = "/", prefix: str = "") -> dict[str, Any]:
    row: dict[str, Any] = {}
    for key, value in nested.items():
        name = f"{prefix}{key}"
        row |= (
            flat(value, delimiter, name + delimiter) if isinstance(value, dict) else {name: value}
        )
    return row


class TuneError(RuntimeError):
    pass


class Naming(NamedTuple):
    """The same in the supervisor and in the workers."""

    experiment: str
    trainable: str
    name_creator: Callable[[Any], str] | None = None
    dirname_creator: Callable[[Any], str] | None = None
    objectives: tuple[str, ...] = ()
    prefix: str = ""
    """Of trial ids, which differ between sweeps."""
    keys: Any = None
    """The space's, nested and in the order that they were written in."""
    configs_change: bool = False

    def as_written(self, config: Any) -> Any:
        return _in_order(config, self.keys)


def _in_order(config: Any, keys: Any) -> Any:
    if not (keys and type(config) is dict):
        return config
    return {
        key: _in_order(config[key], keys.get(key)) for key in {**keys, **config} if key in config
    }


class Identity:
    """What a name creator gets."""

    def __init__(self, naming: Naming, number: int, config: Any) -> None:
        self.naming = naming
        self.trial_id = f"{naming.prefix}{number:05}"
        self.trainable_name = naming.trainable
        self.experiment_tag = str(number)
        self.config = self.evaluated_params = config
        self._name = f"{self.trainable_name}_{self.trial_id}"
        if naming.name_creator is not None:
            self._name = naming.name_creator(self)

    def __repr__(self) -> str:
        return self._name


class Trial(Identity):
    PENDING, RUNNING, PAUSED, TERMINATED, ERROR = (
        "PENDING",
        "RUNNING",
        "PAUSED",
        "TERMINATED",
        "ERROR",
    )

    def __init__(self, naming: Naming, trial: pt.Trial) -> None:
        self.ours = trial
        self.path = self.local_path = self.logdir = str(trial.directory)
        super().__init__(naming, trial.id, naming.as_written(trial.config))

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
        return object_metrics.error_of(self.ours.directory, self.ours.error or "", TuneError)

    def result(self, metrics: dict[str, Any]) -> dict[str, Any]:
        given = {k: v for k, v in metrics.items() if k != "config"}
        result = object_metrics.unpacked(given, self.ours.directory)
        where = {
            "hostname": platform.node(),
            "node_ip": "127.0.0.1",
            "experiment_id": self.naming.prefix.rstrip("_"),
        }
        return {"done": False, "config": self.config, **where, **result, "trial_id": self.trial_id}

    @property
    def last_result(self) -> dict[str, Any]:
        result = self.result(self.ours.metrics)
        return result | {"done": result["done"] or self.ours.status in SUCCEEDED}

    @property
    def results(self) -> list[dict[str, Any]]:
        return [self.result(metrics) for metrics in self.ours.history]

    @property
    def checkpoint(self) -> Checkpoint | None:
        final = self.ours.directory / FINAL_FOLDER
        folder = final if final.exists() else self.ours.checkpoint
        return Checkpoint(str(folder)) if folder else None

    @property
    def checkpoints(self) -> list[tuple[Checkpoint, dict[str, Any]]]:
        """Those that are kept, oldest first, each with its report."""
        folders = Path(self.path, layout.CHECKPOINTS).glob("step-*")
        by_step = sorted((int(folder.name.split("-")[1]), str(folder)) for folder in folders)
        results = self.results
        if (final := self.ours.directory / FINAL_FOLDER).exists():
            by_step.append((len(results), str(final)))
        return [
            (Checkpoint(path), results[step - 1]) for step, path in by_step if step <= len(results)
        ]
