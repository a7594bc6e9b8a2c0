"""Searchers that keep a study for the whole sweep, through the ask and tell of Optuna's kind.

A space's dimensions in the terms that Optuna and rustuna share.
"""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

from ..model.objective import Observation
from ..space.dimensions import Dimension, Normal, Options, Rounded
from ..space.space import Params, Space
from .base import Searcher


class Axis:
    """One dimension as a categorical, an integer or a float parameter."""

    def __init__(self, dimension: Dimension) -> None:
        self._dimension = dimension
        self._counts_steps = False
        self._arguments: dict[str, Any]
        if isinstance(dimension, Options):
            self._kind, self._arguments = "categorical", {"choices": list(range(dimension.size))}
        elif isinstance(dimension, Normal | Rounded):
            self._kind, self._arguments = "float", {"low": 0.0, "high": 1.0}
        elif dimension.step not in (None, 1) and not dimension.log:
            self._counts_steps = True
            self._kind, self._arguments = "int", {"low": 0, "high": (dimension.size or 1) - 1}
        else:
            number = int if dimension.step == 1 else float
            bounds = {"low": number(dimension.low), "high": number(dimension.high)}
            self._kind, self._arguments = number.__name__, {**bounds, "log": dimension.log}

    def distribution(self, library: Any) -> Any:
        return getattr(library.distributions, f"{self._kind.title()}Distribution")(
            **self._arguments
        )

    def suggest(self, trial: Any, name: str) -> float:
        dimension = self._dimension
        theirs: float = getattr(trial, f"suggest_{self._kind}")(name, **self._arguments)
        if isinstance(dimension, Options):
            return theirs
        if isinstance(dimension, Normal | Rounded):
            return dimension.at(theirs)
        if dimension.step is None:
            return max(dimension.low, min(theirs, math.nextafter(dimension.high, -math.inf)))
        return dimension.nearest(
            dimension.low + theirs * dimension.step if self._counts_steps else theirs
        )

    def encode(self, value: float) -> float:
        dimension = self._dimension
        if isinstance(dimension, Options):
            return value
        if isinstance(dimension, Normal | Rounded):
            return dimension.position(value)
        value = dimension.nearest(value)
        if self._counts_steps:
            return round((value - dimension.low) / (dimension.step or 1))
        return int(value) if self._kind == "int" else float(value)


class Axes(dict[str, Axis]):
    def __init__(self, space: Space, library: Any) -> None:
        super().__init__({name: Axis(dimension) for name, dimension in space.dimensions.items()})
        self._library = library
        self._distributions = {name: axis.distribution(library) for name, axis in self.items()}

    def encode(self, params: Mapping[str, Any]) -> dict[str, float]:
        return {name: self[name].encode(value) for name, value in params.items() if name in self}

    def finished_trial(self, params: Mapping[str, Any], **outcome: Any) -> Any:
        """The library's record of a trial, for `study.add_trial`."""
        encoded = self.encode(params)
        distributions = {name: self._distributions[name] for name in encoded}
        return self._library.create_trial(params=encoded, distributions=distributions, **outcome)


class StudySearcher(Searcher):
    """A subclass calls `_open` in `setup`, and says how a result reaches the study."""

    def _open(self, space: Space, objectives: int, library: Any, sampler: Any) -> None:
        self._space = space
        self._objectives = objectives
        self._axes = Axes(space, library)
        self._states = library.trial.TrialState
        self._study = library.create_study(sampler=sampler, directions=["minimize"] * objectives)
        self._in_flight: dict[int, tuple[Any, Params]] = {}

    def ask(self, trial_id: int, fixed: Mapping[str, Any]) -> Params | None:
        self._withdraw(trial_id)
        if settled := self._axes.encode(fixed):
            self._study.enqueue_trial(settled)
        trial = self._study.ask()
        for name in settled:
            self._axes[name].suggest(trial, name)

        def pick(name: str, dimension: Dimension) -> float:
            return self._axes[name].suggest(trial, name)

        params = self._space.draw(pick, fixed)
        self._in_flight[trial_id] = trial, params
        return params

    def tell(self, observation: Observation) -> None:
        trial, params = self._in_flight.get(observation.trial_id, (None, None))
        if params == observation.params:
            del self._in_flight[observation.trial_id]
            self._finish(trial, observation)
        else:
            # It comes from before a resume, or was changed after it was asked for.
            self._withdraw(observation.trial_id)
            self._adopt(observation)

    def _withdraw(self, trial_id: int) -> None:
        with contextlib.suppress(KeyError):
            self._study.tell(self._in_flight.pop(trial_id)[0].number, state=self._states.FAIL)

    def _finish(self, trial: Any, observation: Observation) -> None:
        raise NotImplementedError

    def _adopt(self, observation: Observation) -> None:
        raise NotImplementedError


def require_numbers(who: str, space: Space, objectives: int) -> None:
    """CMA-ES would draw anything else at random."""
    if objectives > 1:
        raise ValueError(f'{who} takes one objective; use "tpe" or "nsga2"')
    for name, dimension in space.dimensions.items():
        is_choice = isinstance(dimension, Options) and name not in space.grid and dimension.size > 1
        if is_choice or name in space.conditional:
            raise ValueError(
                f"{who} takes only numbers that every config has, and {name!r} is "
                f'{"a choice" if is_choice else "conditional"}; use "tpe"'
            )
