"""Joins the plan and a searcher into one config for each trial."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..model.events import Observation
from ..model.trial_state import TrialState
from ..space.dimensions import Options, Range, multiple
from ..space.nodes import Params
from ..space.space import Point, Space
from .base import Searcher
from .plan import Plan
from .randomness import RandomDraws, mix

_MODEL_TRIES = 4
_RANDOM_TRIES = 50
_MOST_ENUMERATED = 100_000


class Proposer:
    """With no searcher, this is random and grid search."""

    def __init__(self, space: Space, plan: Plan, searcher: Searcher | None, seed: int) -> None:
        self._space = space
        self._plan = plan
        self.searcher = searcher
        self._seed = seed
        self._random = RandomDraws(space, seed)
        self._spares = RandomDraws(space, mix(seed, -2))
        self._last_draw: tuple[int, Params] = (-1, {})
        self._tried: set[frozenset[tuple[str, Any]]] = set()
        self._exhausted: set[frozenset[tuple[str, Any]]] = set()
        self._enumerations: dict[frozenset[tuple[str, Any]], Iterator[Params]] = {}
        self._warnings: list[str] = []
        self.is_quick = searcher is None and not space.functions
        """Whether `propose` runs none of the user's code, and beats a hand-over to a thread."""

    def take_warnings(self) -> list[str]:
        taken, self._warnings = self._warnings, []
        return taken

    def remember(self, trials: Iterable[TrialState]) -> None:
        """Take note of a resumed sweep's trials."""
        if self.searcher is not None:
            for trial in trials:
                self._note(self._plan.settled(trial.id)[0], trial.params)

    def propose(self, trial_id: int) -> Point | None:
        point = self.suggest(trial_id)
        return None if point is None else self.complete(trial_id, point)

    def suggest(self, trial_id: int) -> Point | None:
        """Without the results of the space's functions."""
        draw, settled = self._plan.settled(trial_id)
        if self.searcher is None:
            return Point(self._random.draw(draw, settled.params), settled.given)
        if (params := self._consult(self.searcher, trial_id, draw, settled.params)) is None:
            return None
        self._note(draw, params)
        return Point(params, settled.given)

    def complete(self, trial_id: int, point: Point) -> Point:
        """Add the results of the space's functions."""
        if not self._space.functions:
            return point
        from .computed import compute

        return compute(
            self._space, point, mix(mix(self._seed, -3), self._plan.settled(trial_id)[0])
        )

    def tell(self, observation: Observation, is_running: bool = False) -> None:
        if self.searcher is not None:
            (self.searcher.tell_progress if is_running else self.searcher.tell)(observation)

    def _note(self, draw: int, params: Params) -> None:
        self._tried.add(frozenset(params.items()))
        self._last_draw = draw, {k: v for k, v in params.items() if k not in self._space.grid}

    def _consult(
        self, searcher: Searcher, trial_id: int, draw: int, fixed: Params
    ) -> Params | None:
        def ask(fixed: Params) -> Params | None:
            params = searcher.ask(trial_id, fixed)
            return None if params is None else self._checked(params, fixed)

        if draw == self._last_draw[0]:
            return ask({**self._last_draw[1], **fixed})
        if draw < len(self._plan.points) or frozenset(fixed.items()) in self._exhausted:
            return ask(fixed)
        for _ in range(_MODEL_TRIES):
            params = ask(fixed)
            if params is None or frozenset(params.items()) not in self._tried:
                return params
        spares = (
            self._spares.draw(trial_id * _RANDOM_TRIES + n, fixed) for n in range(_RANDOM_TRIES)
        )
        for spare in itertools.chain(spares, self._not_yet_enumerated(fixed)):
            if frozenset(spare.items()) not in self._tried:
                return ask(spare)
        if not self._exhausted and not self._space.functions:
            self._warnings.append(
                f"all {len(self._tried)} configs of the space have been tried, so further trials "
                "repeat them with other seeds; lower num_samples or widen the space"
            )
        self._exhausted.add(frozenset(fixed.items()))
        return params

    def _not_yet_enumerated(self, fixed: Params) -> Iterator[Params]:
        """It goes on from where it was, since what has been tried stays tried."""
        if (key := frozenset(fixed.items())) not in self._enumerations:
            everything = _enumerate(self._space, fixed)
            self._enumerations[key] = itertools.islice(everything, _MOST_ENUMERATED)
        return self._enumerations[key]

    def _checked(self, params: Mapping[str, Any], fixed: Params) -> Params:
        def pick(name: str, dimension: Any) -> float:
            if name not in params:
                raise ValueError(f"its suggestion lacks {name!r}; build it with space.draw")
            if not isinstance(dimension, Options):
                return dimension.nearest(float(params[name]))  # type: ignore[no-any-return]
            if params[name] not in range(dimension.size):
                raise ValueError(f"{name!r} must be an option's index, not {params[name]!r}")
            return int(params[name])

        return self._space.draw(pick, fixed)


class _OpenDimensionError(Exception):
    pass


def _enumerate(space: Space, fixed: Params) -> Iterator[Params]:
    """Every point that agrees with `fixed` and has countable dimensions only."""

    def pick(name: str, dimension: Any) -> float:
        raise _OpenDimensionError(name)

    try:
        whole = space.draw(pick, fixed)
    except _OpenDimensionError as error:
        (name,) = error.args
        dimension = space.dimensions[name]
        for index in range(dimension.size or 0):
            value: float = index
            if isinstance(dimension, Range):
                value = dimension.nearest(dimension.low + multiple(index, dimension.step or 0.0))
            yield from _enumerate(space, {**fixed, name: value})
    else:
        yield whole
