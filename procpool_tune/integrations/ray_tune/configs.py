"""Ray's bundles of options."""

from dataclasses import dataclass
from typing import Any

from .unsupported import refuse


@dataclass
class TuneConfig:
    mode: str | None = None
    metric: str | None = None
    search_alg: Any = None
    scheduler: Any = None
    num_samples: int = 1
    max_concurrent_trials: int | None = None
    time_budget_s: Any = None
    reuse_actors: bool = False
    trial_name_creator: Any = None
    trial_dirname_creator: Any = None
    chdir_to_trial_dir: bool = True

    def __post_init__(self) -> None:
        advice = "set RAY_CHDIR_TO_TRIAL_DIR=0 in the environment"
        refuse("TuneConfig", advice, chdir_to_trial_dir=not self.chdir_to_trial_dir)


@dataclass
class FailureConfig:
    max_failures: int = 0
    fail_fast: bool | str = False


@dataclass
class CheckpointConfig:
    num_to_keep: int | None = None
    checkpoint_score_attribute: str | None = None
    checkpoint_score_order: str = "max"
    checkpoint_frequency: int = 0
    checkpoint_at_end: bool | None = None


@dataclass
class RunConfig:
    name: str | None = None
    storage_path: Any = None
    storage_filesystem: Any = None
    failure_config: FailureConfig | None = None
    checkpoint_config: CheckpointConfig | None = None
    sync_config: Any = None
    verbose: Any = None
    stop: Any = None
    callbacks: Any = None
    progress_reporter: Any = None
    log_to_file: Any = False
    local_dir: Any = None

    def __post_init__(self) -> None:
        remote = "://" in str(self.storage_path)
        refuse(
            "RunConfig",
            "use a local folder, and copy it afterwards",
            storage_path=remote,
            storage_filesystem=self.storage_filesystem,
        )


class DisplayOptions:
    """Ray's reporters and `SyncConfig`, which bear on no result. Our own display is shown."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.options = options

    def add_metric_column(self, metric: str, representation: str | None = None) -> None:
        self.options.setdefault("added_columns", []).append(metric)

    add_parameter_column = add_metric_column
