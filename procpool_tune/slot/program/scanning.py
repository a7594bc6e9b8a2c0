"""Finds metrics in a program's output, and gathers them into steps."""

import contextlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ... import limits
from ...model.errors import ProgramFailed

MARK = "procpool_tune:"
_JSON_LINE = re.compile(rf"^\s*{MARK}(.*)|{MARK}\s*(\{{.*\}})\s*$")
_LINE_END = re.compile(rb"(\r*\n|\r)")
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x08")


def shown(data: bytes) -> str:
    """Without colours and movements of the cursor."""
    return _ESCAPES.sub("", data.decode(errors="replace"))


class Lines:
    """Cuts one stream at newlines and carriage returns."""

    def __init__(self, take: Callable[[str, bool], None]) -> None:
        """`take` gets each line, and whether it was drawn over the one before."""
        self._take = take
        self._rest = bytearray()
        self._is_redrawn = False

    def feed(self, data: bytes) -> None:
        *parts, rest = _LINE_END.split(data)
        for part, end in zip(parts[::2], parts[1::2], strict=True):
            line, is_redrawn = bytes(self._rest) + part, self._is_redrawn
            self._rest.clear()
            self._is_redrawn = end == b"\r"
            if line:
                self._take(shown(line), is_redrawn)
        self._rest += rest
        del self._rest[: -limits.REPORT_BYTES]

    def end(self) -> None:
        self.feed(b"\n")


class Steps:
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
        self._numeric = self._objectives if objectives or len(patterns) == 1 else set()
        self._report = report
        self._progressed = progressed
        self._latest: dict[str, str] = {}
        self.open: dict[str, Any] = {}
        """The values that are in no step yet."""

    @property
    def never_matched(self) -> list[str]:
        return [name for name in self._patterns if name not in self._latest]

    def take_line(self, line: str, is_redrawn: bool) -> None:
        if MARK in line and (match := _JSON_LINE.search(line)):
            metrics = _parsed(match[1] or match[2] or "")
            return self.take_report(metrics, metrics.pop("checkpoint", None))
        matches = ((name, pattern.search(line)) for name, pattern in self._patterns.items())
        found = {name: match[1] for name, match in matches if match and match[1] is not None}
        fresh = {
            k: text for k, text in found.items() if not is_redrawn or self._latest.get(k) != text
        }
        if not fresh:
            return
        self._latest.update(found)
        if not fresh.keys().isdisjoint(self.open):
            self.end_step()
        # A bar shows its other values again beside a new objective, and they belong with it.
        taken = fresh if self._objectives.isdisjoint(fresh) else found
        self.open.update({name: self._value(name, text) for name, text in taken.items()})
        if len(self.open) == len(self._patterns):
            self.end_step()
        if self._has_objective:
            self._progressed()

    def take_report(self, metrics: dict[str, Any], checkpoint: Any) -> None:
        """One that the program made in so many words."""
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

    def _value(self, name: str, text: str) -> Any:
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                return kind(text)
        if name in self._numeric:
            raise ProgramFailed(
                f"the pattern for {name!r} took {text!r:.100}, which is not a number; narrow its "
                r"group, as in ([-+]?[\d.]+(?:e[-+]?\d+)?|nan|inf)"
            )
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
