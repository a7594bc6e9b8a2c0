"""Turns the requests that reach a live sweep into events, and applies the overrides of `set`.

A control request (such as `add`, `kill` or `set`) is a file that the command line writes into the
sweep's folder: see store/control_files.py. It is checked here, outside the core, so that a bad one
becomes a refusal and can never end the sweep.

An override is a value that `set` has put in place of one of the script's arguments. It is stored
with the value that it replaced. It survives a resume, unless the script now passes another value,
or the option is typed on `resume`. That value is then the user's latest choice.
"""

import dataclasses
import json
import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ..backends.backend import Backend
from ..model import checks, events
from ..model.errors import SweepError
from ..model.records import Launch, Override
from ..model.state import SweepState, checked_rerun
from ..options import Check, RunOptions
from ..space.mapping import locate
from ..space.space import Space, encode_point
from ..space.values import is_plain
from ..store import control_files

_CHECKS: dict[str, Check] = {
    "max_workers": partial(checks.whole, least=1),
    "gpus": checks.devices,
    "num_samples": partial(checks.whole, least=1),
    "time_budget": checks.seconds,
}


class ControlRequests:
    """The control requests of one live sweep."""

    def __init__(
        self, script_options: RunOptions, state: SweepState, folder: Path, backend: Backend
    ) -> None:
        self._script_options = script_options
        self._folder = folder
        self._backend = backend
        self._overrides = dict(state.settings)
        # A config in JSON names an object by its label, so it is matched to a space of labels.
        self._space_of_labels = Space(state.space.description)

    def take(self) -> list[events.ControlRequest]:
        """Return an event for each request that has arrived since the last call."""
        return [self._event(*pair) for pair in control_files.take(self._folder)]

    def _event(self, id: str, data: bytes) -> events.ControlRequest:
        try:
            if len(data) > control_files.MOST_BYTES:
                raise ValueError(
                    f"a request may take at most {checks.format_size(control_files.MOST_BYTES)}"
                )
            match json.loads(data):
                case {"add": config}:
                    return self._add(id, config)
                case {"kill": int(trial_id)}:
                    return events.KillTrial(id, trial_id)
                case {"rerun": list(which)}:
                    return events.RerunTrials(id, checked_rerun(which))
                case {"discard": list(ids)}:
                    return events.DiscardTrials(id, [checks.whole("a trial", n, 0) for n in ids])
                case {"set": dict(changes)}:
                    return self._set(id, changes)
            raise ValueError("this version of procpool_tune knows no such request")
        except (ValueError, TypeError, OverflowError, RecursionError, SweepError) as error:
            return events.Refused(id, str(error)[:2_000])

    def _add(self, id: str, config: object) -> events.Add:
        point = locate(self._space_of_labels, config, "config")
        if not is_plain(point.given):
            raise ValueError("the config is too large")
        # This raises for a config that the journal could not hold.
        encode_point(point)
        return events.Add(id, point)

    def _set(self, id: str, changes: Mapping[str, object]) -> events.Set:
        before = _settable(self._script_options)
        if not changes or not changes.keys() <= before.keys() or None in changes.values():
            raise ValueError(f"set takes values for {', '.join(before)}")
        new = {name: Override(value=v, instead_of=before[name]) for name, v in changes.items()}
        options = with_overrides(self._script_options, self._overrides | new)
        text = f"Set {overrides_text(new)}."
        if "max_workers" in changes or "gpus" in changes:
            self._backend.resize(options.resources)
            text += " Running trials finish first."
        if "time_budget" in changes:
            text += " It counts from the start of this run."
        self._overrides |= new
        return events.Set(id, new, options.plan.total, text)


def surviving_overrides(
    script_options: RunOptions, overrides: Mapping[str, Override], launch: Launch | None
) -> dict[str, Override]:
    """Return the overrides that survive a resume: those for which there is no newer choice."""
    now, typed = _settable(script_options), launch.get("given_to_resume", []) if launch else []
    return {
        name: override
        for name, override in overrides.items()
        if name not in typed and now.get(name, ...) == override["instead_of"]
    }


def survivors_text(overrides: Mapping[str, Override], launch: Launch | None) -> str:
    """Say which overrides a resumed sweep keeps, and how to replace them."""
    how = "If you edit that argument in your script, the script's value wins."
    if launch and "sweep_file" in launch:
        how = "To change that, give the option to `procpool-tune resume`."
    return f"Going on with {overrides_text(overrides)}, from `set`. {how}"


def with_overrides(script_options: RunOptions, overrides: Mapping[str, Override]) -> RunOptions:
    """Apply the overrides. Raises ValueError or TypeError for a value that `run` would refuse."""
    if not overrides:
        return script_options
    values: dict[str, Any] = {
        name: _CHECKS[name](name, override["value"]) for name, override in overrides.items()
    }
    if values.get("time_budget") == math.inf:
        raise ValueError("time_budget must be finite")
    plan = script_options.plan.of_length(values.get("num_samples", script_options.num_samples))
    return dataclasses.replace(script_options, **values, plan=plan)


def overrides_text(overrides: Mapping[str, Override]) -> str:
    return ", ".join(f"{name}={override['value']}" for name, override in overrides.items())


def _settable(options: RunOptions) -> dict[str, object]:
    """Return the options that `set` can change, with their values as the journal stores them."""
    return {
        "max_workers": options.max_workers,
        "gpus": options.gpus and list(options.gpus),
        "num_samples": options.num_samples,
        "time_budget": None if math.isinf(options.time_budget) else options.time_budget,
    }
