"""Gives a program's parser each of the trial's values in a form that it reads correctly.

A command line is only text, and parsers disagree on how to write a flag, None or a list. The worker
writes each value as Python prints it, and tells us the value that each argument stands for. When
the program parses, we look at its real parser, and replace only the arguments that it would reject
or misread. `sys.argv` stays as it was, so a program that reads it by hand sees no change.

No parser has a public way to do this, so this file uses private names. tests/programs has a test
for each parser, on the real library.
"""

from __future__ import annotations

import functools
import json
import os
import sys

from . import ARGUMENTS_VARIABLE, link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence
    from typing import Any

    Respell = Callable[["Swept"], "list[str] | None"]


class Swept:
    """One argument that carries a value of the config, as `option=text` or as `option text`."""

    def __init__(self, name: str, option: str, text: str, value: Any) -> None:
        self.name = name
        self.option = option
        self.text = text
        self.value = value
        self.is_overridden = False
        """Whether the same option comes again later, where a parser lets that one win."""

    def spelt(self, text: str) -> list[str]:
        return [f"{self.option}={text}"]

    def as_one(self) -> list[str] | None:
        """Join a value such as -1e-05 to its option, or it would be taken for another option."""
        return self.spelt(self.text) if self.text.startswith("-") else None

    def note_reader(self, parser: str) -> None:
        link.note("parameter", self.name, f"parsed by {parser}")


def respelt(arguments: Iterable[str], respell: Respell) -> list[str]:
    """Return the arguments with what `respell` gives for each swept one. None leaves one alone."""
    swept = [Swept(*fields) for fields in json.loads(os.environ.get(ARGUMENTS_VARIABLE, "[]"))]
    forms = {(f"{each.option}={each.text}",): each for each in swept}
    forms.update({(each.option,): each for each in swept if each.value is True})
    forms_apart = {(each.option, each.text): each for each in swept}
    left, done = list(arguments), []
    while left:
        found = forms_apart.get(tuple(left[:2]))  # type: ignore[arg-type]
        count = 2 if found else 1
        found = found or forms.get((left[0],))
        if found:
            found.is_overridden = any(a.partition("=")[0] == found.option for a in left[count:])
        new = respell(found) if found else None
        done += left[:count] if new is None else new
        del left[:count]
    return done


def _is_boolean(value: object) -> bool:
    return type(value) in (bool, int) and value in (0, 1)


def _texts(items: Iterable[object]) -> list[str]:
    return [json.dumps(item) if isinstance(item, (list, dict)) else str(item) for item in items]


def _same_name(first: str, second: str) -> bool:
    return first.lstrip("-").replace("-", "_") == second.lstrip("-").replace("-", "_")


def patch_argparse(argparse: Any) -> None:
    def parse(
        original: Callable[..., Any], parser: Any, arguments: list[str], *rest: Any, **named: Any
    ) -> Any:
        if type(parser).__module__.startswith("tyro") or _is_launching(parser, arguments):
            return original(parser, arguments, *rest, **named)
        reader = _ArgparseReader(parser)
        namespace, unknown = original(parser, respelt(arguments, reader.respell), *rest, **named)
        for assign in reader.assignments:
            assign(namespace)
        if link.is_traced():
            reader.note_results(namespace)
        return namespace, unknown

    # jsonargparse calls this method too, and not the public one.
    link.wrap(argparse.ArgumentParser, "_parse_known_args", parse)


def _is_launching(parser: Any, arguments: Sequence[str]) -> bool:
    """Return whether a parser passes the arguments on to a script, as that of torchrun does."""
    passes_on = any(action.nargs == "..." for action in parser._actions)
    return passes_on and any(each.endswith(".py") or each == "-m" for each in arguments)


class _ArgparseReader:
    """Respells the arguments for one call of an argparse parser, or of one that is built on it.

    Some values have no spelling at all, such as None for `type=float`. Their arguments are dropped,
    and `assignments` put the values into the namespace afterwards.
    """

    def __init__(self, parser: Any) -> None:
        self._parser = parser
        self._seen: list[Swept] = []
        self._reads_json = any(c.__module__.startswith("jsonargparse") for c in type(parser).mro())
        self.assignments: list[Callable[[object], object]] = []

    def respell(self, swept: Swept) -> list[str] | None:
        action, value = self._parser._option_string_actions.get(swept.option), swept.value
        self._seen.append(swept)
        if swept.is_overridden and action is not None:
            return None if _accepts(action, swept.text) and action.nargs != 0 else []
        if action is not None and action.nargs == 0:
            return self._flag(action, swept) if _is_boolean(value) else None
        takes_several = action is not None and action.nargs not in (None, "?")
        if self._reads_json and not takes_several:
            is_scalar = value is not None and not isinstance(value, (list, dict))
            return swept.as_one() if is_scalar else swept.spelt(json.dumps(value))
        if action is None:
            return None
        if value is None and not self._reads_none(action):
            return self._assign(action, None)
        if isinstance(value, list) and takes_several:
            items, action.required = [self._converted(action, t) for t in _texts(value)], False
            self.assignments.append(lambda space: action(self._parser, space, items, swept.option))
            return []
        if isinstance(value, list) and type(action).__name__ == "_AppendAction":
            return [f"{swept.option}={text}" for text in _texts(value)] or self._assign(action, [])
        # `bool("False")` is true, and `list("[8]")` has three characters.
        if isinstance(value, (list, dict)) and action.type in (list, tuple, dict):
            return self._assign(action, action.type(value))
        wants_boolean = action.type is bool or (not action.type and type(action.default) is bool)
        if wants_boolean and _is_boolean(value):
            return self._assign(action, bool(value))
        if isinstance(value, (list, dict)):
            spellings = (swept.text, json.dumps(value), repr(value), ",".join(_texts(value)))
            return swept.spelt(next((s for s in spellings if _accepts(action, s)), swept.text))
        return swept.as_one()

    def note_results(self, namespace: object) -> None:
        """Say which values the parser took, and what it made of any that it changed."""
        options = self._parser._option_string_actions
        name = "jsonargparse" if self._reads_json else "argparse"
        for swept in self._seen:
            longer = [option for option in options if option.startswith(swept.option)]
            if swept.option in options:
                action = options[swept.option]
                got = getattr(namespace, action.dest, swept.value)
                is_changed = action.nargs != 0 and got != swept.value
                swept.note_reader(f"{name} as {got!r:.60}" if is_changed else name)
            elif self._reads_json:
                swept.note_reader(name)
            elif len(longer) == 1 and self._parser.allow_abbrev:
                swept.note_reader(f"{name} as a short form of {longer[0]}")

    def _flag(self, action: Any, swept: Swept) -> list[str]:
        """Respell a boolean for an option that takes no value.

        For `--shuffle` with `action="store_false"`, the value is what `args.shuffle` must become.
        For `--no_cuda` with `dest="cuda"`, it says whether to give the flag.
        """
        if _same_name(action.dest, swept.option) and not (
            swept.value and action.const is not False
        ):
            stores_booleans = isinstance(action.const, bool) or len(action.option_strings) > 1
            return self._assign(action, bool(swept.value)) if stores_booleans else []
        return [swept.option] * bool(swept.value)

    def _reads_none(self, action: Any) -> bool:
        """Return whether the program has its own meaning for the text "None"."""
        if action.choices is not None:
            return "None" in action.choices
        if action.type in (None, str):
            # Only a program whose default is not text can be expected to cope with None itself.
            return isinstance(action.default, str)
        return _accepts(action, "None") and action.type("None") is None

    def _converted(self, action: Any, text: str) -> object:
        value = self._parser._get_value(action, text)
        self._parser._check_value(action, value)
        return value

    def _assign(self, action: Any, value: object) -> list[str]:
        action.required = False
        self.assignments.append(lambda namespace: setattr(namespace, action.dest, value))
        return []


def _accepts(action: Any, text: str) -> bool:
    try:
        (action.type or str)(text)
    except Exception:
        return False
    return True


def patch_tyro(module: Any) -> None:
    """tyro wants `--no-flag` for False, and a list or a dict as several arguments."""

    def parse(original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        given = sys.argv[1:] if named["args"] is None else named["args"]
        if not named["return_parser"] and respelt(given, lambda swept: []) != list(given):
            parser = original(*arguments, **{**named, "return_parser": True})
            respell = functools.partial(_for_tyro, list(_all_actions(parser)))
            named["args"] = respelt(given, respell)
        return original(*arguments, **named)

    link.wrap(module, "_cli_impl", parse)


def _all_actions(parser: Any) -> Iterator[Any]:
    for action in parser._actions:
        yield action
        if isinstance(action.choices, dict):
            for subcommand in action.choices.values():
                yield from _all_actions(subcommand)


def _for_tyro(actions: list[Any], swept: Swept) -> list[str] | None:
    option, value = swept.option, swept.value
    section, dot, last = option[2:].rpartition(".")
    negative = f"--{section}{dot}no-{last}"

    def find(wanted: str) -> Any:
        names = ((action, name) for action in actions for name in action.option_strings)
        return next((action for action, name in names if _same_name(name, wanted)), None)

    action = find(option) or find(negative)
    if action is None:
        if not isinstance(value, dict):
            return None
        # A section of the config stands for the options of a nested dataclass.
        inner = [
            Swept(swept.name, f"{option}.{key}", str(item), item) for key, item in value.items()
        ]
        spellings = ((each, _for_tyro(actions, each)) for each in inner)
        return [
            w for each, new in spellings for w in (each.spelt(each.text) if new is None else new)
        ]
    swept.note_reader("tyro")
    if action.nargs == 0 and _is_boolean(value):
        wanted = option if value else negative
        return [wanted] if find(wanted) else []
    if isinstance(value, (list, dict)) and action.nargs not in (None, 1):
        return [option, *_flattened(value)]
    return swept.as_one()


def _flattened(value: object) -> list[str]:
    if isinstance(value, dict):
        value = [list(pair) for pair in value.items()]
    if isinstance(value, list):
        return [text for item in value for text in _flattened(item)]
    return [str(value)]


def patch_fire(core: Any) -> None:
    """fire reads Python's literals, so it takes the text "1.10" for a number, and null for text."""

    def respell(swept: Swept) -> list[str] | None:
        swept.note_reader("fire")
        read = core.parser.DefaultParseValue(swept.text)
        # People write such text for fire to read, since YAML has no tuples and takes None for text.
        is_literal = swept.text.startswith(tuple("[{('\"")) or read is None or type(read) is bool
        if (isinstance(swept.value, str) and is_literal) or repr(read) == repr(swept.value):
            return swept.as_one()
        return swept.spelt(repr(swept.value))

    def parse(
        original: Callable[..., Any], component: object, args: list[str], *rest: Any, **named: Any
    ) -> Any:
        return original(component, respelt(args, respell), *rest, **named)

    link.wrap(core, "_Fire", parse)


def patch_absl(module: Any) -> None:
    """absl has no spelling for None, and would keep a list's brackets as text."""

    def respell(flags: Any, swept: Swept) -> list[str] | None:
        name = swept.option.lstrip("-")
        if name not in flags:
            return None
        swept.note_reader("absl")
        flag, value = flags[name], swept.value
        if flag.boolean and value is not None:
            return swept.spelt(swept.text)
        if value is None and "None" not in getattr(flag.parser, "enum_values", ()):
            flag.value, flag.present = None, 1
        elif isinstance(value, list) and any(w in flag.flag_type() for w in ("list", "multi")):
            flag.present = 0
            flag.parse(_texts(value))
        else:
            return None
        flag.using_default_value = False
        return []

    def parse(
        original: Callable[..., Any], flags: Any, argv: list[str], *rest: Any, **named: Any
    ) -> Any:
        return original(flags, respelt(argv, functools.partial(respell, flags)), *rest, **named)

    link.wrap(module.FlagValues, "_parse_args", parse)
