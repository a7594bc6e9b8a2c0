"""What a script gives Ray to tune: a function or a `Trainable` class, with its data and resources.

A sweep runs only functions. `ClassRunner` is the function that drives a class: it calls `step` and
reports the result, again and again, until the sweep stops the trial.
"""

import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cloudpickle

import procpool_tune as pt

from ...model.errors import StopTrial
from ...model.records import Metrics
from ...space.space import Config
from ...worker.trial_api import wind_down
from . import in_trial
from .checkpoints import DICT_FILE, FINAL_FOLDER, Checkpoint, PathLike
from .unsupported import refusal, refuse, refuse_if_unsupported

TrainableLike = Callable[..., object] | str
"""A function, a `Trainable` class, a `WrappedTrainable`, or the registered name of one of these."""

_ITERATION_FILE, _NAME_FILE = ".iteration", ".saved-as"
_PARAMETERS = "_with_parameters"
_METHODS_BEFORE_RAY_1 = {
    "_setup": "setup",
    "_train": "step",
    "_save": "save_checkpoint",
    "_restore": "load_checkpoint",
    "_stop": "cleanup",
}
_registered: dict[str, TrainableLike] = {}


class Trainable:
    """The base of a trainable that is written as a class.

    A subclass overrides `setup`, `step`, `save_checkpoint` and `load_checkpoint`.
    """

    def __init_subclass__(cls, **options: object) -> None:
        """Gives the methods of a class from before Ray 1.0 the names that they have now."""
        super().__init_subclass__(**options)
        # In a class that has a real `step`, names such as `_train` are the script's own helpers.
        steps_of_old_classes = Trainable.step, getattr(cls.__base__, "_train", 0)
        if hasattr(cls, "_train") and cls.step in steps_of_old_classes:
            for old in _METHODS_BEFORE_RAY_1.keys() & vars(cls).keys():
                if (new := _METHODS_BEFORE_RAY_1[old]) not in vars(cls):
                    setattr(cls, new, vars(cls)[old])

    def __init__(self, config: Config | None = None, **parameters: object) -> None:
        self.config = config or {}
        self._iteration = 0
        self.setup(self.config, **{**vars(self).pop(_PARAMETERS, {}), **parameters})

    iteration = training_iteration = property(lambda self: self._iteration)
    logdir = property(lambda self: os.path.join(in_trial.get_trial_dir(), ""))
    trial_id = property(lambda self: in_trial.get_trial_id())
    trial_name = property(lambda self: in_trial.get_trial_name())
    trial_resources = property(lambda self: in_trial.get_context().get_trial_resources())

    def setup(self, config: Config) -> None:
        pass

    def step(self) -> Metrics:
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    def save_checkpoint(self, checkpoint_dir: str) -> object:
        """Writes into the folder, or returns a dict, which `load_checkpoint` will get back."""
        raise NotImplementedError(f"{type(self).__name__} must define save_checkpoint()")

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Takes the dict or the file's path that `save_checkpoint` returned, or else the folder."""
        raise NotImplementedError(f"{type(self).__name__} must define load_checkpoint()")

    def cleanup(self) -> None:
        pass

    def get_config(self) -> Config:
        return self.config

    def stop(self) -> None:
        self.cleanup()

    def train(self) -> Metrics:
        result = self.step()
        self._iteration += 1
        return {"training_iteration": self._iteration, **result}

    def save(self, checkpoint_dir: str | None = None) -> Checkpoint:
        folder = Path(checkpoint_dir or pt.new_checkpoint())
        folder.mkdir(parents=True, exist_ok=True)
        if isinstance(state := self.save_checkpoint(str(folder)), dict):
            (folder / DICT_FILE).write_bytes(cloudpickle.dumps(state))
        elif isinstance(state, str | Path) and folder in Path(state).parents:
            # Older scripts return a file's path, and expect it back. The folder will have moved.
            (folder / _NAME_FILE).write_text(str(Path(state).relative_to(folder)))
        (folder / _ITERATION_FILE).write_text(str(self._iteration))
        return Checkpoint(str(folder))

    def restore(self, checkpoint_path: PathLike) -> None:
        folder = Path(checkpoint_path)
        self._iteration = int((folder / _ITERATION_FILE).read_text())
        has_dict = (folder / DICT_FILE).exists()
        name = (folder / _NAME_FILE).read_text() if (folder / _NAME_FILE).exists() else ""
        self.load_checkpoint(Checkpoint(str(folder)).to_dict() if has_dict else str(folder / name))


def validate_save_restore(
    trainable_cls: type[Trainable], config: Config | None = None, num_gpus: int = 0
) -> bool:
    """Returns whether a new instance can continue from the checkpoint of another."""
    first, second = trainable_cls(config), trainable_cls(config)
    for _ in range(3):
        first.train()
    second.restore(first.save())
    return [second.train()["training_iteration"] for _ in range(2)] == [4, 5]


@dataclass
class ClassRunner:
    """A function that runs one trial of a `Trainable` class."""

    kind: type[Trainable]
    parameters: Mapping[str, object] = field(default_factory=dict)
    saves_every: tuple[int, ...] = ()
    """A checkpoint is saved after each step that is a multiple of any of these."""
    saves_at_end: bool = False

    def __call__(self, config: Config) -> None:
        # A subclass's own `__init__` may take only the config, so the parameters reach `setup`
        # through an attribute that is set before `__init__` runs.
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
            # Only now is it known which step was the last, and that step has been reported. Its
            # checkpoint therefore goes in a folder of its own.
            if self.saves_at_end and saved is None:
                os.rename(trainable.save(tempfile.mkdtemp(dir=final.parent)), final)
            raise
        finally:
            trainable.stop()


@dataclass
class WrappedTrainable:
    """Any trainable in the form of a function, with the resources that each of its trials needs."""

    function: Callable[..., object]
    resources: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, given: TrainableLike) -> "WrappedTrainable":
        refuse_if_unsupported(given)
        given = _registered.get(given, given) if isinstance(given, str) else given
        if isinstance(given, type) and issubclass(given, Trainable):
            return cls(ClassRunner(given))
        if isinstance(given, type) or not callable(given):
            raise NotImplementedError(
                refusal(f"the trainable {given!r}, which is not a function or a Trainable,")
            )
        return given if isinstance(given, cls) else cls(given)

    @property
    def __name__(self) -> str:
        function = self.function
        while isinstance(function, functools.partial):
            function = function.func
        named = function.kind if isinstance(function, ClassRunner) else function
        return str(getattr(named, "__name__", "trainable")).strip("<>")

    def __call__(self, config: Config, **more: object) -> object:
        return self.function(config, **more)


def register_trainable(name: str, trainable: TrainableLike) -> None:
    """Lets a script give `name` wherever a trainable is expected."""
    _registered[name] = trainable


def with_parameters(trainable: TrainableLike, **parameters: object) -> WrappedTrainable:
    """Binds keyword arguments to a function, or to the `setup` of a `Trainable` class."""
    inner = WrappedTrainable.of(trainable)
    if isinstance(runner := inner.function, ClassRunner):
        runner = replace(runner, parameters={**runner.parameters, **parameters})
        return replace(inner, function=runner)
    return replace(inner, function=pt.with_parameters(inner.function, **parameters))


def with_resources(trainable: TrainableLike, resources: Mapping[str, float]) -> WrappedTrainable:
    """Sets the CPUs and GPUs of each trial. "memory" is accepted, and has no effect."""
    advice = 'give a dict such as {"cpu": 2, "gpu": 1}'
    refuse("with_resources", advice, resources=not isinstance(resources, Mapping))
    amounts = {name.lower(): amount for name, amount in resources.items()}
    others = {k: v for k, v in amounts.items() if k not in ("cpu", "gpu", "memory")}
    refuse("with_resources", advice, **others)
    return replace(WrappedTrainable.of(trainable), resources=amounts)
