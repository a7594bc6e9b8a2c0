"""Expands W&B's `${args}` and its kin into a trial's arguments."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from .command_line import Swept, Values

_PREFIXES = {
    "args": "--",
    "args_no_equals": "--",
    "args_no_boolean_flags": "--",
    "args_no_hyphens": "",
    "args_append_hydra": "+",
    "args_override_hydra": "++",
}
ARGUMENT_MACROS = (*_PREFIXES, "args_json", "args_json_file")


@dataclass
class Macro:
    """One of `ARGUMENT_MACROS` in a command line. Calling it gives a trial's arguments."""

    name: str

    def __call__(self, values: Values) -> list[str]:
        if self.name == "args_json":
            return [json.dumps(values.config)]
        if self.name == "args_json_file":
            return [save_for_trial(values, "config.json", json.dumps(values.config))]
        argv: list[str] = []
        for _, option, text, value in self.swept(values):
            if self.name == "args_no_boolean_flags" and isinstance(value, bool):
                argv += [option] * value
            else:
                argv += [option, text] if self.name == "args_no_equals" else [f"{option}={text}"]
        return argv

    def swept(self, values: Values) -> list[Swept]:
        if (prefix := _PREFIXES.get(self.name)) is None:
            return []
        # Hydra has no way to read a section that is written as Python writes a dict.
        pairs = values.config.items() if prefix == "--" else _leaves(values.config)
        as_text = _for_hydra if self.name.endswith("hydra") else str
        return [Swept(name, f"{prefix}{name}", as_text(value), value) for name, value in pairs]


def _for_hydra(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(repr(v) if isinstance(v, str) else _for_hydra(v) for v in value)}]"
    return "null" if value is None else str(value)


def _leaves(config: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in config.items():
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def save_for_trial(values: Values, name: str, text: str) -> str:
    """Write a file into the trial's folder, and return its path."""
    directory = values.of_trial("directory")
    # In a dry run the directory is only a placeholder, and nothing is written.
    if isinstance(directory, Path):
        (directory / name).write_text(text, encoding="utf-8")
    return f"{directory}/{name}"
