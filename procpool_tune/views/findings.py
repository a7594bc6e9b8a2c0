"""What a sweep has shown: where its trials fail, and what to try next.

The closing summary, `status` and the report all show the result of `findings`. It has two parts.
Failures are grouped, and each group gets the *region* of the space that it lies in, if there is
one, as in "all have lr > 0.5". Advice says that the best value is at the edge of its range, that a
parameter has no effect, or that the sweep was still improving.

A false claim is worse than silence, so each must pass a statistical test. `python -m
benchmarks.findings` measures how often they are wrong; run it after changing a threshold. The work
is done on the bounded sample in model/stats.py, so that its cost does not grow with the sweep.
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

_MOST_REGIONS = 8
"""Only the largest groups of failures are searched for a region."""
_FALSE_REGION_CHANCE = 0.03
"""The chance of naming a false region that is shared out among the groups that are searched."""
_FEWEST_FAILURES = 3
_MOST_CONDITIONS = 2
_OUTLIER_SHARE = 0.15
"""The share of a group's failures that may fail to meet a condition."""
_LEAST_FAILURE_RATE = 0.4
"""A region is worth naming only if at least this share of its trials fail."""

_FEWEST_FOR_ADVICE = 15
_FEWEST_FOR_NO_EFFECT = 40
_MOST_DIMENSIONS = 40
_EDGE = 0.06
"""A value is at the edge if it is within this share of its range from either end."""
_EDGE_STANDARD_ERRORS = 3.0
"""How clearly trials must get better towards that edge."""

_FlatConfig = Mapping[str, Any]
"""A trial's config, with dotted names for what is nested."""


class FailureFinding(NamedTuple):
    """A group of trials that went wrong in the same way. `status --json` prints these fields."""

    text: str
    trials: int
    examples: list[int]
    """The ids of a few of the trials."""
    region: str | None

    def __str__(self) -> str:
        ids = ", ".join(map(str, self.examples)) + ", ..." * (self.trials > len(self.examples))
        where = f": {self.region}" if self.region else ""
        return f"{self.trials:,} {self.text}{where} (trial{'s' * (self.trials > 1)} {ids})"


class Findings(NamedTuple):
    """Everything that can be said of a sweep, in words that are safe to print."""

    causes: list[FailureFinding]
    """The groups of failed trials, largest first."""
    advice: list[str]


def findings(state: SweepState) -> Findings:
    causes = _failure_findings(state)
    stats, objective = state.stats, state.objective
    successes = stats.sampled_trials.by_outcome.get(SUCCESS, [])
    # An inferred objective can change during a sweep, and losses of two metrics do not compare.
    comparable = [t for t in successes if t.metric and t.metric == objective.metrics[0]]
    unscored = list(_unscored_findings(state, comparable))
    lines = list(map(str, unscored))
    # Under PBT a trial has had many configs, and under constraints its rank says too little.
    if state.best is None or len(objective.modes) > 1 or stats.has_pbt_clones or stats.infeasible:
        return Findings(causes, lines)
    scored = [t for t in comparable if t.loss is not None]
    regions = " ".join(finding.region or "" for finding in (*causes, *unscored))
    return Findings(causes, [*lines, *_advice(state.space, scored, state.best.params, regions)])


# Where trials fail.


def _failure_findings(state: SweepState) -> list[FailureFinding]:
    groups, sample = state.stats.failure_groups(), state.stats.sampled_trials
    searched = [name for name, _ in groups[:_MOST_REGIONS] if name in sample.by_outcome]
    successes = _flat_configs(state, sample.by_outcome.get(SUCCESS, [])) if searched else []
    regions = {}
    for name in searched:
        failures = _flat_configs(state, sample.by_outcome[name])
        weight = sample.one_in.get(SUCCESS, 1) / sample.one_in[name]
        region = _region(failures, successes, _FALSE_REGION_CHANCE / len(searched), weight)
        regions[name] = f"in a sample, {region}" if region and sample.one_in[name] > 1 else region
    return [
        FailureFinding(escape_controls(group.text), group.trials, group.examples, regions.get(name))
        for name, group in groups
    ]


def _unscored_findings(state: SweepState, trials: list[SampledTrial]) -> Iterator[FailureFinding]:
    """Describe the trials that ended without an error, but with no value to be ranked by."""
    scored = [t for t in trials if t.loss not in (None, math.inf)]
    diverged = [t for t in trials if t.loss == math.inf]
    missing = [t for t in trials if t.loss is None and not t.cut_at]
    for group, how in ((diverged, "NaN or infinite"), (missing, "missing")):
        if group:
            one_in = state.stats.sampled_trials.one_in[SUCCESS]
            metric = escape_controls(group[0].metric or "")
            bad, good = _flat_configs(state, group), _flat_configs(state, scored)
            yield FailureFinding(
                text=f"{'or so ' * (one_in > 1)}ended with {metric} {how}",
                trials=len(group) * one_in,
                examples=sorted(t.id for t in group)[:5],
                region=_region(bad, good, _FALSE_REGION_CHANCE / 2, success_weight=1),
            )


def _flat_configs(state: SweepState, trials: Sequence[SampledTrial]) -> list[_FlatConfig]:
    points = (Point(t.params, {k: decode(v) for k, v in t.given.items()}) for t in trials)
    cells = (config_cells(state.space.root.build(*point, objects=())) for point in points)
    return [{name.removeprefix(CONFIG): value for name, value in row.items()} for row in cells]


class _Condition(NamedTuple):
    """A condition on one parameter, such as "lr > 0.5", with the trials that meet it."""

    text: str
    failures: list[_FlatConfig]
    successes: list[_FlatConfig]


def _region(
    failures: list[_FlatConfig], successes: list[_FlatConfig], chance: float, success_weight: float
) -> str | None:
    """Describe the part of the space that holds the failures, or return None if none does.

    The search is greedy. It takes the condition that is least likely to be a coincidence, and then
    looks for another among the trials that meet it. Failures that are scattered at random are given
    a region with a probability of at most `chance`.

    Successes and failures are sampled at different rates. `success_weight` is the number of trials
    that a sampled success stands for, divided by the number that a sampled failure stands for.
    """
    inside, texts = _Condition("", failures, successes), list[str]()
    while (
        len(texts) < _MOST_CONDITIONS
        and len(inside.failures) >= _FEWEST_FAILURES
        and inside.successes
    ):
        candidates = list(_conditions(inside.failures, inside.successes))
        best = min(candidates, key=lambda candidate: _p_value(candidate, inside), default=None)
        # This is Bonferroni's correction for trying many candidates. Each counts twice, since a
        # threshold that was fitted to the failures is worth about two that were not.
        if best is None or _p_value(best, inside) * 2 * len(candidates) > chance:
            break
        inside = best
        texts.append(best.text)
    count = len(inside.failures)
    if not texts or count < _LEAST_FAILURE_RATE * (count + success_weight * len(inside.successes)):
        return None
    how_many = "all" if count == len(failures) else f"{count / len(failures):.0%}"
    return f"{how_many} have {' and '.join(texts)}"


def _p_value(part: _Condition, whole: _Condition) -> float:
    """Return the chance that a random part of that size would hold at least as many failures.

    This is the tail of a hypergeometric distribution, as in Fisher's exact test.
    """
    failures, trials = len(whole.failures), len(whole.failures) + len(whole.successes)
    inside = len(part.failures) + len(part.successes)
    ways = sum(
        math.comb(inside, count) * math.comb(trials - inside, failures - count)
        for count in range(len(part.failures), failures + 1)
    )
    return ways / math.comb(trials, failures)


def _conditions(failures: list[_FlatConfig], successes: list[_FlatConfig]) -> Iterator[_Condition]:
    """Yield conditions that nearly all the failures meet: thresholds, or the commonest value."""
    outliers = int(_OUTLIER_SHARE * len(failures))
    for name in dict.fromkeys(name for row in failures for name in row):
        bad, good = ([row for row in rows if name in row] for rows in (failures, successes))
        # A failure that lacks the parameter cannot meet a condition on it, so it is an outlier.
        outliers_left = outliers - (len(failures) - len(bad))
        if outliers_left < 0:
            continue
        if all(type(row[name]) in (int, float) and abs(row[name]) < 1e300 for row in bad + good):
            for sign in (1, -1):
                for left_out in {0, outliers_left // 2, outliers_left}:
                    if condition := _threshold(name, sign, left_out, bad, good):
                        yield condition
        else:
            ((text, _),) = Counter(value_text(row[name]) for row in bad).most_common(1)
            bad, good = ([r for r in rows if value_text(r[name]) == text] for rows in (bad, good))
            if len(bad) >= len(failures) - outliers and len(good) < len(successes):
                yield _Condition(f"{escape_controls(name)} = {text}", bad, good)


def _threshold(
    name: str, sign: int, left_out: int, bad: list[_FlatConfig], good: list[_FlatConfig]
) -> _Condition | None:
    """Return a lower bound that all but `left_out` failures meet, or with `sign=-1` an upper one.

    There is none if the bound would exclude no success.
    """
    failing, succeeding = (sorted(sign * row[name] for row in rows) for rows in (bad, good))
    if not (below := bisect.bisect_left(succeeding, failing[left_out])):
        return None
    last_safe = succeeding[below - 1]
    first_failing = failing[bisect.bisect_right(failing, last_safe)]
    if type(first_failing) is int or failing.count(first_failing) > 1:
        # The parameter is discrete, so name a value that it takes.
        text = f"{'>=' if sign > 0 else '<='} {value_text(sign * first_failing)}"
    else:
        # Adding 0 turns -0.0 into 0.0.
        bound = sign * _roundest_between(last_safe, first_failing) + 0
        text = f"{'>' if sign > 0 else '<'} {bound:.12g}"
    beyond = ([row for row in rows if sign * row[name] > last_safe] for rows in (bad, good))
    return _Condition(f"{escape_controls(name)} {text}", *beyond)


def _roundest_between(low: float, high: float) -> float:
    """Round the midpoint to the fewest digits that keep it in `[low, high)`."""
    rounded = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 12))
    return next((number for number in rounded if low <= number < high), low)


# What to try next. Below, a "row" is an index into the list of scored trials.


class _Parameter(NamedTuple):
    """A dimension of the space that has more than one value."""

    name: str
    """The name that the user knows from a config, which may differ from the node's."""
    node: Number | Choice
    numbers: list[float] | None
    """A choice's options, if all of them are numbers."""

    def position(self, params: Params) -> float | None:
        """Return where a trial's value lies, from 0 at the bottom of the range to 1 at the top.

        It is None if the trial has no value, or if the values have no order or number under three.
        """
        value, dimension = params.get(self.node.name), self.node.dimension
        if value is not None and self.numbers and len(ordered := sorted(set(self.numbers))) > 2:
            return ordered.index(self.numbers[value]) / (len(ordered) - 1)
        if value is None or not isinstance(dimension, Range) or (dimension.size or 3) < 3:
            return None
        low, high = dimension.position(dimension.low), dimension.position(dimension.high)
        return (dimension.position(value) - low) / (high - low)

    def bounds(self) -> tuple[float, float]:
        """Return the lowest and the highest value of a parameter that has positions."""
        dimension = self.node.dimension
        values = (dimension.low, dimension.high) if isinstance(dimension, Range) else self.numbers
        return min(values or ()), max(values or ())


def _parameters(root: Node) -> Iterator[_Parameter]:
    for name, node in by_place(root):
        if isinstance(node, Number | Choice) and node.dimension.size != 1:
            options = list(node.children())
            values = [o.build({}, {}, ()) for o in options if isinstance(o, Constant)]
            are_numbers = len(values) == len(options) and {*map(type, values)} <= {int, float}
            yield _Parameter(name or "the config", node, values if are_numbers else None)


def _advice(
    space: Space, scored: Sequence[SampledTrial], best: Params, failure_regions: str
) -> Iterator[str]:
    """Yield sentences on what to try next.

    A parameter that is named in `failure_regions` does matter, whatever it does to the metric.
    """
    parameters = list({p.node.name: p for p in _parameters(space.root)}.values())
    if len(scored) < _FEWEST_FOR_ADVICE or not 0 < len(parameters) <= _MOST_DIMENSIONS:
        return
    # Trials that ran to their end rank first, and then those that were cut short latest.
    keys = [(t.cut_at > 0, -t.cut_at, t.loss) for t in scored]
    model = importance.fit(space.dimensions, [t.params for t in scored], keys)
    ranks = importance.ranks(keys)
    for parameter in parameters:
        if text := _edge_advice(parameter, scored, best, model, ranks):
            yield text
    whole = [t for t in scored if not t.cut_at]
    has_enough = len(whole) >= _FEWEST_FOR_NO_EFFECT
    unimportant = _names_without_effect(parameters, scored, model, ranks) if has_enough else set()
    if unimportant and len(whole) < len(scored):
        # A parameter that acts late, as weight decay does, shows only in trials that ran in full.
        losses = [t.loss for t in whole]
        model = importance.fit(space.dimensions, [t.params for t in whole], losses)
        unimportant &= _names_without_effect(parameters, whole, model, importance.ranks(losses))
    if names := [
        escape_controls(n) for n in sorted(unimportant) if f" {n} " not in failure_regions
    ]:
        which = "it" if len(names) == 1 else "they"
        yield f"{', '.join(names)} made little difference; {which} could be fixed."
    if _was_improving(scored, ranks):
        yield "The sweep was still improving at its end; resume it with a larger num_samples."


def _edge_advice(
    parameter: _Parameter,
    scored: Sequence[SampledTrial],
    best: Params,
    model: importance.AdditiveModel,
    ranks: list[float],
) -> str | None:
    """Suggest a wider range, if the best value is at an edge and trials get better towards it."""
    if (position := parameter.position(best)) is None or _EDGE < position < 1 - _EDGE:
        return None
    is_top, (low, high) = position > 0.5, parameter.bounds()
    if _is_natural_limit(low, high, is_top):
        return None
    fitted = model.effects[parameter.node.name].fitted
    edge = 1 if is_top else 0
    distance = {row: abs(edge - (parameter.position(scored[row].params) or 0)) for row in fitted}
    near = [row for row in fitted if distance[row] <= 0.5]
    # These are the ranks with the other parameters' effects taken out. A lower one is better.
    own_effect = [fitted[row] + model.residuals[row] for row in near]
    if _trend([distance[row] for row in near], own_effect) < _EDGE_STANDARD_ERRORS:
        return None
    leaders = sorted(fitted, key=ranks.__getitem__)[:3]
    if any(distance[row] > 0.5 for row in leaders):
        return None
    end, bound, way = ("top", high, "higher") if is_top else ("bottom", low, "lower")
    return (
        f"The best {escape_controls(parameter.name)} is at the {end} of its range, "
        f"{value_text(bound)}; try {way} values."
    )


def _is_natural_limit(low: float, high: float, is_top: bool) -> bool:
    """Whether no value beyond that end is likely: a share of 1, a weight of 0 or a count of 1."""
    if is_top:
        return high == 1 and low >= 0
    return low == 0 or (type(low) is int and low == 1)


def _names_without_effect(
    parameters: list[_Parameter],
    scored: Sequence[SampledTrial],
    model: importance.AdditiveModel,
    ranks: list[float],
) -> set[str]:
    """Return the names of the parameters that do not matter.

    Several options of a choice may have a parameter of the same name, and then none may matter.
    """
    matter = {p.name for p in parameters if not _has_no_effect(p, scored, model, ranks)}
    return {p.name for p in parameters} - matter


def _has_no_effect(
    parameter: _Parameter,
    scored: Sequence[SampledTrial],
    model: importance.AdditiveModel,
    ranks: list[float],
) -> bool:
    """Whether there is good evidence that a parameter does not matter. Thin data is not enough."""
    node, effect = parameter.node, model.effects[parameter.node.name]
    if len(effect.fitted) < _FEWEST_FOR_NO_EFFECT or model.unexplained > 0.2:
        return False
    if any(option.children() for option in node.children()):
        return False
    variance_where_active = effect.variance * len(scored) / len(effect.fitted)
    if variance_where_active > 0.01 or effect.variance > 1.3 * effect.noise:
        return False
    # It may matter only where the others are right, or the searcher may have kept to a part of its
    # range. So the best quarter of the trials must be spread over all of that range.
    leaders = sorted(effect.fitted, key=ranks.__getitem__)[: len(effect.fitted) // 4]
    values = [scored[row].params[node.name] for row in leaders]
    if isinstance(node, Choice):
        return len(set(values)) == node.dimension.size
    thirds = [min(int(node.dimension.position(value) * 3), 2) for value in values]
    possible = (0, 2) if node.dimension.size == 2 else (0, 1, 2)
    return all(thirds.count(third) >= 0.1 * len(thirds) for third in possible)


def _was_improving(scored: Sequence[SampledTrial], ranks: list[float]) -> bool:
    """Whether the last quarter clearly improved the best, and the last half kept getting better."""
    by_age = sorted(range(len(scored)), key=lambda row: scored[row].id)
    whole = [(n, scored[row].loss or 0.0) for n, row in enumerate(by_age) if not scored[row].cut_at]
    before = [loss for n, loss in whole if n < 0.75 * len(by_age) and loss < math.inf]
    if len(before) < 5:
        return False
    best = min(loss for _, loss in whole)
    has_gained = min(before) - best > 0.1 * (statistics.median(before) - best) > 0
    later = by_age[len(by_age) // 2 :]
    return has_gained and _trend([-n for n in range(len(later))], [ranks[row] for row in later]) > 2


def _trend(xs: Sequence[float], ys: Sequence[float]) -> float:
    """Return Spearman's rank correlation, in standard errors."""
    if len(set(xs)) < 2 or len(set(ys)) < 2:
        return 0.0
    correlation = statistics.correlation(importance.ranks(xs), importance.ranks(ys))
    return correlation * math.sqrt(len(xs) - 1)
