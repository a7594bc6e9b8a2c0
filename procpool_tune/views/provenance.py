"""Says what was run, and how to repeat one trial by hand, from a sweep's `provenance` records.

A repeated command is a line for a POSIX shell. Where it needs an environment variable, it has that
variable's name, since no value was recorded. Until the line is quoted, such a name stands between
two NULs, which no real argument can hold.
"""

import json
import re
import shlex
import time
from collections.abc import Iterator

from ..model.command_line import Expansion, Field, Values, Word, expand
from ..model.errors import ProgramFailed
from ..model.macros import Macro
from ..model.records import Provenance, StoredProgram, StoredWord
from ..model.state import SweepState
from ..space.values import encode, has_label
from .text import escape_controls

_VARIABLE = re.compile(r"\0([A-Za-z_][A-Za-z0-9_]*)\0")
_SCRATCH = "trial_dir"
"""The shell variable with a new folder, which stands in for the trial's so that it is kept."""
_MOST_RESUMES = 3


def provenance_facts(state: SweepState) -> list[tuple[str, str]]:
    """Return labels with lines that are safe to print. An earlier release's sweep has none.

    They describe the first call of `run`, and then what each of the latest few has changed.
    """
    facts, before = list[tuple[str, str]](), dict[str, str]()
    for run in (*state.provenance[:1], *state.provenance[1:][-_MOST_RESUMES:]):
        now = dict(_facts(run))
        changes = [(label, text) for label, text in now.items() if before.get(label) != text]
        if before:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(run["time"]))
            changes = [(f"{label}, from {when}", text) for label, text in changes]
        facts, before = facts + changes, now
    if state.provenance and "program" not in state.provenance[-1] and "tuner" not in state.header:
        how = "procpool_tune.replay(fn, procpool_tune.load(DIR)[TRIAL])"
        facts.append(("Repeat a trial", f"{how}, in Python, with the function that was swept"))
    return [(label, escape_controls(text)) for label, text in facts]


def _facts(run: Provenance) -> Iterator[tuple[str, str]]:
    yield "Command", shlex.join(run["command"] or ()) or "none: a notebook or a prompt"
    yield "Directory", run["directory"]
    if git := run.get("git"):
        changes = {True: "dirty", False: "clean", None: "not known to be clean"}[git["dirty"]]
        commit = f"{git['commit']}, {changes}" if git["commit"] else "git named no commit"
        yield "Git", f"{commit}, in {git['folder']}"
    yield "Versions", ", ".join(map(" ".join, run["versions"].items()))


def repeat_command(state: SweepState, trial_id: int) -> str | None:
    """Return a shell line that runs a trial's program from its start, with its config and seed.

    There is none for a function, or for a trial that this command and config would not give: one
    that another sweep ran, that continued another's checkpoint, or whose config has an object.
    """
    # The state that `status` reads keeps no finished trial but the best.
    trial = best if (best := state.best) and best.id == trial_id else state.trials[trial_id]
    runs = [run for run in state.provenance if not trial.attempts or run["time"] <= trial.started]
    if not runs or not (program := runs[-1].get("program")) or trial.origin or trial.lineage:
        return None
    facts = {"seed": trial.seed, "checkpoint": "", "directory": f"\0{_SCRATCH}\0"}
    values = Values(state.space.config(trial.point), facts.__getitem__)
    if has_label(encode(values.config, lambda value: None)):
        return None
    try:
        steps = [_line(program, values)]
    except ProgramFailed:
        return None
    if "args_json_file" in program["words"]:
        config = shlex.quote(json.dumps(values.config))
        steps.insert(0, f'printf %s {config} > "${_SCRATCH}/config.json"')
    if f"${{{_SCRATCH}?}}" in steps[-1]:
        steps.insert(0, f"{_SCRATCH}=$(mktemp -d)")
    return " && ".join([f"cd {shlex.quote(program['directory'])}", *steps])


def program_text(program: StoredProgram) -> str:
    """Show a program's command line with its placeholders, as a sweep file would have them."""

    def text(word: StoredWord) -> str:
        if isinstance(word, str):
            return f"${{{word}}}"
        parts = map(_restored_part, word)
        return _quoted("".join(p if isinstance(p, str) else f"{{{p.name}}}" for p in parts))

    variables = [f"{name}={text(word)}" for name, word in program["env"].items()]
    return escape_controls(" ".join([*variables, *map(text, program["words"])]))


def _line(program: StoredProgram, values: Values) -> str:
    variables = [
        f"{name}={text}"
        for name, word in program["env"].items()
        for text in expand([_restored(word)], values)
    ]
    argv = expand(list(map(_restored, program["words"])), values)
    return " ".join(map(_quoted, ["env", *variables, *argv] if variables else argv))


def _restored(word: StoredWord) -> Word | Expansion:
    return Macro(word) if isinstance(word, str) else Word(tuple(map(_restored_part, word)))


def _restored_part(part: str | dict[str, str]) -> str | Field:
    if isinstance(part, str):
        return part
    return f"\0{part['variable']}\0" if "variable" in part else Field(part["name"], part["form"])


def _quoted(argument: str) -> str:
    """Quote an argument. The shell fills its variables in, and refuses if one is not set."""
    # The split gives text and variables' names in turn.
    pieces = enumerate(_VARIABLE.split(argument))
    return "".join(f'"${{{p}?}}"' if n % 2 else shlex.quote(p) for n, p in pieces if p) or "''"
