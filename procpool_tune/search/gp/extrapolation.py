"""Estimates where each trial would end, on a scale that suits a Gaussian process."""

import math
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ...model.objective import Observation
from .encoding import Array

_SOFTNESS = 0.5
_FARTHEST = 3.0
_LARGEST = 1e150


class Fate(Enum):
    RUNNING = auto()
    FINISHED = auto()
    CUT_SHORT = auto()
    FAILED = auto()


class Curve:
    """What is known of one trial."""

    def __init__(self, row: Array) -> None:
        self.row = row
        self.fate = Fate.RUNNING
        self.is_related = False
        self.violations: tuple[float, ...] = ()
        self.steps: list[int] = []
        self.losses: list[tuple[float, ...]] = []

    @property
    def is_allowed(self) -> bool:
        """Until it has finished, a value that it lacks may yet come."""
        lacking = self.fate is not Fate.FINISHED
        return all(v <= 0 or (lacking and v == math.inf) for v in self.violations)

    def add(self, observation: Observation) -> None:
        self.is_related, self.violations = observation.is_related, observation.violations
        while self.steps and self.steps[-1] >= observation.step:
            del self.steps[-1], self.losses[-1]
        if observation.losses is not None:
            self.steps.append(observation.step)
            self.losses.append(tuple(max(-_LARGEST, min(x, _LARGEST)) for x in observation.losses))


class Warp(NamedTuple):
    """The logarithm of the gap to the best, so that what happens far from it matters little."""

    best: float
    softness: float

    @classmethod
    def of(cls, losses: Array, best: float) -> "Warp":
        gaps = losses[losses > best] - best
        return cls(
            best, max(_SOFTNESS * float(np.median(gaps)), 1 / _LARGEST) if len(gaps) else 1.0
        )

    def apply(self, losses: Array) -> Array:
        gaps = losses - self.best
        return np.asarray(np.sign(gaps) * np.log1p(np.abs(gaps) / self.softness))

    def undo(self, values: Array) -> Array:
        """As gaps to the best, in softnesses."""
        return np.asarray(np.sign(values) * np.expm1(np.minimum(np.abs(values), 50)))


class FinalLosses(NamedTuple):
    values: Array
    doubts: Array
    """0 for a known end, and up to 1 for a trial that has hardly begun."""
    warp: Warp


def estimate(curves: Sequence[Curve], objective: int) -> FinalLosses:
    """Each curve has failed or has a loss, and one at least has not failed."""
    fates = np.array([curve.fate for curve in curves])
    failed, finished = fates == Fate.FAILED, fates == Fate.FINISHED
    last = np.array([c.losses[-1][objective] if c.losses else 0.0 for c in curves])
    is_allowed = np.array([curve.is_allowed for curve in curves])
    rivals = next(mask for mask in (finished & is_allowed, finished, ~failed) if mask.any())
    warp = Warp.of(last[~failed], last[rivals].min())
    values, doubts = warp.apply(last), np.zeros(len(curves))
    if (unfinished := ~(failed | finished)).any():
        steps = np.log([max(c.steps[-1], 1) if c.steps else 1 for c in curves])
        known, gains = _gains_to_come(curves, objective, warp)
        if len(known):
            values[unfinished] += np.interp(steps[unfinished], known, gains)
        doubts[unfinished] = np.maximum(1 - steps[unfinished] / (steps[~failed].max() + 0.1), 0)
        if finished.any():
            # A scheduler found them poor, and with no curves that is all that is known.
            floor = np.quantile(values[finished], 0.25) if len(known) else values[finished].max()
            np.maximum(values, floor, out=values, where=fates == Fate.CUT_SHORT)
    values = np.clip(values, -_FARTHEST, _FARTHEST)
    values[failed] = max(values[~failed].max(), math.log1p(1 / _SOFTNESS))
    return FinalLosses(values, doubts, warp)


def _gains_to_come(curves: Sequence[Curve], objective: int, warp: Warp) -> tuple[Array, Array]:
    """For the logarithms of some steps, the median change from there to a trial's end."""
    usable = [c for c in curves if c.fate is not Fate.FAILED and len(c.steps) > 1]
    warped = iter(warp.apply(np.array([x[objective] for c in usable for x in c.losses])).tolist())
    moves = defaultdict(list)
    for curve in usable:
        values = [next(warped) for _ in curve.steps]
        goals = [*curve.steps[1:-1], math.inf if curve.fate is Fate.FINISHED else curve.steps[-1]]
        for step, goal, before, after in zip(curve.steps, goals, values, values[1:], strict=False):
            moves[step].append((goal, after - before))
    gains: dict[float, float] = {}
    for step in sorted(moves, reverse=True):
        beyond = {g: _gain_from(g, gains) for g in {goal for goal, _ in moves[step]}}
        changes = sorted(change + beyond[goal] for goal, change in moves[step])
        gains[step] = (changes[len(changes) // 2] + changes[(len(changes) - 1) // 2]) / 2
    if gains:
        gains[max(curve.steps[-1] for curve in usable)] = 0.0
    steps = sorted(gains)
    return np.log(np.maximum(steps, 1)), np.array([gains[step] for step in steps])


def _gain_from(step: float, gains: dict[float, float]) -> float:
    later = [known for known in gains if known >= step]
    return gains[min(later)] if later else 0.0
