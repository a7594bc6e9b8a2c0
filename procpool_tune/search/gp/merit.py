"""How much a config is worth trying. Each figure is a logarithm, so that they can be added."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr

from .cube import Array, Cube
from .endings import Curve, Fate, Warp
from .process import Process

_DIRECTIONS = 64
GUESS_WIDTH = 0.15
_LEAST_LIKELY = -8.0


class Improvement:
    """The expected improvement of one objective, over the best that is believed of any trial."""

    def __init__(self, process: Process, tried: Array, is_allowed: Array, margin: float) -> None:
        """A gain of less than `margin` counts for nothing."""
        self._process = process
        self.standing = np.where(is_allowed, process.predict(tried)[0], np.inf)
        """For each trial; lower is better."""
        self._best = self.standing.min() - margin

    def __call__(self, rows: Array) -> Array:
        mean, deviation = self._process.predict(rows)
        z = np.clip((self._best - mean) / deviation, -1e4, 1e4)
        low, high = np.minimum(z, 0), np.maximum(z, 0)
        # Far below the best the plain formula underflows, and candidates could not be ranked.
        tail = np.log1p(low * math.sqrt(math.pi / 2) * erfcx(-low / math.sqrt(2))) - low**2 / 2
        body = np.log(np.exp(-(high**2) / 2) + math.sqrt(2 * math.pi) * high * ndtr(high))
        return np.asarray(np.log(deviation) + tail + body)


class FrontImprovement:
    """The expected growth of the volume that the front dominates.

    That volume is a mean, over directions, of a power of how far the front reaches in each
    (Golovin and Zhang, 2020). So one draw of the objectives for each direction estimates it.
    """

    def __init__(
        self,
        models: Sequence[tuple[Process, Warp]],
        tried: Array,
        is_allowed: Array,
        dice: np.random.Generator,
    ) -> None:
        self._models = models
        believed = np.array([warp.undo(process.predict(tried)[0]) for process, warp in models])
        # One that breaks a constraint is taken for the worst on every objective.
        believed = np.where(is_allowed, believed, believed.max(1, keepdims=True))
        is_no_worse = (believed[:, :, None] <= believed[:, None, :]).all(0)
        self.standing = (is_no_worse & ~is_no_worse.T).sum(0)
        ideal, worst = believed.min(1), believed[:, self.standing == 0].max(1)
        # A front of one point has no extent, so it reaches at least to the typical trial.
        self._corner = np.maximum(worst + (worst - ideal) / 10, np.median(believed, 1)) + 1e-9
        directions = np.abs(dice.normal(size=(len(models), _DIRECTIONS))) + 1e-3
        self._strides = (self._corner - ideal)[:, None] * directions
        self._strides /= np.linalg.norm(directions, axis=0)
        self._draws = dice.normal(size=directions.shape)
        self._reached = self._reach(believed[:, :, None]).max(0)

    def __call__(self, rows: Array) -> Array:
        outcomes = []
        for (process, warp), draws in zip(self._models, self._draws, strict=True):
            mean, deviation = process.predict(rows)
            outcomes.append(warp.undo(mean[:, None] + deviation[:, None] * draws))
        reach, power = self._reach(np.array(outcomes)), len(self._models)
        growth = np.maximum(np.maximum(reach, 0) ** power - self._reached**power, 0).mean(1)
        # Where none is expected, the nearest miss is best.
        nearness = np.exp(np.clip((reach - self._reached).max(1), -50, 0))
        return np.asarray(np.log(growth + 1e-9 * nearness))

    def _reach(self, outcomes: Array) -> Array:
        return np.asarray(
            ((self._corner[:, None, None] - outcomes) / self._strides[:, None]).min(0)
        )


class Feasibility:
    """The chance that a config keeps to the constraints."""

    def __init__(self, cube: Cube) -> None:
        self._cube = cube
        self._processes: dict[int, Process] = {}

    def fit(self, curves: Sequence[Curve]) -> None:
        for index in range(max(len(curve.violations) for curve in curves)):
            known = [
                c
                for c in curves
                if c.violations and (c.violations[index] < math.inf or c.fate is Fate.FINISHED)
            ]
            if not known:
                continue
            values = np.array([curve.violations[index] for curve in known])
            sizes = np.abs(values[np.isfinite(values) & (values != 0)])
            # The sign is kept, and values far from the bound matter little.
            values = np.arcsinh(np.clip(values / (np.median(sizes) if len(sizes) else 1), -30, 30))
            process = self._processes.setdefault(index, Process(self._cube.is_ordered))
            doubts = np.array([c.is_related or c.fate is not Fate.FINISHED for c in known], float)
            process.fit(self._cube.filled(np.array([c.row for c in known])), values, doubts)

    def __call__(self, rows: Array) -> Array:
        predictions = (process.predict(rows) for process in self._processes.values())
        return np.asarray(sum(log_ndtr(-mean / deviation) for mean, deviation in predictions))


def inwardness(cube: Cube, rows: Array) -> Array:
    """A model with few results is least sure at the edges, where people rarely expect the best."""
    return np.asarray(-((2 * rows[:, cube.is_ordered] - 1) ** 2).sum(1))


def closeness(cube: Cube, guesses: Array, rows: Array) -> Array:
    """To the nearest of the user's guesses, which have NaN for what they leave open."""
    gaps = rows[:, None, :] - guesses
    gaps = np.where(cube.is_ordered, gaps / GUESS_WIDTH, np.abs(np.sign(gaps)) * 1.5)
    return np.asarray(np.maximum(-np.nansum(gaps**2, 2).min(1) / 2, _LEAST_LIKELY))
