"""The best trials side by side, for `procpool-tune top`."""

from collections.abc import Iterator, Sequence

from ..model.metrics import value_at
from ..model.trial import Trial, internal_state, sweep_of
from ..space.space import Constant, Group, Node, Object, by_place
from .table import CONFIG, config_cells, ranked_metrics
from .text import value_text

_METRIC = "metrics/"
"""This keeps a metric apart from another column of the same name."""


def leaderboard(trials: Sequence[Trial]) -> list[list[str]]:
    """Return a line of headings, and a line of cells for each trial, all safe to print."""
    rows = list(map(_row, trials))
    names = dict.fromkeys(name for row in rows for name in row)
    # Long configs are mostly constants, which say nothing about why one trial beats another.
    constants = tuple(f"{CONFIG}{name}." for name in _constants(sweep_of(trials[0]).space.root))
    columns = [
        name
        for name in sorted(names, key=lambda name: name.startswith(CONFIG))
        if not f"{name}.".startswith(constants)
        or len({repr(row.get(name, ...)) for row in rows}) > 1
    ]
    return [
        [value_text(name.removeprefix(CONFIG).removeprefix(_METRIC)) for name in columns],
        *([value_text(row.get(name, "")) for name in columns] for row in rows),
    ]


def _constants(node: Node, prefix: str = "") -> Iterator[str]:
    """Yield the dotted paths of the entries under a node in which nothing is searched."""
    for key, item in node.items.items() if isinstance(node, Group) else ():
        if all(isinstance(part, Constant | Object | Group) for _, part in by_place(item)):
            yield f"{prefix}{key}"
        else:
            yield from _constants(item, f"{prefix}{key}.")


def _row(trial: Trial) -> dict[str, object]:
    state, objective = internal_state(trial)
    row: dict[str, object] = {"trial": trial.id}
    for name in (*objective.metrics, *objective.constrained):
        row[_METRIC + name] = value_at(ranked_metrics(trial), name)
    if (confirmation := trial.confirmation) and confirmation.values:
        row["with new seeds"] = confirmation.mean
    status = "cut short" if state.cut_short else str(trial.status)
    row |= {"steps": trial.step, "status": status + ", carried" * bool(state.origin)}
    return row | config_cells(trial.config)
