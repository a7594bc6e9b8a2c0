"""Puts the report's page together."""

from importlib import resources
from pathlib import Path
from typing import Any

from ...model.errors import needs_extra
from ...model.state import SweepState
from ...model.trial import Trials
from ...store.files import SweepFiles
from ...store.reader import JournalReader
from ..summary import best_text, condition, counts_text, failures_by_cause, summarise
from ..table import strict_json, table
from ..text import config_text, inert, value_text
from .figures import Figures
from .timeline import Timeline

_MOST_CAUSES = 50
_AUTOPSIES_FOR_A_CAUSE = 5
_MOST_COLUMNS = 100


def render(folder: Path) -> str:
    reader, timeline = JournalReader(folder), Timeline()
    with needs_extra("the HTML report", "report"):
        import jinja2
        from plotly.offline import get_plotlyjs

    state = reader.new_state()
    live = reader.bring_up_to_date(state, timeline.take)
    trials = Trials(state, SweepFiles(folder))
    summary = summarise(state, reader.time)
    figures = [*Figures(state, trials, timeline.ended).all(), timeline.figure()]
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
        warnings=[inert(text) for text in state.warnings[:100]],
        figures=figures,
        failures=_failures(state),
        data=strict_json({"figures": figures, "table": _table(trials)}),
        plotly=get_plotlyjs(),
        script=(files / "page.js").read_text("utf-8"),
    )


def _failures(state: SweepState) -> list[dict[str, Any]]:
    return [
        {
            "cause": inert(cause),
            "count": len(ids),
            "autopsies": [
                (trial_id, inert(state.trials[trial_id].error or "", keep="\n\t"))
                for trial_id in ids[:_AUTOPSIES_FOR_A_CAUSE]
            ],
        }
        for cause, ids in failures_by_cause(state)[:_MOST_CAUSES]
    ]


def _table(trials: Trials) -> dict[str, Any]:
    columns, rows = table(trials)
    columns = [name for name in columns if any(row.get(name) not in (None, "") for row in rows)]
    del columns[_MOST_COLUMNS:]

    def cell(value: Any) -> Any:
        if value is None or (type(value) in (int, float) and abs(value) < 1e308):
            return value
        return value_text(value.partition("\n")[0] if isinstance(value, str) else value, 120)

    return {
        "columns": [inert(name) for name in columns],
        "rows": [[cell(row.get(name)) for name in columns] for row in rows],
    }
