"""The search space, as searchers, workers and stored results use it.

A space as a tree, read from its description.
"""

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, NotRequired, TypedDict

from .describe import Describer, Description, aligned
from .dimensions import Dimension, Normal, Options, Range, Rounded
from .distributions import Distribution
from .values import Label, decode, encode

Params = dict[str, Any]
"""A number for each active dimension, by name. A choice has the index of its option."""

Pick = Callable[[str, Dimension], float]


class Node:
    """An entry of a space."""

    def __init__(self, name: str) -> None:
        self.name = name

    def children(self) -> Iterable["Node"]:
        return ()

    @functools.cached_property
    def has_computed(self) -> bool:
        return isinstance(self, Computed) or any(child.has_computed for child in self.children())

    def draw(self, pick: Pick, params: Params) -> None:
        """Fill in whichever of this entry's active parameters `params` lacks."""
        for child in self.children():
            child.draw(pick, params)

    def build(self, params: Params, given: Mapping[str, Any], objects: Sequence[Any]) -> Any:
        """This entry's part of a config. A value in `given` replaces the entry of that name."""
        if self.name in given:
            return given[self.name]
        return self._build(params, given, objects)

    def _build(self, params: Params, given: Mapping[str, Any], objects: Sequence[Any]) -> Any:
        raise NotImplementedError


class Constant(Node):
    def __init__(self, name: str, data: Any) -> None:
        super().__init__(name)
        self._data = data

    def _build(self, params: Params, given: Mapping[str, Any], objects: Sequence[Any]) -> Any:
        return decode(self._data)


class Object(Node):
    def __init__(self, name: str, index: int, label: str) -> None:
        super().__init__(name)
        self.index = index
        self._label = Label(label)

    def _build(self, params: Params, given: Mapping[str, Any], objects: Sequence[Any]) -> Any:
        return objects[self.index] if objects else self._label


class Number(Node):
    def __init__(self, name: str, dimension: Range | Normal) -> None:
        super().__init__(name)
        self.dimension = dimension

    def draw(self, pick: Pick, params: Params) -> None:
        if self.name not in params:
            params[self.name] = pick(self.name, self.dimension)

    def _build(self, params: Params, given: Mapping[str, Any], objects: Sequence[Any]) -> Any:
        return params[self.name]


class Choice(Node):
    def __init__(self, name: str, options: list[Node], dimension: Options, is_grid: bool) -> None:
        super().__init__(name)
        self.options = options
        self.dimension = dimension
        self.is_grid = is_grid

    def children(self) -> Iterable[Node]:
        return self.options

    def draw(self, pick: Pick, params: Params) -> None:
        if self.name not in params:
            params[self.name] = pick(self.name, self.dimension)
        self.options[params[self.name]].draw(pick, params)

    def _build(self, params: Params, given: Mapping[str, Any], objects: Sequence[Any]) -> Any:
        return self.options[params[self.name]].build(params, given, objects)


class Group(Node):
    """A dict, list or tuple. The keys of the last two are their indices."""

    def __init__(self, name: str, kind: str, items: dict[Any, Node]) -> None:
        super().__init__(name)
        self.kind = kind
        self.items = items

    def children(self) -> Iterable[Node]:
        return self.items.values()

    def _build(self, params: Params, given: Mapping[str, Any], objects: Sequence[Any]) -> Any:
        built = {key: node.build(params, given, objects) for key, node in self.items.items()}
        return built if self.kind == "dict" else self.sequence(built.values())

    def sequence(self, values: Iterable[Any]) -> Sequence[Any]:
        return list(values) if self.kind == "list" else tuple(values)


class Computed(Node):
    """The result of a function: of the config, or of its own `inputs` if it has any.

    The result is worked out once, when the trial is made, and reaches `build` in `given`.
    """

    def __init__(self, name: str, index: int, inputs: Node | None) -> None:
        super().__init__(name)
        self.index = index
        self.inputs = inputs

    def children(self) -> Iterable[Node]:
        return [self.inputs] if self.inputs else ()


def parse(description: Description, name: str, taken: set[str]) -> Node:
    """Build the tree, giving each node a name that no other has."""
    if "name" in description:
        # An explicit name may recur: both places then share one value.
        name = description["name"]
    else:
        while name in taken:
            name += "'"
    taken.add(name)
    kind = description["kind"]
    match kind:
        case "constant":
            return Constant(name, description["value"])
        case "object":
            return Object(name, description["index"], description["label"])
        case "range" if "drawn" in description:
            rounded = Rounded(*(description[field] for field in Range._fields))
            rounded.drawn = Range(*description["drawn"])
            return Number(name, rounded)
        case "range" | "normal":
            shape: Any = Range if kind == "range" else Normal
            return Number(name, shape(*(description[field] for field in shape._fields)))
        case "choice" | "grid":
            options = [
                parse(option, f"{name}[{index}]", taken)
                for index, option in enumerate(description["options"])
            ]
            weights = tuple(description["weights"]) if "weights" in description else None
            return Choice(name, options, Options(len(options), weights), kind == "grid")
        case "computed":
            inputs = description.get("inputs")
            return Computed(name, description["index"], inputs and parse(inputs, name, taken))
    pairs = description["items"] if kind == "dict" else enumerate(description["items"])
    prefix = f"{name}." if name else ""
    items = {decode(key): parse(item, f"{prefix}{decode(key)}", taken) for key, item in pairs}
    return Group(name, kind, items)


def walk(node: Node) -> Iterable[Node]:
    """A node and everything under it, parents first."""
    yield node
    for child in node.children():
        yield from walk(child)


def by_place(node: Node, name: str = "") -> Iterable[tuple[str, Node]]:
    """Each under its name in a config, which is the same under every option of a choice."""
    yield name, node
    if isinstance(node, Choice):
        for option in node.options:
            yield from by_place(option, name)
    elif isinstance(node, Group):
        for key, item in node.items.items():
            yield from by_place(item, f"{name}.{key}" if name else str(key))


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
