"""Ray's `Trainable` classes, run as functions."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle

import procpool_tune as pt

from ...model.errors import StopTrial
from ...worker.trial_api import wind_down
from . import in_trial
from .checkpoints import DICT_FILE, FINAL_FOLDER, Checkpoint

_ITERATION_FILE, _NAME_FILE = ".iteration", ".saved-as"
_PARAMETERS = "_with_parameters"
_NAMES_BEFORE_RAY_1 = {
    "_setup": "setup",
    "_train": "step",
    "_save": "save_checkpoint",
    "_restore": "load_checkpoint",
    "_stop": "cleanup",
}


class Trainable:
    """Override `setup`, `step`, `save_checkpoint` and `load_checkpoint`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Where there is a `step`, these names are the script's own helpers.
        if hasattr(cls, "_train") and cls.step in (
            Trainable.step,
            getattr(cls.__base__, "_train", 0),
        ):
            for old in _NAMES_BEFORE_RAY_1.keys() & vars(cls).keys():
                if (new := _NAMES_BEFORE_RAY_1[old]) not in vars(cls):
                    setattr(cls, new, vars(cls)[old])

    def __init__(self, config: Any = None, **parameters: Any) -> None:
        self.config = config or {}
        self._iteration = 0
        self.setup(self.config, **{**vars(self).pop(_PARAMETERS, {}), **parameters})

    iteration = training_iteration = property(lambda self: self._iteration)
    logdir = property(lambda self: os.path.join(in_trial.get_trial_dir(), ""))
    trial_id = property(lambda self: in_trial.get_trial_id())
    trial_name = property(lambda self: in_trial.get_trial_name())
    trial_resources = property(lambda self: in_trial.get_context().get_trial_resources())

    def setup(self, config: Any) -> None:
        pass

    def step(self) -> Mapping[str, Any]:
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    def save_checkpoint(self, checkpoint_dir: str) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define save_checkpoint()")

    def load_checkpoint(self, checkpoint: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define load_checkpoint()")

    def cleanup(self) -> None:
        pass

    def get_config(self) -> Any:
        return self.config

    def stop(self) -> None:
        self.cleanup()

    def train(self) -> dict[str, Any]:
        result = self.step()
        self._iteration += 1
        return {"training_iteration": self._iteration, **result}

    def save(self, checkpoint_dir: str | None = None) -> Checkpoint:
        folder = Path(checkpoint_dir or pt.new_checkpoint())
        folder.mkdir(parents=True, exist_ok=True)
        if isinstance(state := self.save_checkpoint(str(folder)), dict):
            (folder / DICT_FILE).write_bytes(cloudpickle.dumps(state))
        elif isinstance(state, str | Path) and folder in Path(state).parents:
            # Older scripts return a file's path, and expect it back.
            (folder / _NAME_FILE).write_text(str(Path(state).relative_to(folder)))
        (folder / _ITERATION_FILE).write_text(str(self._iteration))
        return Checkpoint(str(folder))

    def restore(self, checkpoint_path: Any) -> None:
        folder = Path(checkpoint_path)
        self._iteration = int((folder / _ITERATION_FILE).read_text())
        has_dict = (folder / DICT_FILE).exists()
        name = (folder / _NAME_FILE).read_text() if (folder / _NAME_FILE).exists() else ""
        self.load_checkpoint(Checkpoint(str(folder)).to_dict() if has_dict else str(folder / name))


@dataclass
class Stepper:
    """The function that runs one."""

    kind: type[Trainable]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    saves_every: tuple[int, ...] = ()
    saves_at_end: bool = False

    def __call__(self, config: Any) -> None:
        trainable = self.kind.__new__(self.kind)
        vars(trainable)[_PARAMETERS] = self.parameters
        self.kind.__init__(trainable, config)
        in_trial.get_context().config = trainable.config
        final = pt.get_context().directory / FINAL_FOLDER
        shutil.rmtree(final, ignore_errors=True)
        saved = None
        try:
            if checkpoint := in_trial.get_checkpoint():
                trainable.restore(checkpoint)
            while True:
                result = trainable.train()
                is_due = any(trainable.iteration % every == 0 for every in self.saves_every)
                saved = trainable.save() if is_due or result.get("should_checkpoint") else None
                in_trial.report(result, checkpoint=saved)
        except StopTrial:
            wind_down()
            # Only now is it known which step was the last.
            if self.saves_at_end and saved is None:
                os.rename(trainable.save(tempfile.mkdtemp(dir=final.parent)), final)
            raise
        finally:
            trainable.stop()


def validate_save_restore(
    trainable_cls: type[Trainable], config: Any = None, num_gpus: int = 0
) -> bool:
    first, second = trainable_cls(config), trainable_cls(config)
    for _ in range(3):
        first.train()
    second.restore(first.save())
    return [second.train()["training_iteration"] for _ in range(2)] == [4, 5]
