"""Writes the options that a message recommends in the way that its reader would type them.

Someone who runs a sweep file has no use for `resume=True`, and needs `--resume`. A finished message
cannot be translated, since it may quote the user's own text. So a message asks `spelled` for each
option that it names.
"""

import contextlib
import shlex
from collections.abc import Iterator, Mapping

from .records import Header, Launch

_is_command_line = False
_other_tuner: str | None = None


@contextlib.contextmanager
def on_command_line() -> Iterator[None]:
    """Spell options as flags within the block, on every thread."""
    global _is_command_line
    before, _is_command_line = _is_command_line, True
    try:
        yield
    finally:
        _is_command_line = before


@contextlib.contextmanager
def on_behalf_of(tuner: str) -> Iterator[None]:
    """Mark the sweeps that start in the block as another tuner's, which we cannot `resume`."""
    global _other_tuner
    before, _other_tuner = _other_tuner, tuner
    try:
        yield
    finally:
        _other_tuner = before


def other_tuner() -> str | None:
    return _other_tuner


def uses_flags(sweep: Header | None = None) -> bool:
    """Return whether the reader starts sweeps from the command line, or started this one there."""
    return _is_command_line or (sweep is not None and sweep.get("command_line", False))


def spelled(sweep: Header | None = None, /, **options: object) -> str:
    """Return options as arguments of `run`, or as flags. A value of `...` is left to the reader."""
    if uses_flags(sweep):
        return " ".join(_as_flag(name, value) for name, value in options.items())
    return ", ".join(f"{name}={_as_python(value)}" for name, value in options.items())


def _as_python(value: object) -> str:
    if isinstance(value, str) and value.isidentifier():
        return f'"{value}"'
    return "" if value is ... else repr(value)


def _as_flag(name: str, value: object) -> str:
    word = name.replace("_", "-")
    if isinstance(value, list):
        return " ".join(_as_flag(name, item) for item in value)
    if value is ... or isinstance(value, bool):
        return f"--no-{word}" if value is False else f"--{word}"
    return f"--{word} {shlex.quote(str(value))}"


def flag_words(flags: Mapping[str, object]) -> list[str]:
    """Return options as the arguments of a command line."""
    return shlex.split(" ".join(_as_flag(name, value) for name, value in flags.items()))


def launch_words(launch: Launch) -> list[str]:
    return ["procpool-tune", launch["name"], *flag_words(launch["flags"]), *launch["arguments"]]
