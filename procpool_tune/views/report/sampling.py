"""Samples of bounded size, which change little as a sweep grows.

A live page is sent only what has changed, so a sample must keep most of its members when more data
comes.
"""

from typing import Generic, TypeVar

T = TypeVar("T")


def sampling_order(trial_id: int) -> float:
    """Return a key that shuffles ids. Multiples of the golden ratio have no period, as grids do."""
    return trial_id * 0.6180339887498949 % 1


class EvenSample(Generic[T]):
    """An evenly spaced sample of a stream of unknown length, in bounded memory.

    It keeps everything while there is room. Whenever it is full, it drops every second item and
    halves the rate at which it takes new ones.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self.kept: list[T] = []
        self.seen = 0
        self._stride = 1

    @property
    def is_partial(self) -> bool:
        return self.seen > len(self.kept)

    def add(self, item: T) -> None:
        if self.seen % self._stride == 0:
            self.kept.append(item)
            if len(self.kept) > self._most:
                self.kept, self._stride = self.kept[::2], 2 * self._stride
        self.seen += 1
