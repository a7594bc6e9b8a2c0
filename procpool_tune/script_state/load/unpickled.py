"""The usual world: the script's imports are done again, and the rest is unpickled."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from .. import scratch, unseeded
from ..import_watch import ImportWatch
from ..job import Job
from ..object_paths import ATOMS, Edit
from ..settings import CarriedSettings
from . import rebuilding
from .importing import apply_argv_and_env, import_each, slot_variables_held
from .loader import Loaded, ScriptLoader

_OPTIONAL_PARTS = ("changes to modules", "other functions and classes", "other values")
"""The pickles that follow the function's own, in order."""


class UnpickledScript(ScriptLoader):
    def __init__(self, job: Job, imports: ImportWatch) -> None:
        super().__init__(job, imports)
        self._main = vars(sys.modules["__main__"])
        self._bare_main = {k: v for k, v in self._main.items() if k.startswith("__")}
        self._bare_main.update(job.caller.main)
        self._first_copy: Loaded | None = None
        self._found: dict[int, Any] = {}
        self._spares: dict[int, Any] = {}
        self._optional_parts = len(_OPTIONAL_PARTS)
        self._constants: dict[str, Any] = {}
        """From the last parts, if they hold nothing that a trial could change. They load once."""

    def enter(self, then: Callable[[], NoReturn]) -> NoReturn:
        self.prepare(adopt_scratch=True)
        then()

    def prepare(self, *, adopt_scratch: bool = False) -> None:
        caller = self._job.caller
        apply_argv_and_env(caller.imports)
        self._imports.libraries.begin()
        self._main.update(self._bare_main)
        with slot_variables_held(), unseeded.noting_seeds(self._imports):
            for name, reason in import_each(caller.imports.modules, self._imports).items():
                self.not_sent.append(f"the import of {name}")
                self.notices.append(
                    f"a worker cannot import {name} ({reason}), so trials run without whatever "
                    "its import does"
                )
            if adopt_scratch:
                self.notices += scratch.adopt(caller.scratch)
            self._find_references()
            self._first_copy, edits = self._unpickle()
        for place in caller.carried:
            try:
                self._watch(place, place.find())
            except Exception:
                # The edits below report it.
                continue
        self._watch_named()
        settings = CarriedSettings(caller.settings, self.notices.append)
        settings.apply()
        self._imports.after.append(settings.apply)
        self._apply(edits)
        self.is_entered = True

    def _copy(self) -> Loaded:
        if (loaded := self._first_copy) is not None:
            self._first_copy = None
            return loaded
        loaded, edits = self._unpickle()
        if edits:
            self._apply(edits)
        return loaded

    def drop_copy(self) -> None:
        # A thread that an import started may be reading the other names, so none of those goes.
        for name in self._main.keys() - self._bare_main.keys():
            del self._main[name]
        self._spares.clear()

    def _unpickle(self) -> tuple[Loaded, list[Edit]]:
        self.drop_copy()
        rebuilding.begin_copy()
        reader = self._job.open(0, self._resolve)
        loaded: Loaded = reader.load()
        parts: list[Any] = []
        for index in range(self._optional_parts):
            try:
                parts.append(reader.load())
            except Exception as error:
                self._give_up_from(index, error)
                break
            if index:
                self._main.update(parts[-1])
        while parts and not self.is_entered and _is_constant(parts[-1]):
            self._constants.update(parts.pop())
            self._optional_parts = len(parts)
        self._main.update(self._constants)
        return loaded, parts[0] if parts else []

    def _give_up_from(self, index: int, error: Exception) -> None:
        self._optional_parts = index
        self.not_sent += (f"the script's {part}" for part in _OPTIONAL_PARTS[index:])
        if index == 0:
            self.notices.append(
                f"a worker cannot load the script's changes to modules ({error!r:.300}), so "
                f"trials run without them; make them in fn{self._job.caller.rerun_hint}"
            )

    def _apply(self, edits: list[Edit]) -> None:
        for edit in edits:
            try:
                # A module that cannot be imported has been reported already.
                if edit.place.module in sys.modules:
                    edit.apply()
            except Exception as error:
                if not self.is_entered:
                    self.notices.append(
                        f"a worker cannot set {edit.place} as the script did ({error!r:.300}); "
                        f"if trials need it, set it in fn{self._job.caller.rerun_hint}"
                    )

    def _find_references(self) -> None:
        """Before any edit, since a place describes a module as its import leaves it."""
        for number, (place, type_name, spare, put_back) in enumerate(self._job.caller.references):
            try:
                value = place.find()
                if type_name not in (None, type(value).__qualname__):
                    raise LookupError(f"a new import has no {type_name} at {place}")
            except BaseException:
                if spare is None:
                    continue
                if type_name is None:
                    self.notices.append(f"a worker cannot find {place}, so trials get a copy of it")
            else:
                self._found[number] = value
                if put_back and type(value) not in ATOMS:
                    self._watch(place, value)

    def _resolve(self, number: int) -> Any:
        if number in self._found:
            return self._found[number]
        place, type_name, spare, _ = self._job.caller.references[number]
        if spare is None:
            place.find()
            raise LookupError(f"a new import has no {type_name} at {place}")
        if number not in self._spares:
            with rebuilding.without_overwriting():
                self._spares[number] = self._job.open(spare, self._resolve).load()
        return self._spares[number]


def _is_constant(part: list[Edit] | dict[str, Any]) -> bool:
    if isinstance(part, list):
        return not part
    return all(type(value) in ATOMS or _is_imported(value) for value in part.values())


def _is_imported(value: Any) -> bool:
    return type(value) is ModuleType and sys.modules.get(value.__name__) is value
