"""Requests to a live sweep. Each is a file in its folder, so whoever may write there may ask."""

import contextlib
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..model import layout
from ..model.errors import SweepError
from ..model.records import Answered
from .lock import is_live, suspended_holder
from .paths import direct, is_direct
from .reader import parse_lines

MOST_BYTES = 2**20
_MOST_AT_ONCE = 100
_TAKING_SECONDS, _ANSWERING_SECONDS = 20.0, 120.0
_NAME = re.compile(r"[0-9]+-[0-9a-f]{8}")


def send(folder: Path, request: dict[str, Any]) -> Answered:
    """Waits for the answer. Raises SweepError, saying what became of it, if none comes."""
    box = direct(folder, layout.REQUESTS)
    box.mkdir(exist_ok=True)
    path = box / f"{time.time_ns()}-{os.urandom(4).hex()}"
    with open(direct(folder, layout.JOURNAL), "rb") as journal:
        journal.seek(0, os.SEEK_END)
        path.with_suffix(".partial").write_text(json.dumps(request))
        path.with_suffix(".partial").rename(path)
        try:
            return _wait_for_answer(folder, path, journal.readline)
        finally:
            path.unlink(missing_ok=True)


def _wait_for_answer(folder: Path, path: Path, read_line: Callable[[], bytes]) -> Answered:
    began, line = time.monotonic(), b""
    while True:
        # Asked first: an answer that is written as the sweep ends is then still read.
        live = is_live(folder)
        while (line := line + read_line()).endswith(b"\n"):
            record, line = parse_lines([line])[0] if path.name.encode() in line else None, b""
            if record and record["event"] == "request" and record["id"] == path.name:
                return record
        waited = time.monotonic() - began
        if not live:
            raise SweepError("the sweep ended before it could do that")
        if (pid := suspended_holder(folder)) or waited > _TAKING_SECONDS:
            with contextlib.suppress(FileNotFoundError):
                path.unlink()
                state = f"suspended (`kill -CONT {pid}` lets it go on)" if pid else "stuck"
                raise SweepError(f"nothing was done, since the sweep is {state}")
        if waited > _ANSWERING_SECONDS:
            raise SweepError(
                "the sweep has taken the request, and is still waiting for its searcher"
            )
        time.sleep(0.02)


def take(folder: Path) -> Iterator[tuple[str, bytes]]:
    """Each waiting request's id and text, the oldest first. One that is withdrawn is not given."""
    for path in _waiting(folder)[:_MOST_AT_ONCE]:
        with contextlib.suppress(OSError):
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                data = file.read(MOST_BYTES + 1) or b""
            path.unlink()
            yield path.name, data


def clear(folder: Path) -> None:
    """Those that were meant for an earlier run."""
    for path in _waiting(folder):
        with contextlib.suppress(OSError):
            path.unlink()


def _waiting(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        if is_direct(folder, layout.REQUESTS):
            names = filter(_NAME.fullmatch, os.listdir(folder / layout.REQUESTS))
            return [folder / layout.REQUESTS / name for name in sorted(names)]
    return []
