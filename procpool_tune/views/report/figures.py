"""The report's figures of configs and results."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from ...model.errors import SweepError
from ...model.metrics import STEP, value_at
from ...model.objective import Objective
from ...model.state import SweepState
from ...model.trial import Trials
from ...search.importance import importances
from ...space.dimensions import Options
from ...space.nodes import Choice, Group, Node, walk
from ...system.sample import Sample
from ..text import value_text
from .plotting import BLUE, GREY, ORANGE, Figure, axis, caption, figure

T = TypeVar("T")
_MOST_POINTS, _MOST_CURVES, _POINTS_ON_A_CURVE = 1_500, 150, 300
_LEADERS, _MOST_DIMENSIONS, _MOST_ON_FRONT = 8, 24, 20_000


class _Scored(NamedTuple):
    """Holds no trial, since there may be a million."""

    cut_short: bool
    loss: float
    id: int
    value: float


class Figures:
    def __init__(self, state: SweepState, trials: Trials, ended: Sequence[float]) -> None:
        self._state, self._trials, self._ended = state, trials, ended
        self._objective = objective = state.objective
        if not objective.metrics:
            # With no objective named, the first number that was reported stands in.
            values = (pair for trial in state.trials for pair in trial.metrics.items())
            name = next((name for name, value in values if isinstance(value, int | float)), "value")
            self._objective = objective = Objective([name], list(objective.modes))
        self._metric = objective.metrics[0]
        self._ranked = sorted(
            _Scored(
                trial.cut_short,
                losses[0],
                trial.id,
                value_at(trial.ranked(objective), self._metric),
            )
            for trial in state.trials
            if (losses := trial.score(objective))
        )
        self._shown = _best_and_a_sample(self._ranked, _MOST_POINTS)
        self._note = _sampling_note(len(self._shown), len(self._ranked))
        self._params = {entry.id: state.trials[entry.id].params for entry in self._shown}
        self._choices = {n.name: n for n in walk(state.space.root) if isinstance(n, Choice)}
        self._shares: dict[str, float] = {}
        with contextlib.suppress(SweepError):
            self._shares = importances(state, self._metric)
        names = sorted(state.space.dimensions, key=lambda name: -self._shares.get(name, 0))
        self._dimensions = [n for n in names if any(n in p for p in self._params.values())]
        del self._dimensions[_MOST_DIMENSIONS:]

    def all(self) -> Iterator[Figure]:
        if self._ranked:
            yield self._best_over_time()
        yield self._curves()
        if self._ranked and len(self._objective.metrics) > 1:
            yield self._pareto_front()
        if self._dimensions:
            yield self._parallel_coordinates()
        if self._shares:
            yield self._importances()
        yield from map(self._against_metric, self._dimensions)

    def worth_listing(self, most: int) -> list[int]:
        """Every trial's id if there is room, or else the best and a sample."""
        everything = range(len(self._trials))
        if len(everything) <= most:
            return list(everything)
        best = (entry.id for entry in self._ranked[: most // 10])
        return sorted({*best, *everything[:: math.ceil(len(everything) / (most // 2))]})

    def _dots(self, entries: Sequence[_Scored], x: list[Any], **marker: Any) -> dict[str, Any]:
        colours = [GREY if entry.cut_short else BLUE for entry in entries]
        return {
            "mode": "markers",
            "name": "",
            "x": x,
            "y": [entry.value for entry in entries],
            "text": [f"trial {entry.id}" for entry in entries],
            "marker": {"color": colours, "size": 6, "opacity": 0.7, **marker},
        }

    def _best_over_time(self) -> Figure:
        kind = self._ranked[0].cut_short
        contenders = [entry for entry in self._ranked if entry.cut_short == kind]
        contenders.sort(key=lambda entry: self._ended[entry.id])
        records = contenders[:1]
        for entry in contenders:
            if entry.loss < records[-1].loss:
                records.append(entry)
        records = Sample[_Scored](_MOST_POINTS).of(records[::-1])[::-1]
        times = [self._ended[entry.id] for entry in records]
        line = {
            "mode": "lines",
            "name": "best",
            "x": [*times, max(self._ended)],
            "y": [entry.value for entry in (*records, self._ranked[0])],
            "line": {"shape": "hv", "color": ORANGE},
        }
        dots = self._dots(self._shown, [self._ended[entry.id] for entry in self._shown])
        note = f"Grey trials were cut short. {self._note}" if self._ranked[-1].cut_short else ""
        axes = {"xaxis": axis("seconds"), "yaxis": axis(self._metric)}
        return figure("Best value over time", [dots, line], note or self._note, "half", **axes)

    def _curves(self) -> Figure:
        ids = [t.id for t in self._state.tallies.confirmed] + [entry.id for entry in self._ranked]
        ids = list(dict.fromkeys(ids + [t.id for t in self._state.trials if t.step]))
        traces = []
        for place, trial_id in enumerate(chosen := _best_and_a_sample(ids, _MOST_CURVES)):
            reports = [
                r
                for r in self._trials[trial_id].history
                if self._metric in r or value_at(r, self._metric) is not None
            ]
            # Counted from the end, so that the last value is among those kept.
            reports = reports[:: -(1 + len(reports) // _POINTS_ON_A_CURVE)][::-1]
            colour = ORANGE if place == 0 else BLUE if place < _LEADERS else GREY
            traces.append(
                {
                    "name": f"trial {trial_id}",
                    "mode": "lines" if len(reports) > 1 else "markers",
                    "x": [report[STEP] for report in reports],
                    "y": [_number(value_at(report, self._metric)) for report in reports],
                    "line": {"color": colour, "width": 2.5 if place == 0 else 1},
                }
            )
        note = _sampling_note(len(chosen), len(ids))
        axes = {"xaxis": axis(STEP), "yaxis": axis(self._metric)}
        return figure("Learning curves", traces[::-1], note, "half", **axes)

    def _pareto_front(self) -> Figure:
        other, on_front = self._objective.metrics[1], set(self._state.pareto_front())
        front = Sample[_Scored](_MOST_ON_FRONT).of(e for e in self._ranked if e.id in on_front)
        trials = self._state.trials
        traces = [
            self._dots(
                entries, [value_at(trials[e.id].metrics, other) for e in entries], color=colour
            )
            for entries, colour in ((self._shown, GREY), (front, ORANGE))
        ]
        axes = {"xaxis": axis(other), "yaxis": axis(self._metric)}
        return figure("Pareto front", traces, self._note, "full", **axes)

    def _parallel_coordinates(self) -> Figure:
        entries = self._shown[::-1]
        values = [entry.value for entry in entries]
        axes = [self._parallel_axis(name, entries) for name in self._dimensions[:10]]
        trace = {
            "type": "parcoords",
            "dimensions": [*axes, {"label": caption(self._metric), "values": values}],
            "line": {
                "color": list(range(len(entries))),
                "colorscale": [[0, "#e2e8f0"], [0.7, "#90cdf4"], [0.93, BLUE], [1, ORANGE]],
            },
        }
        note = f"The best are orange. Drag along an axis to filter. {self._note}"
        margin = {"t": 50, "r": 70, "b": 20, "l": 70}
        return figure("Parallel coordinates", [trace], note, "full", margin=margin)

    def _parallel_axis(self, name: str, entries: Sequence[_Scored]) -> dict[str, Any]:
        dimension = self._state.space.dimensions[name]
        params = [self._params[entry.id].get(name) for entry in entries]
        if isinstance(dimension, Options):
            places = {index: index / dimension.size for index in set(params) if index is not None}
            ticks = {places[index]: self._option(name, index) for index in sorted(places)[:30]}
        else:
            places = {value: dimension.position(value) for value in params if value is not None}
            marks = [dimension.at(min(max(n / 4, 1e-6), 1 - 1e-6)) for n in range(5)]
            ticks = {dimension.position(mark): f"{mark:.3g}" for mark in marks}
        if None in params:
            ticks[-0.15] = "unused"
        return {
            "label": caption(name),
            "values": [places.get(value, -0.15) for value in params],
            "range": [min(ticks), max(max(ticks), *places.values(), min(ticks) + 1e-9)],
            "tickvals": list(ticks),
            "ticktext": list(ticks.values()),
        }

    def _importances(self) -> Figure:
        shares = list(self._shares.items())[:_MOST_DIMENSIONS][::-1]
        bars = {
            "type": "bar",
            "orientation": "h",
            "x": [share for _, share in shares],
            "y": [caption(name) for name, _ in shares],
            "marker": {"color": BLUE},
        }
        axes = {"xaxis": axis("share", tickformat=".0%"), "yaxis": axis("", type="category")}
        return figure("Importances", [bars], "", "small", **axes)

    def _against_metric(self, name: str) -> Figure:
        dimension = self._state.space.dimensions[name]
        entries = [entry for entry in self._shown if name in self._params[entry.id]][::-1]
        x = [self._params[entry.id][name] for entry in entries]
        if isinstance(dimension, Options):
            used = sorted(set(x))[:30]
            across = axis(name, tickvals=used, ticktext=[self._option(name, n) for n in used])
        else:
            across = axis(name, type="log" if dimension.log else "linear", exponentformat="power")
            if dimension.log and max(x) > 100 * min(x) > 0:
                across["dtick"] = 1 + int(math.log10(max(x) / min(x)) // 5)
        title = f"{value_text(self._metric)} against {value_text(name)}"
        return figure(
            title, [self._dots(entries, x)], "", "small", xaxis=across, yaxis=axis(self._metric)
        )

    def _option(self, name: str, index: int) -> str:
        return caption(_fixed_part(self._choices[name].options[index], f"option {index}"))


def _fixed_part(option: Node, otherwise: Any) -> Any:
    """An option as far as it is constant, which for a sub-space is usually its name."""
    with contextlib.suppress(KeyError, NotImplementedError):
        return option.build({}, {}, ())
    parts = [_fixed_part(child, None) for child in option.children() if isinstance(option, Group)]
    return ", ".join(value_text(part) for part in parts if part is not None) or otherwise


def _number(value: Any) -> float | None:
    return value if isinstance(value, int | float) and abs(value) < 1e308 else None


def _best_and_a_sample(ranked: Sequence[T], most: int) -> list[T]:
    best = most // 5
    stride = max(math.ceil((len(ranked) - best) / (most - best)), 1)
    return [*ranked[:best], *ranked[best::stride]]


def _sampling_note(shown: int, total: int) -> str:
    return f"Shows {shown:,} of {total:,} trials: the best, and a sample." if shown < total else ""
