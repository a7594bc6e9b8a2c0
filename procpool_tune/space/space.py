"""The search space, as searchers, workers and stored results use it."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, NotRequired, TypedDict

from .alignment import aligned
from .describe import Describer, Description
from .dimensions import Dimension
from .distributions import Distribution
from .nodes import Choice, Node, Number, Object, Params, Pick, parse, walk
from .values import encode


class Point(NamedTuple):
    """What fixes one config: the dimensions' values, and entries that are given outright."""

    params: Params
    given: dict[str, Any]


class StoredPoint(TypedDict):
    """A point as JSON."""

    params: Params
    given: NotRequired[dict[str, Any]]


class Space:
    """A checked space. Searchers need only `dimensions`, `conditional` and `draw`."""

    def __init__(
        self,
        description: Description,
        objects: Sequence[Any] = (),
        functions: Sequence[Callable[..., Any]] = (),
    ) -> None:
        self.description = description
        self.objects = objects
        self.functions = functions
        self.root = parse(description, "", set())
        varying = [node for node in walk(self.root) if isinstance(node, Number | Choice)]
        self.dimensions: Mapping[str, Dimension] = MappingProxyType(
            {node.name: node.dimension for node in varying}
        )
        """Every dimension by its dotted name, each choice before those that depend on it."""
        self.grid = frozenset(n.name for n in varying if isinstance(n, Choice) and n.is_grid)
        self.conditional = frozenset(self.dimensions) - frozenset(_unconditional(self.root))
        """The names of dimensions that count only under some option of a choice."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Space, (self.description, self.objects, self.functions)

    @classmethod
    def of(cls, entries: Any) -> "Space":
        """Check a space as a user wrote it."""
        is_choice = isinstance(entries, Distribution) and entries.kind in ("choice", "grid_search")
        if not (isinstance(entries, Mapping) or is_choice):
            raise TypeError(
                "space must be a dict, such as {'lr': loguniform(1e-4, 1e-1)}, "
                f"not {type(entries).__name__}"
            )
        describer = Describer()
        return cls(describer.describe(entries), describer.objects, describer.functions)

    def draw(self, pick: Pick, fixed: Mapping[str, Any]) -> Params:
        """Call `pick(name, dimension)` for each active dimension that `fixed` leaves open."""
        params = dict(fixed)
        self.root.draw(pick, params)
        if self.conditional:
            return {name: params[name] for name in _active(self.root, params)}
        return params

    def config(self, point: Point) -> Any:
        """The config that a trial receives."""
        return self.root.build(point.params, point.given, self.objects)

    def in_order_of(self, stored: "Space") -> "Space":
        return Space(aligned(self.description, stored.description), self.objects, self.functions)

    def objects_in_order(self) -> list[tuple[str, Any]]:
        """Each with the name of its entry."""
        return [(n.name, self.objects[n.index]) for n in walk(self.root) if isinstance(n, Object)]

    def differences(self, other: "Space") -> list[str]:
        """A line for each entry that is not the same in `other`."""
        here, there = dict(_entries(self.description)), dict(_entries(other.description))
        return [
            f"{key}: was {here.get(key, 'absent')}, is now {there.get(key, 'absent')}"
            for key in {**here, **there}
            if here.get(key) != there.get(key)
        ]


def encode_point(point: Point) -> StoredPoint:
    """A point's fields in a journal record."""
    if not point.given:
        return {"params": point.params}
    return {"params": point.params, "given": {k: encode(v) for k, v in point.given.items()}}


def _unconditional(node: Node) -> Iterator[str]:
    yield node.name
    if not isinstance(node, Choice):
        for child in node.children():
            yield from _unconditional(child)


def _active(node: Node, params: Params) -> Iterator[str]:
    if isinstance(node, Number | Choice):
        yield node.name
    for child in [node.options[params[node.name]]] if isinstance(node, Choice) else node.children():
        yield from _active(child, params)


def _entries(description: Description, where: str = "space") -> Iterator[tuple[str, str]]:
    if description["kind"] == "dict" and description["items"]:
        for key, item in description["items"]:
            yield from _entries(item, f"{where}[{key!r}]")
    else:
        yield where, _text(description)


def _text(description: Description) -> str:
    kind = description["kind"]
    if kind == "constant":
        return json.dumps(description["value"], ensure_ascii=False, sort_keys=True)
    if kind == "object":
        return str(description["label"])
    if kind == "dict":
        return "{" + ", ".join(f"{k!r}: {_text(v)}" for k, v in description["items"]) + "}"
    parts = [_text(item) for item in description.get("options") or description.get("items", ())]
    for key, value in description.items():
        if key == "inputs":
            parts.append(_text(value))
        elif key not in ("kind", "index", "options", "items") and value is not None:
            parts.append(f"{key}={value}")
    return f"{kind}({', '.join(parts)})"
