"""Reruns a trial in the calling process."""

import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .model.trial import Trial
from .slot.isolation import seeding
from .slot.worker import context
from .space.values import encode, has_label


class _Replay:
    """Reports go nowhere, and files go to a scratch folder, so the stored trial stays as it is."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial

    def report(self, metrics: Mapping[str, Any], checkpoint: Any) -> None:
        pass

    def wind_down(self) -> None:
        pass

    def checkpoint(self) -> Path | None:
        return None

    def new_checkpoint(self) -> Path:
        return context.temporary_checkpoint()

    def context(self) -> context.Context:
        trial = self._trial
        directory = context.scratch_directory() / str(trial.id)
        return context.Context(
            trial_id=trial.id, attempt=1, seed=trial.seed, gpus=(), directory=directory
        )


def replay(fn: Callable[..., Any], trial: Trial) -> Any:
    """Call `fn` here with a trial's config and seed, and return its result. For a debugger.

    It starts from the beginning, nothing stops it early, and its exceptions are not caught.
    """
    config = trial.config
    if has_label(encode(config, lambda value: None)):
        raise ValueError(
            f"trial {trial.id}'s config has a label in place of an object; "
            "open the sweep with load(path, space)"
        )
    outer, context.current = context.current, _Replay(trial)
    try:
        seeding.seed_all(trial.seed)
        result = fn(config)
        while isinstance(result, types.GeneratorType):
            try:
                next(result)
            except StopIteration as end:
                return end.value
        return result
    finally:
        context.current = outer
