"""Runs a script's `wandb.sweep` and `wandb.agent` in our pool, for `procpool-tune from-wandb`.

The script runs once, in the caller, with the real W&B client. Its sweep's dict is read as a sweep
file is. Its function then runs as a trial, and gets its parameters from `wandb.config` and gives
its metrics to `wandb.log`, just as under W&B's agent.
"""

import functools
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from .. import api
from ..model.command_line import Values
from ..model.errors import SweepWarning
from ..programs.sweep_file.to_options import sweep_of
from ..programs.sweep_file.wandb_config import wandb_variables
from ..programs.sweep_file.yaml_reader import from_dict
from ..results import Results
from ..search.plan import Plan
from ..space.space import Config, Space
from ..worker import trial_api
from ..worker.program_site import procpool_tune_hooks as hooks
from ..worker.program_site.procpool_tune_hooks import link, wandb_client
from .outer_variables import warning_of_lost_writes


class LocalAgent:
    """Takes the place of W&B's service for one script."""

    def __init__(
        self, overrides: Mapping[str, Any], reporting: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """`overrides` are arguments of `run`. `reporting` turns a sweep's errors into messages."""
        self._reporting = reporting
        self._overrides = overrides
        self._sweeps: dict[str, object] = {}
        self.results: dict[str, Results] = {}
        """The results of each sweep that an agent has run, by its id."""
        self.names_a_metric = True
        """Whether every one of those sweeps has named its objective."""

    def install(self) -> None:
        """Have `wandb.sweep` and `wandb.agent` call this object, once the script imports them."""
        wandb_client.local_agent = self
        hooks.install({"wandb": hooks.LOGGERS["wandb"]})

    def sweep(self, sweep: Any, *_: object, **__: object) -> str:
        sweep_id = f"{hooks.WANDB_SWEEP_ID}-{len(self._sweeps)}"
        self._sweeps[sweep_id] = sweep() if callable(sweep) else sweep
        return sweep_id

    def agent(
        self,
        sweep_id: str,
        function: Callable[[], object] | None = None,
        entity: str | None = None,
        project: str | None = None,
        count: int | None = None,
        *_: object,
        **__: object,
    ) -> None:
        with self._reporting():
            self._run(sweep_id, function, count)

    def _run(self, sweep_id: str, function: Callable[[], object] | None, count: int | None) -> None:
        # An id may be written with its entity and project before it.
        if (sweep_id := str(sweep_id).rpartition("/")[2]) not in self._sweeps:
            raise ValueError(
                f"the sweep {sweep_id!r} is on W&B's service; to run it here, pass its "
                "configuration to wandb.sweep in this script"
            )
        file = from_dict("wandb.sweep", self._sweeps[sweep_id], []).section()
        overrides = dict(self._overrides)
        if function is not None:
            overrides["fn"] = _Trial(function)
        earlier = self.results.get(sweep_id)
        if count is not None and "num_samples" not in file:
            total = count + len(earlier or ())
            file.value["run_cap"] = min(total, file.get("run_cap", total))
        if earlier is not None:
            if file.get("method") == "grid":
                return self._refuse_rest_of_grid(
                    earlier, sweep_of(file, Path(), overrides).arguments
                )
            overrides |= {"path": earlier.path, "resume": True}
        elif self.results and "path" in overrides:
            overrides["path"] = f"{overrides['path']}-{len(self.results) + 1}"
        sweep = sweep_of(file, Path(), overrides)
        self.names_a_metric &= "metric" in sweep.arguments
        for text in sweep.warnings:
            warnings.warn(text, SweepWarning, stacklevel=2)
        with sweep.locating_errors():
            self.results[sweep_id] = api.run(**sweep.arguments)

    def _refuse_rest_of_grid(self, earlier: Results, arguments: dict[str, Any]) -> None:
        if len(earlier) < Plan(Space.of(arguments["space"]), 1).cells or (
            "points_to_evaluate" in arguments
        ):
            raise ValueError("a grid cannot be split between calls of wandb.agent; leave out count")


class _Trial:
    """Calls a function of no arguments as W&B's agent does."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function
        inner = function.func if isinstance(function, functools.partial) else function
        self.__name__ = getattr(inner, "__name__", "wandb")

    def __call__(self, config: Config) -> None:
        import wandb

        values = Values(config, lambda _: trial_api.get_context().directory)
        os.environ.update(
            wandb_variables(values), **{hooks.WANDB_ID_VARIABLE: hooks.WANDB_SWEEP_ID}
        )
        link.in_this_process.expect_only_loggers()
        try:
            with warning_of_lost_writes(self._function, "Save to a file, or log the value."):
                self._function()
        finally:
            # The client reads a sweep's values once, so a reused worker needs a new client.
            wandb.teardown(exit_code=int(isinstance(sys.exc_info()[1], Exception)))
