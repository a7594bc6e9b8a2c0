"""Estimates each trial's final loss from its learning curve, on a scale that suits the model.

The Gaussian process models final losses, but many trials are still running or were cut short. An
early loss is not comparable with a final one, and to ignore it would waste most of what a sweep
under ASHA learns. So such a trial is expected to change, from its last step on, as the median trial
did from that step. The estimate carries an uncertainty, which the model treats as noise.

Losses are also warped to the logarithm of their gap to the best. Otherwise one diverging run would
flatten all the differences among the good ones.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ...model.objective import Observation
from .encoding import Array

_SOFTNESS = 0.5
"""The warp turns from linear to logarithmic at this share of the median gap to the best."""
_FARTHEST = 3.0
"""Warped values are clipped to this size."""
_LARGEST = 1e150
"""Losses are clipped to this size, so that arithmetic on them does not overflow."""


class CurveStatus(Enum):
    """Whether a trial is running, or how it ended. A paused one counts as cut short."""

    RUNNING = auto()
    FINISHED = auto()
    CUT_SHORT = auto()
    FAILED = auto()


class Curve:
    """One trial's encoded config, and the losses that it has reported at each step."""

    def __init__(self, row: Array) -> None:
        self.row = row
        self.status = CurveStatus.RUNNING
        self.is_related = False
        self.violations: tuple[float, ...] = ()
        self.steps: list[int] = []
        self.losses: list[tuple[float, ...]] = []

    @property
    def is_feasible(self) -> bool:
        """Whether the trial keeps to the constraints. An unfinished one may still lack a value."""
        is_unfinished = self.status is not CurveStatus.FINISHED
        return all(v <= 0 or (is_unfinished and v == math.inf) for v in self.violations)

    def add(self, observation: Observation) -> None:
        """Add an observation. After a retry, it replaces those from its step on."""
        self.is_related, self.violations = observation.is_related, observation.violations
        while self.steps and self.steps[-1] >= observation.step:
            del self.steps[-1], self.losses[-1]
        if observation.losses is not None:
            self.steps.append(observation.step)
            self.losses.append(tuple(max(-_LARGEST, min(x, _LARGEST)) for x in observation.losses))


class Warp(NamedTuple):
    """Maps a loss to the logarithm of its gap to the best, so that far-off losses matter little."""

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
        """Turn warped values back into gaps to the best, in units of `softness`."""
        return np.asarray(np.sign(values) * np.expm1(np.minimum(np.abs(values), 50)))


class FinalLosses(NamedTuple):
    """The estimated final value of one objective for each trial, after `warp`."""

    values: Array
    uncertainties: Array
    """For each value: 0 if the trial's end is known, and up to 1 if it has hardly begun."""
    warp: Warp


def estimate(curves: Sequence[Curve], objective: int) -> FinalLosses:
    """Estimate each curve's final value of one objective. A failure counts as the worst.

    Each curve must have failed or have a loss, and at least one must not have failed.
    """
    statuses = np.array([curve.status for curve in curves])
    failed, finished = statuses == CurveStatus.FAILED, statuses == CurveStatus.FINISHED
    last = np.array([c.losses[-1][objective] if c.losses else 0.0 for c in curves])
    is_feasible = np.array([curve.is_feasible for curve in curves])
    # Unfinished trials count towards the best, since under a scheduler the only finished trial may
    # be a poor one. The warp would then blur the differences among all those that beat it.
    comparable = next(mask for mask in (is_feasible & ~failed, ~failed) if mask.any())
    warp = Warp.of(last[~failed], last[comparable].min())
    values, uncertainties = warp.apply(last), np.zeros(len(curves))
    if (unfinished := ~(failed | finished)).any():
        steps = np.log([max(c.steps[-1], 1) if c.steps else 1 for c in curves])
        known, to_come = _changes_to_come(curves, objective, warp)
        if len(known):
            values[unfinished] += np.interp(steps[unfinished], known, to_come)
        uncertainties[unfinished] = np.maximum(
            1 - steps[unfinished] / (steps[~failed].max() + 0.1), 0
        )
        if finished.any() and not len(known):
            # With no curves to extrapolate, all that is known of the cut-short trials is that a
            # scheduler found them poor. So they count as the worst.
            is_cut_short = statuses == CurveStatus.CUT_SHORT
            np.maximum(values, values[finished].max(), out=values, where=is_cut_short)
    values = np.clip(values, -_FARTHEST, _FARTHEST)
    values[failed] = max(values[~failed].max(), math.log1p(1 / _SOFTNESS))
    return FinalLosses(values, uncertainties, warp)


def _changes_to_come(curves: Sequence[Curve], objective: int, warp: Warp) -> tuple[Array, Array]:
    """Return the logarithms of some steps, and the median change from each to a trial's end.

    Few trials may have reached the end, so the changes are chained backwards: the change from a
    step is that to the trial's next report, plus the median change from there on.
    """
    usable = [c for c in curves if c.status is not CurveStatus.FAILED and len(c.steps) > 1]
    warped = iter(warp.apply(np.array([x[objective] for c in usable for x in c.losses])).tolist())
    moves = defaultdict(list)
    for curve in usable:
        values = [next(warped) for _ in curve.steps]
        next_steps = [
            *curve.steps[1:-1],
            math.inf if curve.status is CurveStatus.FINISHED else curve.steps[-1],
        ]
        for step, next_step, before, after in zip(
            curve.steps, next_steps, values, values[1:], strict=False
        ):
            moves[step].append((next_step, after - before))
    to_come: dict[float, float] = {}
    for step in sorted(moves, reverse=True):
        beyond = {g: _change_from(g, to_come) for g in {next_step for next_step, _ in moves[step]}}
        changes = sorted(change + beyond[next_step] for next_step, change in moves[step])
        to_come[step] = (changes[len(changes) // 2] + changes[(len(changes) - 1) // 2]) / 2
    if to_come:
        to_come[max(curve.steps[-1] for curve in usable)] = 0.0
    steps = sorted(to_come)
    return np.log(np.maximum(steps, 1)), np.array([to_come[step] for step in steps])


def _change_from(step: float, to_come: dict[float, float]) -> float:
    """Return the change to come from the first known step at or after `step`."""
    later = [known for known in to_come if known >= step]
    return to_come[min(later)] if later else 0.0
