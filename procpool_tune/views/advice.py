"""What a sweep's scored trials show about its parameters, and what to try next.

A false claim is worse than silence, so each must hold in nearly all the draws of the model in
search/effects.py. `python -m benchmarks.claims` measures how often they are wrong on public records
of real training; run it after changing a threshold.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ..model.state import SweepState
from ..model.stats import SampledTrial
from ..search import effects, importance
from ..space.dimensions import Range
from ..space.space import by_place
from .text import escape_controls, value_text

_EDGE = 0.06
"""A value is at the edge if it is within this share of its range from either end."""
_SAME_POSITION = 0.003
_SURE = 0.99
_FEWEST_FOR_NO_EFFECT = 40
_LITTLE = 0.05
"""A parameter makes little difference if its share of the effects is under this."""
_MOST_UNEXPLAINED = 0.25
"""Above this, a parameter could matter together with another, which the model would not show."""


def advice(state: SweepState, scored: Sequence[SampledTrial], regions: str) -> Iterator[str]:
    """Yield sentences on a sweep that has a best trial. Each of `scored` has a finite loss.

    A parameter that the failures' `regions` name does matter, whatever it does to the metric.
    """
    assert state.best is not None
    outcomes = [importance.Outcome(t.params, t.cut_at, float(t.loss or 0)) for t in scored]
    fits = importance.fit(state.space, outcomes)
    model = fits.everything
    # The name that the user knows from a config may differ from the dimension's.
    places = {node.name: escape_controls(name) for name, node in by_place(state.space.root)}
    names = {
        axis: places.get(axis.node.name, axis.node.name) or "the config" for axis in model.axes
    }
    varying = [axis for axis in model.axes if axis.node.dimension.size != 1]
    for axis in varying:
        text = _edge_advice(names[axis], axis, fits, state.best.params.get(axis.node.name))
        if text and not _has_been_tried_nearer_the_edge(axis, model, outcomes):
            yield text
    if len(varying) > 1 and state.has_adaptive_trials:
        # A searcher that learns tries some parts of the space far more than others. What matters
        # most among its trials then often differs from what matters most in the whole space.
        yield "The searcher chose these trials, so they do not show which parameter matters most."
    elif len(varying) > 1:
        leader = importance.estimate(fits).leader
        # What `sample_from` draws is not in the model, and could be all that it leaves unexplained.
        if state.space.root.has_computed and model.variances.mean(0).max() < model.unexplained:
            leader = None
        found = next((names[axis] for axis in varying if axis.node.name == leader), None)
        yield (
            f"{found} matters most."
            if found
            else "The trials are too few, or too noisy, to tell which parameter matters most."
        )
    # A parameter that acts late, as weight decay does, would not show in trials that were cut.
    if model.unexplained < _MOST_UNEXPLAINED and not any(t.cut_at for t in scored):
        # Several options of a choice may have a parameter of one name, and then none may matter.
        matter = {names[axis] for axis in varying if not _has_no_effect(axis, model, scored)}
        idle = sorted({names[axis] for axis in varying} - matter)
        if idle := [name for name in idle if f" {name} " not in regions]:
            which = "it" if len(idle) == 1 else "they"
            yield f"{', '.join(idle)} made little difference; {which} could be held constant."


def _edge_advice(
    name: str, axis: effects.Axis, fits: importance.Fits, best: float | None
) -> str | None:
    """Suggest a wider range, if the best value is at an edge and trials get better towards it."""
    dimension = axis.node.dimension
    values = (dimension.low, dimension.high) if isinstance(dimension, Range) else axis.numbers
    if best is None or not values:
        return None
    positions = sorted(set(map(axis.position, axis.whole_range())))
    if len(positions) < 3:
        return None
    share = (axis.position(best) - positions[0]) / (positions[-1] - positions[0])
    is_top, low, high = share > 0.5, min(values), max(values)
    if _EDGE < share < 1 - _EDGE or _is_natural_limit(low, high, is_top):
        return None
    index = fits.everything.axes.index(axis)
    inwards = effects.polynomials(positions[::-1] if is_top else positions)

    def chance_that_edge_beats(model: effects.Effects, share_of_range: float) -> float:
        curves = model.coefficients[index] @ inwards.T
        further_in = curves[:, max(int(len(inwards) * share_of_range), 1)]
        return float((curves[:, 0] < np.minimum(further_in, curves.mean(1))).mean())

    # The gain must be clear, must last up to the very edge, and must outlast the first steps.
    if (
        chance_that_edge_beats(fits.everything, 0.25) < _SURE
        or chance_that_edge_beats(fits.everything, 0.05) < 0.95
        or chance_that_edge_beats(fits.further, 0.25) < 0.8
    ):
        return None
    end, bound, way = ("top", high, "higher") if is_top else ("bottom", low, "lower")
    return f"The best {name} is at the {end} of its range, {value_text(bound)}; try {way} values."


def _has_been_tried_nearer_the_edge(
    axis: effects.Axis, model: effects.Effects, outcomes: Sequence[importance.Outcome]
) -> bool:
    """Whether a trial beyond the best did worse than it, though the model expects it to do better.

    The optimum is then just inside the range, at a turn too sharp for the model to follow.
    """
    name = axis.node.name
    rows = [row for row, outcome in enumerate(outcomes) if name in outcome.params]
    if not rows:
        return False
    outwards = {row: axis.position(outcomes[row].params[name]) - 0.5 for row in rows}
    best = min(rows, key=lambda row: outcomes[row].key)
    side = 1 if outwards[best] > 0 else -1
    beyond = (row for row in rows if side * (outwards[row] - outwards[best]) > _SAME_POSITION)
    return any(model.fitted[row] < model.fitted[best] for row in beyond)


def _is_natural_limit(low: float, high: float, is_top: bool) -> bool:
    """Whether no value beyond that end is likely: a share of 1, a weight of 0 or a count of 1."""
    if is_top:
        return high == 1 and low >= 0
    return low == 0 or (type(low) is int and low == 1)


def _has_no_effect(
    axis: effects.Axis, model: effects.Effects, scored: Sequence[SampledTrial]
) -> bool:
    """Whether there is good evidence that a parameter does not matter. Thin data is not enough."""
    node = axis.node
    tried = [trial.params[node.name] for trial in scored if node.name in trial.params]
    has_untried_options = not axis.is_ordered and len(set(tried)) != node.dimension.size
    has_parameters = any(option.children() for option in node.children())
    if len(tried) < _FEWEST_FOR_NO_EFFECT or has_untried_options or has_parameters:
        return False
    shares = effects.as_shares(model.variances)[:, model.axes.index(axis)]
    shares_where_active = shares * len(scored) / len(tried)
    return bool((shares_where_active < _LITTLE).mean() >= _SURE)
