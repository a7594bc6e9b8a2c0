"""Copies a checkpoint into the sweep's folder, so that it appears whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ...model import layout


def publish(source: str | os.PathLike[str], target: Path) -> int:
    """Copy a folder to `target`, and return its size in bytes."""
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

    def ours(parent: str, names: list[str]) -> set[str]:
        # A trial's own directory also holds its log and its earlier checkpoints.
        return {layout.CHECKPOINTS, layout.LOG} if Path(parent) == target.parent.parent else set()

    with sealed(target) as partial:
        shutil.copytree(folder, partial, ignore=ours)
    return sum(path.stat().st_size for path in target.rglob("*") if path.is_file())


@contextlib.contextmanager
def sealed(target: Path) -> Iterator[Path]:
    """Gives a folder to make and fill, which becomes `target` once all of it is on disk."""
    partial = target.with_name(layout.partial(target.name))
    try:
        yield partial
        for path in [*partial.rglob("*"), partial]:
            _sync(path)
        partial.rename(target)
    except BaseException:
        shutil.rmtree(partial, ignore_errors=True)
        raise
    _sync(target.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
