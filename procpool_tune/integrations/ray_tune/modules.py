"""Makes `ray` and all its submodules importable. Ray's names are unique, so all share one set."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import cloudpickle

from . import runtime, stand_in, tune
from .unsupported import unsupported

_PACKAGES = {
    *("air", "train", "tune", "session", "examples", "utils", "util", "search", "suggest"),
    *("schedulers", "stopper", "logger", "integration", "integrations", "result", "sample"),
    *("experiment", "trial", "analysis", "hyperopt", "optuna", "error", "config", "checkpoint"),
    *("pytorch_lightning", "xgboost", "lightgbm", "keras", "basic_variant", "trainable"),
}
_FRAMEWORKS = ("xgboost", "lightgbm", "keras")
_OUT_OF_REACH = ("ray.rllib", "ray.data", "ray.serve", "ray.util.", "ray.train.torch")
_REAL_RAY_MODULES = ("ray.tune.examples", "ray.tune.utils.mock_trainable")
"""Scripts import these as helpers. They use only what scripts do."""


class Alias(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__path__: list[str] = []
        self.__all__ = tune.__all__
        self.__spec__ = ModuleSpec(name, None, is_package=True)

    def __getattr__(self, name: str) -> Any:
        path, last = f"{self.__name__}.{name}", self.__name__.rpartition(".")[2]
        if self.__name__ == "ray" and name in runtime.RAY_NAMES:
            return getattr(runtime, name)
        if name.startswith("__"):
            raise AttributeError(name)
        if name in _PACKAGES or path in sys.modules:
            return importlib.import_module(path)
        if last in _FRAMEWORKS and "Report" in name:
            return getattr(
                importlib.import_module(f"{__package__}.{last}"), name, unsupported(path)
            )
        is_ours = self.__name__ != "ray" and not path.startswith(_OUT_OF_REACH)
        if is_ours and name in (*tune.__all__, *tune.CALLBACK_NAMES):
            return getattr(tune, name)
        return unsupported(path)

    def __reduce__(self) -> Any:
        return Alias, (self.__name__,)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        if not name.startswith("ray."):
            return None
        if not name.startswith(_REAL_RAY_MODULES):
            return importlib.util.spec_from_loader(name, self, is_package=True)  # type: ignore[arg-type]
        elsewhere = [entry for entry in sys.path if entry != os.path.dirname(stand_in.__file__)]
        if (ray := PathFinder.find_spec("ray", elsewhere)) is None or ray.origin is None:
            raise ImportError(f"{name} is read from Ray's own files: pip install ray", name=name)
        folder = os.path.join(os.path.dirname(ray.origin), *name.split(".")[1:-1])
        return PathFinder.find_spec(name, [folder])

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Alias(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def install() -> None:
    sys.modules.update({"ray": Alias("ray"), "ray.cloudpickle": cloudpickle})
    sys.meta_path.insert(0, _Finder())
