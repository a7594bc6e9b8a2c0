"""Claims a sweep's folder, and builds the state from which the sweep starts.

A new sweep starts from a header alone. A resumed one starts from its journal, which is replayed
into the state, the schedulers and the searcher, so that they decide as they would have without the
break. That holds only if the space, the objectives and the seed are the same, so a resume with
other arguments is refused, with the differences listed.
"""

import contextlib
import dataclasses
import functools
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..core.outbox import Outbox
from ..core.resume import JournalPrescan
from ..core.scheduling import SchedulerGroup
from ..model import layout
from ..model.actions import Tell
from ..model.errors import SweepError
from ..model.metrics import STEP
from ..model.records import FORMAT, Header, Record, Rerun
from ..model.spelling import other_tuner, spelled, uses_flags
from ..model.state import SweepState, to_rerun
from ..model.status import FINISHED
from ..options import RunOptions
from ..search.proposer import Proposer
from ..search.resuming import SearchHistory
from ..space.space import Point, Space, encode_point
from ..space.values import has_label
from ..store import control_files
from ..store.files import SweepFiles
from ..store.lock import Lock, is_live, is_sweep_lock, locked
from ..store.paths import direct
from ..store.reader import JournalReader
from ..system.internals import to_json


def function_name(fn: Callable[..., object]) -> str:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return str(getattr(fn, "__name__", type(fn).__name__)).strip("<>")


def choose_folder(options: RunOptions) -> Path:
    if options.path is not None:
        for source in (sweep.path.resolve() for sweep in options.learn_from):
            if options.path.resolve().is_relative_to(source):
                raise ValueError(
                    f"learn_from never writes to {source}, so choose a path outside it"
                )
        return options.path
    name = re.sub(r"\W+", "_", function_name(options.fn))[:40]
    return Path.cwd() / "sweeps" / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"


def new_header(options: RunOptions) -> Header:
    header: Header = {
        "event": "sweep",
        "format": FORMAT,
        "name": function_name(options.fn),
        "time": time.time(),
        "seed": int.from_bytes(os.urandom(4)) if options.seed is None else options.seed,
        "metrics": options.metric,
        "modes": options.mode,
        "points": [encode_point(point) for point in options.plan.points],
        "space": options.space.description,
        "rank_by": options.rank_by,
        "constraints": options.constraints,
        "step_by": options.step_by,
        "command_line": uses_flags(),
    }
    if tuner := other_tuner():
        header["tuner"] = tuner
    return header


def in_stored_order(options: RunOptions, folder: Path) -> RunOptions:
    """Order the space's keys as the sweep to resume has them, since draws depend on the order."""
    with contextlib.suppress(SweepError):
        if options.resume:
            space = options.space.in_order_of(JournalReader(folder).new_state().space)
            return dataclasses.replace(options, space=space, plan=options.plan.for_space(space))
    return options


@contextlib.contextmanager
def claimed(folder: Path, options: RunOptions) -> Iterator[Lock]:
    """Make the folder, and hold its lock. If nothing gets written, nothing is left behind."""
    with contextlib.ExitStack() as stack:
        try:
            # Taking the lock writes to the folder, which may be the user's own.
            if folder.is_dir() and not is_live(folder) and not earlier_sweep(folder, options):
                _refuse_if_in_the_way(folder)
            made = [path for path in (folder, *folder.parents) if not path.exists()]
            folder.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context(locked(folder))
            (folder / layout.STOP).unlink(missing_ok=True)
            control_files.clear(folder)
        except OSError as error:
            reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise ValueError(
                f"path: cannot write to {folder}: {reason}; choose another path"
            ) from error
        stack.callback(_remove_if_unused, folder, made)
        yield lock


def _refuse_if_in_the_way(folder: Path) -> None:
    names = [layout.TRIALS, layout.TENSORBOARD]
    if not is_sweep_lock(folder):
        names += [layout.STOP, layout.LOCK]
    for name in names:
        if os.path.lexists(folder / name):
            kind = "folder" if (folder / name).is_dir() else "file"
            raise ValueError(
                f"path: {folder} has a {name!r} {kind} in it, and a sweep needs that name; "
                "choose another path, such as a new folder inside it"
            )


def _remove_if_unused(folder: Path, made: list[Path]) -> None:
    with contextlib.suppress(OSError):
        if not (folder / layout.JOURNAL).exists():
            (folder / layout.LOCK).unlink()
            for path in made:
                path.rmdir()


def earlier_sweep(folder: Path, options: RunOptions) -> JournalReader | None:
    """Return the sweep to resume, or None. Raises if the one there cannot be resumed."""
    try:
        with open(direct(folder, layout.JOURNAL), "rb") as file:
            first = file.readline()
    except FileNotFoundError:
        first = b""
    # A kill during the very first write leaves nothing worth keeping.
    opening = to_json(new_header(options)).partition(b",")[0]
    if not first.endswith(b"\n") and opening.startswith(first[: len(opening)]):
        return None
    if not options.resume:
        raise ValueError(
            f"path: {folder} already holds a sweep; pass {spelled(resume=True)} to continue it, "
            "or choose another path"
        )
    reader = JournalReader(folder)
    if differences := _differences(reader.header, new_header(options), options):
        listed = "".join(f"\n  {line[:500]}" for line in differences[:20])
        raise ValueError(
            f"cannot resume {folder}, which was started with other arguments:{listed}\nPut them "
            "back, or begin a new sweep that builds on this one: give it a new path, and "
            f"{spelled(learn_from=[str(folder)])}."
        )
    return reader


def _differences(old: Header, new: Header, options: RunOptions) -> list[str]:
    lines = Space(old["space"]).differences(options.space)
    names = {"metrics": "metric", "modes": "mode", "points": "points_to_evaluate"}
    names |= {"rank_by": "rank_by", "constraints": "constraints"}
    if options.seed is not None:
        names["seed"] = "seed"
    # Earlier sweeps are compared by name alone. They are not read again, so they may have moved.
    sweeps = old["learnt"]["sweeps"] if "learnt" in old else []
    learnt = [_name_of(Path(path), path in old["learnt"].get("hints", ())) for path in sweeps]
    given = [_name_of(path.resolve(), is_hints) for path, is_hints in options.learn_from]
    if given and given != learnt:
        lines.append(f"learn_from: was {learnt}, is now {given}")
    # A sweep from before `step_by` existed counts every report, and by default goes on doing so.
    if "step_by" in old or options.step_by is not None:
        names["step_by"] = "step_by"
    defaults = {"rank_by": "last", "constraints": [], "step_by": STEP}
    for key, name in names.items():
        was, now = (
            json.dumps(header.get(key, defaults.get(key)), sort_keys=True) for header in (old, new)
        )
        if was != now:
            lines.append(f"{name}: was {was}, is now {now}")
    return lines


def _name_of(sweep: Path, is_hints: bool) -> str:
    return f"Hints({sweep.name})" if is_hints else sweep.name


class InitialState(NamedTuple):
    """A sweep before this run's first step: new, or as its journal leaves it."""

    outbox: Outbox
    schedulers: SchedulerGroup
    proposer: Proposer
    pending_tells: list[Tell]
    kept_bytes: int
    """The length of the journal that is kept. A torn end is cut off, and a new sweep has 0."""


def open_sweep(options: RunOptions, folder: Path, now: float) -> InitialState:
    reader = earlier_sweep(folder, options)
    state = SweepState(reader.header if reader else new_header(options), options.space)
    files = SweepFiles(folder, reader)
    carried = state.header["learnt"]["carried"] if "learnt" in state.header else 0
    total, budget = carried + options.plan.total, options.policy.checkpoint_budget
    schedulers = SchedulerGroup(options.schedulers, state, files, total, budget)
    history = SearchHistory(state, options.plan, options.search, options.where)
    if reader is not None and options.schedulers:
        prescan = JournalReader(folder).feed(JournalPrescan)

        def replay(record: Record) -> None:
            history.take(record)
            schedulers.replay(record, prescan)

        reader.catch_up(state, replay, most=prescan.whole)
    elif reader is not None:
        reader.catch_up(state, history.take)
    (outbox := Outbox(state)).advance_to(now)
    if trial_ids := to_rerun(state, options.rerun):
        rerun = Rerun(event="rerun", trials=trial_ids)
        outbox.record(rerun)
        history.take(rerun)
        schedulers.start_over()
    proposer, pending_tells = history.resumed()
    _compute_objects_again(options, state, proposer)
    files.keep_up_with(outbox)
    return InitialState(outbox, schedulers, proposer, pending_tells, reader.offset if reader else 0)


def _compute_objects_again(options: RunOptions, state: SweepState, proposer: Proposer) -> None:
    """Redo `sample_from` for trials that may yet run. The journal has only its objects' labels."""
    for trial in state.trials:
        may_run = trial.status not in FINISHED or options.policy.confirm_top
        if may_run and has_label(trial.given):
            source = trial if trial.confirms is None else state.trials[trial.confirms]
            draw, settled = options.plan.settled(
                source.id if source.place is None else source.place
            )
            given = settled.given | {
                k: v for k, v in trial.point.given.items() if not has_label(trial.given[k])
            }
            state.keep_objects(
                trial, proposer.complete(draw, Point(trial.params, given), trial.tries)
            )
