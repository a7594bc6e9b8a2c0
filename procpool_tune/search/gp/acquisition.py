"""Finds a row of high merit, by sampling: that works on choices, steps and conditions alike.

How much a config is worth trying. Each figure is a logarithm, so that they can be added.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr

from .encoding import Array, SpaceEncoder
from .extrapolation import Curve, Fate, Warp
from .gaussian_process import GaussianProcess

_DIRECTIONS = 64
GUESS_WIDTH = 0.15
_LEAST_LIKELY = -8.0

_SCATTERED, _NEAR_THE_BEST, _EACH_ROUND, _KEPT = 400, 300, 200, 6
_DIGITS = 9
"""A range's end comes back from a config as almost 1, and is the same place."""
_STRIDES = (0.2, 0.08, 0.025)


class Improvement:
    """The expected improvement of one objective, over the best that is believed of any trial."""

    def __init__(
        self, process: GaussianProcess, tried: Array, is_allowed: Array, margin: float
    ) -> None:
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
        models: Sequence[tuple[GaussianProcess, Warp]],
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

    def __init__(self, cube: SpaceEncoder) -> None:
        self._cube = cube
        self._processes: dict[int, GaussianProcess] = {}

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
            process = self._processes.setdefault(index, GaussianProcess(self._cube.is_ordered))
            doubts = np.array([c.is_related or c.fate is not Fate.FINISHED for c in known], float)
            process.fit(self._cube.filled(np.array([c.row for c in known])), values, doubts)

    def __call__(self, rows: Array) -> Array:
        predictions = (process.predict(rows) for process in self._processes.values())
        return np.asarray(sum(log_ndtr(-mean / deviation) for mean, deviation in predictions))


def inwardness(cube: SpaceEncoder, rows: Array) -> Array:
    """A model with few results is least sure at the edges, where people rarely expect the best."""
    return np.asarray(-((2 * rows[:, cube.is_ordered] - 1) ** 2).sum(1))


def closeness(cube: SpaceEncoder, guesses: Array, rows: Array) -> Array:
    """To the nearest of the user's guesses, which have NaN for what they leave open."""
    gaps = rows[:, None, :] - guesses
    gaps = np.where(cube.is_ordered, gaps / GUESS_WIDTH, np.abs(np.sign(gaps)) * 1.5)
    return np.asarray(np.maximum(-np.nansum(gaps**2, 2).min(1) / 2, _LEAST_LIKELY))


class AcquisitionOptimizer:
    def __init__(
        self,
        cube: SpaceEncoder,
        fixed: Array,
        dice: np.random.Generator,
        allows: Callable[[Array], bool] | None,
    ) -> None:
        """`fixed` has NaN where a row may vary."""
        self._cube = cube
        self._fixed = fixed
        self._dice = dice
        self._allows = allows

    def climb(self, merit: Callable[[Array], Array], starts: Array, tried: Array) -> Array:
        """`starts` are good rows, which may have NaNs. The result is in `tried` only if all are."""
        near = self.near(starts, _NEAR_THE_BEST, _STRIDES[0])
        leaders = self._best_of(np.vstack([self.scattered(_SCATTERED), near]), merit, tried)
        for stride in _STRIDES:
            rows = np.vstack([leaders, self.near(leaders, _EACH_ROUND, stride)])
            leaders = self._best_of(rows, merit, tried)
        return np.asarray(leaders[0])

    def pick(self, merit: Callable[[Array], Array], draws: int, tried: Array) -> Array:
        """The best of that many random draws."""
        return np.asarray(self._best_of(self.scattered(draws), merit, tried)[0])

    def scattered(self, count: int) -> Array:
        return self._pinned(self._cube.at(self._dice.random((count, self._cube.width))))

    def near(self, starts: Array, count: int, stride: float, share: float | None = None) -> Array:
        """Each moves in about that share of its dimensions: by default, in a few or in many."""
        dice, anywhere = self._dice, self.scattered(count)
        rows = starts[dice.integers(len(starts), size=count)]
        rows = np.where(np.isnan(rows), anywhere, rows)
        chances = dice.random(rows.shape)
        shares = share or dice.random((count, 1))
        moves = (chances < shares) | (chances == chances.min(1, keepdims=True))
        nudged = np.clip(rows + stride * dice.standard_t(3, rows.shape), 0, 1)
        switched = np.where(dice.random(rows.shape) < 0.3, anywhere, rows)
        return self._pinned(
            np.where(moves, np.where(self._cube.is_ordered, nudged, switched), rows)
        )

    def _best_of(self, rows: Array, merit: Callable[[Array], Array], tried: Array) -> Array:
        modelled, fingerprint = self._cube.as_modelled(rows), self._dice.random(self._cube.width)
        taken = (self._cube.as_modelled(tried).round(_DIGITS) * fingerprint).sum(1)
        prints, distinct = np.unique(
            (modelled.round(_DIGITS) * fingerprint).sum(1), return_index=True
        )
        merits = merit(modelled[distinct]) - 1e9 * np.isin(prints, taken)
        ranked = rows[distinct[np.argsort(-merits)]]
        allowed = (
            list(itertools.islice(filter(self._allows, ranked), _KEPT)) if self._allows else []
        )
        return np.asarray(allowed or ranked[:_KEPT])

    def _pinned(self, rows: Array) -> Array:
        return np.where(np.isnan(self._fixed), rows, self._fixed)
