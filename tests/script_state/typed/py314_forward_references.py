import abc
import annotationlib
import dataclasses
import threading
import typing
from annotationlib import Format

import pydantic

if typing.TYPE_CHECKING:
    from decimal import Decimal

LOCAL = threading.local()


def early(later: Later, many: list[Later] | None = None) -> Later: ...


def unknown(amount: Decimal, later: Later): ...


def unknown_and_guarded(amount: Decimal, state: type(LOCAL)): ...


class Base(metaclass=abc.ABCMeta): ...  # noqa: B024


@dataclasses.dataclass
class Link(Base):
    following: Link | None = None
    later: Later = None
    amounts: list[Decimal] = ()


class Options(typing.TypedDict):
    later: Later
    amount: typing.NotRequired[Decimal]


class Row(typing.NamedTuple):
    later: Later
    amount: Decimal = 0


class Conditional(Base):
    if LOCAL is None:
        absent: int
    else:
        present: OnlyInAClassBody


class Tree(pydantic.BaseModel):
    children: list[Tree] = []
    leaf: Leaf | None = None


class Leaf(pydantic.BaseModel):
    size: int


class Later: ...


class OnlyInAClassBody:
    # This makes the class too large to be sent unless something that `fn` uses names it.
    table = bytes(2**21)


def attempt(item):
    try:
        return typing.get_type_hints(item)
    except NameError as error:
        return str(error)


def seen():
    annotated = [early, unknown, Link, Link.__init__, Options, Row, Conditional]
    later = dataclasses.fields(Link)[1].type
    return (
        [attempt(item) for item in (*annotated, unknown_and_guarded)],
        [annotationlib.get_annotations(item, format=Format.STRING) for item in annotated],
        annotationlib.get_annotations(unknown, format=Format.FORWARDREF)["later"] is Later,
        (Link(Link()), Row(None), Options(later=None), later.evaluate() is Later),
        Tree(children=[{"leaf": {"size": "1"}}]),
    )
