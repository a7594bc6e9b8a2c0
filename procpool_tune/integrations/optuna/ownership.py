"""Makes sure that a killed sweep leaves no trial of a stored study running for ever.

Other processes may be working on the same study, so a running trial cannot simply be failed. Each
of our trials is therefore created with the identity of its supervisor, and a later sweep on that
machine fails those whose supervisor has gone.
"""

import contextlib
import functools
import os
import socket
import warnings
from typing import Any

import optuna
from optuna.trial import TrialState

from ...system import file_io, internals

_OWNER = "procpool_tune:owner"


def ask(study: optuna.Study) -> optuna.Trial:
    """Return `study.ask()`, marked as this process's."""
    storage = internals.optuna_storage(study)
    if isinstance(storage, optuna.storages.InMemoryStorage):
        return study.ask()
    if getattr(storage, "get_heartbeat_interval", lambda: None)() is not None:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            optuna.storages.fail_stale_trials(study)
    # The mark is written together with the trial, so that no kill can come between the two.
    owner = _identity(os.getpid())
    marked = optuna.trial.create_trial(state=TrialState.RUNNING, system_attrs={_OWNER: owner})
    storage.create_new_trial = functools.partial(storage.create_new_trial, template_trial=marked)
    try:
        trial = study.ask()
    finally:
        del storage.create_new_trial
    # A trial that was enqueued existed already.
    if (
        storage.get_trial_system_attrs(trial_id := internals.optuna_trial_id(trial)).get(_OWNER)
        != owner
    ):
        storage.set_trial_system_attr(trial_id, _OWNER, owner)
    return trial


def fail_orphans(study: optuna.Study) -> None:
    storage = internals.optuna_storage(study)
    for trial in study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
        owner = trial.system_attrs.get(_OWNER)
        if owner and owner["host"] == socket.gethostname() and owner != _identity(owner["pid"]):
            # Another sweep that is starting may fail it first.
            with contextlib.suppress(RuntimeError, optuna.exceptions.OptunaError):
                if "grid_id" in trial.system_attrs:
                    # GridSampler would take a failed trial's config for one that has been tried.
                    storage.set_trial_system_attr(internals.optuna_trial_id(trial), "grid_id", -1)
                storage.set_trial_state_values(internals.optuna_trial_id(trial), TrialState.FAIL)


def _identity(pid: int) -> dict[str, Any] | None:
    """Return what tells a live process from a later one with its id, or None if it has gone."""
    try:
        with open(f"/proc/{pid}/stat") as file:
            fields = file.read().rpartition(")")[2].split()
    except OSError:
        return None
    # The start is in ticks since the boot, which a change of the date does not move.
    state, started = fields[0], fields[19]
    identity = {"host": socket.gethostname(), "boot": file_io.boot(), "pid": pid, "start": started}
    return None if state == "Z" else identity
