"""What the caller did to installed libraries, as far as its source and their objects show."""

import functools
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

from ..slot.isolation.settings import BY_MODULE
from ..slot.state import places
from ..slot.state.places import ATTRIBUTE, CONTENTS, Edit, Place
from ..system.modules import is_standard, is_users, namespace_of
from .statements import Statements, Use

_COLLECTIONS = (dict, list, set)
_REGISTERS = re.compile(r"\.(register|add_(\w*constructor|representer|safe_globals)|DEFINE_)\w*$")
_SETS = re.compile(r"\.((set|enable|disable|use|init)_\w+|config\.update)$")
_CHANGES_NO_RESULT = re.compile(r"seed|verbosity|progress|thread|^(seaborn|mlflow|wandb|optuna)\.")
"""A trial has its own seed and threads."""


def assignments(statements: Statements, uses: list[Use], calls: list[Use]) -> Iterator[Edit]:
    """For `Image.MAX_IMAGE_PIXELS = None`, `STOP_WORDS.add("the")` and the like.

    Each has the value that is there now, so a statement that never ran does no harm.
    """
    for use in uses:
        if (place := _library_place(statements, use)) and use.steps:
            for value in _value_at(place):
                yield Edit(place, value, through_hooks=True)
    for use in calls:
        if place := _library_place(statements, use._replace(steps=use.steps[:-1])):
            for value in _value_at(place):
                if type(value) in _COLLECTIONS and use.steps:
                    yield from contents(place, value)


def contents(place: Place, value: Any) -> Iterator[Edit]:
    """What makes a new import's object like this one."""
    if type(value) in _COLLECTIONS:
        yield Edit(place.then((CONTENTS, None)), value.copy())
    elif places.is_plain(value):
        for step, part in places.parts(value).items():
            if type(step[1]) in places.ATOMS:
                yield Edit(place.then(step), part)


def set_up_calls(statements: Statements, calls: list[Use]) -> Iterator[tuple[str, bool]]:
    """The calls that workers go without, and whether a trial might go on regardless."""
    for use in calls:
        place = _library_place(statements, use)
        if place is None or is_standard(place.module):
            continue
        name = str(place)
        if _REGISTERS.search(name):
            yield name, False
        elif _SETS.search(name) and not _is_covered(name):
            yield name, True


def _is_covered(name: str) -> bool:
    is_a_carried_setting = name.partition(".")[0] in BY_MODULE and ".init_" not in name
    return is_a_carried_setting or bool(_CHANGES_NO_RESULT.search(name))


def _library_place(statements: Statements, use: Use) -> Place | None:
    root = statements.imported.get(use.name)
    if root is None:
        module = namespace_of(statements.namespace.get(use.name)).get("__name__")
        root = Place(module) if type(module) is str else None
    elif use.name in statements.namespace and not any(
        value is statements.namespace[use.name] for value in _value_at(root)
    ):
        return None
    if root is None or is_users(root.module) or root.module not in sys.modules:
        return None
    place = Place(root.module, root.steps + use.steps)
    # A worker has its own streams, path and environment.
    if str(place).startswith(("sys.", "os.environ", "procpool_tune.")):
        return None
    return place


def _value_at(place: Place) -> list[Any]:
    """Nothing if it is not there, or if looking would import something."""

    def step_into(owner: Any, step: places.Step) -> Any:
        is_lazy = type(owner) is types.ModuleType and step[1] not in vars(owner)
        if is_lazy and step[0] == ATTRIBUTE:
            raise AttributeError(step[1])
        return places.get(owner, step)

    try:
        return [functools.reduce(step_into, place.steps, sys.modules[place.module])]
    except Exception:
        return []
