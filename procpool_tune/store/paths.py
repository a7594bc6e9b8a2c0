"""Keeps reads, writes and deletions inside a sweep's folder, whatever symlinks it has in it.

A folder may have been copied from someone else, or changed by a trial. A link in it could then make
a sweep delete or overwrite files elsewhere, or show them in a report. So a path is checked before
it is used, and none with a link on the way is followed.
"""

import itertools
import os
from pathlib import Path

from ..model.errors import SweepError


def has_no_symlink(folder: Path, relative: str) -> bool:
    """Return whether no part of `relative` is a symlink. The folder itself may be behind one."""
    steps = itertools.accumulate(relative.split("/"), os.path.join)
    return not any(os.path.islink(f"{folder}/{step}") for step in steps)


def direct(folder: Path, relative: str) -> Path:
    """Return the full path, or raise SweepError if a symlink is on the way there."""
    if not has_no_symlink(folder, relative):
        raise SweepError(
            f"{folder / relative} is a link, or is inside a linked folder. A sweep never follows "
            "links out of its folder, so put the real file or folder there. To use another disk, "
            "link to the sweep's whole folder."
        )
    return folder / relative


def has_link_out(folder: Path, relative: str) -> bool:
    """Return whether a directory holds a symlink that leads out of that directory."""
    top = (folder / relative).resolve()
    links = (path for path in top.rglob("*") if path.is_symlink())
    return any(not Path(os.path.realpath(link)).is_relative_to(top) for link in links)
