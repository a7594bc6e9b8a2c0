"""An even sample of a stream of any length, in bounded memory."""

from collections.abc import Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


class Sample(Generic[T]):
    """Keeps everything while there is room, and then at least half of `most`, in order."""

    def __init__(self, most: int) -> None:
        self.kept: list[T] = []
        self.seen = 0
        self._most = most
        self._stride = 1

    def add(self, item: T) -> None:
        if self.seen % self._stride == 0:
            self.kept.append(item)
            if len(self.kept) > self._most:
                self.kept, self._stride = self.kept[::2], 2 * self._stride
        self.seen += 1

    def of(self, items: Iterable[T]) -> list[T]:
        for item in items:
            self.add(item)
        return self.kept
