from __future__ import annotations

import typing
from typing import Generic, Literal, NamedTuple, NewType, ParamSpec, Protocol, TypedDict, TypeVar

Rate = NewType("Rate", float)
Name = Literal["sgd", "adam"]
T = TypeVar("T", bound="Shape")
P = ParamSpec("P")


class Shape(NamedTuple):
    width: int
    depth: int = 2

    def size(self):
        return self.width * self.depth


class Options(TypedDict, total=False):
    lr: Rate
    name: Name
    shape: Shape


class Box(Generic[T]):
    item: T


@typing.runtime_checkable
class Sized(Protocol):
    def size(self) -> int: ...


def train(config):
    shape = Shape(config["x"])
    hints = typing.get_type_hints(Options), typing.get_type_hints(Box)
    return hints, Options.__optional_keys__ == {*hints[0]}, Box[Shape], isinstance(shape, Sized), P
