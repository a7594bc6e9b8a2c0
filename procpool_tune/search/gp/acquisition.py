"""The acquisition functions, which score how much a config is worth trying, and their optimiser.

One objective is scored by expected improvement, and several by expected hypervolume improvement.
The chance of keeping to the constraints, and the priors on where good configs lie, multiply that
score. Each function returns a logarithm, so that the factors can be added, and so that candidates
can still be ranked where the score itself would underflow.

The optimiser samples candidates and refines the best by local random search. Unlike gradient
ascent, that works on choices, stepped ranges and conditional dimensions alike.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr

from .encoding import Array, SpaceEncoder
from .extrapolation import Curve, CurveStatus, Warp
from .gaussian_process import GaussianProcess

_DIRECTIONS = 64
GUESS_WIDTH = 0.15
"""The standard deviation of the prior around a guess, where each dimension runs from 0 to 1."""
_LEAST_LIKELY = -8.0
"""The floor of that prior's logarithm, so that a bad guess rules nothing out."""

_RANDOM_ROWS, _NEAR_THE_BEST, _EACH_ROUND, _KEPT = 400, 300, 200, 6
_VARIANTS = 300
_DIGITS = 9
"""Rows are compared to this many digits, since a range's end is encoded as almost 1."""
_STEP_SIZES = (0.3, 0.2, 0.1, 0.06, 0.025)
"""The size of the steps in each round of local search."""


class ExpectedImprovement:
    """The expected improvement of one objective, over the best mean predicted for any trial."""

    def __init__(
        self, process: GaussianProcess, tried: Array, is_feasible: Array, margin: float
    ) -> None:
        """Find the value to beat. A gain of less than `margin` counts for nothing."""
        self._process = process
        self.rank_keys = np.where(is_feasible, process.predict(tried)[0], np.inf)
        """Each trial's predicted value, or infinity if it breaks a constraint."""
        self._best = self.rank_keys.min() - margin

    def __call__(self, rows: Array) -> Array:
        mean, deviation = self._process.predict(rows)
        z = np.clip((self._best - mean) / deviation, -1e4, 1e4)
        low, high = np.minimum(z, 0), np.maximum(z, 0)
        # Far below the best the plain formula underflows, and candidates could not be ranked.
        tail = np.log1p(low * math.sqrt(math.pi / 2) * erfcx(-low / math.sqrt(2))) - low**2 / 2
        body = np.log(np.exp(-(high**2) / 2) + math.sqrt(2 * math.pi) * high * ndtr(high))
        return np.asarray(np.log(deviation) + tail + body)


class HypervolumeImprovement:
    """The expected growth of the hypervolume that the Pareto front dominates.

    That volume is a mean, over directions, of a power of how far the front reaches in each (Golovin
    and Zhang, 2020). So one draw of the objectives for each direction estimates it.
    """

    def __init__(
        self,
        models: Sequence[tuple[GaussianProcess, Warp]],
        tried: Array,
        is_feasible: Array,
        rng: np.random.Generator,
    ) -> None:
        self._models = models
        predicted = np.array([warp.undo(process.predict(tried)[0]) for process, warp in models])
        # A trial that breaks a constraint is taken for the worst on every objective.
        predicted = np.where(is_feasible, predicted, predicted.max(1, keepdims=True))
        is_no_worse = (predicted[:, :, None] <= predicted[:, None, :]).all(0)
        self.rank_keys = (is_no_worse & ~is_no_worse.T).sum(0)
        """For each trial, the number of others that are predicted to dominate it."""
        ideal, worst = predicted.min(1), predicted[:, self.rank_keys == 0].max(1)
        # A front of one point has no extent, so it reaches at least to the typical trial.
        self._reference = np.maximum(worst + (worst - ideal) / 10, np.median(predicted, 1)) + 1e-9
        directions = np.abs(rng.normal(size=(len(models), _DIRECTIONS))) + 1e-3
        self._directions = (self._reference - ideal)[:, None] * directions
        self._directions /= np.linalg.norm(directions, axis=0)
        self._draws = rng.normal(size=directions.shape)
        self._reached = self._reach(predicted[:, :, None]).max(0)

    def __call__(self, rows: Array) -> Array:
        outcomes = []
        for (process, warp), draws in zip(self._models, self._draws, strict=True):
            mean, deviation = process.predict(rows)
            outcomes.append(warp.undo(mean[:, None] + deviation[:, None] * draws))
        reach, power = self._reach(np.array(outcomes)), len(self._models)
        growth = np.maximum(np.maximum(reach, 0) ** power - self._reached**power, 0).mean(1)
        # Where no growth is expected, the nearest miss is best.
        nearness = np.exp(np.clip((reach - self._reached).max(1), -50, 0))
        return np.asarray(np.log(growth + 1e-9 * nearness))

    def _reach(self, outcomes: Array) -> Array:
        """Return how far each outcome lies from the reference point, along each direction."""
        return np.asarray(
            ((self._reference[:, None, None] - outcomes) / self._directions[:, None]).min(0)
        )


class Feasibility:
    """The probability that a config keeps to the constraints, from one model for each."""

    def __init__(self, encoder: SpaceEncoder) -> None:
        self._encoder = encoder
        self._processes: dict[int, GaussianProcess] = {}

    def fit(self, curves: Sequence[Curve]) -> None:
        for index in range(max(len(curve.violations) for curve in curves)):
            known = [
                c
                for c in curves
                if c.violations
                and (c.violations[index] < math.inf or c.status is CurveStatus.FINISHED)
            ]
            if not known:
                continue
            values = np.array([curve.violations[index] for curve in known])
            sizes = np.abs(values[np.isfinite(values) & (values != 0)])
            # The sign is kept, and values far from the bound matter little.
            values = np.arcsinh(np.clip(values / (np.median(sizes) if len(sizes) else 1), -30, 30))
            process = self._processes.setdefault(index, GaussianProcess(self._encoder.is_ordered))
            uncertainties = np.array(
                [c.is_related or c.status is not CurveStatus.FINISHED for c in known], float
            )
            process.fit(
                self._encoder.filled(np.array([c.row for c in known])), values, uncertainties
            )

    def __call__(self, rows: Array) -> Array:
        predictions = (process.predict(rows) for process in self._processes.values())
        return np.asarray(sum(log_ndtr(-mean / deviation) for mean, deviation in predictions))


def guess_prior(encoder: SpaceEncoder, guesses: Array, rows: Array) -> Array:
    """Return a log prior that favours rows near any of the user's guesses.

    A guess has NaN for each dimension that it leaves open.
    """
    gaps = rows[:, None, :] - guesses
    gaps = np.where(encoder.is_ordered, gaps / GUESS_WIDTH, np.abs(np.sign(gaps)) * 1.5)
    return np.asarray(np.maximum(-np.nansum(gaps**2, 2).min(1) / 2, _LEAST_LIKELY))


def interior_prior(encoder: SpaceEncoder, rows: Array) -> Array:
    """Return a log prior that is flat inside each range, and falls to -1 at its ends.

    While the search explores, the score is highest where the model knows least. That is in the
    corners of the space, where training often diverges or learns nothing.
    """
    return np.asarray(-((2 * rows[:, encoder.is_ordered] - 1) ** 8).sum(1))


class AcquisitionOptimizer:
    """Searches for the row with the highest acquisition score."""

    def __init__(
        self,
        encoder: SpaceEncoder,
        fixed: Array,
        rng: np.random.Generator,
        allows: Callable[[Array], bool] | None,
    ) -> None:
        """Take the limits: `fixed` has NaN where a row may vary, and `allows` applies `where`."""
        self._encoder = encoder
        self._fixed = fixed
        self._rng = rng
        self._allows = allows

    def maximize(self, acquisition: Callable[[Array], Array], starts: Array, tried: Array) -> Array:
        """Return the best row found by random sampling, followed by rounds of local search.

        `starts` are good rows to search around, and may have NaNs. The result is in `tried` only if
        every candidate is.
        """
        near = self.near(starts, _NEAR_THE_BEST, _STEP_SIZES[1])
        leaders = self._best_of(
            np.vstack([self.random_rows(_RANDOM_ROWS), near]), acquisition, tried
        )
        for step_size in _STEP_SIZES:
            rows = np.vstack([leaders, self.near(leaders, _EACH_ROUND, step_size)])
            leaders = self._best_of(rows, acquisition, tried)
        return np.asarray(leaders[0])

    def vary(
        self, row: Array, acquisition: Callable[[Array], Array], tolerance: float, tried: Array
    ) -> Array:
        """Return `row` with as many dimensions drawn at random as cost it at most `tolerance`.

        The highest score is at an end of each range that hardly matters, since the model is least
        sure there. Such ends are no better, and they make suggestions alike. A random value costs
        almost nothing, and can show that the model was wrong to ignore that dimension.
        """
        is_drawn = self._rng.random((_VARIANTS, len(row))) < self._rng.random((_VARIANTS, 1))
        is_drawn[0] = False
        rows = np.where(is_drawn, self.random_rows(_VARIANTS), row)
        modelled = self._encoder.as_modelled(rows)
        scores = acquisition(modelled)
        good_enough = rows[scores >= scores[0] - tolerance]

        def changes(candidates: Array) -> Array:
            return np.asarray((candidates != modelled[0]).sum(1))

        return np.asarray(self._best_of(good_enough, changes, tried)[0])

    def random_rows(self, count: int) -> Array:
        return self.rows_at(self._rng.random((count, self._encoder.width)))

    def rows_at(self, positions: Array) -> Array:
        """Return the rows at these positions, each of which runs from 0 to 1."""
        return self._with_fixed(self._encoder.at(positions))

    def near(
        self, starts: Array, count: int, step_size: float, share: float | None = None
    ) -> Array:
        """Return `count` rows, each a random step away from one of `starts`.

        Each row moves in about `share` of its dimensions. By default each has a random share of its
        own.
        """
        rng, anywhere = self._rng, self.random_rows(count)
        rows = starts[rng.integers(len(starts), size=count)]
        rows = np.where(np.isnan(rows), anywhere, rows)
        chances = rng.random(rows.shape)
        shares = share or rng.random((count, 1))
        moves = (chances < shares) | (chances == chances.min(1, keepdims=True))
        stepped = np.clip(rows + step_size * rng.standard_t(3, rows.shape), 0, 1)
        switched = np.where(rng.random(rows.shape) < 0.3, anywhere, rows)
        return self._with_fixed(
            np.where(moves, np.where(self._encoder.is_ordered, stepped, switched), rows)
        )

    def _best_of(self, rows: Array, acquisition: Callable[[Array], Array], tried: Array) -> Array:
        """Return the few best distinct rows, preferring untried ones that `where` accepts."""
        # A random weighted sum of a row serves as its hash, to find duplicates and repeats.
        modelled, weights = self._encoder.as_modelled(rows), self._rng.random(self._encoder.width)
        taken = (self._encoder.as_modelled(tried).round(_DIGITS) * weights).sum(1)
        hashes, distinct = np.unique((modelled.round(_DIGITS) * weights).sum(1), return_index=True)
        scores = acquisition(modelled[distinct]) - 1e9 * np.isin(hashes, taken)
        ranked = rows[distinct[np.argsort(-scores)]]
        allowed = (
            list(itertools.islice(filter(self._allows, ranked), _KEPT)) if self._allows else []
        )
        return np.asarray(allowed or ranked[:_KEPT])

    def _with_fixed(self, rows: Array) -> Array:
        return np.where(np.isnan(self._fixed), rows, self._fixed)
