"""Makes `ray` and its submodules importable. Ray's names are unique, so all share one set."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import cloudpickle

from . import runtime, tune
from .refusals import refusal

_PATHS = """
    air air.checkpoint air.config air.result air.session train train.context
    tune tune.analysis tune.analysis.experiment_analysis tune.callback tune.error tune.experiment
    tune.experiment.trial tune.integration tune.integration.pytorch_lightning tune.logger
    tune.logger.csv tune.logger.json tune.logger.logger tune.logger.tensorboardx
    tune.progress_reporter tune.result tune.result_grid tune.sample tune.schedulers
    tune.schedulers.async_hyperband tune.schedulers.hyperband tune.schedulers.median_stopping_rule
    tune.schedulers.pbt tune.schedulers.trial_scheduler tune.stopper tune.trial tune.tune_config
    tune.tuner
"""
_SEARCH_PATHS = """
    basic_variant concurrency_limiter hyperopt hyperopt.hyperopt_search optuna optuna.optuna_search
    sample suggestion variant_generator
"""
_KNOWN = {"ray", *(f"ray.{path}" for path in _PATHS.split())} | {
    f"ray.tune.{folder}{path}"
    for folder in ("search", "suggest")
    for path in ("", *(f".{path}" for path in _SEARCH_PATHS.split()))
}


class Alias(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__path__: list[str] = []
        self.__all__ = tune.__all__
        self.__spec__ = ModuleSpec(name, None, is_package=True)

    def __getattr__(self, name: str) -> Any:
        path = f"{self.__name__}.{name}"
        if path in _KNOWN:
            return sys.modules.get(path) or Alias(path)
        if self.__name__ == "ray":
            if name in runtime.RAY_NAMES:
                return getattr(runtime, name)
        elif name in (*tune.__all__, *tune.LIGHTNING_NAMES):
            return getattr(tune, name)
        raise AttributeError(refusal(path))

    def __reduce__(self) -> Any:
        return Alias, (self.__name__,)


class _Refuser:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> None:
        if name.startswith("ray."):
            raise ImportError(refusal(name), name=name)


def install() -> None:
    sys.modules.update({name: Alias(name) for name in _KNOWN})
    sys.modules["ray.cloudpickle"] = cloudpickle
    sys.meta_path.insert(0, _Refuser())
