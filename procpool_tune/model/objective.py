"""What a sweep optimises.

Bounds on metrics, which a trial must keep to be the best.
"""

import math
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .. import limits
from .metrics import RETURNED, names_in, value_at

_MOST = 16
_EXAMPLE = 'such as ["latency <= 5"]'

_LARGEST = sys.float_info.max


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


class Objective:
    """The metrics to optimise: those that were named, or else what the trials give."""

    def __init__(
        self,
        metrics: list[str],
        modes: list[str],
        rank_by: str = "last",
        constraints: Sequence[str] = (),
    ) -> None:
        self.ranks_by_best = rank_by == "best"
        self.constraints = tuple(map(Constraint.parse, constraints))
        self.constrained = tuple(constraint.name for constraint in self.constraints)
        self.named = tuple(metrics)
        self.modes = tuple(modes)
        self.metrics = self.named
        """Empty while there is no way to tell."""
        self.seen: dict[str, None] = {}
        self._signs = [1 if mode == "min" else -1 for mode in modes]
        self._returns_number = self._is_hyperopt_node = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from f47d4ea lacks what was added since, such as constraints.
        vars(self).update(vars(Objective([], [])) | state)

    def notice(self, metrics: Mapping[str, Any], returned_number: bool = False) -> None:
        """Learn which names the trials report."""
        if metrics.keys() <= self.seen.keys() and self._returns_number >= returned_number:
            return
        if len(self.seen) < limits.METRIC_NAMES:
            self.seen.update(dict.fromkeys(names_in(metrics)))
        self._returns_number |= returned_number
        self._is_hyperopt_node |= "loss" in metrics and metrics.get("status") in ("ok", "fail")
        if not self.named:
            self.metrics = self._inferred()

    def has_seen(self, name: str) -> bool:
        spelt_alike = (seen.replace("/", ".") == name.replace("/", ".") for seen in self.seen)
        return name in self.seen or ("/" in name and any(spelt_alike))

    def _inferred(self) -> tuple[str, ...]:
        if self._returns_number:
            return (RETURNED,)
        if self._is_hyperopt_node:
            return ("loss",)
        return tuple(self.seen) if len(self.seen) == 1 else ()

    def loss(self, metrics: Mapping[str, Any], index: int = 0) -> float | None:
        """One objective, signed so that lower is better.

        None where it is missing, and infinity where it is not a finite number.
        """
        return self.signed(value_at(metrics, self.metrics[index]), index) if self.metrics else None

    def signed(self, value: Any, index: int = 0) -> float | None:
        """`loss`, for a bare value."""
        if value is None:
            return None
        if isinstance(value, int | float) and -_LARGEST <= value <= _LARGEST:
            return self._signs[index] * value
        return math.inf

    def losses(self, metrics: Mapping[str, Any]) -> tuple[float, ...] | None:
        """Every objective, or None unless all are finite."""
        losses = []
        for index in range(len(self.modes)):
            loss = self.loss(metrics, index)
            if loss is None or loss == math.inf:
                return None
            losses.append(loss)
        return tuple(losses)

    def violations(self, metrics: Mapping[str, Any]) -> tuple[float, ...]:
        return tuple(constraint.violation(metrics) for constraint in self.constraints)

    def allows(self, metrics: Mapping[str, Any]) -> bool:
        return not self.constraints or max(self.violations(metrics)) <= 0

    def is_broken_by(self, metrics: Mapping[str, Any]) -> bool:
        """For a trial that is not over, which may yet give a value that it lacks."""
        return bool(self.constraints) and any(0 < v < math.inf for v in self.violations(metrics))

    def names_seen(self) -> str:
        """The reported names, for a message."""
        return limits.shorten(", ".join(map(repr, self.seen)), 500) or "none"
