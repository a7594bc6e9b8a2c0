"""`command`: a program in the place of a function."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..slot.program.host import current_host
from ..slot.program.relay import Relay
from ..slot.worker import context
from . import scripts
from .arguments import Expansion, Values, Word, expand, parse_word

Patterns = dict[str, re.Pattern[str]]
_SHELL_OPERATORS = {"|", "||", "&&", ";", "&", ">", ">>", "<", "2>", "2>&1", "&>"}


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
        host, values = current_host(), Values(config, _of_trial)
        argv = expand(self.words, values)
        # Unlike a function, a script is read again for each trial.
        host.note_code(scripts.digests(self.texts))
        return Relay(host, self.patterns).run(
            argv,
            self._variables(values) if self._variables else {},
            is_python=scripts.is_python(argv[0]),
            script=scripts.python_script(self.texts) if host.is_warm else None,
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
        return context.get_checkpoint() or ""
    return getattr(context.get_context(), name)
