"""Assembles the report's single HTML file, from the template, the style sheet and the scripts.

The file must work from `file://` with no network, so everything is inline, and its content security
policy forbids loading anything, or running any script but its own. The page that `serve` sends may
also call its server. Users' text stays text: Jinja escapes what goes into the template, and the
scripts only ever set `textContent`.

The scripts are ES modules, but one inline module cannot import another. Serving them from `data:`
URLs would need a looser policy, and a real bundler would add a build step. So `link_modules` joins
them here. It understands only these two forms, at the start of a line:

    import { first, second } from "./file.js";
    export const name ...    (or function, async function, or class)

Imports must not form a cycle. `export let` is refused, since importers get a copy of each value.
"""

import base64
import graphlib
import hashlib
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from ...model.errors import needs_extra
from ..table import strict_json
from ..text import escape_controls
from .contents import Contents

if TYPE_CHECKING:
    import jinja2

_IMPORT = re.compile(r'^import (\{[\w\s,]+\}) from "\./(\w+\.js)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:const|(?:async )?function|class) (\w+))", re.MULTILINE)
_UNSUPPORTED = re.compile(r"^(?:import|export)\b.*", re.MULTILINE)


def render(*folders: Path) -> str:
    """Return the report of one sweep, or a comparison of several."""
    template = _template("the HTML report", "report")
    sweeps = [strict_json(Contents(folder).data()) for folder in folders]
    return _fill(template, [folder.name for folder in folders], {"sweeps": sweeps})


def render_live(is_one_sweep: bool, can_steer: bool) -> str:
    """Return the same page with no sweep in it. Its scripts ask the server for the data."""
    server = {"is_one_sweep": is_one_sweep, "can_steer": can_steer}
    return _fill(_template("serve", "serve"), ["Sweeps"], {"server": server})


def _template(feature: str, extra: str) -> "jinja2.Template":
    with needs_extra(feature, extra):
        import jinja2

    source = (resources.files(__package__) / "page.html").read_text("utf-8")
    template: jinja2.Template = jinja2.Template(source, autoescape=True)
    template.environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return template


def _fill(template: "jinja2.Template", names: list[str], data: Mapping[str, object]) -> str:
    files = resources.files(__package__)
    scripts = {f.name: f.read_text("utf-8") for f in files.iterdir() if f.name.endswith(".js")}
    script = link_modules(scripts)
    return template.render(
        title=escape_controls(", ".join(names)),
        data=data,
        style=(files / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def link_modules(sources: Mapping[str, str]) -> str:
    """Join ES modules, given by their file names, into one script that runs each after its imports.

    Each module becomes a function that returns its exports, so that its other names stay private.
    """
    imports = {
        name: [file for _, file in _IMPORT.findall(sources[name])] for name in sorted(sources)
    }
    parts = ["const modules = {};"]
    for name in graphlib.TopologicalSorter(imports).static_order():
        exports = ", ".join(_EXPORT.findall(sources[name]))
        body = _IMPORT.sub(r'const \1 = modules["\2"];', _EXPORT.sub("", sources[name]))
        if unsupported := _UNSUPPORTED.search(body):
            raise ValueError(f"{name} has a statement that cannot be linked: {unsupported[0]}")
        parts.append(f'modules["{name}"] = (() => {{\n{body}\nreturn {{ {exports} }};\n}})();')
    return "\n".join(parts)


def is_a_report(path: Path) -> bool:
    """Whether a file is a report that `render` made, and so may be overwritten."""
    with path.open("rb") as file:
        return b": sweep report</title>" in file.read(10_000)
