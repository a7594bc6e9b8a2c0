"""Asks the model where the next trial should go."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ...model.objective import Observation
from ...space.space import Params, Space
from ..base import Repeatable
from .acquisition import (
    GUESS_WIDTH,
    AcquisitionOptimizer,
    Feasibility,
    FrontImprovement,
    Improvement,
    closeness,
    inwardness,
)
from .encoding import Array, SpaceEncoder
from .extrapolation import Curve, Fate, Warp, estimate
from .gaussian_process import GaussianProcess

MOST_DIMENSIONS = 200
_STARTS = 8
_FEWEST_RESULTS = 3
_MOST_MODELLED, _MOST_BELIEVED, _MOST_GUESSES = 250, 128, 20
_CLIMBED_FROM = 5
_TRUST_IN_GUESSES, _TRUST_IN_RANGES = 5.0, 10.0
_MARGIN = 0.4
"""One suggestion refines the best, and the next looks for a gain of this much more."""
_WANDERING_DRAWS, _MOST_WANDERING, _WANDERING_FOR_EACH_MISS = 30, 0.5, 0.1
_AS_GOOD = 0.02
_CARE = 3.0
"""The power of the chance of keeping to the constraints, whose edge is often the best."""


class GpSearcher(Repeatable):
    def __init__(self, guesses: Sequence[Params] = ()) -> None:
        """`guesses` are the user's, and draw the search towards them at first."""
        self._given = guesses
        self._allows: Callable[[Mapping[str, Any]], bool] | None = None

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        if len(space.dimensions) > MOST_DIMENSIONS:
            raise ValueError(f'search="gp" takes up to {MOST_DIMENSIONS} dimensions; use "tpe"')
        self._space = space
        self._cube = cube = SpaceEncoder(space)
        self._dice = np.random.default_rng(seed)
        self._curves: dict[int, Curve] = {}
        self._processes = [
            GaussianProcess(cube.is_ordered) for _ in range(objectives) if cube.width
        ]
        self._has_related, self._feasibility = False, Feasibility(cube)
        self._guesses = np.array([cube.row(p) for p in self._given[:_MOST_GUESSES] if p])
        self._libraries = ThreadpoolController()

    def restrict(self, allows: Callable[[Mapping[str, Any]], bool]) -> None:
        self._allows = allows

    def ask(self, trial_id: int, fixed: Mapping[str, Any]) -> Params:
        self._curves.pop(trial_id, None)
        if (params := self._if_settled(fixed)) is None:
            # Matrices this small gain nothing from threads, and the workers need the CPUs.
            with self._libraries.limit(limits=1, user_api="blas"):
                params = self._cube.params(self._choose(self._climber(fixed)), fixed)
        self._curves[trial_id] = Curve(self._cube.row(params))
        return params

    def tell_progress(self, observation: Observation) -> None:
        self._curve(observation).add(observation)

    def tell(self, observation: Observation) -> None:
        if observation.is_related and not self._has_related:
            # One more column says whose a row is, and its length how alike the sweeps are.
            columns, self._has_related = np.append(self._cube.is_ordered, False), True
            self._processes = [GaussianProcess(columns) for _ in self._processes]
        curve = self._curve(observation)
        curve.add(observation)
        curve.fate = Fate.CUT_SHORT if observation.cut_short else Fate.FINISHED
        if observation.losses is None:
            curve.fate = Fate.FAILED

    def _curve(self, observation: Observation) -> Curve:
        row = self._cube.row(observation.params)
        curve = self._curves.setdefault(observation.trial_id, Curve(row))
        # PBT may have changed it.
        curve.row = row
        return curve

    def _climber(self, fixed: Mapping[str, Any]) -> AcquisitionOptimizer:
        cube, allows = self._cube, self._allows
        test = (lambda row: allows(cube.params(row, fixed))) if allows else None
        return AcquisitionOptimizer(cube, cube.row(fixed), self._dice, test)

    def _if_settled(self, fixed: Mapping[str, Any]) -> Params | None:
        params = self._space.draw(lambda _, dimension: dimension.at(0.5), fixed)
        return params if params.keys() <= fixed.keys() else None

    def _choose(self, climber: AcquisitionOptimizer) -> Array:
        cube, curves = self._cube, list(self._curves.values())
        known = [curve for curve in curves if curve.losses or curve.fate is Fate.FAILED]
        results = sum(curve.fate is not Fate.FAILED for curve in known)
        if results < _FEWEST_RESULTS or len(curves) < _STARTS:
            return self._start(climber, len(curves))
        known = self._worth_modelling(known)
        running = [curve for curve in curves if curve.fate is Fate.RUNNING][-_MOST_BELIEVED:]
        rows = np.array([curve.row for curve in known + running])
        tried = cube.filled(rows)
        models, values = self._fit(known, tried)
        is_allowed = np.array([curve.is_allowed for curve in known + running])
        is_allowed[len(known) :] &= self._feasibility(tried[len(known) :]) > np.log(0.5)
        # Until one keeps to the constraints, the chance of that is all that counts.
        weight = float(is_allowed.any())
        is_allowed |= not weight
        # Where a scheduler stops poor trials early, it is cheap to be bold.
        is_bold = any(curve.fate is Fate.CUT_SHORT for curve in known)
        margin = _MARGIN * (len(curves) % 2 + is_bold)
        gain = (
            Improvement(models[0][0], tried, is_allowed, margin)
            if len(models) == 1
            else FrontImprovement(models, tried, is_allowed, self._dice)
        )

        def merit(rows: Array) -> Array:
            belief = (0 if is_bold else _TRUST_IN_RANGES) * inwardness(cube, rows)
            if len(self._guesses):
                belief += _TRUST_IN_GUESSES * closeness(cube, self._guesses, rows)
            # As in PiBO (Hvarfner and others, 2022), results come to outweigh what was believed.
            return weight * gain(rows) + _CARE * self._feasibility(rows) + belief / len(known)

        everything = cube.filled(np.array([curve.row for curve in curves]))
        counts = is_allowed[: len(known)] & [not curve.is_related for curve in known]
        if len(models) == 1 and self._is_time_to_wander(np.where(counts, values, np.inf)):
            return climber.pick(merit, _WANDERING_DRAWS, everything)
        leaders = gain.standing <= np.sort(gain.standing)[:_CLIMBED_FROM][-1]
        return climber.climb(merit, rows[leaders], everything)

    def _fit(
        self, known: list[Curve], tried: Array
    ) -> tuple[list[tuple[GaussianProcess, Warp]], Array]:
        """`tried` ends with the running trials. Returns the models, and the last one's values."""
        rows, running = tried[: len(known)], tried[len(known) :]
        is_related, models = np.array([curve.is_related for curve in known]), []
        if self._has_related:
            rows = np.column_stack([rows, is_related])
        for objective, process in enumerate(self._processes):
            values, doubts, warp = estimate(known, objective)
            process.fit(rows, values, np.maximum(doubts, is_related))
            if len(running):
                process.believe(running)
            models.append((process, warp))
        self._feasibility.fit(known)
        return models, values

    def _start(self, climber: AcquisitionOptimizer, made: int) -> Array:
        """A random draw. With guesses, two in three are near one."""
        if len(self._guesses) and made % 3 and made < 2 * _STARTS:
            return np.asarray(climber.near(self._guesses, 1, GUESS_WIDTH, share=1.0)[0])
        return np.asarray(climber.scattered(1)[0])

    def _is_time_to_wander(self, values: Array) -> bool:
        """On a plateau the model grows sure that nothing is better, and would never leave it."""
        misses = len(values) - 1 - np.argmax(values <= values.min() + _AS_GOOD)
        misses *= np.isfinite(values).any()
        return bool(self._dice.random() < min(misses * _WANDERING_FOR_EACH_MISS, _MOST_WANDERING))

    def _worth_modelling(self, known: list[Curve]) -> list[Curve]:
        """The best, and a sample of the rest, since the cost is cubic."""
        if len(known) <= _MOST_MODELLED:
            return known
        each, chosen = _MOST_MODELLED // 2 // len(self._processes), set[int]()
        usable = [n for n, curve in enumerate(known) if curve.fate is not Fate.FAILED]
        for objective in range(len(self._processes)):
            ranks = {
                n: (
                    not known[n].is_allowed,
                    known[n].fate is not Fate.FINISHED,
                    known[n].losses[-1][objective],
                )
                for n in usable
            }
            chosen.update(sorted(usable, key=ranks.__getitem__)[: max(each, 1)])
        rest = [n for n in range(len(known)) if n not in chosen]
        sample = self._dice.permutation(rest)[: max(_MOST_MODELLED - len(chosen), 0)]
        return [known[n] for n in sorted([*chosen, *sample])]
