"""Ray's classes that group options. experiment.py gives the options their effect."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from .callbacks import Callback
from .checkpoints import PathLike
from .schedulers import FIFOScheduler
from .searchers import Search
from .stoppers import StopCondition
from .trials import NameCreator
from .unsupported import refuse


@dataclass
class TuneConfig:
    """The options that say what to optimise, how to search, and how many trials to run."""

    mode: str | None = None
    metric: str | None = None
    search_alg: Search | None = None
    scheduler: FIFOScheduler | None = None
    num_samples: int = 1
    max_concurrent_trials: int | None = None
    time_budget_s: float | timedelta | None = None
    reuse_actors: bool = False
    trial_name_creator: NameCreator | None = None
    trial_dirname_creator: NameCreator | None = None
    chdir_to_trial_dir: bool = True

    def __post_init__(self) -> None:
        advice = "set RAY_CHDIR_TO_TRIAL_DIR=0 in the environment"
        refuse("TuneConfig", advice, chdir_to_trial_dir=not self.chdir_to_trial_dir)


@dataclass
class FailureConfig:
    """The options that say how often a failed trial is retried, and whether it ends the sweep."""

    max_failures: int = 0
    fail_fast: bool | str = False


@dataclass
class CheckpointConfig:
    """The options that say which checkpoints are kept, and when a `Trainable` class saves one."""

    num_to_keep: int | None = None
    checkpoint_score_attribute: str | None = None
    checkpoint_score_order: str = "max"
    checkpoint_frequency: int = 0
    checkpoint_at_end: bool | None = None


@dataclass
class RunConfig:
    """The options that say where an experiment is stored, when trials stop, and who observes them.

    `sync_config`, `progress_reporter` and `log_to_file` are accepted, and have no effect.
    """

    name: str | None = None
    storage_path: PathLike | None = None
    storage_filesystem: object = None
    failure_config: FailureConfig | None = None
    checkpoint_config: CheckpointConfig | None = None
    sync_config: object = None
    verbose: object = None
    stop: StopCondition | None = None
    callbacks: Sequence[Callback] | None = None
    progress_reporter: object = None
    log_to_file: object = False
    local_dir: PathLike | None = None

    def __post_init__(self) -> None:
        remote = "://" in str(self.storage_path)
        refuse(
            "RunConfig",
            "use a local folder, and copy it afterwards",
            storage_path=remote,
            storage_filesystem=self.storage_filesystem,
        )


class DisplayOptions:
    """Stands for Ray's progress reporters and its `SyncConfig`, and ignores their options.

    They cannot change a result. procpool_tune's own display is shown in place of a reporter's.
    """

    def __init__(self, *arguments: object, **options: Any) -> None:
        self.options = options

    def add_metric_column(self, metric: str, representation: str | None = None) -> None:
        self.options.setdefault("added_columns", []).append(metric)

    add_parameter_column = add_metric_column
