"""Ray's `Checkpoint`, which here is always a local folder."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

import procpool_tune as pt

DICT_FILE = "dict_checkpoint.pkl"
FINAL_FOLDER = "checkpoint_at_end"


@dataclass(frozen=True)
class Checkpoint:
    path: str

    @classmethod
    def from_directory(cls, path: str | os.PathLike[str]) -> "Checkpoint":
        return cls(os.path.abspath(path))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Checkpoint":
        # One folder is reused, since `report` copies it before the next is made.
        folder = Path(pt.get_context().directory, ".dict_checkpoint")
        folder.mkdir(exist_ok=True)
        (folder / DICT_FILE).write_bytes(cloudpickle.dumps(data))
        return cls(str(folder))

    def to_dict(self) -> Any:
        return cloudpickle.loads(Path(self.path, DICT_FILE).read_bytes())

    def __fspath__(self) -> str:
        return self.path

    # Older versions of Ray reach the folder by these.
    value = dir_or_data = property(__fspath__)

    def to_air_checkpoint(self) -> "Checkpoint":
        return self

    @contextlib.contextmanager
    def as_directory(self) -> Iterator[str]:
        yield self.path

    def to_directory(self, path: str | os.PathLike[str] | None = None) -> str:
        return str(shutil.copytree(self.path, path or tempfile.mkdtemp(), dirs_exist_ok=True))

    def get_metadata(self) -> dict[str, Any]:
        file = Path(self.path, ".metadata.json")
        return dict(json.loads(file.read_bytes())) if file.exists() else {}

    def set_metadata(self, metadata: dict[str, Any]) -> None:
        Path(self.path, ".metadata.json").write_text(json.dumps(metadata))

    def update_metadata(self, metadata: dict[str, Any]) -> None:
        self.set_metadata(self.get_metadata() | metadata)
