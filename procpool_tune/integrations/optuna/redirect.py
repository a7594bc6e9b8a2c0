"""Sends a script's calls of `Study.optimize` to our pool, for `procpool-tune from-optuna`."""

import inspect
from collections.abc import Mapping
from typing import Any

import optuna

from ...system.modules import is_library_file
from . import optimize


def redirect_optimize(overrides: Mapping[str, Any]) -> list[optuna.Study]:
    """Replace `Study.optimize`, and return a list that gains the study of each call of it."""
    original: Any = optuna.Study.optimize
    studies: list[optuna.Study] = []

    def in_the_pool(study: optuna.Study, func: Any, *arguments: Any, **named: Any) -> None:
        # A library's objective, such as that of LightGBMTuner, keeps its results in itself.
        if is_library_file(inspect.stack(0)[1].filename):
            original(study, func, *arguments, **named)
        else:
            studies.append(study)
            optimize(study, func, *arguments, **{**named, **overrides})

    optuna.Study.optimize = in_the_pool  # type: ignore[assignment, method-assign]
    return studies
