"""Checks the requests that reach a live sweep, and keeps what `set` has changed."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..backends.backend import Backend
from ..model import events, options
from ..model.errors import SweepError
from ..model.records import Override
from ..model.state import SweepState, checked_rerun
from ..space.mapping import locate
from ..space.space import Space, encode_point
from ..space.values import is_plain
from ..store import control_files
from .run_options import RunOptions


class ControlRequests:
    def __init__(
        self, asked: RunOptions, state: SweepState, folder: Path, backend: Backend
    ) -> None:
        """`asked` is what the script passed."""
        self._asked = asked
        self._state = state
        self._folder = folder
        self._backend = backend
        self._settings = dict(state.settings)
        # JSON names an object by its label.
        self._labelled = Space(state.space.description)

    def take(self) -> list[events.ControlRequest]:
        return [self._event(*pair) for pair in control_files.take(self._folder)]

    def _event(self, id: str, data: bytes) -> events.ControlRequest:
        try:
            if len(data) > control_files.MOST_BYTES:
                raise ValueError(
                    f"a request may take {options.format_size(control_files.MOST_BYTES)}"
                )
            match json.loads(data):
                case {"add": config}:
                    return self._add(id, config)
                case {"kill": int(trial_id)}:
                    return events.KillTrial(id, trial_id)
                case {"rerun": list(which)}:
                    return events.RerunTrials(id, checked_rerun(which))
                case {"set": dict(changes)}:
                    return self._set(id, changes)
            raise ValueError("this version of procpool_tune knows no such request")
        except (ValueError, TypeError, OverflowError, RecursionError, SweepError) as error:
            return events.Refused(id, str(error)[:2_000])

    def _add(self, id: str, config: Any) -> events.Add:
        point = locate(self._labelled, config, "config")
        if not is_plain(point.given):
            raise ValueError("the config is too large")
        # Raises for one that the journal could not hold.
        encode_point(point)
        return events.Add(id, point)

    def _set(self, id: str, changes: Mapping[str, Any]) -> events.Set:
        before = _arguments(self._asked)
        if not changes or not changes.keys() <= before.keys() or None in changes.values():
            raise ValueError(f"set takes values for {', '.join(before)}")
        settings = {name: Override(value=v, instead_of=before[name]) for name, v in changes.items()}
        request = with_settings(self._asked, self._settings | settings)
        if "max_workers" in changes or "gpus" in changes:
            self._backend.resize(request.resources)
        self._settings |= settings
        text = f"Set {settings_text(settings)}."
        if "max_workers" in changes or "gpus" in changes:
            text += " A worker that is to go finishes its trial first."
        if "time_budget" in changes:
            text += " It counts from the start of this run."
        return events.Set(id, settings, request.plan.total, text)


def surviving_overrides(asked: RunOptions, settings: Mapping[str, Override]) -> dict[str, Override]:
    """An argument that has been changed in the script is the later wish."""
    now = _arguments(asked)
    return {name: s for name, s in settings.items() if now.get(name, ...) == s["instead_of"]}


def with_settings(asked: RunOptions, settings: Mapping[str, Override]) -> RunOptions:
    """Raises ValueError or TypeError for a value that `run` would refuse."""
    if not settings:
        return asked
    values = _arguments(asked) | {name: setting["value"] for name, setting in settings.items()}
    had, samples = asked.resources, values["num_samples"]
    new = options.resources(values["max_workers"], had.gpus_per_trial, values["gpus"], None)
    if "num_samples" in settings:
        samples = options.whole("num_samples", samples, 1)
    budget = options.seconds("time_budget", values["time_budget"])
    if "time_budget" in settings and math.isinf(budget):
        raise ValueError("time_budget must be finite")
    return asked._replace(
        resources=had._replace(max_workers=new.max_workers, gpus=new.gpus),
        plan=asked.plan.of_length(samples),
        policy=asked.policy._replace(time_budget=budget),
    )


def settings_text(settings: Mapping[str, Override]) -> str:
    return ", ".join(f"{name}={setting['value']}" for name, setting in settings.items())


def _arguments(request: RunOptions) -> dict[str, Any]:
    """As JSON."""
    gpus, budget = request.resources.gpus, request.policy.time_budget
    return {
        "max_workers": request.resources.max_workers,
        "gpus": gpus and list(gpus),
        "num_samples": request.plan.num_samples,
        "time_budget": None if math.isinf(budget) else budget,
    }
