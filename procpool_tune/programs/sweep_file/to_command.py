"""Turns a sweep file's `program`, `command`, `env`, `on_resume` and `metrics` into a command.

W&B's `command` is a list of arguments, with macros such as `${program}` and `${args}`. We also
accept our own placeholders, such as `{lr}`. Braces that name neither are left as text, since
programs such as Hydra and Lightning have their own use for them.
"""

import difflib
import os
import re
import sys
from pathlib import Path

from ...model.command_line import Expansion, Field, FromEnvironment, Word
from ...model.macros import ARGUMENT_MACROS, Macro
from ..command import (
    Command,
    Patterns,
    checked_env,
    checked_patterns,
    split,
)
from .wandb_config import wandb_variables
from .yaml_reader import Entry, nearest

_DEFAULT_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
_MACROS = (*ARGUMENT_MACROS, "env", "interpreter", "program")
_BRACES = re.compile(r"(\$?)\{([^{}:]*)(?::([^{}]*))?\}")


def command_of(file: Entry, folder: Path, names: list[str]) -> Command:
    """Build the command. `folder` holds the file, and `names` are the valid placeholders."""
    if "program" not in file and "command" not in file:
        raise file.error(
            "it names no program; add `program: train.py` or `command`, or pass --program"
        )
    source = file["command"] if "command" in file else file["program"]
    texts = _arguments(source, file.get("command", _DEFAULT_COMMAND))
    if texts[0] == "${env}" and not re.match(r"-|\w+=", "".join(texts[1:2])) and len(texts) > 1:
        # Here `env` would only look the program up, and would hide it from our checks.
        del texts[0]
    texts[0] = os.path.expanduser(texts[0])
    words = [_word(text, source, file, folder, names) for text in texts]
    env = {}
    if "env" in file:
        with file["env"].locating_errors():
            given = checked_env(file["env"].section().value)
        for key, value in given.items():
            env[key] = word = _word(str(value), file["env"][key], file, folder, names)
            if not isinstance(word, Word):
                raise file["env"][key].error(f"{value} is several arguments; use it in `command`")
    on_resume = _arguments(file["on_resume"], file.get("on_resume")) if "on_resume" in file else []
    return Command(
        words,
        _patterns(file),
        name=None if file.get("name") is None else str(file.get("name")),
        variables=wandb_variables,
        env={key: word for key, word in env.items() if isinstance(word, Word)},
        on_resume=[_word(text, file["on_resume"], file, folder, names) for text in on_resume],
    )


def _arguments(source: Entry, given: object) -> list[str]:
    with source.locating_errors():
        given = split(given) if isinstance(given, str) else given
    if not isinstance(given, list) or not given:
        raise source.error("expected a list of arguments, each on a line that starts with `- `")
    if any(isinstance(item, dict | list | None) for item in given):
        raise source.error(
            "each entry must be one argument; quote one that has `: ` or starts with a brace"
        )
    return list(map(str, given))


def _patterns(file: Entry) -> Patterns:
    # As a list, this key is W&B's, and names objectives.
    if "metrics" not in file or isinstance(file.get("metrics"), list):
        return {}
    patterns: Patterns = {}
    for name, given in file["metrics"].section().value.items():
        try:
            patterns |= checked_patterns({name: given})
        except (TypeError, ValueError) as error:
            raise file["metrics"][name].error(str(error).removeprefix("metrics: ")) from None
    return patterns


def _word(
    text: str, source: Entry, file: Entry, folder: Path, names: list[str]
) -> Word | Expansion:
    """Parse one argument into its text, its macros and its placeholders."""
    whole = re.fullmatch(r"\$\{(\w+)\}", text)
    if whole and whole[1] in ARGUMENT_MACROS:
        return Macro(whole[1])
    if whole and whole[1] not in (*_MACROS, *names):
        raise source.error(f"{text} is unknown; {nearest(whole[1], [*_MACROS, *names])}")
    parts: list[str | Field] = []
    done = 0
    for match in _BRACES.finditer(text):
        is_macro, name, form = match.groups("")
        parts.append(text[done : match.start()])
        done = match.end()
        if is_macro and name in (*_MACROS, "envvar"):
            parts.append(_macro(name, form, source, file, folder))
        elif name in names:
            parts.append(Field(name, form))
        else:
            parts.append(match[0])
            if near := difflib.get_close_matches(name, names, n=1, cutoff=0.8):
                source.warn(f"{match[0]} is passed on as text; did you mean {{{near[0]}}}?")
    return Word(tuple(filter(None, [*parts, text[done:]])))


def _macro(name: str, variable: str, source: Entry, file: Entry, folder: Path) -> str:
    if name in ARGUMENT_MACROS:
        raise source.error(f"${{{name}}} must be an entry of its own in the list")
    if name == "envvar":
        if variable not in os.environ:
            raise source.error(f"the variable {variable} is not set; export it")
        text = FromEnvironment(os.environ[variable])
        text.variable = variable
        return text
    if name == "program":
        if not isinstance(program := file.get("program"), str):
            raise source.error("`program` must be a script's path, such as train.py")
        program = os.path.expanduser(program)
        is_beside_the_file = not os.path.exists(program) and os.path.exists(folder / program)
        return str(folder / program) if is_beside_the_file else program
    return "/usr/bin/env" if name == "env" else sys.executable
