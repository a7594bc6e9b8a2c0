import abc
import dataclasses
import enum
import functools
import inspect
import threading
import typing
from typing import ClassVar, Generic, NamedTuple, NotRequired, Protocol, TypedDict, TypeVar

import pydantic
import typing_extensions

T = TypeVar("T")
LOCAL = threading.local()


class Options(TypedDict):
    lr: float
    decay: NotRequired[float]


class MoreOptions(Options, total=False):
    shape: "Shape"


class Tagged(TypedDict, Generic[T]):
    item: T


class Backported(typing_extensions.TypedDict):
    lr: float


class Shape(NamedTuple):
    width: int = 2

    def doubled(self, times: int = 2) -> "Shape":
        return Shape(self.width * times)


class Model(abc.ABC):
    class Kind(enum.Enum):
        SMALL: int = 1

    kind: Kind = Kind.SMALL
    made: ClassVar[int] = 0

    @abc.abstractmethod
    def fit(self, kind: Kind, options: Options) -> float: ...


@typing.runtime_checkable
class HasWidth(Protocol):
    width: int


@dataclasses.dataclass(slots=True, frozen=True)
class Layer:
    shape: Shape
    names: list[str] = dataclasses.field(default_factory=list)


class Settings(pydantic.BaseModel):
    lr: float = pydantic.Field(0.1, gt=0)
    extra: Backported | None = None

    @pydantic.field_validator("lr")
    @classmethod
    def halve(cls, lr: float) -> float:
        return lr / 2


def guarded(state: type(LOCAL)) -> Shape: ...


def edited(rate: int): ...


edited.__annotations__["rate"] = float


def seen():
    @dataclasses.dataclass(frozen=True)
    class Wider(Layer):
        extra: int = 1

    wrapped = functools.wraps(Shape.doubled)(lambda: None)
    annotated = [Options, MoreOptions, Tagged, Backported, Shape, Model, Model.fit, HasWidth]
    annotated += [Layer, Layer.__init__, Wider, guarded, edited, wrapped]
    return (
        [typing.get_type_hints(item, include_extras=True) for item in annotated],
        sorted(MoreOptions.__required_keys__),
        (Tagged[int], Tagged.__bases__, Options(lr=1.0)),
        (inspect.isabstract(Model), isinstance(Shape(), HasWidth), isinstance(1, HasWidth)),
        (inspect.signature(Layer), Layer(Shape().doubled())),
        (Settings(lr="4", extra={"lr": "1"}), Settings.model_json_schema()),
    )
