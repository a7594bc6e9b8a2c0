"""Reads a sweep file as plain values that know their lines, so that every error can name one.

A sweep file may come from someone else. Nothing in it is executed, since only YAML's plain tags are
allowed. Its size, its depth and the growth of its aliases are checked before any value is built.
"""

import contextlib
import difflib
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from ... import limits

_TAG = "tag:yaml.org,2002:"
_PLAIN = {
    f"{_TAG}{kind}" for kind in ("null", "bool", "int", "float", "str", "seq", "map", "merge")
}
_OLD_BOOLEANS = {"yes", "no", "on", "off"}
_Path = tuple[str, ...]


class SweepFileError(ValueError):
    """A mistake in a sweep file. The message starts with the file and the line."""


class Entry:
    """A value in a sweep file, with the path of keys that leads to it."""

    def __init__(self, file: "_File", path: _Path, value: Any) -> None:
        self._file = file
        self.path = path
        self.value = value

    def __contains__(self, key: str) -> bool:
        return key in self.value

    def __getitem__(self, key: str | int) -> "Entry":
        return Entry(self._file, (*self.path, str(key)), self.value[key])

    def get(self, key: str, default: object = None) -> Any:
        return self.value.get(key, default)

    def section(self, known: Collection[str] | None = None) -> "Entry":
        """Check that the value is a mapping, with no keys but the `known` ones. Returns self."""
        if not isinstance(self.value, dict):
            example = f", such as `{next(iter(known))}: ...`" if known else ""
            raise self.error(f"expected `key: value` lines{example}, not {self.value!r:.100}")
        for key in self.value:
            if known is not None and key not in known:
                raise self[key].error(f"unknown key; {nearest(str(key), known)}")
        return self

    def one_of(self, known: Collection[str]) -> str:
        if not isinstance(self.value, str) or self.value not in known:
            raise self.error(f"{self.value!r:.100} is unknown; {nearest(str(self.value), known)}")
        return self.value

    def error(self, text: str) -> SweepFileError:
        return SweepFileError(self._located(text))

    @property
    def warnings(self) -> list[str]:
        """The warnings of the whole file, so far."""
        return self._file.warnings

    def warn(self, text: str) -> None:
        self._file.warnings.append(self._located(text))

    @contextlib.contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Add this entry's file and line to the errors of checks that know nothing of files."""
        try:
            yield
        except SweepFileError:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            raise self.error(str(error).removeprefix(f"{'.'.join(self.path)}: ")) from None

    def _located(self, text: str) -> str:
        lines, path = self._file.lines, self.path
        known = (lines[path[:n]] for n in range(len(path), -1, -1) if path[:n] in lines)
        place = next((f", line {line}" for line in known), "")
        return f"{self._file.name}{place}: {'.'.join(path)}{': ' * bool(path)}{text}"


def nearest(word: str, known: Collection[str]) -> str:
    """Return advice for an unknown word: the known one that is closest, or else all of them."""
    close = difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.6)
    return f"did you mean `{close[0]}`?" if close else f"choose from {', '.join(known)}"


def contents(path: Path) -> bytes:
    with open(path, "rb") as stream:
        data = stream.read(limits.SWEEP_FILE_BYTES + 1)
    if len(data) > limits.SWEEP_FILE_BYTES:
        raise SweepFileError(
            f"{path} is over the limit of {limits.SWEEP_FILE_BYTES // 2**10} KiB; use min and max "
            "in place of long lists"
        )
    return data


def read(path: Path, data: bytes, warnings: list[str]) -> Entry:
    """Return the top entry of a file's data. Warnings about any entry go to `warnings`."""
    file, yaml = _File(str(path), warnings), YAML(typ="safe", pure=True)
    try:
        if (root := yaml.compose(data)) is None:
            raise SweepFileError(f"{path} is empty; it needs `program` and `parameters`")
        file.check(root, ())
        return Entry(file, (), yaml.constructor.construct_document(root))
    except SweepFileError:
        raise
    except RecursionError:
        raise SweepFileError(f"{path} is nested more than {limits.NESTING} levels deep") from None
    except MarkedYAMLError as error:
        raise SweepFileError(_syntax_error(path, error)) from None
    except YAMLError as error:
        reason = str(error).partition("\n")[0]
        raise SweepFileError(f"{path} is not text in UTF-8 ({reason}); save it as that") from None
    except (ValueError, KeyError, TypeError, AssertionError) as error:
        raise SweepFileError(f"{path} has a value that does not fit its tag: {error}") from None


def from_dict(name: str, value: object, warnings: list[str]) -> Entry:
    """Return the top entry for a sweep that a script describes with a dict, and not in a file."""
    try:
        # W&B's client sends the dict as JSON, which makes lists of its tuples and arrays.
        plain = json.loads(json.dumps(value, default=lambda array: array.tolist()))
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise SweepFileError(f"{name} takes only values that JSON can hold: {error}") from None
    return Entry(_File(name, warnings), (), plain)


def _syntax_error(path: Path, error: MarkedYAMLError) -> str:
    problem, context = str(error.problem), error.context_mark
    if "'\\t'" in problem:
        problem = "a tab cannot indent; use spaces"
    elif "escape" in problem:
        problem += "; put text that has a backslash in single quotes"
    elif context is not None and context.line != error.problem_mark.line:
        problem += f", {error.context} from line {context.line + 1}"
    return f"{path}, line {error.problem_mark.line + 1}: {problem:.300}"


class _File:
    """What all the entries of one file share: its name, its warnings and the line of each path."""

    def __init__(self, name: str, warnings: list[str]) -> None:
        self.name = name
        self.warnings = warnings
        self.lines: dict[_Path, int] = {}
        self._nodes = 0

    def check(self, node: Node, path: _Path) -> None:
        """Note the lines, and hold the file to its limits. An alias counts each time it is used."""
        self.lines.setdefault(path, node.start_mark.line + 1)
        self._nodes += 1
        if self._nodes > limits.SPACE_NODES or len(path) > limits.NESTING:
            raise Entry(self, path[:2], None).error(
                f"the limits are {limits.SPACE_NODES:,} values and {limits.NESTING} levels, with "
                "aliases written out"
            )
        if node.tag in (f"{_TAG}timestamp", f"{_TAG}value"):
            node.tag = f"{_TAG}str"
        if node.tag not in _PLAIN:
            raise Entry(self, path, None).error(f"only plain values are read, and not {node.tag}")
        if isinstance(node, ScalarNode):
            if node.style is None and node.value.lower() in _OLD_BOOLEANS and "parameters" in path:
                Entry(self, path, None).warn(
                    f"{node.value} is text here, and a boolean to W&B; "
                    "write true or false, or quote it"
                )
        elif isinstance(node, MappingNode):
            self._check_mapping(node, path)
        else:
            for index, item in enumerate(node.value):
                self.check(item, (*path, str(index)))

    def _check_mapping(self, node: MappingNode, path: _Path) -> None:
        seen: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise Entry(self, path, None).error("a key must be a name; quote text with braces")
            self.lines[inner := (*path, key.value)] = key.start_mark.line + 1
            if key.tag != f"{_TAG}merge":
                key.tag = f"{_TAG}str"
            self.check(value, inner)
            first, earlier = seen.setdefault(key.value, (key, value))
            if earlier is not value and _content(earlier) != _content(value):
                text = f"it has another value on line {first.start_mark.line + 1}; keep one"
                raise Entry(self, inner, None).error(text)
        node.value = list(seen.values())


def _content(node: Node | tuple[Node, Node]) -> object:
    """Return a form of a node that is equal for equal values, wherever they are in the file."""
    if isinstance(node, ScalarNode):
        return node.tag, node.value
    return list(map(_content, node.value if isinstance(node, Node) else node))
