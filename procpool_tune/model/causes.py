"""Groups failures by their messages, numbers aside."""

import re
from typing import NamedTuple

from .status import Status

_VARYING = re.compile(r"/tmp/[^\s'\"]+|[-+]?\b\w*\d[\w.]*(?:(?<=e)[-+]\d+)?")
_LONGEST = 160
_EXAMPLES = 5


class Failures(NamedTuple):
    trials: int
    examples: list[int]
    """The lowest few of their ids."""
    text: str
    """Their cause, with its numbers if all have the same."""

    def with_one_more(self, trial_id: int, text: str, cause: str) -> "Failures":
        examples = sorted([*self.examples, trial_id])[:_EXAMPLES]
        return Failures(self.trials + 1, examples, text if text == self.text else cause)


def headline(status: str, error: str) -> str:
    if status in (Status.TIMED_OUT, Status.OUT_OF_MEMORY):
        return str(status)
    return f"{status}: " + error.partition("\n")[0][:_LONGEST]


def cause_of(headline: str) -> str:
    kind = kind_of(headline)
    return kind + _VARYING.sub("N", headline[len(kind) :])


def kind_of(headline: str) -> str:
    """The status, and the exception's type or the signal."""
    return ":".join(headline.split(":")[:2])
