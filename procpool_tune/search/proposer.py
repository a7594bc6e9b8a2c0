"""Produces each trial's config from the plan, the searcher and `where`.

`Proposer` walks along the plan. For each entry it takes what the plan fixes, and has the searcher
or a random draw supply the rest. It computes the `sample_from` entries, and tries again if `where`
rejects the result. An entry for which nothing is accepted is skipped, so a trial's id and its index
in the plan can differ.

A searcher may be the user's own code, and a model that has converged suggests its favourite config
again and again. So `DedupingSearcher` stands between the two. It checks each suggestion, and sees
that no config is repeated while untried ones remain. Every search here has a bound on its tries, so
that a small space or a strict `where` cannot hang the sweep.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ..model.actions import Ask, Query, Tell
from ..model.errors import SweepError
from ..model.events import Replied, Suggested
from ..model.objective import Observation
from ..model.trial_state import TrialState
from ..space.dimensions import Dimension, Options, Range, multiple
from ..space.space import Params, Point, Space
from .base import InteractiveSearcher, ReplayableSearcher, Searcher
from .plan import Plan, RandomDraws, mix

Where = Callable[[Any], object]
"""The `where` argument: a function of a config, whose result is true if the config may run."""
_Key = frozenset[tuple[str, float]]
"""Params in a form that a set can hold."""

# These bound the search for a config that has not been tried, in the order that they apply.
_MODEL_TRIES = 4
_RANDOM_TRIES = 50
_MOST_ENUMERATED = 100_000

_CURVES_REMEMBERED = 1_000
"""Intermediate results are kept, for `forget` to tell again, only for this many first trials."""

# These bound the search for a config that `where` accepts.
_TRIES, _TRIES_FOR_A_CELL, _MOST_REJECTED_IN_A_ROW = 10_000, 1_000, 2_000_000
_TRIES_FOR_A_SEARCHER = 20
"""After `where` has rejected this many of the searcher's suggestions, random draws take over."""
_TRIES_FOR_AN_UNSEEN = 50
"""How often random search draws again to avoid a config that an earlier sweep has run."""


class DedupingSearcher:
    """Wraps a searcher, to validate its suggestions and to replace those that are repeats."""

    def __init__(self, space: Space, searcher: Searcher, seed: int) -> None:
        self._space = space
        self.searcher = searcher
        self._random_fallback = RandomDraws(space, mix(seed, -2))
        self._tried: set[_Key] = set()
        self._exhausted: set[_Key] = set()
        """The sets of fixed params for which no untried config could be found."""
        self._enumerations: dict[_Key, Iterator[Params]] = {}
        self._told: list[Tell] = []
        self.warnings: list[str] = []

    def tell(self, observation: Observation, is_running: bool) -> None:
        if not is_running or observation.trial_id < _CURVES_REMEMBERED:
            self._told.append(Tell(observation, is_running))
        if not is_running:
            self.searcher.tell(observation)
        elif not observation.cut_short:
            self.searcher.tell_progress(observation)
        elif isinstance(self.searcher, ReplayableSearcher):
            self.searcher.tell_pause(observation)

    def forget(self, trial_ids: Collection[int], set_up: Callable[[int], None]) -> None:
        """Take back the results of these trials.

        No searcher can take back a result, so it is set up again and told all the other results.
        """
        told, self._told = self._told, []
        set_up(len(told))
        for tell in told:
            if tell.observation.trial_id not in trial_ids:
                self.tell(*tell)

    def mark_tried(self, params: Params) -> None:
        self._tried.add(frozenset(params.items()))

    def has_tried(self, params: Params) -> bool:
        return frozenset(params.items()) in self._tried

    def ask(self, trial_id: int, fixed: Params) -> Params | None:
        """Return the searcher's suggestion, which may be a repeat, or None if it has no more."""
        params = self.searcher.ask(trial_id, fixed)
        return None if params is None else self._checked(params, fixed)

    def ask_for_new(self, trial_id: int, fixed: Params) -> Params | None:
        """Like `ask`, but return a config that has not been tried, if one can be found.

        The searcher gets a few tries. Random draws come next, and then an enumeration of the space.
        If all of them fail, the last suggestion is repeated, with one warning.
        """
        if frozenset(fixed.items()) in self._exhausted:
            return self.ask(trial_id, fixed)
        for _ in range(_MODEL_TRIES):
            params = self.ask(trial_id, fixed)
            if params is None or frozenset(params.items()) not in self._tried:
                return params
        fallbacks = (
            self._random_fallback.draw(trial_id * _RANDOM_TRIES + n, fixed)
            for n in range(_RANDOM_TRIES)
        )
        for fallback in itertools.chain(fallbacks, self._not_yet_enumerated(fixed)):
            if frozenset(fallback.items()) not in self._tried:
                # Asking with everything fixed tells the searcher what is really in flight.
                return self.ask(trial_id, fallback)
        if not self._exhausted and not self._space.functions:
            which = "of one of the grid's cells" if fixed else "of the space"
            self.warnings.append(
                f"all {'the' if fixed else len(self._tried)} configs {which} have been tried, so "
                "further trials repeat them with other seeds; lower num_samples or widen the space"
            )
        self._exhausted.add(frozenset(fixed.items()))
        return params

    def _not_yet_enumerated(self, fixed: Params) -> Iterator[Params]:
        """Continue the enumeration from where it stopped, since what was tried stays tried."""
        if (key := frozenset(fixed.items())) not in self._enumerations:
            everything = _enumerate(self._space, fixed)
            self._enumerations[key] = itertools.islice(everything, _MOST_ENUMERATED)
        return self._enumerations[key]

    def _checked(self, params: Mapping[str, float], fixed: Params) -> Params:
        """Return a suggestion with each number moved to the nearest that its dimension allows.

        Raises ValueError if an active dimension is missing, or a choice is not an option's index.
        """

        def pick(name: str, dimension: Dimension) -> float:
            if name not in params:
                raise ValueError(f"its suggestion lacks {name!r}; build it with space.draw")
            if not isinstance(dimension, Options):
                return dimension.nearest(float(params[name]))
            if params[name] not in range(dimension.size):
                raise ValueError(f"{name!r} must be an option's index, not {params[name]!r}")
            return int(params[name])

        return self._space.draw(pick, fixed)


class _OpenDimensionError(Exception):
    """Stops a draw at the first dimension that has no value yet, and names that dimension."""

    pass


def _enumerate(space: Space, fixed: Params) -> Iterator[Params]:
    """Yield every point that agrees with `fixed` and has countable dimensions only."""

    def pick(name: str, dimension: Dimension) -> float:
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
    """The end of a search for an acceptable point, with the number of tries that came before it."""

    point: Point | None
    """The point, or None if the searcher has no more to suggest."""
    tries: int


class Proposer:
    """Answers the core's `Ask` actions with points.

    With no searcher, this is random and grid search.
    """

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
        self._deduper = None if searcher is None else DedupingSearcher(space, searcher, seed)
        self._seed = seed
        self._where = where
        self._objectives = objectives
        self._random = RandomDraws(space, seed)
        self._next_index = 0
        self._last_draw: tuple[int | None, Params] = (None, {})
        """The latest draw's number, and its params without those of the grid."""
        self._carried: Counter[_Key] = Counter()
        """How often an earlier sweep ran each config that was carried into this one."""
        self._rejected_cells: set[_Key] = set()
        """The cells of the grid in which `where` rejected everything that was tried."""
        self._rejected_in_a_row = 0
        self.runs_inline = searcher is None and not space.functions and where is None
        """Whether `suggest` runs none of the user's code, and so is quicker without a thread."""

    def set_up(self, so_far: int) -> None:
        """Set up the searcher, with a seed that depends on how far the sweep has come.

        With the seed that it had at first, a searcher would make its first draws again.
        """
        if self.searcher is not None:
            self.searcher.setup(self._space, self._objectives, mix(self._seed, so_far) >> 33)
            if self._where is not None:
                self.searcher.restrict(self._allows_params)

    def take_warnings(self) -> list[str]:
        if self._deduper is None:
            return []
        taken, self._deduper.warnings = self._deduper.warnings, []
        return taken

    def remember(self, trials: Iterable[TrialState]) -> None:
        """Take note of a resumed sweep's trials, and continue the plan after the last of them."""
        for trial in trials:
            plan_index = trial.id if trial.place is None else trial.place
            self._next_index = max(self._next_index, plan_index + 1)
            if self._deduper is not None:
                self._record_draw(self._plan.settled(plan_index)[0], trial.params)

    def pass_over(self, carried: Iterable[Params]) -> None:
        """Take note of configs that an earlier sweep has run, so as not to propose them again."""
        for params in carried:
            self._carried[frozenset(params.items())] += 1
            self._record_draw(-1, params)

    def propose(self, trial_id: int) -> Point | None:
        """Return the next point of an endless plan, for callers that have no core."""
        return self.suggest(Ask(trial_id)).point

    def suggest(self, ask: Ask, computes: bool = True) -> Suggested:
        """Return the point for a new trial. It is None if the plan or the searcher has no more.

        `computes` says whether the results of the space's functions are wanted.
        """
        trial_id = ask.trial_id
        if ask.added is not None:
            return self._add(trial_id, ask.added)
        while self._next_index < ask.plan_length:
            draw, settled = self._plan.settled(plan_index := self._next_index)
            self._next_index += 1
            if self._carried and self._was_carried(plan_index, settled.params):
                continue
            if self._rejected_cells and frozenset(settled.params.items()) in self._rejected_cells:
                continue
            if isinstance(self.searcher, ReplayableSearcher):
                in_the_plan = ask.plan_length - self._next_index
                self.searcher.tell_trials_left(min(in_the_plan, ask.trials_left))
            if found := self._find(trial_id, draw, settled, computes):
                if found.point is None:
                    self._next_index = plan_index
                return Suggested(trial_id, found.point, plan_index, found.tries)
            self._give_up_on(plan_index, settled)
        return Suggested(trial_id, None)

    def complete(self, draw: int, point: Point, tries: int = 0) -> Point:
        """Return `point` with the results of the space's `sample_from` functions."""
        if not self._space.functions:
            return point
        from .computed import compute

        seed = mix(mix(self._seed, -3), draw)
        return compute(self._space, point, mix(seed, tries) if tries else seed)

    def reply(self, query: Query) -> Replied:
        assert isinstance(self.searcher, InteractiveSearcher)
        reply, drawn = self.searcher.reply(query.trial_id, query.query)
        return Replied(query.slot, query.serial, query.number, reply, drawn)

    def tell(self, observation: Observation, is_running: bool = False) -> None:
        if self._deduper is not None:
            self._deduper.tell(observation, is_running)

    def forget(self, trial_ids: Collection[int]) -> None:
        if self._deduper is not None:
            self._deduper.forget(trial_ids, self.set_up)

    def _add(self, trial_id: int, point: Point) -> Suggested:
        """Complete a point that was added to a live sweep.

        An addition must never end the sweep, so an error is returned as the answer's `problem`.
        """
        try:
            found = self._find(trial_id, -1 - trial_id, point, computes=True)
        except Exception as error:
            return Suggested(trial_id, None, problem=str(error))
        if found is None or found.point is None:
            problem = "the searcher has no more configs" if found else "`where` rejects that config"
            return Suggested(trial_id, None, problem=problem)
        return Suggested(trial_id, found.point, None, found.tries)

    def _find(self, trial_id: int, draw: int, settled: Point, computes: bool) -> _Found | None:
        """Search for a point that `where` accepts. Return None if it rejects all that are tried."""
        for tries in range(_TRIES_FOR_A_CELL if self._space.grid else _TRIES):
            if (params := self._params(trial_id, draw, settled.params, tries)) is None:
                return _Found(None, tries)
            is_free = len(params) > len(settled.params)
            is_a_repeat = self._carried and is_free and frozenset(params.items()) in self._carried
            if is_a_repeat and tries < _TRIES_FOR_AN_UNSEEN and self._deduper is None:
                continue
            point = Point(params, settled.given)
            if computes or self._where is not None:
                point = self.complete(draw, point, tries)
            if self._allows(point):
                if self._deduper is not None and tries >= _TRIES_FOR_A_SEARCHER:
                    # This is a random draw, and the searcher must know what is in flight.
                    self._deduper.ask(trial_id, params)
                self._record_draw(draw, params)
                self._rejected_in_a_row = 0
                return _Found(point, tries)
            self._rejected_in_a_row += 1
            if not (is_free or self._space.functions):
                break
            if self._deduper is not None and tries < _TRIES_FOR_A_SEARCHER:
                self._deduper.mark_tried(params)
        return None

    def _params(self, trial_id: int, draw: int, fixed: Params, tries: int) -> Params | None:
        """Return the params for one try, or None if the searcher has no more."""
        if self._deduper is None or tries >= _TRIES_FOR_A_SEARCHER:
            return self._random.draw(mix(draw, tries) if tries else draw, fixed)
        if draw == self._last_draw[0] and not tries:
            # The cells of one sample share the searcher's suggestion.
            crossed = {**self._last_draw[1], **fixed}
            if self._where is None or not self._deduper.has_tried(crossed):
                return self._deduper.ask(trial_id, crossed)
        # An interactive searcher's params are always empty, and yet are no repeat.
        is_given = draw < len(self._plan.points) or isinstance(self.searcher, InteractiveSearcher)
        return (self._deduper.ask if is_given else self._deduper.ask_for_new)(trial_id, fixed)

    def _record_draw(self, draw: int, params: Params) -> None:
        if self._deduper is not None:
            self._deduper.mark_tried(params)
            if draw >= 0:
                grid = self._space.grid
                self._last_draw = draw, {k: v for k, v in params.items() if k not in grid}

    def _was_carried(self, plan_index: int, cell: Params) -> bool:
        """Return whether to skip a plan entry. A cell is skipped as often as it was carried."""
        repeat = max(self._plan.sample(plan_index) - len(self._plan.points), 0)
        return bool(self._space.grid) and repeat < self._carried[frozenset(cell.items())]

    def _give_up_on(self, plan_index: int, settled: Point) -> None:
        """Skip a plan entry for which `where` accepted nothing, or raise if the sweep is hopeless.

        A grid can do without some of its cells, but not without all of them.
        """
        draw = self._plan.sample(plan_index)
        is_given = draw < len(self._plan.points)
        if is_given and not self._space.grid:
            raise SweepError(f"where rejects points_to_evaluate[{draw}]; change one or the other")
        if not is_given:
            self._rejected_cells.add(frozenset(settled.params.items()))
        is_hopeless = len(self._rejected_cells) >= self._plan.cells
        if is_hopeless or self._rejected_in_a_row >= _MOST_REJECTED_IN_A_ROW:
            raise SweepError(
                f"where rejects nearly every config: the last {self._rejected_in_a_row:,} in a "
                "row. Check that your where function returns True for the configs that should "
                "run, or narrow the space."
            )

    def _allows(self, point: Point) -> bool:
        return self._where is None or accepts(self._where, self._space.config(point))

    def _allows_params(self, params: Mapping[str, float]) -> bool:
        return self._allows(self.complete(0, Point(dict(params), {})))


def accepts(where: Where, config: object) -> bool:
    """Return whether `where` accepts a config. Whatever it raises becomes a SweepError."""
    try:
        return bool(where(config))
    except Exception as error:
        raise SweepError(f"where raised {error!r} for {config!r:.300}") from error
