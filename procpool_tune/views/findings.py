"""The findings that the closing summary, `status` and the report all show.

Finds the part of the space in which trials fail in one way.

What to try next. `python -m benchmarks.findings` measures how often it is wrong.
"""

import bisect
import math
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..model.state import SweepState
from ..model.stats import SUCCESS, SampledTrial
from ..search import importance
from ..space.dimensions import Range
from ..space.space import Choice, Constant, Node, Number, Params, Point, Space, by_place
from ..space.values import decode
from .table import CONFIG, config_cells
from .text import escape_controls, value_text

_FEWEST_TRIALS, _FEWEST_FOR_NO_EFFECT, _MOST_DIMENSIONS = 15, 40, 40
_EDGE, _SURE = 0.06, 3.0
"""A share of a range, and a number of standard errors."""

Row = Mapping[str, Any]
_FEWEST_FAILURES = 3
_ODD_ONES_OUT = 0.15
_LEAST_FAILURE_RATE = 0.4

_MOST_REGIONS = 8
_CHANCE = 0.03
"""Of any false region in a sweep."""


class _Axis(NamedTuple):
    name: str
    """As in a config."""
    node: Number | Choice
    numbers: list[float] | None
    """A choice's options, if all are numbers."""

    def position(self, params: Params) -> float | None:
        """From 0 to 1 between its ends, if it has any."""
        value, dimension = params.get(self.node.name), self.node.dimension
        if value is not None and self.numbers and len(ordered := sorted(set(self.numbers))) > 2:
            return ordered.index(self.numbers[value]) / (len(ordered) - 1)
        if value is None or not isinstance(dimension, Range) or (dimension.size or 3) < 3:
            return None
        low, high = dimension.position(dimension.low), dimension.position(dimension.high)
        return (dimension.position(value) - low) / (high - low)

    def end(self, is_top: bool) -> float:
        dimension = self.node.dimension
        values = (dimension.low, dimension.high) if isinstance(dimension, Range) else self.numbers
        return (max if is_top else min)(values or ())


def advice(
    space: Space, scored: Sequence[SampledTrial], best: Params, blamed: str
) -> Iterator[str]:
    """`blamed` is what has been said of failures. A parameter that causes some does matter."""
    axes = list({axis.node.name: axis for axis in _axes(space.root)}.values())
    if len(scored) < _FEWEST_TRIALS or not 0 < len(axes) <= _MOST_DIMENSIONS:
        return
    keys = [(s.cut_at > 0, -s.cut_at, s.loss) for s in scored]
    model = importance.fit(space.dimensions, [s.params for s in scored], keys)
    ranks = importance.ranks(keys)
    for axis in axes:
        if text := _at_an_edge(axis, scored, best, model, ranks):
            yield text
    whole = [s for s in scored if not s.cut_at]
    idle = _idle(axes, scored, model, ranks) if len(whole) >= _FEWEST_FOR_NO_EFFECT else set()
    if idle and len(whole) < len(scored):
        # One that acts late, as weight decay does, shows only in trials that ran to their end.
        losses = [s.loss for s in whole]
        model = importance.fit(space.dimensions, [s.params for s in whole], losses)
        idle &= _idle(axes, whole, model, importance.ranks(losses))
    if names := [escape_controls(name) for name in sorted(idle) if f" {name} " not in blamed]:
        which = "it" if len(names) == 1 else "they"
        yield f"{', '.join(names)} made little difference; {which} could be fixed."
    if _was_improving(scored, ranks):
        yield "The sweep was still improving at its end; resume it with a larger num_samples."


def _axes(root: Node) -> Iterator[_Axis]:
    for name, node in by_place(root):
        if isinstance(node, Number | Choice) and node.dimension.size != 1:
            options = list(node.children())
            values = [o.build({}, {}, ()) for o in options if isinstance(o, Constant)]
            are_numbers = len(values) == len(options) and {*map(type, values)} <= {int, float}
            yield _Axis(name or "the config", node, values if are_numbers else None)


def _at_an_edge(
    axis: _Axis,
    scored: Sequence[SampledTrial],
    best: Params,
    model: importance.AdditiveModel,
    ranks: list[float],
) -> str | None:
    if (place := axis.position(best)) is None or _EDGE < place < 1 - _EDGE:
        return None
    is_top, fitted = place > 0.5, model.effects[axis.node.name].fitted
    if axis.end(is_top) == is_top and not (is_top and axis.end(False) < 0):
        # A weight of 0, or a share of 1, is as far as it goes.
        return None
    if not is_top and type(axis.end(False)) is int and axis.end(False) == 1:
        # So is a count of 1.
        return None
    away = {row: abs(is_top - (axis.position(scored[row].params) or 0)) for row in fitted}
    near = [row for row in fitted if away[row] <= 0.5]
    # With the other dimensions' effects taken out, nearer must be better.
    own = [fitted[row] + model.residuals[row] for row in near]
    leaders = sorted(fitted, key=ranks.__getitem__)[:3]
    if (
        _trend([away[row] for row in near], own) < _SURE
        or max(map(away.__getitem__, leaders)) > 0.5
    ):
        return None
    end, way = ("top", "higher") if is_top else ("bottom", "lower")
    bound = value_text(axis.end(is_top))
    return f"The best {escape_controls(axis.name)} is at the {end} of its range, {bound}; try {way} values."


def _idle(
    axes: list[_Axis],
    scored: Sequence[SampledTrial],
    model: importance.AdditiveModel,
    ranks: list[float],
) -> set[str]:
    busy = {axis.name for axis in axes if not _is_idle(axis, scored, model, ranks)}
    return {axis.name for axis in axes} - busy


def _is_idle(
    axis: _Axis, scored: Sequence[SampledTrial], model: importance.AdditiveModel, ranks: list[float]
) -> bool:
    effect = model.effects[axis.node.name]
    if len(effect.fitted) < _FEWEST_FOR_NO_EFFECT or model.unexplained > 0.2:
        return False
    if any(part.children() for part in axis.node.children()):
        return False
    if (
        effect.variance * len(scored) / len(effect.fitted) > 0.01
        or effect.variance > 1.3 * effect.noise
    ):
        return False
    # It may matter only where the others are right, or the searcher may have kept to a part of it.
    leaders = sorted(effect.fitted, key=ranks.__getitem__)[: len(effect.fitted) // 4]
    values = [scored[row].params[axis.node.name] for row in leaders]
    if isinstance(axis.node, Choice):
        return len(set(values)) == axis.node.dimension.size
    thirds = [min(int(axis.node.dimension.position(value) * 3), 2) for value in values]
    return all(
        thirds.count(third) >= 0.1 * len(thirds)
        for third in {0, 2, 2 * ((axis.node.dimension.size or 3) < 3) or 1}
    )


def _was_improving(scored: Sequence[SampledTrial], ranks: list[float]) -> bool:
    by_age = sorted(range(len(scored)), key=lambda row: scored[row].id)
    later = by_age[len(by_age) // 2 :]
    whole = [(n, scored[row].loss or 0.0) for n, row in enumerate(by_age) if not scored[row].cut_at]
    before = [loss for n, loss in whole if n < 0.75 * len(by_age) and loss < math.inf]
    if len(before) < 5:
        return False
    best = min(loss for _, loss in whole)
    has_gained = min(before) - best > 0.1 * (statistics.median(before) - best) > 0
    return has_gained and _trend([-n for n in range(len(later))], [ranks[row] for row in later]) > 2


def _trend(xs: Sequence[float], ys: Sequence[float]) -> float:
    """Spearman's correlation, in standard errors."""
    if len(set(xs)) < 2 or len(set(ys)) < 2:
        return 0.0
    return statistics.correlation(importance.ranks(xs), importance.ranks(ys)) * math.sqrt(
        len(xs) - 1
    )


class _Condition(NamedTuple):
    text: str
    failures: list[Row]
    successes: list[Row]


def region(
    failures: Sequence[Row], successes: Sequence[Row], chance: float, weight: float
) -> str | None:
    """Such as "all have lr > 0.5". Failures that have no region get one with at most that `chance`.

    `weight` is how many successes each of these stands for, over how many failures each does.
    """
    inside, texts = _Condition("", list(failures), list(successes)), list[str]()
    while len(texts) < 2 and len(inside.failures) >= _FEWEST_FAILURES and inside.successes:
        candidates = list(_conditions(inside.failures, inside.successes))
        best = min(candidates, key=lambda found: _by_chance(found, inside), default=None)
        # A threshold that was fitted to the failures is worth about two that were not.
        if best is None or _by_chance(best, inside) * 2 * len(candidates) > chance:
            break
        inside = best
        texts.append(best.text)
    count = len(inside.failures)
    if not texts or count < _LEAST_FAILURE_RATE * (count + weight * len(inside.successes)):
        return None
    how_many = "all" if count == len(failures) else f"{count / len(failures):.0%}"
    return f"{how_many} have {' and '.join(texts)}"


def _by_chance(part: _Condition, whole: _Condition) -> float:
    """That as many of the failures would be in a region of that size: a hypergeometric tail."""
    failures, trials = len(whole.failures), len(whole.failures) + len(whole.successes)
    inside = len(part.failures) + len(part.successes)
    ways = sum(
        math.comb(inside, count) * math.comb(trials - inside, failures - count)
        for count in range(len(part.failures), failures + 1)
    )
    return ways / math.comb(trials, failures)


def _conditions(failures: list[Row], successes: list[Row]) -> Iterator[_Condition]:
    spare = int(_ODD_ONES_OUT * len(failures))
    for name in dict.fromkeys(name for row in failures for name in row):
        bad, good = ([row for row in rows if name in row] for rows in (failures, successes))
        if len(bad) < len(failures) - spare:
            continue
        if all(type(row[name]) in (int, float) and abs(row[name]) < 1e300 for row in bad + good):
            for sign in (1, -1):
                for left_out in {
                    0,
                    (spare - len(failures) + len(bad)) // 2,
                    spare - len(failures) + len(bad),
                }:
                    yield from _beyond(name, sign, left_out, bad, good)
        else:
            ((text, _),) = Counter(value_text(row[name]) for row in bad).most_common(1)
            bad, good = ([r for r in rows if value_text(r[name]) == text] for rows in (bad, good))
            if len(bad) >= len(failures) - spare and len(good) < len(successes):
                yield _Condition(f"{escape_controls(name)} = {text}", bad, good)


def _beyond(
    name: str, sign: int, left_out: int, bad: list[Row], good: list[Row]
) -> Iterator[_Condition]:
    failing, succeeding = (sorted(sign * row[name] for row in rows) for rows in (bad, good))
    if not (below := bisect.bisect_left(succeeding, failing[left_out])):
        return
    safe = succeeding[below - 1]
    first = failing[bisect.bisect_right(failing, safe)]
    if type(first) is int or failing.count(first) > 1:
        text = f"{'>=' if sign > 0 else '<='} {value_text(sign * first)}"
    else:
        text = f"{'>' if sign > 0 else '<'} {sign * _roundest(safe, first) + 0:.12g}"
    beyond = ([row for row in rows if sign * row[name] > safe] for rows in (bad, good))
    yield _Condition(f"{escape_controls(name)} {text}", *beyond)


def _roundest(low: float, high: float) -> float:
    shorter = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 12))
    return next((number for number in shorter if low <= number < high), low)


class Cause(NamedTuple):
    text: str
    trials: int
    examples: list[int]
    region: str | None

    def __str__(self) -> str:
        ids = ", ".join(map(str, self.examples)) + ", ..." * (self.trials > len(self.examples))
        where = f": {self.region}" if self.region else ""
        return f"{self.trials:,} {self.text}{where} (trial{'s' * (self.trials > 1)} {ids})"


class Findings(NamedTuple):
    causes: list[Cause]
    """The commonest first."""
    advice: list[str]


def findings(state: SweepState) -> Findings:
    causes = _causes(state)
    stats, objective = state.stats, state.objective
    successes = stats.sampled_trials.by_outcome.get(SUCCESS, [])
    judged = [s for s in successes if s.metric and s.metric == objective.metrics[0]]
    unscored = list(_unscored(state, judged))
    lines = list(map(str, unscored))
    # Under PBT a trial has had many configs, and under constraints its rank says too little.
    if state.best is None or len(objective.modes) > 1 or stats.has_pbt_clones or stats.infeasible:
        return Findings(causes, lines)
    scored = [s for s in judged if s.loss is not None]
    blamed = " ".join(cause.region or "" for cause in (*causes, *unscored))
    return Findings(causes, [*lines, *advice(state.space, scored, state.best.params, blamed)])


def _unscored(state: SweepState, judged: list[SampledTrial]) -> Iterator[Cause]:
    """Trials that ended well, but cannot be the best."""
    scored = [s for s in judged if s.loss not in (None, math.inf)]
    diverged = [s for s in judged if s.loss == math.inf]
    silent = [s for s in judged if s.loss is None and not s.cut_at]
    for found, how in ((diverged, "NaN or infinite"), (silent, "missing")):
        if found:
            one_in = state.stats.sampled_trials.one_in[SUCCESS]
            text = f"{'or so ' * (one_in > 1)}ended with {escape_controls(found[0].metric or '')} {how}"
            where = region(_rows(state, found), _rows(state, scored), _CHANCE / 2, 1)
            yield Cause(text, len(found) * one_in, sorted(s.id for s in found)[:5], where)


def _causes(state: SweepState) -> list[Cause]:
    groups, sampled_trials = state.stats.failure_groups(), state.stats.sampled_trials
    examined = [name for name, _ in groups[:_MOST_REGIONS] if name in sampled_trials.by_outcome]
    successes = _rows(state, sampled_trials.by_outcome.get(SUCCESS, [])) if examined else []
    regions = {}
    for name in examined:
        weight = sampled_trials.one_in.get(SUCCESS, 1) / sampled_trials.one_in[name]
        found = region(
            _rows(state, sampled_trials.by_outcome[name]),
            successes,
            _CHANCE / len(examined),
            weight,
        )
        regions[name] = (
            f"in a sample, {found}" if found and sampled_trials.one_in[name] > 1 else found
        )
    return [
        Cause(escape_controls(g.text), g.trials, g.examples, regions.get(name))
        for name, g in groups
    ]


def _rows(state: SweepState, sampled_trials: Sequence[SampledTrial]) -> list[Row]:
    points = (Point(s.params, {k: decode(v) for k, v in s.given.items()}) for s in sampled_trials)
    cells = (config_cells(state.space.root.build(*point, objects=())) for point in points)
    return [{name.removeprefix(CONFIG): value for name, value in row.items()} for row in cells]
