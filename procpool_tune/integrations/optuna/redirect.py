"""Sends a script's calls of `Study.optimize` to our pool, for `procpool-tune from-optuna`."""

import inspect
from collections.abc import Mapping
from typing import Any

import optuna

from ...results import Results
from ...system.modules import is_library_file
from . import optimize


def redirect_optimize(overrides: Mapping[str, Any]) -> list[Results]:
    """Replace `Study.optimize`, and return a list that gains the results of each call of it."""
    original: Any = optuna.Study.optimize
    done: list[Results] = []

    def in_the_pool(study: optuna.Study, func: Any, *arguments: Any, **named: Any) -> None:
        # A library's objective, such as that of LightGBMTuner, keeps its results in itself.
        if is_library_file(inspect.stack(0)[1].filename):
            original(study, func, *arguments, **named)
            return
        options = dict(overrides)
        if done and "path" in options:
            options["path"] = f"{options['path']}-{len(done) + 1}"
        done.append(optimize(study, func, *arguments, **(named | options)))

    optuna.Study.optimize = in_the_pool  # type: ignore[assignment, method-assign]
    return done
