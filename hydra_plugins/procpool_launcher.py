"""Registers `hydra/launcher=procpool`.

Hydra imports every module of this namespace package in every app. So this one imports nothing of
ours until the launcher is used. The work is in procpool_tune/integrations/hydra_launcher.py.
"""

from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.plugins.launcher import Launcher

SETTINGS = (
    *("timeout", "stall_timeout", "startup_timeout", "time_budget", "memory_limit", "max_workers"),
    *("gpus", "gpus_per_trial", "cpus_per_trial", "take_turns", "backend", "max_retries", "seed"),
    *("max_trials_per_worker", "warm_start", "checkpoints_per_trial", "checkpoint_budget"),
    *("progress", "tensorboard", "metric", "mode"),
)
"""The arguments of `procpool_tune.run` that the launcher takes. null leaves one at its default.
They are listed here, and not imported, so that other apps do not pay for that import."""


class ProcpoolLauncher(Launcher):
    """Runs each job of a multirun in a process of its own, pinned to a GPU."""

    def __init__(self, **settings: Any) -> None:
        self._settings = settings

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        from procpool_tune.integrations.hydra_launcher import Multirun

        self._multirun = Multirun(hydra_context, task_function, config, self._settings)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[Any]:
        return self._multirun.launch(job_overrides, initial_job_idx)


ConfigStore.instance().store(
    group="hydra/launcher",
    name="procpool",
    node={"_target_": f"{__name__}.ProcpoolLauncher", **dict.fromkeys(SETTINGS)},
    provider="procpool_tune",
)
