"""Makes `ray` and every submodule of it importable, for `procpool-tune from-ray`.

Ray has moved its names between modules over the years, so scripts import the same class from many
paths. The names themselves are unique, however. Every `ray.*` module is therefore a `RayModule`,
which looks a name up in tune.py whatever its own path is. A name that is not there can still be
imported, and raises only when it is used (see unsupported.py).
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

import cloudpickle

from . import import_shim, runtime, tune
from .unsupported import unsupported

_PACKAGES = {
    *("air", "train", "tune", "session", "examples", "utils", "util", "search", "suggest"),
    *("schedulers", "stopper", "logger", "integration", "integrations", "result", "sample"),
    *("experiment", "trial", "analysis", "hyperopt", "optuna", "error", "config", "checkpoint"),
    *("pytorch_lightning", "xgboost", "lightgbm", "keras", "basic_variant", "trainable"),
}
"""The attributes of a Ray module that are taken to be submodules."""
_FRAMEWORKS = ("xgboost", "lightgbm", "keras")
"""These have callbacks of the same names as Lightning's, so here a module's path does matter."""
_OTHER_PRODUCTS = ("ray.rllib", "ray.data", "ray.serve", "ray.util.", "ray.train.torch")
"""Nothing under these paths is supported, even if Ray Tune has something of the same name."""
_REAL_RAY_MODULES = ("ray.tune.examples", "ray.tune.utils.mock_trainable")
"""These are read from an installed Ray. They are helpers for scripts, and use only its API."""


class RayModule(ModuleType):
    """Takes the place of `ray` or of one of its submodules."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__path__: list[str] = []
        self.__all__ = tune.__all__
        self.__spec__ = ModuleSpec(name, None, is_package=True)

    def __getattr__(self, name: str) -> object:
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
        may_be_supported = self.__name__ != "ray" and not path.startswith(_OTHER_PRODUCTS)
        if may_be_supported and name in (*tune.__all__, *tune.CALLBACK_NAMES):
            return getattr(tune, name)
        return unsupported(path)

    def __reduce__(self) -> tuple[object, ...]:
        return RayModule, (self.__name__,)


class _Finder:
    """Finds and loads every module whose name starts with `ray.`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if not name.startswith("ray."):
            return None
        if not name.startswith(_REAL_RAY_MODULES):
            return importlib.util.spec_from_loader(name, self, is_package=True)  # type: ignore[arg-type]
        elsewhere = [entry for entry in sys.path if entry != os.path.dirname(import_shim.__file__)]
        if (ray := PathFinder.find_spec("ray", elsewhere)) is None or ray.origin is None:
            raise ImportError(f"{name} is read from Ray's own files: pip install ray", name=name)
        folder = os.path.join(os.path.dirname(ray.origin), *name.split(".")[1:-1])
        return PathFinder.find_spec(name, [folder])

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return RayModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def install() -> None:
    """Makes every later import of `ray` in this process give the translation."""
    sys.modules.update({"ray": RayModule("ray"), "ray.cloudpickle": cloudpickle})
    sys.meta_path.insert(0, _Finder())
