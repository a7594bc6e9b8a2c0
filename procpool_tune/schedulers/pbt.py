"""Population based training (PBT; Jaderberg et al., 2017), in synchronous generations.

PBT tunes hyperparameters while the models train, so it finds a schedule and not one fixed config.
In each generation the worst trials copy the checkpoint and config of one of the best (exploit), and
then change that config a little (explore).

Every trial pauses at the end of a generation, and the decisions are made only when nothing else is
left to run. Trials are therefore compared after the same amount of training, and the population may
be larger than the pool of workers.
"""

import math
import random
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from ..model import checks
from ..model.trial import Trial, progress_of
from ..public import public
from ..space.describe import Describer, refuse_undrawn
from ..space.dimensions import Normal, Range
from ..space.distributions import Distribution
from ..space.seeded_call import seeded_generators
from ..space.space import Choice, Group, Node, Number, Space
from ..space.values import unwrap_scalar
from .base import Decision, Restart, Scheduler, SweepView, require_one_objective
from .rungs import breaks_a_constraint, next_report_to_judge

_Path = tuple[Hashable, ...]
"""The keys that lead to an entry of a nested config."""
_Source = Range | Normal | list[object] | Callable[[], object]
"""Where an entry's new values come from."""
_Config = dict[Any, Any]
"""A config, or a part of one. The user chooses its keys and how deep it nests."""


class Mutations:
    """The entries of a config that PBT may change, each with the source of its new values."""

    def __init__(self, given: object, space: Space) -> None:
        if not isinstance(given, Mapping | None):
            raise TypeError(f"mutations must be a dict, nested as the config is, not {given!r}")
        found = (
            _default_mutations(space.root, ())
            if given is None
            else _given_mutations(given, space.root, ())
        )
        self.entries: dict[_Path, _Source] = dict(found)

    def apply(
        self,
        config: _Config,
        rng: random.Random,
        resample_probability: float,
        factors: Sequence[float],
    ) -> _Config:
        """Change `config` in place, and return the changed part of it."""
        changes: _Config = {}
        for (*outer, key), source in self.entries.items():
            section, changed = config, changes
            for name in outer:
                section, changed = section[name], changed.setdefault(name, {})
            if rng.random() < resample_probability:
                section[key] = _resample(source, rng)
            else:
                section[key] = _perturb(section[key], source, rng, rng.choice(factors))
            changed[key] = section[key]
        return changes


def _resample(source: _Source, rng: random.Random) -> object:
    if isinstance(source, Range | Normal):
        return source.at(rng.random())
    return rng.choice(source) if isinstance(source, list) else unwrap_scalar(source())


def _perturb(value: object, source: _Source, rng: random.Random, factor: float) -> object:
    """Return a value near `value`. One that has no neighbours, such as a string, is drawn anew."""
    if isinstance(source, list):
        if value not in source:
            return _resample(source, rng)
        index, way = source.index(value), rng.choice([-1, 1])
        neighbours = (n for n in (index + way, index - way) if 0 <= n < len(source))
        return source[next(neighbours, index)]
    if type(value) is int or type(value) is float:
        return _scale(value, source if isinstance(source, Range | Normal) else None, factor)
    return _resample(source, rng)


def _scale(value: float, dimension: Range | Normal | None, factor: float) -> float:
    """Multiply a number by `factor`, making sure that it moves if there is any room to."""
    nearest: Callable[[float], float]
    if dimension is not None:
        nearest, step = dimension.nearest, dimension.step
    elif type(value) is int:
        nearest, step = round, 1
    else:
        nearest, step = float, None
    if step is not None:
        change = math.copysign(step, (factor - 1) * (value or 1))
    else:
        # No factor moves a zero, so the middle fifth of the dimension gives the scale there.
        scale = value or (0 if dimension is None else dimension.at(0.6) - dimension.at(0.4))
        change = (factor - 1) * scale
    # A small number rounds back to itself, and one at a bound can only go the other way.
    moves = [nearest(value * factor), nearest(value + change), nearest(value - change)]
    if step == 1 and dimension is None:
        # An integer with no range may be a count, and nothing says that zero is allowed.
        moves = [move for move in moves if move]
    return value if factor == 1 else next((move for move in moves if move != value), value)


def _default_mutations(node: Node, path: _Path) -> Iterator[tuple[_Path, _Source]]:
    """Yield the default mutations, which are the space's continuous ranges."""
    # Counts and choices often set a model's shape, which a checkpoint has to keep.
    if isinstance(node, Number) and node.dimension.step is None:
        yield path, node.dimension
    elif isinstance(node, Group) and node.kind == "dict":
        for key, child in node.items.items():
            yield from _default_mutations(child, (*path, key))


def _given_mutations(entry: object, node: Node, path: _Path) -> Iterator[tuple[_Path, _Source]]:
    """Yield the mutations that the user gave, checking each against the space."""
    where = "mutations" + "".join(f"[{key!r}]" for key in path)
    if isinstance(entry, Mapping):
        for key, inner in entry.items():
            if not (isinstance(node, Group) and node.kind == "dict" and key in node.items):
                raise ValueError(
                    f"{where} has the key {key!r}, which the space lacks; add it there"
                )
            yield from _given_mutations(inner, node.items[key], (*path, key))
    elif isinstance(entry, Distribution):
        describer = Describer()
        space = Space(describer.describe(entry, where), describer.objects, describer.functions)
        own = space.root
        if isinstance(own, Number):
            yield path, own.dimension
        elif isinstance(own, Choice) and len(space.dimensions) == 1 and not space.functions:
            yield path, [option.build({}, {}, space.objects) for option in own.options]
        else:
            raise ValueError(f"{where} must be a range of numbers or a choice among constants")
    elif isinstance(entry, list | tuple) and entry:
        refuse_undrawn(entry, where)
        yield path, list(entry)
    elif callable(entry):
        yield path, entry
    else:
        raise TypeError(f"{where} must be a distribution, a list or a function, not {entry!r}")


@public
class PBT(Scheduler):
    """Population based training: the worst trials keep taking over the checkpoints of the best.

    All of the sweep's trials form the population. At intervals, they all pause and are ranked. Each
    of the worst then copies the checkpoint and config of one of the best, and changes that config a
    little. So PBT finds a schedule of hyperparameters, and not one fixed config.

    Your function must save checkpoints, and continue from them. Trials wait for one another, so
    there may be more trials than workers. PBT needs a single objective and a `num_samples`. It
    cannot be used with `where`, `confirm` or `rank_by="best"`.

    Args:
        interval: How far the trials train between two rankings, measured in `Trial.progress`.
        mutations: The entries of the config that may change, as a dict that is nested like the
            config. Each value says where new values come from. It is a distribution, a list of
            values, or a function that takes no argument. By default, the space's continuous ranges
            may change, and its integers and choices may not.
        quantile: The share of trials that count as the worst, and the share that count as the best.
            It must be above 0, and at most 0.5.
        resample_probability: The chance that an entry is drawn anew. Otherwise it moves a little. A
            number is multiplied by one of `factors`, and stays within its bounds. A value from a
            list moves to its neighbour in the list.
        factors: The numbers that an entry may be multiplied by.
        explore: A function that takes the config after those changes, and returns the config to
            use. By default, the changed config is used as it is.

    Raises:
        ValueError: An argument is out of range. `run` also raises this if PBT has nothing to
            change, or if `mutations` has a key that the space lacks.

    Examples:
        ```python
        def train(config):
            saved = pt.get_checkpoint()
            done, weight = map(float, (saved / "state").read_text().split()) if saved else (0, 1)
            for epoch in range(int(done) + 1, 7):
                weight -= config["lr"] * weight
                folder = pt.new_checkpoint()
                (folder / "state").write_text(f"{epoch} {weight}")
                pt.report(loss=weight**2, checkpoint=folder)

        space = {"lr": pt.loguniform(0.01, 0.5)}
        results = pt.run(train, space, metric="loss", num_samples=4, scheduler=pt.PBT(interval=2))
        print(results.best.config, results.best.lineage)
        ```
    """

    def __init__(
        self,
        *,
        interval: int = 1,
        mutations: Mapping[Any, Any] | None = None,
        quantile: float = 0.25,
        resample_probability: float = 0.25,
        factors: Sequence[float] = (0.8, 1.2),
        explore: Callable[[Any], Mapping[Any, Any]] | None = None,
    ) -> None:
        self.interval = checks.whole("interval", interval, 1)
        if not 0 < checks.number("quantile", quantile) <= 0.5:
            raise ValueError(f"quantile must be above 0 and at most 0.5, not {quantile}")
        if not 0 <= checks.number("resample_probability", resample_probability) <= 1:
            raise ValueError(f"resample_probability must be 0 to 1, not {resample_probability}")
        if not factors:
            raise ValueError("factors is empty; give at least one, such as (0.8, 1.2)")
        self.mutations = mutations
        self.quantile = quantile
        self.resample_probability = resample_probability
        self.factors = [checks.positive("factors", factor) for factor in factors]
        self.explore = explore

    def setup(self, sweep: SweepView) -> None:
        require_one_objective(self, sweep)
        if sweep.total == math.inf:
            raise ValueError(
                "num_samples cannot be None with PBT, because it sets the size of the population"
            )
        self._mutations = Mutations(self.mutations, sweep.space)
        if not (self._mutations.entries or self.explore):
            raise ValueError(
                "PBT has nothing to change. By default it changes only continuous ranges, such as "
                "uniform; name the entries that it may change with mutations={...}"
            )
        self._seed = sweep.seed
        self._losses: dict[int, float] = {}

    def next_decision(self, trial: Trial) -> float:
        return next_report_to_judge(trial, self._comparison_after)

    def _comparison_after(self, progress: float) -> float:
        return (progress // self.interval + 1) * self.interval

    def on_report(self, trial: Trial, loss: float | None) -> Decision:
        if loss is None:
            return Decision.CONTINUE
        self._losses[trial.id], progress = loss, progress_of(trial)
        due = self._comparison_after(progress.previous) <= progress.value
        return Decision.PAUSE if due else Decision.CONTINUE

    def review(self, paused: Sequence[Trial], stalled: bool) -> Mapping[int, Decision | Restart]:
        if not stalled:
            return {}
        losses = {trial.id: self._losses.get(trial.id, math.inf) for trial in paused}
        ranked = sorted(paused, key=lambda trial: (breaks_a_constraint(trial), losses[trial.id]))
        share = min(math.ceil(len(ranked) * self.quantile), len(ranked) // 2)
        leaders = [trial for trial in ranked[:share] if losses[trial.id] < math.inf]
        decisions: dict[int, Decision | Restart] = {}
        for rank, trial in enumerate(ranked):
            lags = rank >= len(ranked) - share or losses[trial.id] == math.inf
            decisions[trial.id] = (
                self._exploit_and_explore(trial, leaders) if lags and leaders else Decision.CONTINUE
            )
        return decisions

    def _exploit_and_explore(self, trial: Trial, leaders: Sequence[Trial]) -> Restart:
        """Return the restart of a lagging trial from a random leader, with a changed config."""
        # The seed depends on nothing but the trial and its step, so a resume chooses the same.
        rng = random.Random(f"{self._seed} {trial.id} {trial.step}")
        parent = rng.choice(leaders)
        config = parent.config
        with seeded_generators(rng.getrandbits(32)):
            changes = self._mutations.apply(config, rng, self.resample_probability, self.factors)
            return Restart(parent.id, self.explore(config) if self.explore else changes)
