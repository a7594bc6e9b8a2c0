"""Puts the report's page together."""

from importlib import resources
from pathlib import Path

from ...model.errors import needs_extra
from ..table import strict_json
from .contents import Contents

_SCRIPTS = ("model.js", "scales.js", "plot.js", "charts.js", "table.js", "page.js")


def render(*folders: Path) -> str:
    with needs_extra("the HTML report", "report"):
        import jinja2

    sweeps = list(map(Contents, folders))
    files = resources.files(__package__)
    template: jinja2.Template = jinja2.Template(
        (files / "page.html").read_text("utf-8"), autoescape=True
    )
    template.environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return template.render(
        sweeps=[sweep.header() for sweep in sweeps],
        data=[strict_json(sweep.data()) for sweep in sweeps],
        style=(files / "page.css").read_text("utf-8"),
        script="\n".join((files / name).read_text("utf-8") for name in _SCRIPTS),
    )


def is_a_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b": sweep report</title>" in file.read(10_000)
