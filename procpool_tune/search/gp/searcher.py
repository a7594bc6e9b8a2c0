"""Bayesian optimisation, which suggests the config that a Gaussian process rates most promising.

A model of the loss gets more out of each result than TPE does. That is worth its cost when trials
are few and expensive, from about 20 to 250 of them. After a few first trials, each suggestion
takes three steps:

- extrapolation.py estimates each trial's final loss, for running and cut-short trials too.
- gaussian_process.py fits one model for each objective, on the rows that encoding.py makes.
- acquisition.py scores candidate rows with those models, and searches for the best.

Where a scheduler cuts trials short, a poor config costs only a few steps. The search then
explores first and refines last, going by how many trials it has left. See `_exploration`.

The fit costs the cube of the number of results, so at most 250 are modelled.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

from ...model.objective import Observation
from ...space.space import Params, Space
from ..base import ReplayableSearcher
from .acquisition import (
    GUESS_WIDTH,
    AcquisitionOptimizer,
    ExpectedImprovement,
    Feasibility,
    HypervolumeImprovement,
    guess_prior,
    interior_prior,
)
from .encoding import Array, SpaceEncoder
from .extrapolation import Curve, CurveStatus, Warp, estimate
from .gaussian_process import GaussianProcess

_MOST_DIMENSIONS = 200
_FIRST_TRIALS = 7
"""The number of trials, spread over the space, before the model is first used."""
_FIRST_TRIALS_SPAN = 0.7
"""The share of each range that those trials cover."""
_FEWEST_RESULTS = 3
_MOST_MODELLED, _MOST_PENDING, _MOST_GUESSES = 250, 128, 20
_LOCAL_STARTS = 5
"""Local search starts from this many of the best trials."""
_GUESS_WEIGHT = 5.0
"""The weight of the prior around the guesses, which is divided by the number of results."""
_MARGIN_IN_DEVIATIONS = 4.0
"""At full exploration, only a gain of this many standard deviations of the results counts.

That is out of reach on purpose, so that the score is highest where the model knows least.
"""
_INTERIOR_WEIGHT = 0.5
"""The weight of the prior against the ends of ranges, while the search explores."""
_REFINING_TRIALS, _FADING_TRIALS = 10, 40
"""The last trials do not explore, and exploration fades out over those before them."""
_CYCLE = 125
"""A long sweep refines once in this many trials, since it may be stopped at any time."""
_TOLERANCE = 0.2
"""How much of its score's logarithm a suggestion may give up for random values."""
_FREE_MISSES, _TOLERANCE_FOR_EACH_MISS, _MOST_TOLERANCE = 10, 0.08, 4.0
_AS_GOOD = 0.02
"""A warped loss that beats an earlier one by less than this is no improvement on it."""
_FEASIBILITY_POWER = 3.0
"""The power of the chance of feasibility. The best config is often at a constraint's edge."""


class GpSearcher(ReplayableSearcher):
    """Searches with a Gaussian process, for `search="gp"` and the first trials of `"auto"`."""

    def __init__(self, guesses: Sequence[Params] = ()) -> None:
        """Keep the user's `points_to_evaluate`, which draw the search towards them at first."""
        self._given = guesses
        self._allows: Callable[[Mapping[str, float]], bool] | None = None

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        if len(space.dimensions) > _MOST_DIMENSIONS:
            raise ValueError(f'search="gp" takes up to {_MOST_DIMENSIONS} dimensions; use "tpe"')
        self._space = space
        self._encoder = encoder = SpaceEncoder(space)
        self._rng = np.random.default_rng(seed)
        self._curves: dict[int, Curve] = {}
        self._objectives = objectives
        self._has_related = self._has_short_scales = False
        self._processes = self._new_processes()
        self._feasibility = Feasibility(encoder)
        self._trials_left = math.inf
        self._guesses = np.array([encoder.row(p) for p in self._given[:_MOST_GUESSES] if p])
        self._design = _initial_design(self._rng, encoder.is_ordered)
        self._thread_pools = ThreadpoolController()

    def restrict(self, allows: Callable[[Mapping[str, float]], bool]) -> None:
        self._allows = allows

    def ask(self, trial_id: int, fixed: Mapping[str, float]) -> Params:
        self._curves.pop(trial_id, None)
        if (params := self._if_settled(fixed)) is None:
            # Matrices this small gain nothing from threads, and the workers need the CPUs.
            with self._thread_pools.limit(limits=1, user_api="blas"):
                params = self._encoder.params(self._choose(self._optimizer(fixed)), fixed)
        self._curves[trial_id] = Curve(self._encoder.row(params))
        return params

    def tell_trials_left(self, count: float) -> None:
        self._trials_left = count

    def tell_progress(self, observation: Observation) -> None:
        curve = self._curve(observation)
        curve.add(observation)
        curve.status = CurveStatus.RUNNING

    def tell_pause(self, observation: Observation) -> None:
        self.tell_progress(observation)
        self._curves[observation.trial_id].status = CurveStatus.CUT_SHORT

    def tell(self, observation: Observation) -> None:
        if observation.is_related and not self._has_related:
            self._has_related = True
            self._processes = self._new_processes()
        curve = self._curve(observation)
        curve.add(observation)
        curve.status = CurveStatus.CUT_SHORT if observation.cut_short else CurveStatus.FINISHED
        if observation.losses is None:
            curve.status = CurveStatus.FAILED

    def _new_processes(self) -> list[GaussianProcess]:
        """Return an unfitted model for each objective."""
        columns = self._encoder.is_ordered
        if self._has_related:
            # One more column says which sweep a row is from. The length scale that is fitted
            # for it says how alike the sweeps are.
            columns = np.append(columns, False)
        # A smooth model needs fewer trials, but can miss a narrow region that trains well. Under a
        # scheduler, there are trials enough to look.
        return [
            GaussianProcess(columns, short_scales=self._has_short_scales)
            for _ in range(self._objectives)
            if self._encoder.width
        ]

    def _exploration(self) -> float:
        """Return how far the next suggestion should explore, from 0 to 1.

        What exploring finds is of use only if later trials can build on it.
        """
        made = sum(not curve.is_related for curve in self._curves.values())
        left = min(self._trials_left, _CYCLE - 1 - made % _CYCLE)
        return min(max((left - _REFINING_TRIALS) / _FADING_TRIALS, 0.0), 1.0)

    def _curve(self, observation: Observation) -> Curve:
        row = self._encoder.row(observation.params)
        curve = self._curves.setdefault(observation.trial_id, Curve(row))
        # PBT may have changed the trial's params.
        curve.row = row
        return curve

    def _optimizer(self, fixed: Mapping[str, float]) -> AcquisitionOptimizer:
        encoder, allows = self._encoder, self._allows
        test = (lambda row: allows(encoder.params(row, fixed))) if allows else None
        return AcquisitionOptimizer(encoder, encoder.row(fixed), self._rng, test)

    def _if_settled(self, fixed: Mapping[str, float]) -> Params | None:
        """Return the params if `fixed` leaves nothing to choose, or else None."""
        params = self._space.draw(lambda _, dimension: dimension.at(0.5), fixed)
        return params if params.keys() <= fixed.keys() else None

    def _choose(self, optimizer: AcquisitionOptimizer) -> Array:
        """Return the row for the next trial."""
        encoder, curves = self._encoder, list(self._curves.values())
        known = [curve for curve in curves if curve.losses or curve.status is CurveStatus.FAILED]
        results = sum(curve.status is not CurveStatus.FAILED for curve in known)
        if results < _FEWEST_RESULTS or len(curves) < _FIRST_TRIALS:
            return self._initial_row(optimizer, len(curves))
        known = self._worth_modelling(known)
        # The model is never told how a cut-short trial would have ended. It would therefore expect
        # to learn much from a repeat, unless that trial counts as pending, as a running one does.
        cut_short = [curve for curve in curves if curve.status is CurveStatus.CUT_SHORT]
        running = [curve for curve in curves if curve.status is CurveStatus.RUNNING]
        pending = [curve for curve in cut_short + running if not curve.is_related][-_MOST_PENDING:]
        is_cheap = _poor_trials_are_cheap(curves)
        if is_cheap and not self._has_short_scales:
            self._has_short_scales = True
            self._processes = self._new_processes()
        rows = np.array([curve.row for curve in known + pending])
        tried = encoder.filled(rows)
        models, values = self._fit(known, tried)
        is_feasible = np.array([curve.is_feasible for curve in known + pending])
        is_feasible[len(known) :] &= self._feasibility(tried[len(known) :]) > np.log(0.5)
        # Until some trial keeps to the constraints, the chance of that is all that counts.
        weight = float(is_feasible.any())
        is_feasible |= not weight
        exploration = self._exploration() if is_cheap else 0.0
        margin = exploration * _MARGIN_IN_DEVIATIONS * float(values.std())
        gain = (
            ExpectedImprovement(models[0][0], tried, is_feasible, margin)
            if len(models) == 1
            else HypervolumeImprovement(models, tried, is_feasible, self._rng)
        )

        def acquisition(rows: Array) -> Array:
            score = weight * gain(rows) + _FEASIBILITY_POWER * self._feasibility(rows)
            if exploration:
                score += _INTERIOR_WEIGHT * interior_prior(encoder, rows)
            if len(self._guesses):
                # As in PiBO (Hvarfner and others, 2022), results come to outweigh the prior.
                score += _GUESS_WEIGHT / len(known) * guess_prior(encoder, self._guesses, rows)
            return score

        everything = encoder.filled(np.array([curve.row for curve in curves]))
        leaders = gain.rank_keys <= np.sort(gain.rank_keys)[:_LOCAL_STARTS][-1]
        best = optimizer.maximize(acquisition, rows[leaders], everything)
        is_comparable = is_feasible[: len(known)] & [not curve.is_related for curve in known]
        tolerance = _TOLERANCE
        if is_cheap and len(models) == 1:
            tolerance = _growing_tolerance(np.where(is_comparable, values, np.inf))
        return optimizer.vary(best, acquisition, tolerance, everything)

    def _fit(
        self, known: list[Curve], tried: Array
    ) -> tuple[list[tuple[GaussianProcess, Warp]], Array]:
        """Fit a model for each objective. Return the models, and the values given to the last.

        `tried` holds the rows of `known`, followed by those of the pending trials.
        """
        rows, pending = tried[: len(known)], tried[len(known) :]
        is_related, models = np.array([curve.is_related for curve in known]), []
        if self._has_related:
            rows = np.column_stack([rows, is_related])
        for objective, process in enumerate(self._processes):
            values, uncertainties, warp = estimate(known, objective)
            process.fit(rows, values, np.maximum(uncertainties, is_related))
            if len(pending):
                process.add_pending(pending)
            models.append((process, warp))
        self._feasibility.fit(known)
        return models, values

    def _initial_row(self, optimizer: AcquisitionOptimizer, made: int) -> Array:
        """Return a row for an early trial. With guesses, two in three are near one."""
        if len(self._guesses) and made % 3 and made < 2 * _FIRST_TRIALS:
            return np.asarray(optimizer.near(self._guesses, 1, GUESS_WIDTH, share=1.0)[0])
        if made < _FIRST_TRIALS:
            return np.asarray(optimizer.rows_at(self._design[made : made + 1])[0])
        return np.asarray(optimizer.random_rows(1)[0])

    def _worth_modelling(self, known: list[Curve]) -> list[Curve]:
        """Return the best curves and a sample of the rest, since the fit's cost is cubic."""
        if len(known) <= _MOST_MODELLED:
            return known
        each, chosen = _MOST_MODELLED // 2 // len(self._processes), set[int]()
        usable = [n for n, curve in enumerate(known) if curve.status is not CurveStatus.FAILED]
        for objective in range(len(self._processes)):
            ranks = {
                n: (
                    not known[n].is_feasible,
                    known[n].status is not CurveStatus.FINISHED,
                    known[n].losses[-1][objective],
                )
                for n in usable
            }
            chosen.update(sorted(usable, key=ranks.__getitem__)[: max(each, 1)])
        rest = [n for n in range(len(known)) if n not in chosen]
        sample = self._rng.permutation(rest)[: max(_MOST_MODELLED - len(chosen), 0)]
        return [known[n] for n in sorted([*chosen, *sample])]


def _poor_trials_are_cheap(curves: Sequence[Curve]) -> bool:
    """Return whether over a third of the trials with a result were cut short.

    A scheduler brings that about. A user who kills the odd trial does not.
    """
    statuses = [curve.status for curve in curves if not curve.is_related]
    return 2 * statuses.count(CurveStatus.CUT_SHORT) > statuses.count(CurveStatus.FINISHED)


def _growing_tolerance(values: Array) -> float:
    """Return a tolerance that grows with the trials since the last one that improved on the best.

    While the model finds improvements, it is best followed closely. When it stops, the loss may be
    too rough for it. Varied suggestions then do better, and a scheduler makes poor ones cheap.
    """
    misses = len(values) - 1 - int(np.argmax(values <= values.min() + _AS_GOOD))
    extra = _TOLERANCE_FOR_EACH_MISS * max(misses - _FREE_MISSES, 0)
    return min(_TOLERANCE + extra, _MOST_TOLERANCE)


def _initial_design(rng: np.random.Generator, is_ordered: Array) -> Array:
    """Return positions for the first trials, as a Latin hypercube in the middle of the ranges.

    In that hypercube, each dimension has one trial in each of its equal parts. People choose ranges
    whose ends they expect to be poor, so the first trials keep away from those.
    """
    count, width = _FIRST_TRIALS, len(is_ordered)
    parts = rng.permuted(np.tile(np.arange(count)[:, None], width), axis=0)
    positions = (parts + rng.random((count, width))) / count
    return np.asarray(np.where(is_ordered, 0.5 + _FIRST_TRIALS_SPAN * (positions - 0.5), positions))
