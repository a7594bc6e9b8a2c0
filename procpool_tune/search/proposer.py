"""Joins the plan, a searcher and `where` into one config for each trial.

Deals with one searcher: checks its suggestions, and sees that none is a repeat.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ..model.actions import Ask, Tell
from ..model.errors import SweepError
from ..model.events import Suggested
from ..model.objective import Observation
from ..model.trial_state import TrialState
from ..space.dimensions import Options, Range, multiple
from ..space.space import Params, Point, Space
from .base import Searcher
from .plan import Plan, RandomDraws, mix

_MODEL_TRIES = 4
_RANDOM_TRIES = 50
_MOST_ENUMERATED = 100_000
_CURVES_REMEMBERED = 1_000

Where = Callable[[Any], Any]
_Key = frozenset[tuple[str, Any]]

_TRIES, _TRIES_FOR_A_CELL, _MOST_REJECTED_IN_A_ROW = 10_000, 1_000, 2_000_000
_TRIES_FOR_A_SEARCHER, _TRIES_FOR_AN_UNSEEN = 20, 50


class DedupingSearcher:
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


class _Found(NamedTuple):
    point: Point | None
    """None if the searcher has no more."""
    tries: int


class Proposer:
    """With no searcher, this is random and grid search."""

    def __init__(
        self,
        space: Space,
        plan: Plan,
        searcher: Searcher | None,
        seed: int,
        where: Where | None = None,
        objectives: int = 1,
    ) -> None:
        self._space = space
        self._plan = plan
        self.searcher = searcher
        self._consultant = None if searcher is None else DedupingSearcher(space, searcher, seed)
        self._seed = seed
        self._where = where
        self._objectives = objectives
        self._random = RandomDraws(space, seed)
        self._place = 0
        self._last_draw: tuple[int | None, Params] = (None, {})
        self._carried: Counter[_Key] = Counter()
        self._dead_cells: set[_Key] = set()
        self._rejected_in_a_row = 0
        self.runs_inline = searcher is None and not space.functions and where is None
        """Whether `answer` runs none of the user's code, and beats a hand-over to a thread."""

    def set_up(self, so_far: int) -> None:
        """With the seed that it had at first, a searcher would make its first draws again."""
        if self.searcher is not None:
            self.searcher.setup(self._space, self._objectives, mix(self._seed, so_far) >> 33)
            if self._where is not None:
                self.searcher.restrict(self._allows_params)

    def take_warnings(self) -> list[str]:
        if self._consultant is None:
            return []
        taken, self._consultant.warnings = self._consultant.warnings, []
        return taken

    def remember(self, trials: Iterable[TrialState]) -> None:
        """Take note of a resumed sweep's trials."""
        for trial in trials:
            place = trial.id if trial.place is None else trial.place
            self._place = max(self._place, place + 1)
            if self._consultant is not None:
                self._note(self._plan.settled(place)[0], trial.params)

    def pass_over(self, carried: Iterable[Params]) -> None:
        """These have been run by an earlier sweep."""
        for params in carried:
            self._carried[frozenset(params.items())] += 1
            self._note(-1, params)

    def propose(self, trial_id: int) -> Point | None:
        return self.answer(Ask(trial_id)).point

    def answer(self, ask: Ask, computes: bool = True) -> Suggested:
        """`computes` says whether the results of the space's functions are wanted."""
        trial_id = ask.trial_id
        if ask.added is not None:
            return self._add(trial_id, ask.added)
        while self._place < ask.plan_length:
            draw, settled = self._plan.settled(place := self._place)
            self._place += 1
            if self._carried and self._was_carried(place, settled.params):
                continue
            if self._dead_cells and frozenset(settled.params.items()) in self._dead_cells:
                continue
            if found := self._find(trial_id, draw, settled, computes):
                if found.point is None:
                    self._place = place
                return Suggested(trial_id, found.point, place, found.tries)
            self._give_up_on(place, settled)
        return Suggested(trial_id, None)

    def complete(self, draw: int, point: Point, tries: int = 0) -> Point:
        """Add the results of the space's functions."""
        if not self._space.functions:
            return point
        from .computed import compute

        seed = mix(mix(self._seed, -3), draw)
        return compute(self._space, point, mix(seed, tries) if tries else seed)

    def tell(self, observation: Observation, is_running: bool = False) -> None:
        if self._consultant is not None:
            self._consultant.tell(observation, is_running)

    def forget(self, trial_ids: Collection[int]) -> None:
        if self._consultant is not None:
            self._consultant.forget(trial_ids, self.set_up)

    def _add(self, trial_id: int, point: Point) -> Suggested:
        """Nothing that is added may end the sweep."""
        try:
            found = self._find(trial_id, -1 - trial_id, point, computes=True)
        except Exception as error:
            return Suggested(trial_id, None, problem=str(error))
        if found is None or found.point is None:
            problem = "the searcher has no more configs" if found else "`where` rejects that config"
            return Suggested(trial_id, None, problem=problem)
        return Suggested(trial_id, found.point, None, found.tries)

    def _find(self, trial_id: int, draw: int, settled: Point, computes: bool) -> _Found | None:
        """None if `where` rejects all that are tried."""
        for tries in range(_TRIES_FOR_A_CELL if self._space.grid else _TRIES):
            if (params := self._params(trial_id, draw, settled.params, tries)) is None:
                return _Found(None, tries)
            is_free = len(params) > len(settled.params)
            is_a_repeat = self._carried and is_free and frozenset(params.items()) in self._carried
            if is_a_repeat and tries < _TRIES_FOR_AN_UNSEEN and self._consultant is None:
                continue
            point = Point(params, settled.given)
            if computes or self._where is not None:
                point = self.complete(draw, point, tries)
            if self._allows(point):
                if self._consultant is not None and tries >= _TRIES_FOR_A_SEARCHER:
                    self._consultant.ask(trial_id, params)
                self._note(draw, params)
                self._rejected_in_a_row = 0
                return _Found(point, tries)
            self._rejected_in_a_row += 1
            if not (is_free or self._space.functions):
                break
            if self._consultant is not None and tries < _TRIES_FOR_A_SEARCHER:
                self._consultant.note(params)
        return None

    def _params(self, trial_id: int, draw: int, fixed: Params, tries: int) -> Params | None:
        if self._consultant is None or tries >= _TRIES_FOR_A_SEARCHER:
            return self._random.draw(mix(draw, tries) if tries else draw, fixed)
        if draw == self._last_draw[0] and not tries:
            crossed = {**self._last_draw[1], **fixed}
            if self._where is None or not self._consultant.has_tried(crossed):
                return self._consultant.ask(trial_id, crossed)
        is_given = draw < len(self._plan.points)
        return (self._consultant.ask if is_given else self._consultant.ask_for_new)(trial_id, fixed)

    def _note(self, draw: int, params: Params) -> None:
        if self._consultant is not None:
            self._consultant.note(params)
            if draw >= 0:
                grid = self._space.grid
                self._last_draw = draw, {k: v for k, v in params.items() if k not in grid}

    def _was_carried(self, place: int, cell: Params) -> bool:
        """As many of a cell's repeats are passed over as were carried."""
        repeat = max(self._plan.sample(place) - len(self._plan.points), 0)
        return bool(self._space.grid) and repeat < self._carried[frozenset(cell.items())]

    def _give_up_on(self, place: int, settled: Point) -> None:
        """A grid can do without a cell, though not without them all."""
        draw = self._plan.sample(place)
        is_given = draw < len(self._plan.points)
        if is_given and not self._space.grid:
            raise SweepError(f"where rejects points_to_evaluate[{draw}]; change one or the other")
        if not is_given:
            self._dead_cells.add(frozenset(settled.params.items()))
        is_hopeless = len(self._dead_cells) >= self._plan.cells
        if is_hopeless or self._rejected_in_a_row >= _MOST_REJECTED_IN_A_ROW:
            raise SweepError(
                f"where rejects nearly every config: the last {self._rejected_in_a_row:,} in a "
                "row. See that it returns True for those to run, or narrow the space to them."
            )

    def _allows(self, point: Point) -> bool:
        return self._where is None or accepts(self._where, self._space.config(point))

    def _allows_params(self, params: Mapping[str, Any]) -> bool:
        return self._allows(self.complete(0, Point(dict(params), {})))


def accepts(where: Where, config: Any) -> bool:
    try:
        return bool(where(config))
    except Exception as error:
        raise SweepError(f"where raised {error!r} for {config!r:.300}") from error
