"""What a sweep has shown: where its trials fail, and what to try next.

The closing summary, `status` and the report all show the result of `findings`. It has two parts.
Failures are grouped, and each group gets the *region* of the space that it lies in, if there is
one, as in "all have lr > 0.5". Then comes the advice of advice.py, if there are trials enough.

A false claim is worse than silence, so a region must pass a statistical test. `python -m
benchmarks.claims` measures how often one is wrong; run it after changing a threshold. The work is
done on the bounded sample in model/stats.py, so that its cost does not grow with the sweep.
"""

import bisect
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..model.state import SweepState
from ..model.stats import SUCCESS, SampledTrial
from ..space.space import Point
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
_MOST_DIMENSIONS = 40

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
    scored = [t for t in comparable if t.loss not in (None, math.inf)]
    varying = sum(dimension.size != 1 for dimension in state.space.dimensions.values())
    if not 0 < varying <= _MOST_DIMENSIONS:
        return Findings(causes, lines)
    if len(scored) < _FEWEST_FOR_ADVICE:
        too_few = "The trials are too few to tell which parameter matters most."
        # More trials from a searcher that learns would not tell either.
        could_tell = varying > 1 and not state.has_adaptive_trials
        return Findings(causes, lines + [too_few] * could_tell)
    # The model needs numpy, which a small sweep should not wait for.
    from .advice import advice

    regions = " ".join(finding.region or "" for finding in (*causes, *unscored))
    return Findings(causes, [*lines, *advice(state, scored, regions)])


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
