"""Gives a command the form in which the journal keeps it, with no environment variable's value."""

import os

from ..model.command_line import Expansion, Field, FromEnvironment, Word
from ..model.macros import Macro
from ..model.records import StoredProgram, StoredWord
from .command import Command


def stored_command(command: Command, is_from_a_file: bool) -> StoredProgram:
    # A script may have taken the text in `env` from its own environment. A file's is its own.
    env: dict[str, StoredWord] = {
        name: _stored(word)
        if is_from_a_file or len(word.fields) == len(word.parts)
        else [{"variable": name}]
        for name, word in command.env.items()
    }
    return {"words": list(map(_stored, command.words)), "env": env, "directory": os.getcwd()}


def _stored(word: Word | Expansion) -> StoredWord:
    if isinstance(word, Word):
        return list(map(_stored_part, word.parts))
    assert isinstance(word, Macro)
    return word.name


def _stored_part(part: str | Field) -> str | dict[str, str]:
    if isinstance(part, FromEnvironment):
        return {"variable": part.variable}
    return part if isinstance(part, str) else part._asdict()
