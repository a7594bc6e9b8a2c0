"""The search space, as searchers, workers and stored results use it.

A `Space` is a tree of nodes, parsed from the description that the journal holds (see describe.py).
A trial is stored as a `Point`, which has one number for each dimension, and its config is built
from that point wherever it is needed. The journal therefore holds only JSON, and a sweep can be
read without the user's code: a config then has a `Label` in place of each object.

A dimension that lies under an option of a choice is active only when that option is chosen. A point
has values for the active dimensions.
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

Config = dict[str, Any]
"""What a trial's function receives: the space, with a value in place of each distribution."""

Params = dict[str, Any]
"""The value of each active dimension, by name. The value of a choice is its option's index."""

Pick = Callable[[str, Dimension], float]
"""A function that takes a dimension's name and the dimension, and returns a value for it."""


class Node:
    """One entry of a space. Its `name` is its dotted path, unless the user gave it another."""

    def __init__(self, name: str) -> None:
        self.name = name

    def children(self) -> Iterable["Node"]:
        return ()

    @functools.cached_property
    def has_computed(self) -> bool:
        """Whether this entry, or any entry under it, is the result of a function."""
        return isinstance(self, Computed) or any(child.has_computed for child in self.children())

    def draw(self, pick: Pick, params: Params) -> None:
        """Adds to `params` a value for each active dimension under this entry that it lacks."""
        for child in self.children():
            child.draw(pick, params)

    def build(self, params: Params, given: Mapping[str, object], objects: Sequence[object]) -> Any:
        """Returns this entry's part of a config, or its value in `given` if that has its name."""
        if self.name in given:
            return given[self.name]
        return self._build(params, given, objects)

    def _build(
        self, params: Params, given: Mapping[str, object], objects: Sequence[object]
    ) -> object:
        raise NotImplementedError


class Constant(Node):
    """An entry with a fixed plain value. Each config gets a copy of its own."""

    def __init__(self, name: str, data: object) -> None:
        super().__init__(name)
        self._data = data

    def _build(
        self, params: Params, given: Mapping[str, object], objects: Sequence[object]
    ) -> object:
        return decode(self._data)


class Object(Node):
    """An entry with a fixed value that JSON cannot hold, such as a class or an array.

    The value is `objects[index]`. A space that was read from a journal has no objects, and gives
    the value's label.
    """

    def __init__(self, name: str, index: int, label: str) -> None:
        super().__init__(name)
        self.index = index
        self._label = Label(label)

    def _build(
        self, params: Params, given: Mapping[str, object], objects: Sequence[object]
    ) -> object:
        return objects[self.index] if objects else self._label


class Number(Node):
    """An entry that is a number drawn from a range or from a normal distribution."""

    def __init__(self, name: str, dimension: Range | Normal) -> None:
        super().__init__(name)
        self.dimension = dimension

    def draw(self, pick: Pick, params: Params) -> None:
        if self.name not in params:
            params[self.name] = pick(self.name, self.dimension)

    def _build(
        self, params: Params, given: Mapping[str, object], objects: Sequence[object]
    ) -> object:
        return params[self.name]


class Choice(Node):
    """An entry that is one of several options, from `choice` or (with `is_grid`) `grid_search`."""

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

    def _build(
        self, params: Params, given: Mapping[str, object], objects: Sequence[object]
    ) -> object:
        return self.options[params[self.name]].build(params, given, objects)


class Group(Node):
    """An entry that is a dict, list or tuple of entries.

    The keys of a list or a tuple are its indices.
    """

    def __init__(self, name: str, kind: str, items: dict[Any, Node]) -> None:
        super().__init__(name)
        self.kind = kind
        self.items = items

    def children(self) -> Iterable[Node]:
        return self.items.values()

    def _build(
        self, params: Params, given: Mapping[str, object], objects: Sequence[object]
    ) -> object:
        built = {key: node.build(params, given, objects) for key, node in self.items.items()}
        return built if self.kind == "dict" else self.sequence(built.values())

    def sequence(self, values: Iterable[object]) -> Sequence[object]:
        """Returns the values as a list or as a tuple, whichever this group is."""
        return list(values) if self.kind == "list" else tuple(values)


class Computed(Node):
    """An entry that is the result of a function, `Space.functions[index]`.

    The function takes the config, or the entry's own `inputs` if it has any. It is called once,
    when the trial is created, and its result reaches `build` in `given`.
    """

    def __init__(self, name: str, index: int, inputs: Node | None) -> None:
        super().__init__(name)
        self.index = index
        self.inputs = inputs

    def children(self) -> Iterable[Node]:
        return [self.inputs] if self.inputs else ()


def parse(description: Description, name: str, taken: set[str]) -> Node:
    """Builds the tree of nodes for a description.

    `taken` holds the names that are in use. A node whose path spells one of them gains a prime
    (`'`), so that its name is unique.
    """
    if "name" in description:
        # An explicit name may be used more than once, and those entries then share one value.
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
            shape: type[Range] | type[Normal] = Range if kind == "range" else Normal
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
    """Yields a node and every node under it, parents first."""
    yield node
    for child in node.children():
        yield from walk(child)


def by_place(node: Node, name: str = "") -> Iterable[tuple[str, Node]]:
    """Yields a node and the entries under it, each with its dotted path in a config.

    Unlike a node's name, this path is the same under every option of a choice.
    """
    yield name, node
    if isinstance(node, Choice):
        for option in node.options:
            yield from by_place(option, name)
    elif isinstance(node, Group):
        for key, item in node.items.items():
            yield from by_place(item, f"{name}.{key}" if name else str(key))


class Point(NamedTuple):
    """The values that determine one config of a space."""

    params: Params
    given: dict[str, Any]
    """Values that replace whole entries, by name: results of functions, and changes by PBT."""


class StoredPoint(TypedDict):
    """A point as the journal holds it, with the values of `given` in their JSON form."""

    params: Params
    given: NotRequired[dict[str, Any]]


class Space:
    """A search space that has been checked.

    A searcher needs only `dimensions`, `conditional` and `draw`.
    """

    def __init__(
        self,
        description: Description,
        objects: Sequence[object] = (),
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
        """The names of the dimensions that come from `grid_search`."""
        self.conditional = frozenset(self.dimensions) - frozenset(_unconditional_names(self.root))
        """The names of the dimensions that are active only under some option of a choice."""

    def __reduce__(self) -> tuple[object, ...]:
        return Space, (self.description, self.objects, self.functions)

    @classmethod
    def of(cls, entries: object) -> "Space":
        """Checks a space as a user wrote it, and returns it as a `Space`."""
        is_choice = isinstance(entries, Distribution) and entries.kind in ("choice", "grid_search")
        if not (isinstance(entries, Mapping) or is_choice):
            raise TypeError(
                "space must be a dict, such as {'lr': loguniform(1e-4, 1e-1)}, "
                f"not {type(entries).__name__}"
            )
        describer = Describer()
        return cls(describer.describe(entries), describer.objects, describer.functions)

    def draw(self, pick: Pick, fixed: Mapping[str, float]) -> Params:
        """Returns a value for each active dimension.

        The value comes from `fixed` if it is there, and otherwise from `pick(name, dimension)`.
        """
        params: Params = dict(fixed)
        self.root.draw(pick, params)
        if self.conditional:
            return {name: params[name] for name in _active_names(self.root, params)}
        return params

    def config(self, point: Point) -> Any:
        """Returns the config that a trial at this point receives."""
        return self.root.build(point.params, point.given, self.objects)

    def in_order_of(self, stored: "Space") -> "Space":
        """Returns this space with its keys in the order of `stored`, so that both draw alike."""
        return Space(aligned(self.description, stored.description), self.objects, self.functions)

    def objects_in_order(self) -> list[tuple[str, object]]:
        """Returns the space's objects in the order of the tree, each with its entry's name."""
        return [(n.name, self.objects[n.index]) for n in walk(self.root) if isinstance(n, Object)]

    def differences(self, other: "Space") -> list[str]:
        """Returns a line for each entry that has changed from this space to `other`."""
        before, after = dict(_entry_texts(self.description)), dict(_entry_texts(other.description))
        return [
            f"{key}: was {before.get(key, 'absent')}, is now {after.get(key, 'absent')}"
            for key in {**before, **after}
            if before.get(key) != after.get(key)
        ]


def encode_point(point: Point) -> StoredPoint:
    """Returns the fields that store a point in a journal record."""
    if not point.given:
        return {"params": point.params}
    return {"params": point.params, "given": {k: encode(v) for k, v in point.given.items()}}


def _unconditional_names(node: Node) -> Iterator[str]:
    yield node.name
    if not isinstance(node, Choice):
        for child in node.children():
            yield from _unconditional_names(child)


def _active_names(node: Node, params: Params) -> Iterator[str]:
    if isinstance(node, Number | Choice):
        yield node.name
    for child in [node.options[params[node.name]]] if isinstance(node, Choice) else node.children():
        yield from _active_names(child, params)


def _entry_texts(description: Description, where: str = "space") -> Iterator[tuple[str, str]]:
    """Yields the path and the text of each entry, going down through nested dicts."""
    if description["kind"] == "dict" and description["items"]:
        for key, item in description["items"]:
            yield from _entry_texts(item, f"{where}[{key!r}]")
    else:
        yield where, _text(description)


def _text(description: Description) -> str:
    """Returns a description as text, which `differences` both compares and shows."""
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
