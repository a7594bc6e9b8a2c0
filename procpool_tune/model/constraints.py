"""Bounds on metrics, which a trial must keep to be the best."""

import math
import re
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from .metrics import value_at

_MOST = 16
_EXAMPLE = 'such as ["latency <= 5"]'


class Constraint(NamedTuple):
    name: str
    sign: int
    """1 for at most, and -1 for at least."""
    bound: float

    @classmethod
    def parse(cls, text: str) -> "Constraint":
        found = re.fullmatch(r"([^<>=]+)([<>])=([^<>=]+)", text)
        try:
            bound = float(found[3]) if found else math.nan
        except ValueError:
            bound = math.nan
        if not (found and found[1].strip() and math.isfinite(bound)):
            raise ValueError(
                f"constraints: {text!r:.200} must be one metric's name, <= or >=, and one number, "
                f"{_EXAMPLE}"
            )
        return cls(found[1].strip(), 1 if found[2] == "<" else -1, bound)

    def violation(self, metrics: Mapping[str, Any]) -> float:
        """In sizes of the bound: above 0 if it is broken, and infinite without a finite value."""
        value = value_at(metrics, self.name)
        if not (isinstance(value, int | float) and abs(value) <= sys.float_info.max):
            return math.inf
        return self.sign * (value - self.bound) / (abs(self.bound) or 1)

    def __str__(self) -> str:
        return f"{self.name} {'<=' if self.sign > 0 else '>='} {self.bound:.15g}"


def checked_constraints(given: Any) -> list[str]:
    """In one spelling, so that a resumed sweep can compare them."""
    texts = [given] if isinstance(given, str) else [] if given is None else given
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise TypeError(f"constraints must be a list of texts, {_EXAMPLE}, not {given!r:.200}")
    if len(texts) > _MOST:
        raise ValueError(f"constraints has {len(texts)} entries, and may have {_MOST}")
    return [str(Constraint.parse(text)) for text in texts]
