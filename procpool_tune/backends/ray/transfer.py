"""Moves a folder between machines in batches, so that a large one never has to fit in memory."""

import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

Batch = list[tuple[str, int, bytes | None]]
"""Each piece is a relative path, an offset and the bytes there. None stands for a folder."""

_BATCH_BYTES = 16 * 2**20


def read_batches(folder: Path, skip: Collection[str] = ()) -> Iterator[Batch]:
    batch: Batch = []
    size = 0
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if name.parts[0] in skip:
            continue
        if path.is_dir():
            batch.append((str(name), 0, None))
        elif path.is_file():
            with open(path, "rb") as file:
                for offset in range(0, max(path.stat().st_size, 1), _BATCH_BYTES):
                    batch.append((str(name), offset, data := file.read(_BATCH_BYTES)))
                    if (size := size + len(data)) >= _BATCH_BYTES:
                        yield batch
                        batch, size = [], 0
    if batch:
        yield batch


def write_batch(folder: Path, batch: Batch) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, offset, data in batch:
        path = folder / name
        # An earlier attempt may have left the other kind under this name.
        if data is None:
            if not path.is_dir():
                path.unlink(missing_ok=True)
                path.mkdir()
        else:
            if path.is_dir():
                shutil.rmtree(path)
            with open(path, "ab" if offset else "wb") as file:
                file.write(data)
