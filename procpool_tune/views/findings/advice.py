"""What to try next. `python -m benchmarks.findings` measures how often it is wrong."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...model.specimens import Specimen
from ...search import effects
from ...space.dimensions import Range
from ...space.nodes import Choice, Constant, Node, Number, Params, by_place
from ...space.space import Space
from ..text import inert, value_text

_FEWEST_TRIALS, _FEWEST_FOR_NO_EFFECT, _MOST_DIMENSIONS = 15, 40, 40
_EDGE, _SURE = 0.06, 3.0
"""A share of a range, and a number of standard errors."""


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


def advice(space: Space, scored: Sequence[Specimen], best: Params, blamed: str) -> Iterator[str]:
    """`blamed` is what has been said of failures. A parameter that causes some does matter."""
    axes = list({axis.node.name: axis for axis in _axes(space.root)}.values())
    if len(scored) < _FEWEST_TRIALS or not 0 < len(axes) <= _MOST_DIMENSIONS:
        return
    keys = [(s.cut_at > 0, -s.cut_at, s.loss) for s in scored]
    model = effects.fit(space.dimensions, [s.params for s in scored], keys)
    ranks = effects.ranks(keys)
    for axis in axes:
        if text := _at_an_edge(axis, scored, best, model, ranks):
            yield text
    whole = [s for s in scored if not s.cut_at]
    idle = _idle(axes, scored, model, ranks) if len(whole) >= _FEWEST_FOR_NO_EFFECT else set()
    if idle and len(whole) < len(scored):
        # One that acts late, as weight decay does, shows only in trials that ran to their end.
        losses = [s.loss for s in whole]
        model = effects.fit(space.dimensions, [s.params for s in whole], losses)
        idle &= _idle(axes, whole, model, effects.ranks(losses))
    if names := [inert(name) for name in sorted(idle) if f" {name} " not in blamed]:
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
    axis: _Axis, scored: Sequence[Specimen], best: Params, model: effects.Model, ranks: list[float]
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
    return f"The best {inert(axis.name)} is at the {end} of its range, {bound}; try {way} values."


def _idle(
    axes: list[_Axis], scored: Sequence[Specimen], model: effects.Model, ranks: list[float]
) -> set[str]:
    busy = {axis.name for axis in axes if not _is_idle(axis, scored, model, ranks)}
    return {axis.name for axis in axes} - busy


def _is_idle(
    axis: _Axis, scored: Sequence[Specimen], model: effects.Model, ranks: list[float]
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


def _was_improving(scored: Sequence[Specimen], ranks: list[float]) -> bool:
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
    return statistics.correlation(effects.ranks(xs), effects.ranks(ys)) * math.sqrt(len(xs) - 1)
