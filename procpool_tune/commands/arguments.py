"""Makes a command line from a config. A value goes in once, as text, and is never read again."""

import json
import os
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..model.errors import ProgramFailed

TRIAL_NAMES = ("checkpoint", "directory", "seed")
ABSENT: Any = object()


class Field(NamedTuple):
    name: str
    form: str = ""
    """As in `{lr:.3g}`."""


class Values(NamedTuple):
    config: Any
    of_trial: Callable[[str], object]
    """Asked only for what is used, since asking for the checkpoint means continuing from it."""


class Word(NamedTuple):
    """One argument."""

    parts: tuple[str | Field, ...]

    @property
    def fields(self) -> list[Field]:
        return [part for part in self.parts if isinstance(part, Field)]

    @property
    def text(self) -> str | None:
        """If it is the same in every trial."""
        return None if self.fields else "".join(map(str, self.parts))


Expansion = Callable[[Values], list[str]]
"""Gives any number of arguments."""


def parse_word(text: str) -> Word:
    parts: list[str | Field] = []
    try:
        for literal, name, form, conversion in string.Formatter().parse(text):
            if conversion or name == "":
                raise ValueError("a placeholder is a name in braces")
            parts += [literal] * bool(literal) + [Field(name or "", form or "")] * (
                name is not None
            )
    except ValueError as error:
        raise ValueError(
            f"command: cannot read {text!r}: {error}. For a brace that is text, write it twice"
        ) from None
    return Word(tuple(parts))


def expand(words: Sequence[Word | Expansion], values: Values) -> list[str]:
    """An entry that this config lacks takes its argument with it, and its option if it has one."""
    argv: list[str] = []
    for before, word in zip([None, *words], words, strict=False):
        if not isinstance(word, Word):
            argv += word(values)
            continue
        found = {field: _value(field.name, values) for field in word.fields}
        if not any(value is ABSENT for value in found.values()):
            texts = (p if isinstance(p, str) else _formatted(p, found[p]) for p in word.parts)
            argv.append("".join(texts))
        elif not _names_itself(word) and isinstance(before, Word) and _is_option(before):
            argv.pop()
    return argv


def as_text(value: Any) -> str:
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    return os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)


def entries(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each under its dotted name, sections and lists as well as what is in them."""
    for key, value in config.items() if isinstance(config, Mapping) else enumerate(config):
        yield f"{prefix}{key}", value
        if isinstance(value, Mapping | list | tuple):
            yield from entries(value, f"{prefix}{key}.")


def _value(name: str, values: Values) -> Any:
    config = values.config
    if isinstance(config, Mapping) and name in config:
        return config[name]
    if name in TRIAL_NAMES:
        return values.of_trial(name)
    return next((value for key, value in entries(config) if key == name), ABSENT)


def _formatted(field: Field, value: Any) -> str:
    try:
        return format(value, field.form) if field.form else as_text(value)
    except (TypeError, ValueError) as error:
        raise ProgramFailed(
            f"{{{field.name}:{field.form}}} cannot show {value!r}: {error}"
        ) from None


def _is_option(word: Word) -> bool:
    return (word.text or "").startswith("-") and "=" not in (word.text or "")


def _names_itself(word: Word) -> bool:
    return isinstance(start := word.parts[0], str) and (start.startswith("-") or "=" in start)
