"""Carries control requests, such as `add`, `kill` and `set`, from the CLI to a live sweep.

A request is a file in the sweep's folder, so whoever may write there may ask, and no socket or
password is needed. The sender renames the file into place, so it is never seen half written. The
answer comes back as a record in the journal.

Deleting the file decides who owns the request. The supervisor acts only if its own deletion
succeeds, and a sender that gives up deletes the file itself. So "nothing was done" is always true.
"""

import contextlib
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ..model import layout
from ..model.errors import SweepError
from ..model.records import Answered
from .lock import is_live, suspended_holder
from .paths import direct, has_no_symlink
from .reader import JournalReader, parse_lines

MOST_BYTES = 2**20
_MOST_AT_ONCE = 100
_TAKING_SECONDS, _ANSWERING_SECONDS = 20.0, 120.0
"""How long a sender waits for the supervisor to take its request, and to answer it."""
_NAME = re.compile(r"[0-9]+-[0-9a-f]{8}")


def request_stop(folder: Path) -> None:
    """Ask a running sweep to stop, and do not wait. Raises SweepError if none is running there."""
    # This raises if the folder holds no sweep.
    JournalReader(folder)
    if not is_live(folder):
        raise SweepError(f"{folder} is not running")
    direct(folder, layout.STOP).touch()


def ask(folder: Path, request: Mapping[str, object]) -> str:
    """Send a request and return the text of its answer. A refusal raises SweepError."""
    answer = send(folder, request)
    if not answer["done"]:
        raise SweepError(" ".join(answer["text"].splitlines()))
    return answer["text"]


def send(folder: Path, request: Mapping[str, object]) -> Answered:
    """Send a request and wait for its answer. If none comes, raise a SweepError that says why."""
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
        # The lock is checked first, so that an answer written as the sweep ends is still read.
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
    """Yield each waiting request's id and text, oldest first, unless it has been withdrawn."""
    for path in _waiting(folder)[:_MOST_AT_ONCE]:
        with contextlib.suppress(OSError):
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                data = file.read(MOST_BYTES + 1) or b""
            path.unlink()
            yield path.name, data


def clear(folder: Path) -> None:
    """Delete the waiting requests, which were meant for an earlier run."""
    for path in _waiting(folder):
        with contextlib.suppress(OSError):
            path.unlink()


def _waiting(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        if has_no_symlink(folder, layout.REQUESTS):
            names = filter(_NAME.fullmatch, os.listdir(folder / layout.REQUESTS))
            return [folder / layout.REQUESTS / name for name in sorted(names)]
    return []
