"""Everything that `run` was asked for, checked."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..model.options import Policy, Resources
from ..model.space import Space
from ..schedulers.base import Scheduler
from ..search.base import Searcher
from ..search.plan import Plan


class Request(NamedTuple):
    fn: Callable[..., Any]
    space: Space
    plan: Plan
    metrics: list[str]
    modes: list[str]
    searcher: Searcher | None
    schedulers: list[Scheduler]
    policy: Policy
    resources: Resources
    preload: tuple[str, ...] | None
    seed: int | None
    path: Path | None
    resume: bool
    callbacks: Sequence[Any]
    progress: bool
    tensorboard: bool
    backend: Any
