"""Finds what is wrong with a command before any trial runs.

A misspelt program or placeholder would otherwise fail every trial in the same way. Worse, a
parameter that the command line never uses would let the whole sweep succeed and mean nothing.
"""

import difflib
import importlib.util
import itertools
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from importlib.machinery import PathFinder
from typing import NamedTuple

from ..model.command_line import TRIAL_NAMES, entries
from ..space.space import Choice, Computed, Constant, Node, Number, Space, by_place
from . import script_imports
from .command import Command


class Program(NamedTuple):
    """What the supervisor needs to know of an `fn` that is a command."""

    fingerprint: str
    libraries: list[str]
    """The libraries that its script imports, for a template to import first."""
    warnings: list[str]


def checked_program(command: Command, space: Space, *, is_warm: bool) -> Program:
    """Check a command against its space, and return what the supervisor needs to know of it."""
    for name, value in space.objects_in_order():
        if not isinstance(value, os.PathLike | bytes):
            raise TypeError(
                f"space: {name!r} is a {type(value).__name__}, which a command line cannot carry; "
                "give a name for it, and let the program look it up"
            )
    warnings = list(_check_placeholders(command, space))
    script = script_imports.python_script(command.texts) if is_warm else None
    if is_warm and script is None:
        warnings.append(
            "warm_start has no effect on this command; it needs `python SCRIPT` or `python -m "
            f"MODULE`, with this interpreter: {sys.executable}"
        )
    if script and command.env:
        raise ValueError(
            "warm_start cannot go with env, since libraries read variables as they are imported; "
            "export the fixed ones before the sweep, and pass the others as arguments"
        )
    libraries = script_imports.imports_of(script).libraries if script else []
    # The last two count only if they are used, so that a stored sweep keeps its checksum.
    parts = [command.words, command.patterns, *filter(None, (command.env, command.on_resume))]
    return Program(
        fingerprint=f"{zlib.crc32(ascii(parts).encode()):08x}",
        libraries=list(dict.fromkeys(libraries)),
        warnings=warnings,
    )


def require_program(command: Command) -> None:
    """Raise ValueError, with the likely fix, if the program or its script does not exist."""
    program, *arguments = command.texts
    if (
        program in ("env", "/usr/bin/env")
        and arguments
        and not (arguments[0] or "-").startswith("-")
    ):
        rest = itertools.dropwhile(lambda text: "=" in (text or ""), arguments)
        program, *arguments = [*rest] or [program]
    if program is not None and not shutil.which(program):
        if os.path.isfile(program):
            why = (
                f"run `chmod +x` on it and write it as {os.path.join('.', program)!r}, or put its "
                "interpreter before it"
            )
        elif "=" in program:
            why = "to set a variable, put `env` before it"
        elif " " in program:
            why = "in a list, each argument is an entry of its own"
        elif script_imports.is_python(program):
            why = f"give its path; this interpreter is {sys.executable}"
        else:
            why = "install it, or give its path"
        raise ValueError(f"command: cannot find a program {program!r} to run; {why}")
    # Another kind of program, such as ssh, may look for its script elsewhere.
    if script_imports.is_python(program or "") or program in ("sh", "bash"):
        script = next((a for a in arguments if not (a or "").startswith("-")), None) or ""
        if script.endswith((".py", ".sh")) and "-c" not in arguments and not os.path.exists(script):
            raise ValueError(f"command: there is no {script!r} in {os.getcwd()}, where trials run")
    if (found := script_imports.python_script(command.texts)) and found.is_module:
        package = found.target.partition(".")[0]
        if not (PathFinder.find_spec(package, [os.getcwd()]) or importlib.util.find_spec(package)):
            raise ValueError(f"command: there is no module {package!r}; install it")


def placeholder_names(space: Space) -> list[str]:
    return list(dict.fromkeys([*(name for name, _ in _entries(space.root) if name), *TRIAL_NAMES]))


def _check_placeholders(command: Command, space: Space) -> Iterator[str]:
    """Yield a warning for each unused parameter, and raise for an unknown placeholder."""
    known = list(_entries(space.root))
    names = placeholder_names(space)
    # What a `sample_from` returns is not known yet, so any name beneath one may exist.
    opaque = tuple(f"{name}." if name else "" for name, node in known if isinstance(node, Computed))
    used = command.placeholders
    for name in used:
        if name not in names and not name.startswith(opaque):
            near = difflib.get_close_matches(name, names, n=1)
            hint = (
                f"did you mean {{{near[0]}}}?" if near else f"there are: {', '.join(names[:30])}."
            )
            raise ValueError(
                f"command: {{{name}}} is not in the space; {hint} For a brace that is text, write "
                "it twice"
            )
    # A macro, or a file that a variable names, may give the program every entry.
    if command.has_macros or command.has_variables or opaque:
        return
    for name in dict.fromkeys(name for name, node in known if name and _varies(node)):
        if not any(f"{a}.".startswith(f"{b}.") for u in used for a, b in ((name, u), (u, name))):
            yield (
                f"the command has no {{{name}}}, so that parameter never reaches the program; add "
                "it to the command"
            )


def _varies(node: Node | None) -> bool:
    return isinstance(node, Number | Choice)


def _entries(root: Node) -> Iterator[tuple[str, Node | None]]:
    """Yield each dotted name that a config may have, with its node unless it is in a constant."""
    for name, node in by_place(root):
        yield name, node
        if isinstance(node, Constant) and isinstance(
            value := node.build({}, {}, ()), dict | list | tuple
        ):
            yield from ((inner, None) for inner, _ in entries(value, f"{name}." * bool(name)))
