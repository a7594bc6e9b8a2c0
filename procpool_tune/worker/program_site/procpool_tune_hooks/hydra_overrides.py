"""Writes a trial's values in Hydra's grammar, and gives each trial an output folder of its own.

Hydra reads `tag=1.10` as a number, `tag=a,b` as two runs, and `tag=None` as text. Its own parser
says how it would read each override, and only those that it would get wrong are replaced.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys

from . import link
from .parsers import Swept, respelt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_DEFAULT_FOLDER = "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}"
"""Trials that start in the same second would share this folder."""
_UNREADABLE = object()


def patch(module: Any) -> None:
    link.wrap(module.Hydra, "compose_config", _compose)


def _compose(
    original: Callable[..., Any],
    hydra: object,
    config_name: str | None,
    overrides: list[str],
    run_mode: object,
    *rest: Any,
    **named: Any,
) -> Any:
    omegaconf = sys.modules["omegaconf"].OmegaConf

    @functools.lru_cache(maxsize=None)
    def without_doubtful_values() -> Any:
        sure = respelt(overrides, lambda swept: None if _is_read_correctly(swept) else [])
        return original(hydra, config_name, sure, run_mode)

    def respell(swept: Swept) -> list[str] | None:
        swept.note_reader("Hydra")
        if _is_read_correctly(swept):
            return None
        if isinstance(swept.value, str) and _read(swept) is not _UNREADABLE:
            # People write text such as "[64,64]" or "1e-3" for Hydra to parse. The value that it
            # replaces in the config says whether that is meant.
            try:
                present = omegaconf.select(without_doubtful_values(), swept.option.lstrip("+"))
            except Exception:
                present = None
            is_literal = not isinstance(present, str)
            if present is None:
                is_literal = type(_read(swept)) in (list, dict, bool, type(None))
            if is_literal or swept.text.startswith(("'", '"')):
                return None
        return swept.spelt(_spelling(swept.value))

    config = original(hydra, config_name, respelt(overrides, respell), run_mode, *rest, **named)
    is_default = omegaconf.to_container(config.hydra.run).get("dir") == _DEFAULT_FOLDER
    # Hydra cannot hold a path with "${" in it, which it would take for a reference.
    if is_default and (directory := link.ask("directory")) and "${" not in directory:
        config.hydra.run.dir = os.path.join(directory, "hydra")
    return config


def _read(swept: Swept) -> object:
    """Return the one value that Hydra would read from the argument as it is."""
    parser = importlib.import_module("hydra.core.override_parser.overrides_parser").OverridesParser
    try:
        override = parser.create().parse_override(swept.spelt(swept.text)[0])
    except Exception:
        return _UNREADABLE
    return _UNREADABLE if override.is_sweep_override() else override.value()


def _is_read_correctly(swept: Swept) -> bool:
    # Comparing the texts tells 1 from True.
    return repr(_read(swept)) == repr(swept.value)


def _spelling(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spelling, value))}]"
    if isinstance(value, dict):
        escaped = sys.modules["hydra._internal.grammar.utils"].escape_special_characters
        return "{" + ",".join(f"{escaped(k)}:{_spelling(v)}" for k, v in value.items()) + "}"
    if isinstance(value, str):
        types = sys.modules["hydra.core.override_parser.types"]
        return str(types.QuotedString(value, types.Quote.single).with_quotes())
    return "null" if value is None else str(value)
