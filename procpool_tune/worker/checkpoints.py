"""Puts a checkpoint in the sweep's folder, so that it appears whole or not at all.

A trial may be killed at any moment, and its next attempt must never load half a checkpoint. So a
folder is copied under a temporary name, synced, and then renamed. A draft, which is a folder from
`new_checkpoint`, is in the right place already. It is only renamed, which takes no time however
large it is.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..model import layout
from ..system import file_io


class Published(NamedTuple):
    """The facts about a checkpoint that has been stored."""

    size: int
    is_durable: bool
    """Whether it would outlast a power cut. If not, the supervisor syncs it later."""


def publish(source: str | os.PathLike[str], target: Path) -> Published:
    """Copy a folder to `target`, or move it there if it is a draft or in one."""
    folder = Path(source).resolve()
    if not folder.is_dir():
        raise NotADirectoryError(
            f"checkpoint must be a folder, and {str(folder)!r} is not one; save the files into a "
            "folder and pass that"
        )
    target = target.resolve()
    if target.parent.is_relative_to(folder) and folder != target.parent.parent:
        raise ValueError(
            f"the checkpoint {str(folder)!r} contains the sweep's own folder; save into a folder "
            "of its own, such as a tempfile.TemporaryDirectory()"
        )

    is_draft = any(
        path.parent == target.parent and layout.is_draft(path.name)
        for path in (folder, *folder.parents)
    )
    # Without the boot's id, a resume could not tell whether unsynced files have survived.
    if is_draft and file_io.boot() and all(map(_can_be_moved, folder.rglob("*"))):
        return Published(_size(folder.rename(target)), is_durable=False)

    def ignored(parent: str, names: list[str]) -> set[str]:
        # A trial's own directory also holds its log and its earlier checkpoints.
        return {layout.CHECKPOINTS, layout.LOG} if Path(parent) == target.parent.parent else set()

    with sealed(target) as partial:
        shutil.copytree(folder, partial, ignore=ignored)
    if is_draft:
        shutil.rmtree(folder)
    return Published(_size(target), is_durable=True)


def drafts(checkpoints: Path) -> list[Path]:
    return [checkpoints / name for name in os.listdir(checkpoints) if layout.is_draft(name)]


def remove_drafts(checkpoints: Path) -> None:
    with contextlib.suppress(OSError):
        for draft in drafts(checkpoints):
            shutil.rmtree(draft)


def _can_be_moved(path: Path) -> bool:
    """Return whether an entry of a draft can stay as it is, with no copy.

    A link's content could be changed afterwards from elsewhere, and a pipe cannot be synced.
    """
    found = path.lstat()
    is_plain = stat.S_ISDIR(found.st_mode) or (stat.S_ISREG(found.st_mode) and found.st_nlink == 1)
    return is_plain and os.access(path, os.R_OK)


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@contextlib.contextmanager
def sealed(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a folder, which becomes `target` once all of it is on disk."""
    partial = target.with_name(layout.partial(target.name))
    try:
        yield partial
        file_io.sync_tree(partial)
        partial.rename(target)
    except BaseException:
        shutil.rmtree(partial, ignore_errors=True)
        raise
    file_io.sync(target.parent)
