import dataclasses
import typing
from collections.abc import Callable

import pydantic

if typing.TYPE_CHECKING:
    from decimal import Decimal

type Json = int | list[Json] | dict[str, Json]
type Even = tuple[Odd] | None
type Odd = tuple[Even]
type Tree[T: Node] = T | list[Tree[T]]
type Call[**P, *Ts] = Callable[P, tuple[*Ts]]
type Unknown = list[Decimal]
K = typing.TypeVar("K", infer_variance=True)
Called = typing.TypeAliasType("Called", list[K], type_params=(K,))  # noqa: UP040


class Node[T: Node, N: (int, float)]:
    Weight = float
    type Children = list[tuple[Weight, Node]]

    def map[U: Weight](self, item: T) -> U: ...


@dataclasses.dataclass
class Box[T]:
    item: T


class Pair[T](typing.NamedTuple):
    first: T


class Row[T](typing.TypedDict):
    cell: T


class Sized[T](typing.Protocol):
    def size(self) -> T: ...


class Document[T](pydantic.BaseModel):
    body: Json
    tag: T


def largest[T: list[T], D: Decimal, C: (Decimal, int)](items: T, tree: Tree[T]) -> Json: ...


def attempt(owner, name):
    try:
        return getattr(owner, name)
    except NameError as error:
        return str(error)


def seen():
    parameters = [*Node.__type_params__, *largest.__type_params__, *Node.map.__type_params__, K]
    aliases = [Json, Even, Odd, Tree, Call, Unknown, Called, Node.Children]
    return (
        [(a, a.__module__, a.__type_params__, attempt(a, "__value__")) for a in aliases],
        [(attempt(p, "__bound__"), attempt(p, "__constraints__")) for p in parameters],
        [parameter.__infer_variance__ for parameter in parameters],
        Json.__value__.__args__[1].__args__[0] is Json,
        Odd.__value__.__args__[0] is Even,
        Tree.__value__.__args__[0] is Tree.__type_params__[0],
        Tree.__type_params__[0].__bound__ is Node.__type_params__[0].__bound__ is Node,
        typing.get_type_hints(Box)["item"] is Box.__type_params__[0],
        [typing.get_type_hints(item) for item in (largest, Node.map, Pair, Row, Sized.size)],
        (Box[int](1), Pair[int](2), Row[int], Sized[int], Node[Node, int], Tree[Node]),
        Document[int](body={"a": ["1"]}, tag="2"),
    )
