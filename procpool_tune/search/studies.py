"""Searchers that keep a study for the whole sweep, through the ask and tell of Optuna's kind."""

import contextlib
from collections.abc import Mapping
from typing import Any

from ..model.observation import Observation
from ..space.dimensions import Dimension, Options
from ..space.nodes import Params
from ..space.space import Space
from .axes import Axes
from .base import Searcher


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
