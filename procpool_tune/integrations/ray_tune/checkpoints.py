"""Ray's `Checkpoint`, which here is always a local folder."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

import procpool_tune as pt

PathLike = str | os.PathLike[str]
"""A path, or a `Checkpoint`, which can be used as one."""

DICT_FILE = "dict_checkpoint.pkl"
"""The file that holds a checkpoint that was given as a dict."""
FINAL_FOLDER = "checkpoint_at_end"
"""The folder, inside a trial's, in which a `Trainable` class is saved after its last report."""


@dataclass(frozen=True)
class Checkpoint:
    """A folder that holds a trial's saved state."""

    path: str

    @classmethod
    def from_directory(cls, path: PathLike) -> "Checkpoint":
        return cls(os.path.abspath(path))

    @classmethod
    def from_dict(cls, data: Mapping[str, object]) -> "Checkpoint":
        # One folder is reused, since `report` copies it before the next is made.
        folder = Path(pt.get_context().directory, ".dict_checkpoint")
        folder.mkdir(exist_ok=True)
        (folder / DICT_FILE).write_bytes(cloudpickle.dumps(data))
        return cls(str(folder))

    def to_dict(self) -> Any:
        return cloudpickle.loads(Path(self.path, DICT_FILE).read_bytes())

    def __fspath__(self) -> str:
        return self.path

    # Older versions of Ray give the folder's path under these names.
    value = dir_or_data = property(__fspath__)

    def to_air_checkpoint(self) -> "Checkpoint":
        return self

    @contextlib.contextmanager
    def as_directory(self) -> Iterator[str]:
        yield self.path

    def to_directory(self, path: PathLike | None = None) -> str:
        return str(shutil.copytree(self.path, path or tempfile.mkdtemp(), dirs_exist_ok=True))

    def get_metadata(self) -> dict[str, Any]:
        file = Path(self.path, ".metadata.json")
        return dict(json.loads(file.read_bytes())) if file.exists() else {}

    def set_metadata(self, metadata: Mapping[str, object]) -> None:
        Path(self.path, ".metadata.json").write_text(json.dumps(metadata))

    def update_metadata(self, metadata: Mapping[str, object]) -> None:
        self.set_metadata({**self.get_metadata(), **metadata})
