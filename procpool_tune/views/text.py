"""Turns users' values and trials' output into text that is safe to print.

Configs, errors and logs can hold control characters, which a terminal would obey. Whatever is shown
to the user therefore goes through `escape_controls`.

Escaping alone would make a log unreadable, since a progress bar redraws itself thousands of times.
`Terminal` first applies the few controls that such bars use, so that only the last drawing of each
is left.
"""

import codecs
import re
from collections.abc import Mapping

from ..space.values import Label, flatten, is_plain, label

_CONTROL = re.compile(r"([\r\n\x08]|\x1b\[[0-?]*[ -/]*[@-~])")
_PARTIAL_CONTROL = re.compile(r"\x1b(\[[0-?]{0,30})?$")
_CURSOR_UP, _ERASE_LINE = "A", "K"
"""The last characters of those two escape sequences."""
_SCREEN_HEIGHT = 50
"""The most lines that the cursor can go up, and so the most that are held back."""


def escape_controls(text: str, keep: str = "") -> str:
    """Show control characters as escapes, so that a terminal cannot take them for commands."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def value_text(value: object, longest: int = 40) -> str:
    """Show any value on one line, with text cut to `longest` characters before it is escaped."""
    if isinstance(value, float):
        return f"{value:.6g}"
    text = str(value) if isinstance(value, Label | str) or is_plain(value) else label(value)
    return escape_controls(text if len(text) <= longest else text[: longest - 3] + "...")


def config_text(config: object, longest: int = 400) -> str:
    """Show a config on one line, as in "lr=0.1, opt.name=adam"."""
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
    """Just enough of a terminal to replay progress bars, fed with a log in pieces of any size.

    It obeys newline, carriage return, backspace, cursor up and erase line. Other sequences of that
    kind, such as colours, are dropped.
    """

    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._lines = [""]
        self._row = self._column = 0
        self._held_back = 0
        """How far the cursor has ever gone up. It may do so again, so those lines are not final."""
        self._partial_control = ""
        """The start of an escape sequence whose end has not yet been fed."""

    @property
    def unsettled(self) -> list[str]:
        """The lines that may yet be drawn over."""
        return list(map(_printable, self._lines))

    def feed(self, data: bytes) -> list[str]:
        """Take more of the log, and return the lines that can no longer change."""
        text = self._partial_control + self._decode(data)
        partial = _PARTIAL_CONTROL.search(text, max(len(text) - 40, 0))
        cut = partial.start() if partial else len(text)
        text, self._partial_control = text[:cut], text[cut:]
        # The split gives text and controls in turn.
        for index, part in enumerate(_CONTROL.split(text)):
            if index % 2:
                self._apply_control(part)
            elif part:
                line, end = self._lines[self._row].ljust(self._column), self._column + len(part)
                self._lines[self._row], self._column = line[: self._column] + part + line[end:], end
        count = max(self._row - self._held_back, 0)
        final, self._lines, self._row = self._lines[:count], self._lines[count:], self._row - count
        return list(map(_printable, final))

    def _apply_control(self, control: str) -> None:
        argument = control[2:-1]
        if control == "\n":
            self._row, self._column = self._row + 1, 0
            self._lines += [""] * (self._row == len(self._lines))
        elif control in ("\r", "\x08"):
            self._column = max(self._column - 1, 0) if control == "\x08" else 0
        elif control.endswith(_CURSOR_UP):
            count = min(int(argument[:4]) if argument.isdigit() else 1, _SCREEN_HEIGHT)
            self._row = max(self._row - count, 0)
            lines_below = len(self._lines) - 1 - self._row
            self._held_back = min(max(self._held_back, lines_below, count), _SCREEN_HEIGHT)
        elif control.endswith(_ERASE_LINE):
            line = self._lines[self._row]
            if argument == "1":
                self._lines[self._row] = " " * (self._column + 1) + line[self._column + 1 :]
            else:
                self._lines[self._row] = line[: 0 if argument == "2" else self._column]


def final_screen(data: bytes) -> str:
    """Return the text that a terminal would be left with after this output."""
    terminal = Terminal()
    return "\n".join(terminal.feed(data) + terminal.unsettled).rstrip("\n")


def _printable(line: str) -> str:
    return escape_controls(line.rstrip(" "), keep="\t")
