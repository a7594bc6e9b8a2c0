"""A program's command line, and how one trial's values are put into it.

A worker uses this to start a trial's program. A reader uses it to show the same line again.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ..space.values import is_plain
from .errors import ProgramFailed

TRIAL_NAMES = ("checkpoint", "directory", "seed")
"""The placeholders that stand for facts about the trial, and not for entries of its config."""
ABSENT = object()
"""The value of a placeholder whose entry is not in this trial's config."""


# A sweep stores a checksum of its command's repr, which has the names of `Field`, `Word` and their
# fields. To rename one would make every stored sweep's command seem to have changed.
class Field(NamedTuple):
    """A placeholder in an argument, such as `{lr}`."""

    name: str
    form: str = ""
    """The format specification, such as the `.3g` of `{lr:.3g}`."""


class FromEnvironment(str):
    """Text that came from an environment variable. It may be a secret, so it is never stored."""

    variable: str


class Values(NamedTuple):
    """What one trial's placeholders stand for."""

    config: Any
    of_trial: Callable[[str], object]
    """Looks up one of `TRIAL_NAMES`. It is called only for the names that are used, since a trial
    that asks for its checkpoint is taken to continue from it."""


class Word(NamedTuple):
    """One argument of a command line, as literal text and placeholders."""

    parts: tuple[str | Field, ...]

    @property
    def fields(self) -> list[Field]:
        return [part for part in self.parts if isinstance(part, Field)]

    @property
    def text(self) -> str | None:
        """The argument, if it is the same in every trial."""
        return None if self.fields else "".join(map(str, self.parts))


class Swept(NamedTuple):
    """An argument that carries one whole value of the config, as `option=text` or `option text`.

    The hooks in a Python program get these, to give its parser the value that the text stands for.
    """

    name: str
    option: str
    text: str
    value: object


class Expansion(Protocol):
    """A part of a command line that becomes any number of arguments, as W&B's `${args}` does."""

    def __call__(self, values: Values) -> list[str]: ...
    def swept(self, values: Values) -> list[Swept]: ...


def expand(words: Sequence[Word | Expansion], values: Values) -> list[str]:
    """Return one trial's command line.

    A conditional space leaves some entries out of some configs. An argument that needs such an
    entry is dropped, and so is the option before it, as in `--momentum {momentum}`.
    """
    argv: list[str] = []
    for before, word in zip([None, *words], words, strict=False):
        if not isinstance(word, Word):
            argv += word(values)
            continue
        found = {field: _value(field.name, values) for field in word.fields}
        if not any(value is ABSENT for value in found.values()):
            texts = (p if isinstance(p, str) else _formatted(p, found[p]) for p in word.parts)
            argv.append("".join(texts))
        elif not _includes_option(word) and isinstance(before, Word) and _is_option(before):
            argv.pop()
    return argv


def swept_arguments(words: Sequence[Word | Expansion], values: Values) -> Iterator[Swept]:
    for before, word in zip([None, *words], words, strict=False):
        if not isinstance(word, Word):
            yield from word.swept(values)
            continue
        match word.parts:
            case [str(start), Field(name, "")] if start.endswith("="):
                option = start[:-1]
            case [Field(name, "")] if isinstance(before, Word) and _is_option(before):
                option = before.text or ""
            case _:
                continue
        if is_plain(value := _value(name, values._replace(of_trial=lambda _: ABSENT))):
            yield Swept(name, option, as_text(value), value)


def as_text(value: object) -> str:
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    return os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)


def entries(
    config: Mapping[str, object] | Sequence[object], prefix: str = ""
) -> Iterator[tuple[str, object]]:
    """Yield every value in a config, sections and lists included, under its dotted name."""
    for key, value in config.items() if isinstance(config, Mapping) else enumerate(config):
        yield f"{prefix}{key}", value
        if isinstance(value, Mapping | list | tuple):
            yield from entries(value, f"{prefix}{key}.")


def _value(name: str, values: Values) -> object:
    config = values.config
    if isinstance(config, Mapping) and name in config:
        return config[name]
    if name in TRIAL_NAMES:
        return values.of_trial(name)
    return next((value for key, value in entries(config) if key == name), ABSENT)


def _formatted(field: Field, value: object) -> str:
    try:
        return format(value, field.form) if field.form else as_text(value)
    except (TypeError, ValueError) as error:
        raise ProgramFailed(
            f"{{{field.name}:{field.form}}} cannot show {value!r}: {error}"
        ) from None


def _is_option(word: Word) -> bool:
    """Return whether an argument is an option with no value. A negative number is not one."""
    return re.fullmatch(r"-(?!\.?\d[\d.eE+-]*$)[^=]*", word.text or "") is not None


def _includes_option(word: Word) -> bool:
    """Return whether an argument names its own option, as `--lr={lr}` and `lr={lr}` do."""
    return isinstance(start := word.parts[0], str) and (start.startswith("-") or "=" in start)
