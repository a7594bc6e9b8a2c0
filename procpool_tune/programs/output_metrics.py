"""Finds metrics in a program's output, and gathers them into steps."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .. import limits
from ..model.errors import ProgramFailed

MARK = "procpool_tune:"
_JSON_LINE = re.compile(rf"^\s*{MARK}(.*)|{MARK}\s*(\{{.*\}})\s*$")
_LINE_END = re.compile(rb"(\r*\n|[\r\x08]+)")
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_EXPONENT = re.compile(r"[eE][-+]?\d+")
_NOT_FINITE = re.compile(r"-?\b(?:nan|inf|infinity)\b", re.IGNORECASE)
_STAND_IN = "909090.909"


def shown(data: bytes) -> str:
    """Without colours and movements of the cursor."""
    return _ESCAPES.sub("", data.decode(errors="replace"))


class Line(NamedTuple):
    text: str
    draws_over: bool
    """Whether it began where another had."""
    is_drawn_over: bool


class LineSplitter:
    """Cuts a stream at newlines, carriage returns and backspaces."""

    def __init__(self, take: Callable[[Line], None]) -> None:
        self._take = take
        self._rest = bytearray()
        self._draws_over = False

    def feed(self, data: bytes) -> None:
        *parts, rest = _LINE_END.split(data)
        for part, end in zip(parts[::2], parts[1::2], strict=True):
            line = Line(shown(bytes(self._rest) + part), self._draws_over, not end.endswith(b"\n"))
            self._rest.clear()
            self._draws_over = line.is_drawn_over
            if line.text:
                self._take(line)
        self._rest += rest
        del self._rest[: -limits.REPORT_BYTES]

    def end(self) -> None:
        self.feed(b"\n")


class StepAssembler:
    """A step has the objective. It ends when every pattern has matched, or one matches again.

    No clock takes part, so the same output always gives the same steps.
    """

    def __init__(
        self,
        patterns: Mapping[str, re.Pattern[str]],
        objectives: Sequence[str],
        *,
        report: Callable[[dict[str, Any], Any], None],
        progressed: Callable[[], None],
    ) -> None:
        self._patterns = patterns
        self._objectives = set(objectives or patterns) & patterns.keys()
        self._numeric = set(self._objectives if objectives or len(patterns) == 1 else ())
        self._report = report
        self._progressed = progressed
        self._latest: dict[str, str] = {}
        self._in_a_bar: dict[str, str] = {}
        self.open: dict[str, Any] = {}
        """The values that are in no step yet."""
        self.not_numbers: dict[str, str] = {}
        """What a pattern first took in place of a number. A traceback may quote a `print`."""
        self.given_twice: set[str] = set()
        """The objectives that come by a pattern and by reports."""

    @property
    def never_matched(self) -> list[str]:
        return [name for name in self._patterns if name not in self._latest]

    def take_line(self, line: Line) -> None:
        if MARK in line.text and (match := _JSON_LINE.search(line.text)):
            metrics = _parsed(match[1] or match[2] or "")
            try:
                return self.take_report(metrics, metrics.pop("checkpoint", None))
            except (TypeError, ValueError, NotADirectoryError) as error:
                raise ProgramFailed(f"{error}\nThe program printed: {line.text:.500}") from None
        found = self._matches(line.text)
        # A whole line may also have been printed across a bar.
        known = self._latest if line.is_drawn_over else self._in_a_bar
        fresh = {k: v for k, v in found.items() if not line.draws_over or known.get(k) != v}
        self._latest.update(found)
        if line.is_drawn_over:
            self._in_a_bar.update(found)
        if not fresh:
            return
        if not fresh.keys().isdisjoint(self.open):
            self.end_step()
        # A bar shows its other values again beside a new objective, and they belong with it.
        taken = fresh if self._objectives.isdisjoint(fresh) else found
        self.open.update({name: _value(text) for name, text in taken.items()})
        if len(self.open) == len(self._patterns):
            self.end_step()
        if self._has_objective:
            self._progressed()

    def take_report(self, metrics: dict[str, Any], checkpoint: Any) -> None:
        """One that the program made in so many words."""
        self.given_twice |= self._objectives & self._latest.keys() & metrics.keys()
        self.end_step()
        gathered, self.open = self.open, {}
        self._report({**gathered, **metrics}, checkpoint)

    def end_step(self) -> None:
        if self._has_objective:
            gathered, self.open = self.open, {}
            self._report(gathered, None)

    @property
    def _has_objective(self) -> bool:
        return not self._objectives.isdisjoint(self.open)

    def _matches(self, text: str) -> dict[str, str]:
        found = {}
        for name, pattern in self._patterns.items():
            if (taken := _search(pattern, text)) is None:
                continue
            if not isinstance(_value(taken), str):
                self._numeric.add(name)
            elif name in self._numeric:
                self.not_numbers.setdefault(name, taken)
                continue
            found[name] = taken
        return found


def _search(pattern: re.Pattern[str], text: str) -> str | None:
    """A pattern for digits must not cut an exponent off, nor overlook that a run has diverged."""
    if (match := pattern.search(text)) and match[1] is not None:
        exponent = _EXPONENT.match(text, match.end(1)) if match[1][-1:].isdigit() else None
        return match[1] + (exponent[0] if exponent else "")
    for word in itertools.islice(_NOT_FINITE.finditer(text), 20):
        match = pattern.search(text[: word.start()] + _STAND_IN + text[word.end() :])
        if match and match[1] == _STAND_IN:
            return word[0]
    return None


def _value(text: str) -> int | float | str:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


def _parsed(text: str) -> dict[str, Any]:
    try:
        metrics = json.loads(text)
    except (ValueError, RecursionError) as error:
        metrics = error
    if not isinstance(metrics, dict):
        why = f" ({metrics})" if isinstance(metrics, Exception) else ""
        raise ProgramFailed(
            f"the program printed {MARK}{text:.200}, which is not a JSON object{why}; "
            f'write it as {MARK} {{"loss": 0.5}}'
        )
    return metrics
