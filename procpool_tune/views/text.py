"""Leaves of a log what a terminal would: the last drawing of each progress bar.

Users' values as short, inert text.
"""

import codecs
import re
from collections.abc import Mapping
from typing import Any

from ..space.values import Label, flatten, is_plain, label

_CONTROL = re.compile(r"([\r\n\x08]|\x1b\[[0-?]*[ -/]*[@-~])")
_UNFINISHED = re.compile(r"\x1b(\[[0-?]{0,30})?$")
_HEIGHT = 50


def escape_controls(text: str, keep: str = "") -> str:
    """Show control characters as escapes, so that a terminal cannot take them for commands."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def value_text(value: Any, longest: int = 40) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    text = str(value) if isinstance(value, Label | str) or is_plain(value) else label(value)
    return escape_controls(text if len(text) <= longest else text[: longest - 3] + "...")


def config_text(config: Any, longest: int = 400) -> str:
    if not isinstance(config, Mapping):
        return value_text(config, longest)
    text = ", ".join(
        f"{escape_controls(key)}={value_text(value)}" for key, value in flatten(config).items()
    )
    return text if len(text) <= longest else text[: longest - 3] + "..."


def duration_text(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


class Terminal:
    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._lines = [""]
        self._row = self._column = 0
        self._held_back = 0
        """As many lines as the cursor has ever gone up, since it may do so again."""
        self._rest = ""

    @property
    def unsettled(self) -> list[str]:
        """The lines that may yet be drawn over."""
        return list(map(_shown, self._lines))

    def feed(self, data: bytes) -> list[str]:
        """Returns the lines that are now final."""
        text = self._rest + self._decode(data)
        cut = (
            match.start()
            if (match := _UNFINISHED.search(text, max(len(text) - 40, 0)))
            else len(text)
        )
        text, self._rest = text[:cut], text[cut:]
        for index, part in enumerate(_CONTROL.split(text)):
            if index % 2:
                self._obey(part)
            elif part:
                line, end = self._lines[self._row].ljust(self._column), self._column + len(part)
                self._lines[self._row], self._column = line[: self._column] + part + line[end:], end
        count = max(self._row - self._held_back, 0)
        final, self._lines, self._row = self._lines[:count], self._lines[count:], self._row - count
        return list(map(_shown, final))

    def _obey(self, control: str) -> None:
        argument = control[2:-1]
        if control == "\n":
            self._row, self._column = self._row + 1, 0
            self._lines += [""] * (self._row == len(self._lines))
        elif control in ("\r", "\x08"):
            self._column = max(self._column - 1, 0) if control == "\x08" else 0
        elif control.endswith("A"):
            count = min(int(argument[:4]) if argument.isdigit() else 1, _HEIGHT)
            self._row = max(self._row - count, 0)
            self._held_back = min(
                max(self._held_back, len(self._lines) - 1 - self._row, count), _HEIGHT
            )
        elif control.endswith("K"):
            self._lines[self._row] = self._lines[self._row][
                : 0 if argument == "2" else self._column
            ]


def as_left(data: bytes) -> str:
    terminal = Terminal()
    return "\n".join(terminal.feed(data) + terminal.unsettled).rstrip("\n")


def _shown(line: str) -> str:
    return escape_controls(line.rstrip(" "), keep="\t")
