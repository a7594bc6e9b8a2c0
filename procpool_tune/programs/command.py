"""`command`: a program in the place of a function.

Makes a command line from a config. A value goes in once, as text, and is never read again.
"""

import json
import os
import re
import shlex
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..model.errors import ProgramFailed
from ..worker import trial_api
from . import script_imports
from .runner import ProgramRunner, current_parent

TRIAL_NAMES = ("checkpoint", "directory", "seed")
ABSENT: Any = object()

Patterns = dict[str, re.Pattern[str]]
_SHELL_OPERATORS = {"|", "||", "&&", ";", "&", ">", ">>", "<", "2>", "2>&1", "&>"}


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


class Command:
    """What `command` returns. Call it with a config to run the program once."""

    def __init__(
        self,
        words: Sequence[Word | Expansion],
        patterns: Patterns,
        *,
        name: str | None = None,
        variables: Callable[[Values], dict[str, str]] | None = None,
    ) -> None:
        """`variables` gives what to add to a trial's environment."""
        self.words = list(words)
        self.patterns = patterns
        self.texts = [word.text if isinstance(word, Word) else None for word in words]
        """The arguments that are the same in every trial, and None for the others."""
        self._variables = variables
        self.has_variables = variables is not None
        self.__name__ = name or _name(self.texts)

    def __call__(self, config: Any) -> dict[str, Any] | None:
        host, values = current_parent(), Values(config, _of_trial)
        argv = expand(self.words, values)
        # Unlike a function, a script is read again for each trial.
        host.note_code(script_imports.digests(self.texts))
        return ProgramRunner(host, self.patterns).run(
            argv,
            self._variables(values) if self._variables else {},
            is_python=script_imports.is_python(argv[0]),
            script=script_imports.python_script(self.texts) if host.is_warm else None,
        )


def command(
    argv: str | Sequence[str | os.PathLike[str] | float],
    *,
    metrics: Mapping[str, str | re.Pattern[str]] | None = None,
) -> Command:
    """An `fn` for `run` that runs a program, such as `"python train.py --lr={lr}"`.

    `argv` is a list, or a string that is split as a shell would and never given to one. `{lr}` and
    `{optimizer.name}` stand for entries of the config, and `{checkpoint}`, `{directory}` and
    `{seed}` for the trial's. `metrics` maps names to regular expressions with one group, which are
    applied to each line of its output. docs/commands.md has the rest.
    """
    if isinstance(argv, str):
        argv = split(argv)
    if not isinstance(argv, list | tuple):
        raise TypeError(f"command takes a string or a list of arguments, not {argv!r:.100}")
    if not argv:
        raise ValueError("command is empty; name a program, as in 'python train.py --lr={lr}'")
    return Command(list(map(_word, argv)), checked_patterns(metrics))


def split(line: str) -> list[str]:
    try:
        words = shlex.split(re.sub(r"\\\r?\n", "", line))
    except ValueError as error:
        raise ValueError(f"command: cannot split {line!r}: {error}") from None
    if operator := next((w for w in shlex.split(line, posix=False) if w in _SHELL_OPERATORS), None):
        raise ValueError(
            f"command: {operator} needs a shell, and there is none; put the line in a script, and "
            "pass values as its arguments"
        )
    return words


def checked_patterns(metrics: Any) -> Patterns:
    if not isinstance(metrics, Mapping | None):
        raise TypeError(
            f"metrics must map names to patterns, such as {{'loss': 'loss=(\\S+)'}}, "
            f"not {metrics!r:.100}"
        )
    patterns = {}
    for name, given in (metrics or {}).items():
        if not (isinstance(name, str) and isinstance(getattr(given, "pattern", given), str)):
            raise TypeError(f"metrics: the name {name!r} and its pattern {given!r} must be text")
        try:
            pattern = patterns[name] = re.compile(given)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"metrics: the pattern for {name!r} is not valid: {error}") from None
        if pattern.groups != 1:
            raise ValueError(
                f"metrics: the pattern for {name!r} has {pattern.groups} groups; put (...) around "
                "the value alone, and write any other group as (?:...)"
            )
    return patterns


def _word(given: Any) -> Word:
    if isinstance(given, os.PathLike):
        return Word((os.fspath(given),))
    if not isinstance(given, str | int | float):
        raise TypeError(
            f"command: an argument must be text, a number or a path, not {given!r:.100}"
        )
    return parse_word(str(given))


def _name(texts: Sequence[str | None]) -> str:
    """The script's, if there is one."""
    files = [text for text in texts[1:] if text and re.fullmatch(r"[^-=]\S*\.(py|sh|R|jl)", text)]
    return os.path.splitext(os.path.basename(files[0] if files else texts[0] or "command"))[0]


def _of_trial(name: str) -> object:
    if name == "checkpoint":
        return trial_api.get_checkpoint() or ""
    return getattr(trial_api.get_context(), name)
