"""The findings that the closing summary, `status` and the report all show."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...model.specimens import SUCCESS, Specimen
from ...model.state import SweepState
from ...space.space import Point
from ...space.values import decode
from ..table import CONFIG, config_cells
from ..text import inert
from .advice import advice
from .regions import Row, region

_MOST_REGIONS = 8
_CHANCE = 0.03
"""Of any false region in a sweep."""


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
    tallies, objective = state.tallies, state.objective
    successes = tallies.specimens.by_outcome.get(SUCCESS, [])
    judged = [s for s in successes if s.metric and s.metric == objective.metrics[0]]
    unscored = list(_unscored(state, judged))
    lines = list(map(str, unscored))
    # Under PBT a trial has had many configs, and under constraints its rank says too little.
    if state.best is None or len(objective.modes) > 1 or tallies.has_heirs or tallies.infeasible:
        return Findings(causes, lines)
    scored = [s for s in judged if s.loss is not None]
    blamed = " ".join(cause.region or "" for cause in (*causes, *unscored))
    return Findings(causes, [*lines, *advice(state.space, scored, state.best.params, blamed)])


def _unscored(state: SweepState, judged: list[Specimen]) -> Iterator[Cause]:
    """Trials that ended well, but cannot be the best."""
    scored = [s for s in judged if s.loss not in (None, math.inf)]
    diverged = [s for s in judged if s.loss == math.inf]
    silent = [s for s in judged if s.loss is None and not s.cut_at]
    for found, how in ((diverged, "NaN or infinite"), (silent, "missing")):
        if found:
            one_in = state.tallies.specimens.one_in[SUCCESS]
            text = f"{'or so ' * (one_in > 1)}ended with {inert(found[0].metric or '')} {how}"
            where = region(_rows(state, found), _rows(state, scored), _CHANCE / 2, 1)
            yield Cause(text, len(found) * one_in, sorted(s.id for s in found)[:5], where)


def _causes(state: SweepState) -> list[Cause]:
    groups, specimens = state.tallies.failures_by_cause(), state.tallies.specimens
    examined = [name for name, _ in groups[:_MOST_REGIONS] if name in specimens.by_outcome]
    successes = _rows(state, specimens.by_outcome.get(SUCCESS, [])) if examined else []
    regions = {}
    for name in examined:
        weight = specimens.one_in.get(SUCCESS, 1) / specimens.one_in[name]
        found = region(
            _rows(state, specimens.by_outcome[name]), successes, _CHANCE / len(examined), weight
        )
        regions[name] = f"in a sample, {found}" if found and specimens.one_in[name] > 1 else found
    return [Cause(inert(g.text), g.trials, g.examples, regions.get(name)) for name, g in groups]


def _rows(state: SweepState, specimens: Sequence[Specimen]) -> list[Row]:
    points = (Point(s.params, {k: decode(v) for k, v in s.given.items()}) for s in specimens)
    cells = (config_cells(state.space.root.build(*point, objects=())) for point in points)
    return [{name.removeprefix(CONFIG): value for name, value in row.items()} for row in cells]
