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


@dataclass(frozen=True)
class Checkpoint:
    path: str

    @classmethod
    def from_directory(cls, path: str | os.PathLike[str]) -> "Checkpoint":
        return cls(os.path.abspath(path))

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
