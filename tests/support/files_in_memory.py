"""A sweep's files, with its journal in a byte array."""

import io
from pathlib import Path

from procpool_tune.store.files import SweepFiles


class FilesInMemory(SweepFiles):
    """Reads reports from `data`, and gives a checkpoint's relative path in place of a folder."""

    def __init__(self):
        super().__init__(Path())
        self.data = bytearray()

    def _open(self):
        return io.BytesIO(self.data)

    def checkpoint(self, path):
        return path
