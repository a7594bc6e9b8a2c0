"""Every supported name of `ray.tune` and of its submodules, in one namespace.

`__all__` is made from this module's names, so import anything else with a leading underscore.
"""

import sys
from pprint import pformat as _pformat
from types import SimpleNamespace as _Namespace
from typing import Any

from . import callbacks as _callbacks
from . import configs as _configs
from .callbacks import Callback as Callback
from .callbacks import LegacyLoggerCallback as LegacyLoggerCallback
from .callbacks import Logger as Logger
from .callbacks import LoggerCallback as LoggerCallback
from .checkpoints import Checkpoint as Checkpoint
from .configs import CheckpointConfig as CheckpointConfig
from .configs import FailureConfig as FailureConfig
from .configs import RunConfig as RunConfig
from .configs import TuneConfig as TuneConfig
from .in_trial import DEFAULT_METRIC as DEFAULT_METRIC
from .in_trial import checkpoint_dir as checkpoint_dir
from .in_trial import get_checkpoint as get_checkpoint
from .in_trial import get_context as get_context
from .in_trial import get_experiment_name as get_experiment_name
from .in_trial import get_trial_dir as get_trial_dir
from .in_trial import get_trial_id as get_trial_id
from .in_trial import get_trial_name as get_trial_name
from .in_trial import is_session_enabled as is_session_enabled
from .in_trial import report as report
from .results import ExperimentAnalysis as ExperimentAnalysis
from .results import Result as Result
from .results import ResultGrid as ResultGrid
from .schedulers import ASHAScheduler as ASHAScheduler
from .schedulers import AsyncHyperBandScheduler as AsyncHyperBandScheduler
from .schedulers import FIFOScheduler as FIFOScheduler
from .schedulers import HyperBandScheduler as HyperBandScheduler
from .schedulers import MedianStoppingRule as MedianStoppingRule
from .schedulers import PopulationBasedTraining as PopulationBasedTraining
from .searchers import BasicVariantGenerator as BasicVariantGenerator
from .searchers import ConcurrencyLimiter as ConcurrencyLimiter
from .searchers import HyperOptSearch as HyperOptSearch
from .searchers import OptunaSearch as OptunaSearch
from .spaces import Domain as Domain
from .spaces import choice as choice
from .spaces import grid_search as grid_search
from .spaces import lograndint as lograndint
from .spaces import loguniform as loguniform
from .spaces import qlograndint as qlograndint
from .spaces import qloguniform as qloguniform
from .spaces import qrandint as qrandint
from .spaces import qrandn as qrandn
from .spaces import quniform as quniform
from .spaces import randint as randint
from .spaces import randn as randn
from .spaces import sample_from as sample_from
from .spaces import uniform as uniform
from .stoppers import CombinedStopper as CombinedStopper
from .stoppers import ExperimentPlateauStopper as ExperimentPlateauStopper
from .stoppers import MaximumIterationStopper as MaximumIterationStopper
from .stoppers import Stopper as Stopper
from .stoppers import TimeoutStopper as TimeoutStopper
from .stoppers import TrialPlateauStopper as TrialPlateauStopper
from .trainables import Trainable as Trainable
from .trainables import register_trainable as register_trainable
from .trainables import validate_save_restore as validate_save_restore
from .trainables import with_parameters as with_parameters
from .trainables import with_resources as with_resources
from .trials import Trial as Trial
from .trials import TuneError as TuneError
from .trials import flat as _flat
from .tuner import Experiment as Experiment
from .tuner import Tuner as Tuner
from .tuner import run as run
from .unsupported import unsupported as _unsupported

CLIReporter = JupyterNotebookReporter = SyncConfig = _configs.DisplayOptions
CSVLoggerCallback = JsonLoggerCallback = TBXLoggerCallback = _callbacks.DefaultLogger
track = _Namespace(log=report, trial_dir=get_trial_dir, trial_id=get_trial_id)
DEFAULT_LOGGERS, pretty_print, flatten_dict = (), _pformat, _flat
SHOULD_CHECKPOINT, EPISODE_REWARD_MEAN = "should_checkpoint", "episode_reward_mean"
MEAN_ACCURACY, MEAN_LOSS, TIMESTEPS_TOTAL = "mean_accuracy", "mean_loss", "timesteps_total"
TRAINING_ITERATION, TIME_TOTAL_S, DONE = "training_iteration", "time_total_s", "done"

__all__ = [name for name in dir() if not name.startswith("_") and name not in ("sys", "Any")]

CALLBACK_NAMES = ("TuneReportCallback", "TuneReportCheckpointCallback")
"""The callbacks for Lightning. They are imported on first use, since they import Lightning."""
_SUBMODULES = (
    "schedulers search suggest hyperopt optuna logger stopper integration pytorch_lightning"
)


def __getattr__(name: str) -> Any:
    """Gives this module for a submodule such as `tune.schedulers`, and otherwise a placeholder."""
    if name in CALLBACK_NAMES:
        from . import lightning

        return getattr(lightning, name)
    if name in _SUBMODULES.split():
        return sys.modules[__name__]
    if not name.startswith("_"):
        return _unsupported(f"tune.{name}")
    raise AttributeError(name)
