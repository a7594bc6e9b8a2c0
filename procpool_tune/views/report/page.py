"""Puts the report's page together."""

from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

from ...model.errors import needs_extra
from ...model.state import SweepState
from ...model.trial import Trials
from ...store.files import SweepFiles
from ...store.reader import JournalReader
from ..summary import best_text, condition, counts_text, ranking_notes, summarise
from ..table import columns_of, row_of, strict_json
from ..text import config_text, inert, value_text
from .figures import Figures
from .timeline import Timeline

_MOST_CAUSES = 50
_MOST_ROWS = 100_000
_MOST_COLUMNS = 100


def render(folder: Path) -> str:
    reader, timeline = JournalReader(folder), Timeline()
    with needs_extra("the HTML report", "report"):
        import jinja2
        from plotly.offline import get_plotlyjs

    state = reader.state_for_reading()
    live = reader.bring_up_to_date(state, timeline.take)
    trials = Trials(state, SweepFiles(folder))
    summary = summarise(state, reader.time)
    charts = Figures(state, trials, timeline.ended)
    figures = [*charts.all(), timeline.figure()]
    listed = charts.worth_listing(_MOST_ROWS)
    files = resources.files(__package__)
    template: jinja2.Template = jinja2.Template(
        (files / "page.html").read_text("utf-8"), autoescape=True
    )
    return template.render(
        name=inert(summary.name),
        condition=condition(state, live),
        counts=counts_text(summary) or "no trials",
        best=summary.best and best_text(summary.best),
        best_config=summary.best and config_text(summary.best.config, 2_000),
        notes=ranking_notes(state),
        warnings=[inert(text) for text in state.warnings[:100]],
        figures=figures,
        failures=_failures(state),
        data=strict_json({"figures": figures, "table": _table(trials, listed)}),
        left_out=len(trials) - len(listed),
        plotly=get_plotlyjs(),
        script=(files / "page.js").read_text("utf-8"),
    )


def _failures(state: SweepState) -> list[dict[str, Any]]:
    return [
        {
            "cause": inert(cause),
            "count": count,
            "autopsies": [
                (trial_id, inert(state.trials[trial_id].error or "", keep="\n\t"))
                for trial_id in ids
            ],
        }
        for cause, (count, ids) in state.tallies.failures_by_cause()[:_MOST_CAUSES]
    ]


def _table(trials: Trials, ids: list[int]) -> dict[str, Any]:
    def rows() -> Iterator[dict[str, Any]]:
        return (row_of(trials[trial_id]) for trial_id in ids)

    filled = {name for row in rows() for name, value in row.items() if value not in (None, "")}
    columns = [name for name in columns_of(rows()) if name in filled][:_MOST_COLUMNS]
    return {
        "columns": [inert(name) for name in columns],
        "rows": [[_cell(row.get(name)) for name in columns] for row in rows()],
    }


def _cell(value: Any) -> Any:
    if value is None or (type(value) in (int, float) and abs(value) < 1e308):
        return value
    return value_text(value.partition("\n")[0] if isinstance(value, str) else value, 120)


def is_a_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b": sweep report</title>" in file.read(10_000)
