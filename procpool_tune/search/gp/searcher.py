"""Asks the model where the next trial should go."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ...model.events import Observation
from ...space.nodes import Params
from ...space.space import Space
from ..base import Repeatable
from .climbing import Climber
from .cube import Array, Cube
from .endings import Curve, Fate, estimate
from .merit import GUESS_WIDTH, FrontImprovement, Improvement, closeness
from .process import Process

MOST_DIMENSIONS = 200
STARTS = 6
_FEWEST_RESULTS = 3
_MOST_MODELLED, _MOST_BELIEVED, _MOST_GUESSES = 250, 128, 20
_CLIMBED_FROM = 5
TRUST_IN_GUESSES = 5.0


class GpSearcher(Repeatable):
    def __init__(self, guesses: Sequence[Params] = ()) -> None:
        """`guesses` are the user's, and draw the search towards them at first."""
        self._given = guesses

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        if len(space.dimensions) > MOST_DIMENSIONS:
            raise ValueError(f'search="gp" takes up to {MOST_DIMENSIONS} dimensions; use "tpe"')
        self._space = space
        self._cube = cube = Cube(space)
        self._dice = np.random.default_rng(seed)
        self._curves: dict[int, Curve] = {}
        self._processes = [Process(cube.is_ordered) for _ in range(objectives) if cube.width]
        self._guesses = np.array([cube.row(p) for p in self._given[:_MOST_GUESSES] if p])
        self._libraries = ThreadpoolController()

    def ask(self, trial_id: int, fixed: Mapping[str, Any]) -> Params:
        self._curves.pop(trial_id, None)
        if (params := self._if_settled(fixed)) is None:
            # Matrices this small gain nothing from threads, and the workers need the CPUs.
            with self._libraries.limit(limits=1, user_api="blas"):
                climber = Climber(self._cube, self._cube.row(fixed), self._dice)
                params = self._cube.params(self._choose(climber), fixed)
        self._curves[trial_id] = Curve(self._cube.row(params))
        return params

    def tell_progress(self, observation: Observation) -> None:
        self._curve(observation).add(observation)

    def tell(self, observation: Observation) -> None:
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

    def _if_settled(self, fixed: Mapping[str, Any]) -> Params | None:
        params = self._space.draw(lambda _, dimension: dimension.at(0.5), fixed)
        return params if params.keys() <= fixed.keys() else None

    def _choose(self, climber: Climber) -> Array:
        cube, curves = self._cube, list(self._curves.values())
        known = [curve for curve in curves if curve.losses or curve.fate is Fate.FAILED]
        results = sum(curve.fate is not Fate.FAILED for curve in known)
        if results < _FEWEST_RESULTS or len(curves) < STARTS:
            return self._start(climber, curves)
        known = self._worth_modelling(known)
        running = [curve for curve in curves if curve.fate is Fate.RUNNING][-_MOST_BELIEVED:]
        rows = np.array([curve.row for curve in known + running])
        tried, models = cube.filled(rows), []
        for objective, process in enumerate(self._processes):
            values, doubts, warp = estimate(known, objective)
            process.fit(tried[: len(known)], values, doubts)
            if running:
                process.believe(tried[len(known) :])
            models.append((process, warp))
        gain = (
            Improvement(models[0][0], tried)
            if len(models) == 1
            else FrontImprovement(models, tried, self._dice)
        )
        # As in PiBO (Hvarfner and others, 2022), results come to outweigh a bad guess.
        trust = TRUST_IN_GUESSES / len(known) if len(self._guesses) else 0

        def merit(rows: Array) -> Array:
            return gain(rows) + (trust and trust * closeness(cube, self._guesses, rows))

        leaders = gain.standing <= np.sort(gain.standing)[:_CLIMBED_FROM][-1]
        return climber.climb(merit, rows[leaders], cube.filled(np.array([c.row for c in curves])))

    def _start(self, climber: Climber, curves: list[Curve]) -> Array:
        """Of a few draws, the farthest from all so far. With guesses, most are near one."""
        cube = self._cube
        if len(self._guesses) and len(curves) % 3 and len(curves) < 2 * STARTS:
            rows = climber.near(self._guesses, 3, GUESS_WIDTH, share=1.0)
        else:
            rows = climber.scattered(FEW)
        if not curves:
            return np.asarray(rows[0])
        tried = cube.filled(np.array([curve.row for curve in curves[-_MOST_MODELLED:]]))
        gaps = cube.as_modelled(rows)[:, None, :] - tried
        distances = np.where(cube.is_ordered, gaps**2, (gaps != 0) / 4).sum(2).min(1)
        return np.asarray(rows[distances.argmax()])

    def _worth_modelling(self, known: list[Curve]) -> list[Curve]:
        """The best, and a sample of the rest, since the cost is cubic."""
        if len(known) <= _MOST_MODELLED:
            return known
        each, chosen = _MOST_MODELLED // 2 // len(self._processes), set[int]()
        usable = [n for n, curve in enumerate(known) if curve.fate is not Fate.FAILED]
        for objective in range(len(self._processes)):
            ranks = {
                n: (known[n].fate is not Fate.FINISHED, known[n].losses[-1][objective])
                for n in usable
            }
            chosen.update(sorted(usable, key=ranks.__getitem__)[: max(each, 1)])
        rest = [n for n in range(len(known)) if n not in chosen]
        sample = self._dice.permutation(rest)[: max(_MOST_MODELLED - len(chosen), 0)]
        return [known[n] for n in sorted([*chosen, *sample])]


FEW = 4
