"""How a program's metrics reach its trial: several sources feed one assembler of steps.

A program may be written in any language, and need not know that it is being tuned. So its metrics
can come in several ways, each of which is a `MetricSource`: lines of JSON that it prints with a
mark, patterns that match its ordinary output, and calls of `report` or of a logger, over a socket.
A source may deliver a whole step, or single values. One `StepAssembler` for each run puts them all
in order.

To add a source, subclass `MetricSource` in a new file, override the hooks that it needs, and list
the class in `METRIC_SOURCES` in runner.py. This one reads a file that the program writes:

    class CsvFile(MetricSource):
        poll_seconds = 0.5

        def poll(self) -> None:
            for row in new_rows(unmade_directory(self.run.trial) / "metrics.csv"):
                self.run.steps.add_step(row)

The program knows that folder as `{directory}`. All of a trial's attempts share it, so a source must
skip what an earlier attempt wrote. `parse_value` turns a piece of text into a metric's value.
"""

import contextlib
import itertools
import json
import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol

from .. import limits
from ..model.errors import ProgramFailed
from ..model.metrics import names_in, value_at
from ..model.records import Metrics
from ..worker.failures import last_lines
from ..worker.program_site.procpool_tune_hooks import link
from ..worker.trial_api import Context

Patterns = dict[str, re.Pattern[str]]
"""For each metric's name, a regular expression whose one group is the value."""

MARK = "procpool_tune:"
_JSON_LINE = re.compile(rf"^\s*{MARK}(.*)|{MARK}\s*(\{{.*\}})\s*$")
_LINE_END = re.compile(rb"(\r*\n|[\r\x08]+|\x1b\[\d{0,3}A)")
"""The last of these moves the cursor up, as a nested progress bar does after each drawing."""
_LONGEST_ESCAPE = 6
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_EXPONENT = re.compile(r"[eE][-+]?\d+")
_NOT_FINITE = re.compile(r"-?\b(?:nan|inf|infinity)\b", re.IGNORECASE)
_MINUS = re.compile(r"(?<![\w-])-(?=\.?\d)")
_PUNCTUATED = re.compile(
    r"""(?:[\w.]+\()?[({'"]*(\[)?"""
    r"([-+]?(?:(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?|nan|inf))\.?"
    r"""(?(1)\])[)}\]'",;:.|%]*""",
    re.IGNORECASE,
)
"""One number amid punctuation, as in `3.1,`, `(85%)` or `tensor([0.5],`."""
_MOST_GUESSES = 20
_COLUMNS = 500
_STAND_IN = "909090.909"
"""A number that any pattern for digits matches. It tests whether a `nan` is in a value's place."""


def plain_text(data: bytes) -> str:
    """Decode output, and drop its colours and movements of the cursor."""
    return _ESCAPES.sub("", data.decode(errors="replace"))


class Line(NamedTuple):
    """One line of a program's output, or one drawing of a progress bar."""

    text: str
    draws_over: bool
    """Whether the line began on top of the one before, as a redrawn progress bar does."""
    is_drawn_over: bool
    """Whether the line ended with no newline, so that the next one goes on top of it."""


class LineSplitter:
    """Cuts a stream into lines, at newlines and wherever the cursor goes back."""

    def __init__(self, take: Callable[[Line], None]) -> None:
        self._take = take
        self._rest = bytearray()
        self._draws_over = False

    def feed(self, data: bytes) -> None:
        # An escape sequence may have been cut in two by the last read.
        data = bytes(self._rest[-_LONGEST_ESCAPE:]) + data
        del self._rest[-_LONGEST_ESCAPE:]
        *parts, rest = _LINE_END.split(data)
        for part, end in zip(parts[::2], parts[1::2], strict=True):
            line = Line(
                plain_text(bytes(self._rest) + part), self._draws_over, not end.endswith(b"\n")
            )
            self._rest.clear()
            self._draws_over = line.is_drawn_over
            if line.text:
                self._take(line)
        self._rest += rest
        del self._rest[: -limits.REPORT_BYTES]

    def end(self) -> None:
        self.feed(b"\n")


class StepAssembler:
    """Gathers the values from all of a program's sources into steps, and reports each step.

    Values that come one at a time are pending until their step ends. That happens when every
    expected name has a value, or when a pending name comes again, but only if an objective is among
    the values. No clock takes part, so the same output always gives the same steps.
    """

    def __init__(
        self,
        objectives: Sequence[str],
        *,
        report: Callable[[Metrics, str | None], None],
        progressed: Callable[[], None],
    ) -> None:
        """`report` takes a step and its checkpoint. `progressed` puts off `stall_timeout`."""
        self._named_objectives = objectives
        self._report = report
        self.progressed = progressed
        self._expected: set[str] = set()
        self._objectives: set[str] = set()
        """The expected names that make a step. All of them do, if the sweep names no objective."""
        self._seen: set[str] = set()
        self.pending: Metrics = {}
        """The values that are in no step yet."""
        self.given: set[str] = set()
        """The names that have come in any way but from a logger."""
        self.given_twice: set[str] = set()
        """The objectives that have come both as single values and in whole steps."""

    def expect(self, names: Collection[str]) -> None:
        """Declare the names that a source will pass to `add_values`."""
        self._expected.update(names)
        self._objectives = self._expected.intersection(self._named_objectives or self._expected)

    def add_values(self, values: Metrics, repeated: Collection[str] = ()) -> None:
        """Add values to the pending step.

        `repeated` names those that are only shown again, as when a progress bar is redrawn. They
        count only beside a new objective, with which they then belong.
        """
        new = {name: value for name, value in values.items() if name not in repeated}
        if not new:
            return
        self._seen.update(new)
        self.given.update(new)
        if not new.keys().isdisjoint(self.pending):
            self.end_step()
        self.pending.update(new if self._objectives.isdisjoint(new) else values)
        if len(self.pending) == len(self._expected):
            self.end_step()
        if self._has_objective:
            self.progressed()

    def add_step(self, metrics: Metrics, checkpoint: str | None = None) -> None:
        """Report a whole step. Pending values that make no step of their own go with it."""
        self.given_twice |= self._objectives & self._seen & metrics.keys()
        self.given.update(itertools.islice(names_in(metrics), limits.METRIC_NAMES))
        self.given.update(n for n in self._named_objectives if value_at(metrics, n) is not None)
        self.add_logged_step(metrics, checkpoint)

    def add_logged_step(self, metrics: Metrics, checkpoint: str | None = None) -> None:
        """Like `add_step`, for a source that yields to the others, and so is not in `given`."""
        self.end_step()
        gathered, self.pending = self.pending, {}
        self._report({**gathered, **metrics}, checkpoint)

    def end_step(self) -> None:
        """Report the pending values as a step, if an objective is among them."""
        if self._has_objective:
            gathered, self.pending = self.pending, {}
            self._report(gathered, None)

    @property
    def _has_objective(self) -> bool:
        return not self._objectives.isdisjoint(self.pending)


class ProgramRun(NamedTuple):
    """What a source is told about one run of a program."""

    trial: Context
    objectives: tuple[str, ...]
    """The names that the sweep ranks by. There are none if it is to infer its objective."""
    patterns: Patterns
    steps: StepAssembler
    warn: Callable[[str, str], None]
    """Takes a text and a topic. A sweep shows one warning for each topic."""
    step_by: str | None
    code_with_our_name: Callable[[], list[str]]
    """Returns the text of those of the program's files and arguments that mention us."""
    is_stopped: Callable[[], bool]
    """Says whether the trial has been told to stop early."""


class MetricSource(Protocol):
    """One way in which a program gives metrics. A new instance serves each run.

    A source passes what it finds to `self.run.steps`. Every hook has a default that does nothing.
    The hooks are called on the thread that reads the program's output, so none should wait long.
    To fail the trial with a message, raise ProgramFailed.
    """

    run: ProgramRun
    descriptor: int | None = None
    """A file descriptor to wait on. `read` is called whenever it is readable."""
    poll_seconds: float = math.inf
    """The longest time between two calls of `poll`."""

    def __init__(self, run: ProgramRun) -> None:
        """Set up the source. The program has not started yet."""
        self.run = run

    def environment(self) -> dict[str, str]:
        """Return the variables to add to the program's environment."""
        return {}

    def take_line(self, line: Line) -> bool:
        """Look at one line of output. Return True to keep it from the sources listed later."""
        return False

    def read(self) -> None:
        """Take what has arrived on `descriptor`."""
        return

    def poll(self) -> None:
        """Look for new metrics. The last call comes when the program has ended, or is killed."""
        return

    def end(self, has_succeeded: bool) -> None:
        """Pass on what has been held back, since the program has ended or is being killed."""
        return

    def close(self) -> None:
        """Release whatever the source holds, however the program ended."""
        return

    def check(self, output: str) -> None:
        """After a successful run, warn of missed metrics. `output` is the end of the output."""
        return


class JsonLines(MetricSource):
    """Reads whole steps from lines such as `procpool_tune: {"loss": 0.5, "checkpoint": "out"}`."""

    def take_line(self, line: Line) -> bool:
        if MARK not in line.text or not (match := _JSON_LINE.search(line.text)):
            return False
        metrics = _parsed(match[1] or match[2] or "")
        checkpoint = metrics.pop("checkpoint", None)
        for name in metrics:
            link.note("metric", name, "a line of JSON")
        try:
            self.run.steps.add_step(metrics, checkpoint)
        except (TypeError, ValueError, NotADirectoryError) as error:
            raise ProgramFailed(f"{error}\nThe program printed: {line.text:.500}") from None
        return True


class PatternMatches(MetricSource):
    """Reads single values from the lines that match the user's regular expressions."""

    def __init__(self, run: ProgramRun) -> None:
        self.run = run
        run.steps.expect(run.patterns)
        only_name = run.patterns if len(run.patterns) == 1 else ()
        self._numeric = set(run.objectives or only_name)
        """The names whose values must be numbers: objectives, and any that has once been one."""
        self._not_numbers: dict[str, str] = {}
        """The first text that came in place of a number. It fails no trial at once, since it may
        be a traceback that quotes the program's `print`."""
        self._warned: set[str] = set()
        self._last_digits: dict[str, str] = {}
        self._latest: dict[str, str] = {}
        self._latest_in_a_bar: dict[str, str] = {}

    def environment(self) -> dict[str, str]:
        # rich would otherwise wrap its lines at 80 columns, between a name and its value.
        return {"COLUMNS": str(_COLUMNS)} if self.run.patterns else {}

    def take_line(self, line: Line) -> bool:
        if found := self._matches(line.text):
            # A progress bar shows the same values each time that it is redrawn. A line that stays
            # may have been printed across a bar, and so repeats only what a bar has shown.
            known = self._latest if line.is_drawn_over else self._latest_in_a_bar
            repeated = [
                name for name in found if line.draws_over and known.get(name) == found[name]
            ]
            for name in found.keys() - self._latest.keys():
                link.note(
                    "metric", name, f"its pattern, first seen in the line: {line.text.strip():.200}"
                )
            self._latest.update(found)
            self._last_digits.update({n: text for n, text in found.items() if text[-1:].isdigit()})
            if line.is_drawn_over:
                self._latest_in_a_bar.update(found)
            self.run.steps.add_values({name: parse_value(found[name]) for name in found}, repeated)
        return False

    def check(self, output: str) -> None:
        run = self.run
        trial = f"trial {run.trial.trial_id}"
        never_matched = [name for name in run.patterns if name not in self._latest]
        for name in self._not_numbers:
            if name in never_matched:
                raise ProgramFailed(self._not_a_number(name))
            run.warn(f"in {trial}, {self._not_a_number(name)}", f"pattern {name}")
        for name in never_matched:
            ending = "".join(f"\n  {line}" for line in last_lines(output, 8))
            printed = f"whose output ends:{ending}" if ending else "which printed nothing"
            run.warn(
                f"the pattern for {name!r}, {run.patterns[name].pattern}, matched nothing in "
                f"{trial}, {printed}",
                f"pattern {name}",
            )
        for name in run.steps.given_twice:
            text = (
                f"{name!r} is both matched by its pattern and reported by the program, so steps "
                "count twice; remove the pattern or the reports"
            )
            run.warn(text, f"twice {name}")

    def _not_a_number(self, name: str) -> str:
        return (
            f"the pattern for {name!r} took {self._not_numbers[name]!r:.100}, which is not a "
            r"number; narrow its group, as in (-?[\d.]+)"
        )

    def _matches(self, text: str) -> dict[str, str]:
        found = {}
        for name, pattern in self.run.patterns.items():
            if (taken := _search(pattern, text, self._last_digits.get(name))) is None:
                continue
            if number := _PUNCTUATED.fullmatch(taken):
                taken = number[2]
            if not isinstance(parse_value(taken), str):
                self._numeric.add(name)
            elif name in self._numeric:
                if self._not_numbers.setdefault(name, taken) != taken:
                    # Two such texts are no traceback, so the warning need not wait for the end.
                    problem = f"in trial {self.run.trial.trial_id}, {self._not_a_number(name)}"
                    self._warn_once(problem, f"pattern {name}")
                continue
            found[name] = taken
        return found

    def _warn_once(self, text: str, topic: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            self.run.warn(text, topic)


def _search(pattern: re.Pattern[str], text: str, earlier: str | None) -> str | None:
    """Return the text that a pattern takes from a line, if any. `earlier` is what it last took.

    People write patterns such as `([0-9.]+)`. One like that must not cut the exponent off 3e-05,
    lose a minus sign, nor overlook the `nan` of a run that has diverged.
    """
    match = pattern.search(text)
    for minus in itertools.islice(_MINUS.finditer(text), _MOST_GUESSES):
        if match and match.start(1) != minus.end():
            continue
        # If the pattern matches there without the sign, then the sign belongs to the number.
        without = pattern.search(unsigned := text[: minus.start()] + text[minus.end() :])
        if without and without.start(1) == minus.start():
            return "-" + _with_exponent(without, unsigned)
    if match and match[1] is not None:
        return _with_exponent(match, text)
    for word in itertools.islice(_NOT_FINITE.finditer(text), _MOST_GUESSES):
        # A pattern may want a certain number of digits, which its last value had.
        for stand_in in (_STAND_IN, (earlier or _STAND_IN).lstrip("-")):
            match = pattern.search(text[: word.start()] + stand_in + text[word.end() :])
            if match and match.start(1) == word.start():
                return word[0]
    return None


def _with_exponent(match: re.Match[str], text: str) -> str:
    exponent = _EXPONENT.match(text, match.end(1)) if match[1][-1:].isdigit() else None
    return match[1] + (exponent[0] if exponent else "")


def parse_value(text: str) -> int | float | str:
    """Return the number that a text spells, or else the text."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


def _parsed(text: str) -> Metrics:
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
