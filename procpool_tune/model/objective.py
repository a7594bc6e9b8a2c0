"""What a sweep optimises."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from .. import limits
from .constraints import Constraint
from .metrics import RETURNED, names_in, value_at

_LARGEST = sys.float_info.max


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
        self._returns_number = self._is_hyperopt_s = False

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
        self._is_hyperopt_s |= "loss" in metrics and metrics.get("status") in ("ok", "fail")
        if not self.named:
            self.metrics = self._inferred()

    def has_seen(self, name: str) -> bool:
        spelt_alike = (seen.replace("/", ".") == name.replace("/", ".") for seen in self.seen)
        return name in self.seen or ("/" in name and any(spelt_alike))

    def _inferred(self) -> tuple[str, ...]:
        if self._returns_number:
            return (RETURNED,)
        if self._is_hyperopt_s:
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
