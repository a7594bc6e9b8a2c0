"""Turns a sweep file's `program`, `command` and `metrics` into a command."""

import os
import re
import sys
from pathlib import Path

from ..arguments import TRIAL_NAMES, Expansion, Field, Word
from ..command import Command, Patterns, checked_patterns, split
from .macros import ARGUMENT_MACROS, Macro, wandb_variables
from .reading import Entry, nearest

_USUAL = ["${env}", "${interpreter}", "${program}", "${args}"]
_MACROS = (*ARGUMENT_MACROS, "env", "interpreter", "program", *TRIAL_NAMES)
_PLACEHOLDER = re.compile(r"\$\{(envvar:\w+|\w+)\}|(?<!\$)\{([^\W\d][\w.-]*)\}")


def command_of(file: Entry, folder: Path) -> Command:
    if "program" not in file and "command" not in file:
        raise file.error(
            "it names no program; add `program: train.py` or `command`, or pass --program"
        )
    source = file["command"] if "command" in file else file["program"]
    with source.blamed():
        given = file.get("command", _USUAL)
        given = split(given) if isinstance(given, str) else given
    if not isinstance(given, list) or not given:
        raise source.error("expected a list of arguments, each on a line that starts with `- `")
    if any(isinstance(item, dict | list | None) for item in given):
        raise source.error(
            "each entry must be one argument; quote one that has `: ` or starts with a brace"
        )
    texts = list(map(str, given))
    if texts[0] == "${env}" and not re.match(r"-|\w+=", "".join(texts[1:2])) and len(texts) > 1:
        # It would only look the program up, and hide it from our checks.
        del texts[0]
    texts[0] = os.path.expanduser(texts[0])
    words = [_word(text, source, file, folder) for text in texts]
    if all(isinstance(word, Word) and word.text is not None for word in words):
        source.warn("it has no ${args}, so the program gets parameters only from wandb.config")
    name = None if file.get("name") is None else str(file.get("name"))
    return Command(words, _patterns(file), name=name, variables=wandb_variables)


def _patterns(file: Entry) -> Patterns:
    patterns: Patterns = {}
    for name, given in file["metrics"].section().value.items() if "metrics" in file else ():
        try:
            patterns |= checked_patterns({name: given})
        except (TypeError, ValueError) as error:
            raise file["metrics"][name].error(str(error).removeprefix("metrics: ")) from None
    return patterns


def _word(text: str, source: Entry, file: Entry, folder: Path) -> Word | Expansion:
    if (whole := re.fullmatch(r"\$\{(\w+)\}", text)) and whole[1] not in _MACROS:
        raise source.error(f"{text} is unknown; {nearest(whole[1], _MACROS)}")
    if whole and whole[1] in ARGUMENT_MACROS:
        return Macro(whole[1])
    parts: list[str | Field] = []
    for index, piece in enumerate(_PLACEHOLDER.split(text)):
        if piece:
            kind = index % 3
            parts.append(
                _macro(piece, source, file, folder)
                if kind == 1
                else Field(piece)
                if kind
                else piece
            )
    return Word(tuple(parts))


def _macro(name: str, source: Entry, file: Entry, folder: Path) -> str | Field:
    if name in TRIAL_NAMES:
        return Field(name)
    if name in ARGUMENT_MACROS:
        raise source.error(f"${{{name}}} must be an entry of its own in the list")
    if name.startswith("envvar:"):
        if (value := os.environ.get(name.removeprefix("envvar:"))) is None:
            raise source.error(f"${{{name}}} names a variable that is not set; export it")
        return value
    if name == "program":
        if not isinstance(program := file.get("program"), str):
            raise source.error("`program` must be a script's path, such as train.py")
        program = os.path.expanduser(program)
        is_beside_the_file = not os.path.exists(program) and os.path.exists(folder / program)
        return str(folder / program) if is_beside_the_file else program
    # Any other is the program's own, such as one of Hydra's.
    return {"env": "/usr/bin/env", "interpreter": sys.executable}.get(name, f"${{{name}}}")
