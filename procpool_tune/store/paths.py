"""Keeps reads, writes and deletions inside a sweep's folder, whatever links it has in it."""

import itertools
import os
from pathlib import Path

from ..model.errors import SweepError


def is_direct(folder: Path, relative: str) -> bool:
    """Whether no link is on the way there. The folder itself may be reached by one."""
    steps = itertools.accumulate(relative.split("/"), os.path.join)
    return not any(os.path.islink(f"{folder}/{step}") for step in steps)


def direct(folder: Path, relative: str) -> Path:
    if not is_direct(folder, relative):
        raise SweepError(
            f"{folder / relative} is a link, or behind one, and a sweep follows none out of its "
            "folder. Put the real thing there; to use another disk, link to the whole folder."
        )
    return folder / relative


def has_link_out(folder: Path, relative: str) -> bool:
    """Whether anything under there is a link that leads out of it."""
    top = (folder / relative).resolve()
    links = (path for path in top.rglob("*") if path.is_symlink())
    return any(not Path(os.path.realpath(link)).is_relative_to(top) for link in links)
