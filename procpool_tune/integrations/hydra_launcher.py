"""Runs the jobs of a Hydra multirun in our pool, for `hydra/launcher=procpool`.

A sweeper hands its launcher a batch of jobs at a time, each as a list of overrides. Each batch
becomes one of our sweeps, in `.procpool/` under Hydra's sweep folder, with a trial for each job. A
worker restores Hydra's state and calls Hydra's own `run_job`, so the job's folder, logs and
resolvers are what any launcher would give it.

Beside each sweep is a list of its jobs' numbers and checksums. A later run in the same folder skips
a job that has the same number and config, and completed.
"""

import builtins
import contextlib
import itertools
import json
import logging
import os
import re
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra import version
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.singleton import Singleton
from hydra.core.utils import (
    JobReturn,
    JobStatus,
    configure_log,
    filter_overrides,
    run_job,
    setup_globals,
)
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from .. import api
from ..model import checks, layout
from ..model.metrics import RETURNED
from ..model.spelling import on_behalf_of
from ..model.status import Status
from ..model.trial import Trial
from ..options import OPTIONS
from ..results import load
from ..space.distributions import grid_search
from ..space.space import Config
from ..system.modules import own_file
from ..worker import trial_api

_FOLDER = ".procpool"
_log = logging.getLogger(__name__)

_Job = tuple[int, list[str]]
"""A job's number, and its overrides."""


class Multirun:
    """Launches the batches of one multirun."""

    def __init__(
        self,
        context: Any,
        task: Callable[[Any], object],
        config: DictConfig,
        settings: Mapping[str, Any],
    ) -> None:
        self._context = context
        self._task = task
        self._config = config
        self._options = {k: _option(k, v) for k, v in settings.items() if v is not None}
        self._code = _code_checksum()
        self._completed: dict[str, Trial] | None = None
        """The jobs that earlier runs in this folder completed, by their keys."""

    def launch(self, batch: Sequence[Sequence[str]], first_number: int) -> list[JobReturn]:
        setup_globals()
        configure_log(self._config.hydra.hydra_logging, self._config.hydra.verbose)
        folder = Path(self._config.hydra.sweep.dir, _FOLDER).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        if self._completed is None:
            self._completed = _completed_jobs(folder, self._code)
        jobs = [(number, list(overrides)) for number, overrides in enumerate(batch, first_number)]
        configs = [_job_config(self._context, self._config, job) for job in jobs]
        keys = list(map(_key, configs))
        trials = {
            key: self._completed[key]
            for key, config in zip(keys, configs, strict=True)
            if key in self._completed and _has_its_folder(config)
        }
        to_run = {key: job for key, job in zip(keys, jobs, strict=True) if key not in trials}
        if trials:
            _log.info(f"Skipping {len(trials)} completed jobs. To run them again, delete {folder}")
        if to_run:
            trials |= zip(to_run, self._run(to_run, folder), strict=False)
        return [_job_return(c, trials.get(key)) for c, key in zip(configs, keys, strict=True)]

    def _run(self, jobs: dict[str, _Job], folder: Path) -> list[Trial]:
        path = folder / str(max((int(p.stem) + 1 for p in folder.glob("*.json")), default=0))
        listing = {"code": self._code, "jobs": list(jobs)}
        path.with_suffix(".json").write_text(json.dumps(listing))
        _log.info(f"Launching {len(jobs)} jobs with procpool_tune, in {path}")
        for trial_id, (number, overrides) in enumerate(jobs.values()):
            _log.info(f"\t#{number}, as trial {trial_id} : {' '.join(filter_overrides(overrides))}")
        fn = _RunJob(self._context, self._task, self._config, list(jobs.values()))
        space = grid_search([_as_config(overrides) for _, overrides in jobs.values()])
        with on_behalf_of("Hydra"):
            return list(api.run(fn, space, path=path, **self._options))


class _RunJob:
    """The function of a batch's sweep. Its config only shows the overrides in our views."""

    def __init__(
        self, context: Any, task: Callable[[Any], object], config: DictConfig, jobs: list[_Job]
    ) -> None:
        self._context = context
        self._task = task
        self._config = config
        self._jobs = jobs
        self._state = Singleton.get_state()
        self.__name__ = str(config.hydra.job.name)

    def __call__(self, shown: Config) -> dict[str, object] | None:
        setup_globals()
        Singleton.set_state(self._state)
        if (index := trial_api.get_context().trial_id) >= len(self._jobs):
            raise ValueError(
                "a job cannot be added to a multirun, since Hydra's sweeper makes them"
            )
        config = _job_config(self._context, self._config, self._jobs[index])
        # For a job that failed, reading this raises the job's own exception.
        result = run_job(
            hydra_context=self._context,
            task_function=self._task,
            config=config,
            job_dir_key="hydra.sweep.dir",
            job_subdir_key="hydra.sweep.subdir",
        ).return_value
        return None if result is None else {RETURNED: result}


def _option(name: str, value: Any) -> Any:
    value = OmegaConf.to_container(value) if OmegaConf.is_config(value) else value
    flag = OPTIONS[name].flag if name in OPTIONS else None
    if flag and flag.parse is checks.duration and isinstance(value, str):
        try:
            return checks.duration(value)
        except ValueError as error:
            raise ValueError(f"hydra.launcher.{name} is {value!r}; {error}") from None
    return [value] if name == "gpus" and type(value) is int else value


def _job_config(context: Any, master: DictConfig, job: _Job) -> DictConfig:
    config: DictConfig = context.config_loader.load_sweep_config(master, list(job[1]))
    with open_dict(config):
        config.hydra.job.id, config.hydra.job.num = str(job[0]), job[0]
    return config


def _without_hydra(config: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


def _key(config: DictConfig) -> str:
    """Return a job's number, and a checksum of its config and of the variables that it reads."""
    text = OmegaConf.to_yaml(_without_hydra(config))
    variables = [os.environ.get(name) for name in re.findall(r"\$\{oc\.env:\s*(\w+)", text)]
    return f"{config.hydra.job.num}:{zlib.crc32(ascii([text, variables]).encode()):08x}"


def _has_its_folder(config: DictConfig) -> bool:
    """Return whether a job's folder is still there, and has not been written over by another."""
    folder, subdir = Path(_output_folder(config)), config.hydra.output_subdir
    if subdir is None or not (saved := folder / subdir / "config.yaml").exists():
        return subdir is None and folder.exists()
    return bool(saved.read_text(encoding="utf-8") == OmegaConf.to_yaml(_without_hydra(config)))


def _code_checksum() -> str:
    """Return a checksum of the script, and of the user's modules that it has imported."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    paths = sorted(filter(None, {script, *map(own_file, list(sys.modules))}))
    code = b"".join(Path(path).read_bytes() for path in paths if os.path.isfile(path))
    return f"{zlib.crc32(code):08x}"


def _completed_jobs(folder: Path, code: str) -> dict[str, Trial]:
    """Return the jobs that need not run again, by their keys. `code` is the code's checksum."""
    latest: dict[str, tuple[str, str, Trial | None]] = {}
    for listing in sorted(folder.glob("*.json"), key=lambda path: int(path.stem)):
        sweep, listed = listing.with_suffix(""), json.loads(listing.read_text())
        trials = list(load(sweep)) if (sweep / layout.JOURNAL).exists() else []
        for key, trial in itertools.zip_longest(listed["jobs"], trials[: len(listed["jobs"])]):
            # A later job with the same number has written over the earlier one's folder.
            is_done = trial is not None and trial.status is Status.COMPLETED
            latest[key.partition(":")[0]] = key, listed["code"], trial if is_done else None
    # After a failure, an edit is meant to fix the failed jobs. After a multirun in which every job
    # succeeded, it can only be meant for all of them.
    was_finished = all(trial for _, _, trial in latest.values())
    if not was_finished and any(trial and then != code for _, then, trial in latest.values()):
        _log.warning("Your code has changed, and the jobs that completed before are kept")
    return {
        key: trial
        for key, then, trial in latest.values()
        if trial and (then == code or not was_finished)
    }


def _as_config(overrides: Sequence[str]) -> dict[str, object]:
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    return {o.get_key_element(): o.value() for o in parsed if not o.is_hydra_override()}


def _job_return(config: DictConfig, trial: Trial | None) -> JobReturn:
    """Describe a job's end as `run_job` does. `trial` is None if the sweep ended before the job."""
    folder, chdir = _output_folder(config), config.hydra.job.chdir
    with read_write(config.hydra.runtime), open_dict(config.hydra.runtime):
        config.hydra.runtime.output_dir = os.path.abspath(folder)
    is_in_folder = not version.base_at_least("1.2") if chdir is None else chdir
    result = JobReturn(
        overrides=list(config.hydra.overrides.task),
        cfg=_without_hydra(config),
        hydra_cfg=OmegaConf.masked_copy(config, "hydra"),
        working_dir=folder if is_in_folder else os.getcwd(),
        task_name=config.hydra.job.name,
    )
    if trial is not None and trial.status is Status.COMPLETED:
        result.status, result.return_value = JobStatus.COMPLETED, trial.metrics.get(RETURNED)
        return result
    details = (trial and trial.error) or "the sweep was stopped before this job had ended"
    name, _, message = details.partition("\n")[0].partition(": ")
    kind = getattr(builtins, name, None)
    error: Exception = RuntimeError(details.partition("\n")[0])
    if isinstance(kind, type) and issubclass(kind, Exception):
        # Some need more arguments than a message.
        with contextlib.suppress(TypeError):
            error = kind(message)
    error.add_note(f"In job {config.hydra.job.num}: {details}")
    result.status, result.return_value = JobStatus.FAILED, error
    return result


def _output_folder(config: DictConfig) -> str:
    # The folder's name may use the `hydra:` resolver, which reads the config that is set here.
    current = HydraConfig.instance()
    before = current.cfg
    current.set_config(config)
    try:
        return os.path.join(str(config.hydra.sweep.dir), str(config.hydra.sweep.subdir))
    finally:
        current.cfg = before
