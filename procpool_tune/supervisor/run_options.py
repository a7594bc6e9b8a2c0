"""Everything that `run` was asked for, checked."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..backends.ray.options import RayBackend
from ..model.options import Policy, Resources, WarmStart
from ..model.state import SweepState
from ..model.trial import Trials
from ..schedulers.base import Scheduler
from ..search.base import Searcher
from ..search.plan import Plan
from ..search.proposer import Where
from ..space.space import Space
from ..store.files import SweepFiles
from ..views.callbacks import Callback


class Program(NamedTuple):
    """What is known of an `fn` that is a command."""

    fingerprint: str
    libraries: list[str]
    """For a template to import."""
    doubts: list[str]


class RunOptions(NamedTuple):
    fn: Callable[..., Any]
    program: Program | None
    space: Space
    plan: Plan
    metrics: list[str]
    modes: list[str]
    searcher: Searcher | None
    schedulers: list[Scheduler]
    policy: Policy
    resources: Resources
    warm_start: WarmStart
    seed: int | None
    path: Path | None
    resume: bool
    callbacks: Sequence[Callback]
    results: Callable[[SweepState, SweepFiles], Trials]
    """Makes what a callback gets at the sweep's end."""
    progress: bool
    tensorboard: bool
    backend: RayBackend | None
    rerun_script: bool
    rank_by: str
    constraints: list[str]
    where: Where | None
    learn_from: list[Path]
    rerun: list[int | str]
