"""Hyperparameter sweeps that nothing can wedge: `procpool_tune.run(fn, space)`.

Only the names here are public. Each is imported on first use, since every worker imports this.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import run as run
    from .backends.ray.options import RayBackend as RayBackend
    from .model.confirmation import Confirm as Confirm
    from .model.errors import ResourceError as ResourceError
    from .model.errors import SweepError as SweepError
    from .model.errors import SweepWarning as SweepWarning
    from .model.objective import MeanOfLast as MeanOfLast
    from .model.objective import Observation as Observation
    from .model.status import Status as Status
    from .model.trial import Trial as Trial
    from .programs.command import command as command
    from .results import Hints as Hints
    from .results import Results as Results
    from .results import load as load
    from .results import replay as replay
    from .schedulers.base import Decision as Decision
    from .schedulers.base import Restart as Restart
    from .schedulers.base import Scheduler as Scheduler
    from .schedulers.median import MedianStopping as MedianStopping
    from .schedulers.pbt import PBT as PBT
    from .schedulers.stop_rules import NoProgress as NoProgress
    from .schedulers.stop_rules import Plateau as Plateau
    from .schedulers.stop_rules import Target as Target
    from .schedulers.successive_halving import ASHA as ASHA
    from .schedulers.successive_halving import HyperBand as HyperBand
    from .search.base import Searcher as Searcher
    from .search.optuna_api import OptunaSearcher as OptunaSearcher
    from .space.dimensions import Normal as Normal
    from .space.dimensions import Options as Options
    from .space.dimensions import Range as Range
    from .space.distributions import choice as choice
    from .space.distributions import grid_search as grid_search
    from .space.distributions import lograndint as lograndint
    from .space.distributions import loguniform as loguniform
    from .space.distributions import qlograndint as qlograndint
    from .space.distributions import qloguniform as qloguniform
    from .space.distributions import qrandint as qrandint
    from .space.distributions import qrandn as qrandn
    from .space.distributions import quniform as quniform
    from .space.distributions import randint as randint
    from .space.distributions import randn as randn
    from .space.distributions import sample_from as sample_from
    from .space.distributions import uniform as uniform
    from .views.callbacks import Callback as Callback
    from .worker.per_worker import per_worker as per_worker
    from .worker.trial_api import get_checkpoint as get_checkpoint
    from .worker.trial_api import get_context as get_context
    from .worker.trial_api import new_checkpoint as new_checkpoint
    from .worker.trial_api import report as report
    from .worker.trial_api import with_parameters as with_parameters

__version__ = "0.1.0"

_MODULES = {
    "api": "run",
    "backends.ray.options": "RayBackend",
    "programs.command": "command",
    "space.dimensions": "Normal Options Range",
    "space.distributions": "choice grid_search lograndint loguniform qlograndint qloguniform "
    "qrandint qrandn quniform randint randn sample_from uniform",
    "model.confirmation": "Confirm",
    "model.errors": "ResourceError SweepError SweepWarning",
    "model.objective": "MeanOfLast Observation",
    "model.status": "Status",
    "model.trial": "Trial",
    "results": "Hints Results load replay",
    "schedulers.base": "Decision Restart Scheduler",
    "schedulers.median": "MedianStopping",
    "schedulers.pbt": "PBT",
    "schedulers.stop_rules": "NoProgress Plateau Target",
    "schedulers.successive_halving": "ASHA HyperBand",
    "search.base": "Searcher",
    "search.optuna_api": "OptunaSearcher",
    "views.callbacks": "Callback",
    "worker.per_worker": "per_worker",
    "worker.trial_api": "get_checkpoint get_context new_checkpoint report with_parameters",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}


class _MovedNamesFinder:
    """Lets pickles from earlier releases import the paths that they name. See moved.py."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if not name.startswith(f"{__name__}.") or name == f"{__name__}.moved":
            return None
        from .moved import find_spec

        return find_spec(name, path)


# It comes before the usual finders, since an old path may still exist with other contents.
sys.meta_path.insert(0, _MovedNamesFinder())

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
