"""`command`, which puts a program in the place of a function.

A command line is split into arguments first, and each trial's values are put into them afterwards.
A value goes in once, as text, and no shell or parser of ours reads it again. So a value with
spaces, quotes or braces in it stays one argument, and cannot run anything.
"""

import functools
import json
import os
import re
import shlex
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..model.command_line import Expansion, Field, Swept, Values, Word, expand, swept_arguments
from ..model.records import Metrics
from ..worker import trial_api
from ..worker.program_site import procpool_tune_hooks as hooks
from ..worker.program_site.procpool_tune_gpu_mask import MASKS
from ..worker.program_site.procpool_tune_hooks import link
from . import script_imports
from .metric_sources import Patterns as Patterns
from .runner import ProgramRunner, current_parent

_LONGEST_VARIABLE = 100_000
"""Linux refuses to start a program with a variable of over 128 KiB."""

_QUOTED = re.compile(r"""\\[^\r\n]|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_OPERATORS = {"|", "||", "&&", ";", "&", ">", ">>", "<", "2>", "2>&1", "&>"}


def parse_word(text: str) -> Word:
    parts: list[str | Field] = []
    try:
        for literal, name, form, conversion in string.Formatter().parse(text):
            if conversion or name == "":
                raise ValueError("a placeholder is a name in braces")
            if literal:
                parts.append(literal)
            if name is not None:
                parts.append(Field(name, form or ""))
    except ValueError as error:
        raise ValueError(
            f"command: cannot read {text!r}: {error}. For a brace that is text, write it twice"
        ) from None
    return Word(tuple(parts))


class Command:
    """A program as a function of a config. `command` makes one, and each call runs it once."""

    # A command that an earlier release pickled has neither of these.
    env: Mapping[str, Word] = {}
    on_resume: Sequence[Word | Expansion] = ()

    def __init__(
        self,
        words: Sequence[Word | Expansion],
        patterns: Patterns,
        *,
        name: str | None = None,
        variables: Callable[[Values], dict[str, str]] | None = None,
        env: Mapping[str, Word] | None = None,
        on_resume: Sequence[Word | Expansion] = (),
    ) -> None:
        """`variables` returns what to add to a trial's environment, besides the user's `env`."""
        self.words = list(words)
        self.patterns = patterns
        self.texts = [word.text if isinstance(word, Word) else None for word in words]
        """The arguments that are the same in every trial, and None for the others."""
        self._variables = variables
        self.has_variables = variables is not None
        self.env = dict(env or {})
        self.on_resume = list(on_resume)
        self.__name__ = name or _name(self.texts)

    def __call__(self, config: Any) -> Metrics | None:
        parent, values = current_parent(), Values(config, _of_trial)
        words = [*self.words, *(self.on_resume if self._is_resuming() else ())]
        argv, env = expand(words, values), self.users_variables(values)
        link.note("command", "", shell_line(argv, env))
        variables = {
            **(self._variables(values) if self._variables else {}),
            **env,
            hooks.ARGUMENTS_VARIABLE: _as_variable(list(swept_arguments(words, values))),
        }
        # Unlike a function, a script is read again for each trial.
        parent.note_checksums(script_imports.checksums(self.texts))
        code = functools.partial(script_imports.code_with_our_name, self.texts)
        return ProgramRunner(parent, self.patterns, code).run(
            argv,
            variables,
            is_python=script_imports.is_python(argv[0]),
            script=script_imports.python_script(self.texts) if parent.forks_scripts else None,
        )

    @property
    def placeholders(self) -> list[str]:
        """The names in braces, in its arguments, `env` and `on_resume`."""
        return _placeholders([*self.words, *self.env.values(), *self.on_resume])

    @property
    def has_macros(self) -> bool:
        """Whether something such as W&B's `${args}` gives the program every entry of the config."""
        return not all(isinstance(word, Word) for word in self.words)

    def users_variables(self, values: Values) -> dict[str, str]:
        """Return `env` for one trial. A variable that needs an absent entry is left out."""
        return {name: text for name, word in self.env.items() for text in expand([word], values)}

    def _is_resuming(self) -> bool:
        """Return whether to add `on_resume`, because this attempt continues an earlier one."""
        if not self.on_resume:
            return False
        if trial_api.get_checkpoint() is not None:
            return True
        # A program that keeps its own checkpoints gives us none, and continues all the same.
        needs_ours = "checkpoint" in _placeholders(self.on_resume)
        return trial_api.get_context().attempt > 1 and not needs_ours


def command(
    argv: str | Sequence[str | os.PathLike[str] | float],
    *,
    metrics: Mapping[str, str | re.Pattern[str]] | None = None,
    env: Mapping[str, str | os.PathLike[str] | float] | None = None,
    on_resume: str | Sequence[str | os.PathLike[str] | float] | None = None,
) -> Command:
    """Turn a command line into an `fn` for `run`, so that each trial runs a program.

    In a line such as `"python train.py --lr={lr}"`, a name in braces is a placeholder. Each trial
    fills it in:

    - `{lr}` and `{optimizer.name}` are entries of the config. `{lr:.2g}` also gives a format.
    - `{directory}` is the trial's own folder, and `{seed}` is its seed.
    - `{checkpoint}` is the folder to continue from, or empty text if there is none.
    - `{{` and `}}` are plain braces.

    The sweep receives whatever a Python program logs to W&B, TensorBoard or MLflow, or passes to
    `report`. If the program prints its metrics instead, give patterns in `metrics`. See
    docs/guides/sweep-a-script.md.

    Args:
        argv: The program and its arguments, as a list or as one string. A string is split as a
            shell would split it. No shell runs it, so pipes and redirections do not work.
        metrics: A dict from each metric's name to a regular expression. The expression is searched
            for in each line of the program's output. It must have exactly one group, which captures
            the value.
        env: A dict of environment variables to add. Their values may have placeholders.
        on_resume: Arguments to add only when the trial continues an earlier run, as after a retry
            or a resume. Write them like `argv`, as in `"--resume={checkpoint}"`.

    Returns:
        An object to pass to `run` in place of a function.

    Raises:
        ValueError: The command is empty, needs a shell, or has a placeholder that cannot be read. A
            bad pattern also raises this, and so does an `env` that chooses GPUs.
        TypeError: An argument has the wrong type.

    Examples:
        ```python
        train = pt.command("echo loss={lr}", metrics={"loss": "loss=(.+)"})
        pt.run(train, {"lr": pt.loguniform(1e-4, 1e-1)}, metric="loss", num_samples=4)
        ```
    """
    if not (words := _words("command", argv)):
        raise ValueError("command is empty; name a program, as in 'python train.py --lr={lr}'")
    return Command(
        words,
        checked_patterns(metrics),
        env={name: _word(value) for name, value in checked_env(env).items()},
        on_resume=_words("on_resume", [] if on_resume is None else on_resume),
    )


def shell_line(argv: Sequence[str], env: Mapping[str, str]) -> str:
    """Return a line that would run the same program in a shell."""
    return " ".join([*(f"{n}={shlex.quote(text)}" for n, text in env.items()), shlex.join(argv)])


def checked_env(env: object) -> Mapping[str, object]:
    if not isinstance(env, Mapping | None):
        raise TypeError(f"env must map names to text, such as {{'LR': '{{lr}}'}}, not {env!r:.100}")
    for name, value in (env or {}).items():
        if not (isinstance(name, str) and re.fullmatch(r"[^=\0]+", name)):
            raise ValueError(f"env: {name!r:.100} cannot be the name of a variable")
        if not isinstance(value, str | int | float | os.PathLike):
            raise TypeError(f"env: {name} must be text, a number or a path, not {value!r:.100}")
        if name in MASKS:
            raise ValueError(
                f"env cannot have {name}, because the sweep sets it for each trial; choose GPUs "
                "with gpus and gpus_per_trial"
            )
    return env or {}


def split(line: str) -> list[str]:
    """Split a command line as a shell would. Raises ValueError if it needs a real shell."""
    try:
        words = shlex.split(re.sub(r"\\\r?\n", "", line))
    except ValueError as error:
        raise ValueError(f"command: cannot split {line!r}: {error}") from None
    unquoted = _QUOTED.sub("x", line).split()
    if operator := next((word for word in unquoted if word in _SHELL_OPERATORS), None):
        raise ValueError(
            f"command: {operator} needs a shell, but commands run without one; put the line in a "
            "shell script, and pass the config's values as that script's arguments"
        )
    return words


def checked_patterns(metrics: object) -> Patterns:
    if not isinstance(metrics, Mapping | None):
        raise TypeError(
            f"metrics must map names to patterns, such as {{'loss': 'loss=(\\S+)'}}, "
            f"not {metrics!r:.100}"
        )
    patterns = {}
    for name, given in (metrics or {}).items():
        if not (isinstance(name, str) and isinstance(getattr(given, "pattern", given), str)):
            raise TypeError(f"metrics: the name {name!r} and its pattern {given!r} must be text")
        try:
            pattern = patterns[name] = re.compile(given)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"metrics: the pattern for {name!r} is not valid: {error}") from None
        if pattern.groups != 1:
            raise ValueError(
                f"metrics: the pattern for {name!r} has {pattern.groups} groups; put (...) around "
                "the value alone, and write any other group as (?:...)"
            )
    return patterns


def _words(name: str, given: object) -> list[Word]:
    if isinstance(given, str):
        given = split(given)
    if not isinstance(given, list | tuple):
        raise TypeError(f"{name} takes a string or a list of arguments, not {given!r:.100}")
    return list(map(_word, given))


def _placeholders(words: Sequence[Word | Expansion]) -> list[str]:
    return [field.name for word in words if isinstance(word, Word) for field in word.fields]


def _as_variable(arguments: list[Swept]) -> str:
    """Return the arguments as JSON. If that is too long, the longest are left as plain text."""
    arguments.sort(key=lambda argument: len(argument.text))
    while len(text := json.dumps(arguments, skipkeys=True)) > _LONGEST_VARIABLE:
        arguments.pop()
    return text


def _word(given: object) -> Word:
    if isinstance(given, os.PathLike):
        return Word((os.fspath(given),))
    if not isinstance(given, str | int | float):
        raise TypeError(
            f"command: an argument must be text, a number or a path, not {given!r:.100}"
        )
    return parse_word(str(given))


def _name(texts: Sequence[str | None]) -> str:
    """Return a name for the sweep: the script's if there is one, or else the program's."""
    files = [text for text in texts[1:] if text and re.fullmatch(r"[^-=]\S*\.(py|sh|R|jl)", text)]
    return os.path.splitext(os.path.basename(files[0] if files else texts[0] or "command"))[0]


def _of_trial(name: str) -> object:
    if name == "checkpoint":
        return trial_api.get_checkpoint() or ""
    return getattr(trial_api.get_context(), name)
