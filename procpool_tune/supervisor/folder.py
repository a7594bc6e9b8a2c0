"""Makes a sweep's folder, or checks that the one to resume holds the same sweep."""

import contextlib
import functools
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..model import layout
from ..model.records import FORMAT, Header
from ..space.space import Space, encode_point
from ..store.lock import locked
from ..store.reader import JournalReader
from ..system.compact import to_json
from .request import Request


def function_name(fn: Callable[..., Any]) -> str:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return str(getattr(fn, "__name__", type(fn).__name__)).strip("<>")


def choose_folder(request: Request) -> Path:
    if request.path is not None:
        return request.path
    name = re.sub(r"\W+", "_", function_name(request.fn))[:40]
    return Path.cwd() / "sweeps" / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"


def new_header(request: Request) -> Header:
    return {
        "event": "sweep",
        "format": FORMAT,
        "name": function_name(request.fn),
        "time": time.time(),
        "seed": int.from_bytes(os.urandom(4)) if request.seed is None else request.seed,
        "metrics": request.metrics,
        "modes": request.modes,
        "points": [encode_point(point) for point in request.plan.points],
        "space": request.space.description,
    }


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder, and hold its lock. If nothing gets written, nothing is left behind."""
    with contextlib.ExitStack() as stack:
        try:
            made = [path for path in (folder, *folder.parents) if not path.exists()]
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(folder))
            (folder / layout.STOP).unlink(missing_ok=True)
        except OSError as error:
            reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise ValueError(
                f"path: cannot write to {folder}: {reason}; choose another path"
            ) from error
        stack.callback(_remove_if_unused, folder, made)
        yield


def _remove_if_unused(folder: Path, made: list[Path]) -> None:
    with contextlib.suppress(OSError):
        if not (folder / layout.JOURNAL).exists():
            (folder / layout.LOCK).unlink()
            for path in made:
                path.rmdir()


def earlier_sweep(folder: Path, request: Request) -> JournalReader | None:
    """The sweep to resume, if there is one."""
    try:
        with open(folder / layout.JOURNAL, "rb") as file:
            first = file.readline()
    except FileNotFoundError:
        first = b""
    # A kill during the very first write leaves nothing worth keeping.
    opening = to_json(new_header(request)).partition(b",")[0]
    if not first.endswith(b"\n") and opening.startswith(first[: len(opening)]):
        for name in (layout.TRIALS, layout.TENSORBOARD):
            if (folder / name).exists():
                raise ValueError(f"path: {folder} has a {name!r} folder in it; choose another path")
        return None
    if not request.resume:
        raise ValueError(
            f"path: {folder} already holds a sweep; pass resume=True to continue it, "
            "or choose another path"
        )
    reader = JournalReader(folder)
    if differences := _differences(reader.header, new_header(request), request):
        listed = "".join(f"\n  {line[:500]}" for line in differences[:20])
        raise ValueError(
            f"cannot resume {folder}, which was started with other arguments:{listed}\n"
            "Put them back, or choose another path."
        )
    return reader


def _differences(old: Header, new: Header, request: Request) -> list[str]:
    lines = Space(old["space"]).differences(request.space)
    names = {"metrics": "metric", "modes": "mode", "points": "points_to_evaluate"}
    if request.seed is not None:
        names["seed"] = "seed"
    for key, name in names.items():
        was, now = (json.dumps(header.get(key), sort_keys=True) for header in (old, new))
        if was != now:
            lines.append(f"{name}: was {was}, is now {now}")
    return lines
