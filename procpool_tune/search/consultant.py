"""Deals with one searcher: checks its suggestions, and sees that none is a repeat."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from ..model.observation import Observation
from ..model.orders import Tell
from ..space.dimensions import Options, Range, multiple
from ..space.nodes import Params
from ..space.space import Space
from .base import Searcher
from .randomness import RandomDraws, mix

_MODEL_TRIES = 4
_RANDOM_TRIES = 50
_MOST_ENUMERATED = 100_000
_CURVES_REMEMBERED = 1_000


class Consultant:
    def __init__(self, space: Space, searcher: Searcher, seed: int) -> None:
        self._space = space
        self.searcher = searcher
        self._spares = RandomDraws(space, mix(seed, -2))
        self._tried: set[frozenset[tuple[str, Any]]] = set()
        self._exhausted: set[frozenset[tuple[str, Any]]] = set()
        self._enumerations: dict[frozenset[tuple[str, Any]], Iterator[Params]] = {}
        self._told: list[Tell] = []
        self.warnings: list[str] = []

    def tell(self, observation: Observation, is_running: bool) -> None:
        if not is_running or observation.trial_id < _CURVES_REMEMBERED:
            self._told.append(Tell(observation, is_running))
        (self.searcher.tell_progress if is_running else self.searcher.tell)(observation)

    def forget(self, trial_ids: Collection[int], set_up: Callable[[int], None]) -> None:
        """No searcher can take back a result, so it begins again without them."""
        told, self._told = self._told, []
        set_up(len(told))
        for news in told:
            if news.observation.trial_id not in trial_ids:
                self.tell(*news)

    def note(self, params: Params) -> None:
        self._tried.add(frozenset(params.items()))

    def has_tried(self, params: Params) -> bool:
        return frozenset(params.items()) in self._tried

    def ask(self, trial_id: int, fixed: Params) -> Params | None:
        params = self.searcher.ask(trial_id, fixed)
        return None if params is None else self._checked(params, fixed)

    def ask_for_new(self, trial_id: int, fixed: Params) -> Params | None:
        if frozenset(fixed.items()) in self._exhausted:
            return self.ask(trial_id, fixed)
        for _ in range(_MODEL_TRIES):
            params = self.ask(trial_id, fixed)
            if params is None or frozenset(params.items()) not in self._tried:
                return params
        spares = (
            self._spares.draw(trial_id * _RANDOM_TRIES + n, fixed) for n in range(_RANDOM_TRIES)
        )
        for spare in itertools.chain(spares, self._not_yet_enumerated(fixed)):
            if frozenset(spare.items()) not in self._tried:
                return self.ask(trial_id, spare)
        if not self._exhausted and not self._space.functions:
            which = "of one of the grid's cells" if fixed else "of the space"
            self.warnings.append(
                f"all {'the' if fixed else len(self._tried)} configs {which} have been tried, so "
                "further trials repeat them with other seeds; lower num_samples or widen the space"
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
