"""Copies a checkpoint into the sweep's folder, so that it appears whole or not at all."""

import os
import shutil
from pathlib import Path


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
        return {target.parent.name, "output.log"} if Path(parent) == target.parent.parent else set()

    partial = target.with_name(f".{target.name}.partial")
    try:
        shutil.copytree(folder, partial, ignore=ours)
        size = sum(map(_sync, [*partial.rglob("*"), partial]))
        partial.rename(target)
    except BaseException:
        shutil.rmtree(partial, ignore_errors=True)
        raise
    _sync(target.parent)
    return size


def _sync(path: Path) -> int:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        return path.stat().st_size if path.is_file() else 0
    finally:
        os.close(descriptor)
