"""What the report says of a sweep in words, above the charts."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from ... import limits
from ...model.errors import SweepError
from ...model.state import SweepState
from ...search.importance import importances
from ...space.dimensions import Range
from ...space.space import Computed, Constant, Node, Number, Object, by_place
from ..findings import findings
from ..provenance import provenance_facts
from ..summary import best_text, condition, counts_text, ranking_notes, summarise
from ..table import CONFIG
from ..text import duration_text, escape_controls, value_text
from .cells import pasteable

_MOST_CAUSES = 50
_MOST_EXAMPLES = 5
_MOST_OPTIONS = 12
_MOST_RANGES = 200
_ERROR_CHARACTERS = 5_000


def header(state: SweepState, is_live: bool, now: float, carried: Counter[str]) -> dict[str, Any]:
    """Say how far a sweep is and what is best. `carried` counts the carried trials by status."""
    summary = summarise(state, now)
    own = Counter(summary.counts) - carried
    counts = counts_text(summary._replace(counts=own)) or "no trials"
    if carried:
        counts += f"; {carried.total():,} more were carried over"
    clock = duration_text(summary.seconds)
    if is_live and summary.seconds_left is not None:
        clock += f", about {duration_text(summary.seconds_left)} left"
    best = summary.best or summary.best_running
    label = "Best" if summary.best else "Best so far"
    if state.stats.confirmed:
        label = "Best, by its mean with new seeds"
    elif len(state.objective.modes) > 1 and summary.best:
        label = f"Pareto front: {len(state.stats.front):,} trials. Best in the first objective"
    return {
        "name": escape_controls(summary.name),
        "is_live": is_live,
        "condition": condition(state, is_live),
        "counts": counts,
        "clock": clock,
        "finished": summary.finished,
        "total": summary.total,
        "best": best and f"{label}: {best_text(best)}",
        "best_config": best and pasteable(best.config),
        "notes": [*ranking_notes(state), *filter(None, [summary.waiting])],
        "warnings": [escape_controls(text, keep="\n") for text in state.warnings[:100]],
        "provenance": provenance_facts(state),
    }


def analysis(state: SweepState, failed: Mapping[int, str]) -> dict[str, Any]:
    """Return what was learnt, which takes far longer to work out than anything else on the page.

    `failed` has the group of each failure of the sweep's own. Carried failures are not counted.
    """
    found, advice = findings(state)
    ids = defaultdict(list)
    for trial_id in sorted(failed):
        ids[failed[trial_id]].append(trial_id)
    causes = [
        (group, finding._replace(trials=len(own), examples=own[:_MOST_EXAMPLES]))
        for (group, _), finding in zip(state.stats.failure_groups(), found, strict=True)
        if (own := ids[group])
    ]
    return {
        "advice": advice,
        "causes": [
            {"group": group, "text": str(cause), "error": error_text(state, cause.examples[0])}
            for group, cause in causes[:_MOST_CAUSES]
        ],
        "other_causes": sum(cause.trials for _, cause in causes[_MOST_CAUSES:]),
        "importances": _importances(state),
        "has_adaptive_trials": state.has_adaptive_trials,
    }


def error_text(state: SweepState, trial_id: int) -> str:
    error = state.trials[trial_id].error or ""
    return escape_controls(limits.shorten(error, _ERROR_CHARACTERS), keep="\n\t")


def _importances(state: SweepState) -> dict[str, float]:
    """Return the importance of each column of the config, or nothing with too few trials.

    Parameters that have one name, in different options of a choice, add up to one column.
    """
    names = {node.name: name for name, node in by_place(state.space.root)}
    shares: dict[str, float] = {}
    with contextlib.suppress(SweepError):
        for name, share in importances(state).shares.items():
            column = _column(names.get(name, name))
            shares[column] = shares.get(column, 0) + share
    return shares


def ranges(state: SweepState) -> dict[str, dict[str, Any]]:
    """Return what the space allows in each column: in words, and as the ends of an axis."""
    nodes = defaultdict(list)
    for name, node in by_place(state.space.root):
        if isinstance(node, Number | Computed | Constant | Object):
            nodes[_column(name)].append(node)
    found = {}
    for column, own in list(nodes.items())[:_MOST_RANGES]:
        texts = list(dict.fromkeys(map(_range_text, own)))
        more = f", and {len(texts) - _MOST_OPTIONS:,} more" * (len(texts) > _MOST_OPTIONS)
        numbers = [node.dimension for node in own if isinstance(node, Number)]
        found[column] = {
            "text": ", ".join(texts[:_MOST_OPTIONS]) + more,
            "ends": [end for n in numbers if isinstance(n, Range) for end in (n.low, n.high)],
            "is_log": any(number.log for number in numbers),
        }
    return found


def _range_text(node: Node) -> str:
    if not isinstance(node, Number):
        return "computed" if isinstance(node, Computed) else value_text(node.build({}, {}, ()), 80)
    shape = node.dimension
    if isinstance(shape, Range):
        text = f"{value_text(shape.low)} to {value_text(shape.high)}"
    else:
        text = f"normal with mean {value_text(shape.mean)} and sd {value_text(shape.sd)}"
    return text + " on a log scale" * shape.log + f" in steps of {shape.step}" * bool(shape.step)


def _column(name: str) -> str:
    return escape_controls(CONFIG + (name or "value"))
