"""Searches through Optuna's ask-and-tell interface, which rustuna has too.

Both libraries keep their trials in a study, and know three kinds of parameter: categorical, integer
and float. `Axis` expresses each of our dimensions as one of those. `StudySearcher` keeps one study
for a whole sweep, and is the base of `OptunaSearcher` and of the searchers in evolution.py. tpe.py
uses only the axes, because it rebuilds its study as it goes.

The library is passed in as a module, so that this file imports neither of them until it is needed.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Protocol

from ..model.errors import needs_extra
from ..model.objective import Observation
from ..public import public
from ..space.dimensions import Dimension, Normal, Options, Rounded
from ..space.space import Params, Space
from .base import Searcher

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler


class StudyTrial(Protocol):
    """What a `StudySearcher` needs of a trial that its study has suggested."""

    @property
    def number(self) -> int: ...

    def report(self, value: float, step: int) -> None:
        """Give an intermediate value. Only `OptunaSearcher` calls this."""


class Axis:
    """One dimension, expressed as a categorical, an integer or a float parameter of a study.

    A choice becomes its option's index. A normal or rounded dimension becomes a position from 0 to
    1, and a linear range with a step other than 1 becomes a count of steps. Other ranges keep their
    bounds.
    """

    def __init__(self, dimension: Dimension) -> None:
        self._dimension = dimension
        self._counts_steps = False
        self._arguments: dict[str, object]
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

    def distribution(self, library: ModuleType) -> object:
        return getattr(library.distributions, f"{self._kind.title()}Distribution")(
            **self._arguments
        )

    def suggest(self, trial: object, name: str) -> float:
        """Ask the study's trial for this parameter, and return it as a value of the dimension."""
        dimension = self._dimension
        suggested: float = getattr(trial, f"suggest_{self._kind}")(name, **self._arguments)
        if isinstance(dimension, Options):
            return suggested
        if isinstance(dimension, Normal | Rounded):
            return dimension.at(suggested)
        if dimension.step is None:
            return max(dimension.low, min(suggested, math.nextafter(dimension.high, -math.inf)))
        return dimension.nearest(
            dimension.low + suggested * dimension.step if self._counts_steps else suggested
        )

    def encode(self, value: float) -> float:
        """Return the study's value for one of ours. This is the inverse of `suggest`."""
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
    """The axis of each of a space's dimensions, by name."""

    def __init__(self, space: Space, library: ModuleType) -> None:
        super().__init__({name: Axis(dimension) for name, dimension in space.dimensions.items()})
        self._library = library
        self._distributions = {name: axis.distribution(library) for name, axis in self.items()}

    def encode(self, params: Mapping[str, float]) -> dict[str, float]:
        return {name: self[name].encode(value) for name, value in params.items() if name in self}

    def finished_trial(self, params: Mapping[str, float], **outcome: object) -> object:
        """Return the library's record of a finished trial, for `study.add_trial`."""
        encoded = self.encode(params)
        distributions = {name: self._distributions[name] for name in encoded}
        return self._library.create_trial(params=encoded, distributions=distributions, **outcome)


class StudySearcher(Searcher):
    """The base of the searchers that keep one study for the whole sweep.

    A subclass calls `_open` in its `setup`. It implements `_finish` and `_add_unasked`, which say
    how a result reaches the study.
    """

    def _open(self, space: Space, objectives: int, library: ModuleType, sampler: object) -> None:
        self._space = space
        self._objectives = objectives
        self._axes = Axes(space, library)
        self._states = library.trial.TrialState
        self._study = library.create_study(sampler=sampler, directions=["minimize"] * objectives)
        self._in_flight: dict[int, tuple[StudyTrial, Params]] = {}

    def ask(self, trial_id: int, fixed: Mapping[str, float]) -> Params | None:
        self._withdraw(trial_id)
        if settled := self._axes.encode(fixed):
            self._study.enqueue_trial(settled)
        trial = self._study.ask()
        # The study records an enqueued value only once it is asked to suggest that value.
        for name in settled:
            self._axes[name].suggest(trial, name)

        def pick(name: str, dimension: Dimension) -> float:
            return self._axes[name].suggest(trial, name)

        params = self._space.draw(pick, fixed)
        self._in_flight[trial_id] = trial, params
        return params

    def tell(self, observation: Observation) -> None:
        trial, params = self._in_flight.get(observation.trial_id, (None, None))
        if trial is not None and params == observation.params:
            del self._in_flight[observation.trial_id]
            self._finish(trial, observation)
        else:
            # The trial is from before a resume, or its params changed after it was asked for.
            self._withdraw(observation.trial_id)
            self._add_unasked(observation)

    def _withdraw(self, trial_id: int) -> None:
        """Tell the study that the suggestion for this trial, if any, will have no result."""
        with contextlib.suppress(KeyError):
            self._study.tell(self._in_flight.pop(trial_id)[0].number, state=self._states.FAIL)

    def _finish(self, trial: StudyTrial, observation: Observation) -> None:
        """Tell the study the result of a trial that it suggested."""
        raise NotImplementedError

    def _add_unasked(self, observation: Observation) -> None:
        """Tell the study the result of a trial that it did not suggest."""
        raise NotImplementedError


def require_numbers(who: str, space: Space, objectives: int) -> None:
    """Raise ValueError unless the problem suits CMA-ES: one objective, and only numbers.

    The samplers would accept a choice or a conditional dimension, but would draw it at random.
    """
    if objectives > 1:
        raise ValueError(f'{who} takes one objective; for several, use search="tpe" or "nsga2"')
    for name, dimension in space.dimensions.items():
        is_choice = isinstance(dimension, Options) and name not in space.grid and dimension.size > 1
        if is_choice or name in space.conditional:
            raise ValueError(
                f"{who} can tune only numbers that are in every config, but {name!r} is "
                f'{"a choice" if is_choice else "conditional on a choice"}; use search="tpe"'
            )


@public
class OptunaSearcher(StudySearcher):
    """For `search`: chooses configs with any Optuna sampler. It needs the `optuna` extra.

    The sampler sees each hyperparameter under its dotted name, such as `optimizer.lr`, and sees a
    choice as an index. It sees a trial that a scheduler stopped as pruned, and a failed trial as an
    infinite loss.

    Args:
        sampler: An instance of an Optuna sampler, which keeps its own seed. By default it is
            Optuna's `TPESampler`, seeded by the sweep.

    Raises:
        ImportError: Optuna is not installed.
        TypeError: `sampler` is not an instance of an Optuna sampler.

    Examples:
        ```python
        import optuna

        search = pt.OptunaSearcher(optuna.samplers.TPESampler(n_startup_trials=4, seed=0))
        pt.run(lambda c: c["x"] ** 2, {"x": pt.uniform(-1, 1)}, num_samples=8, search=search)
        ```
    """

    def __init__(self, sampler: "BaseSampler | None" = None) -> None:
        with needs_extra("OptunaSearcher", "optuna"):
            import optuna
        if not isinstance(sampler, optuna.samplers.BaseSampler | None):
            raise TypeError(f"sampler must be an instance of an Optuna sampler, not {sampler!r}")
        self.sampler = sampler

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        import optuna

        if isinstance(self.sampler, optuna.samplers.CmaEsSampler):
            require_numbers("Optuna's CmaEsSampler", space, objectives)
        self._exhausted = False
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            sampler = self.sampler or optuna.samplers.TPESampler(seed=seed)
            self._open(space, objectives, optuna, sampler)
        finally:
            optuna.logging.set_verbosity(verbosity)

    def ask(self, trial_id: int, fixed: Mapping[str, float]) -> Params | None:
        return None if self._exhausted else super().ask(trial_id, fixed)

    def _withdraw(self, trial_id: int) -> None:
        with self._noticing_exhaustion():
            super()._withdraw(trial_id)

    def _finish(self, trial: StudyTrial, observation: Observation) -> None:
        with self._noticing_exhaustion():
            if (loss := self._pruned_at(observation)) is None:
                self._study.tell(trial, self._losses(observation))
            else:
                trial.report(loss, observation.step)
                self._study.tell(trial, state=self._states.PRUNED)

    def _add_unasked(self, observation: Observation) -> None:
        outcome: dict[str, object] = {"values": self._losses(observation)}
        if (loss := self._pruned_at(observation)) is not None:
            outcome = {
                "state": self._states.PRUNED,
                "intermediate_values": {observation.step: loss},
            }
        self._study.add_trial(self._axes.finished_trial(observation.params, **outcome))

    def _pruned_at(self, observation: Observation) -> float | None:
        """Return the last loss of a trial that Optuna should see as pruned, or else None."""
        pruned = observation.cut_short and self._objectives == 1 and not observation.excess
        return observation.losses[0] if pruned and observation.losses else None

    def _losses(self, observation: Observation) -> list[float]:
        if observation.losses is None or observation.cut_short or observation.excess:
            return [math.inf] * self._objectives
        return [float(loss) for loss in observation.losses]

    @contextlib.contextmanager
    def _noticing_exhaustion(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            # A sampler with nothing left calls `Study.stop`, which raises outside `optimize`.
            if "Study.stop" not in str(error):
                raise
            self._exhausted = True
