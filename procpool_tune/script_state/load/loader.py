"""Makes a worker into what the caller was at the line that calls `run`, and keeps it so.

There are two ways to get there. `UnpickledScript`, the usual one, repeats the script's imports and
unpickles the rest. `RerunScript`, for `rerun_script=True`, runs the script itself up to its call of
`run`, and takes trials from inside that call.

Their base class, `ScriptLoader`, holds what a reused worker needs under either. The objects that
`fn` names are put back after each trial. What neither `fn` nor the script names is left alone,
since it may be a cache. What a worker does only once, such as a registration in a late import, is
applied again for every trial.
"""

import contextlib
import linecache
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NoReturn

from ...model.errors import SweepError
from ...model.options import Reuse
from ...system.modules import own_file
from .. import scratch, seeding
from ..import_watch import ImportWatch
from ..introspection import ATOMS, ATTRIBUTE, Edit, Namespace, ObjectPath, children
from ..job import Job
from ..reset.snapshot import Snapshot
from ..settings import InheritedSettings
from . import rebuilding
from .importing import apply_argv_and_env, import_each, slot_variables_held

_TRIALS_CHECKED = 4
Loaded = tuple[Callable[..., Any], list[Any]]
"""The function, and the space's objects."""


class OverwrittenGlobals:
    """Notices a setting that one trial overwrote in the user's modules, and the next will find.

    What `fn` does not name is not put back, since it may be a cache. The two can be told apart well
    enough for a warning: a cache gains entries, and a setting has its value replaced.
    """

    def __init__(self) -> None:
        self._snapshot = Snapshot(restorable=False, containers_only=True)
        for name in filter(own_file, list(sys.modules)):
            for step, value in children(sys.modules[name]).items():
                if not isinstance(value, type):
                    self._snapshot.add(ObjectPath(name, (step,)), value)

    def overwritten(self) -> Iterator[ObjectPath]:
        for path, old, new in self._snapshot.replacements():
            if old is not None and type(old) in ATOMS and type(new) in ATOMS and old != new:
                yield path


class ScriptLoader(ABC):
    """Gives each trial in this process the function and its state, as they were in the caller."""

    def __init__(self, job: Job, imports: ImportWatch) -> None:
        self.is_entered = False
        self.notices: list[str] = []
        """Warnings, each of a reason why a result could differ from a direct call's."""
        self.not_sent = list(job.caller.not_sent)
        """What a trial lacks, in case it fails for that."""
        self._job = job
        self._imports = imports
        self._may_be_reused = job.options.reuse is not Reuse.NEVER
        self._snapshot = Snapshot(restorable=True)
        self._watched: list[tuple[ObjectPath, object]] = []
        self._modules_seen: set[str] = set()
        self._kept: list[Edit] = []
        """The changes made under `keeping_changes`, which are applied again for each trial."""
        self._overwritten: OverwrittenGlobals | None = None
        self._trials = 0

    @abstractmethod
    def enter(self, then: Callable[[], NoReturn]) -> NoReturn:
        """Runs the user's imports and calls `then`, which lets a script be left in mid-run."""

    @abstractmethod
    def _copy(self) -> Loaded:
        """Returns the function and the space's objects for the next trial."""

    def load(self) -> Loaded:
        """Returns the function and all that it uses, as they were at the line that calls `run`."""
        loaded = self._copy()
        for edit in self._kept:
            # The object that it changed may have existed only in the earlier trial.
            with contextlib.suppress(AttributeError, LookupError, TypeError):
                edit.apply()
        self._trials += 1
        if self._may_be_reused and self._trials <= _TRIALS_CHECKED:
            self._warn_if_overwritten()
        return loaded

    def take_notices(self) -> list[str]:
        taken = self.notices.copy()
        self.notices.clear()
        return taken

    def explain(self, error: str) -> str:
        """Adds to an error what the caller has and a trial lacks, in case that is its cause."""
        caller, headline = self._job.caller, error.partition("\n")[0]
        if "storage that is not resizable" in headline:
            return f"{error}\nA large tensor from your script is shared; resize a .clone() of it."
        # A TypeError quotes the names of parameters.
        unsent = () if headline.startswith("TypeError") else caller.unsent_names
        names = [f"the script's {name}" for name in unsent if repr(name) in headline]
        if not (lacking := [*names, *self.not_sent][:5]):
            return error
        return (
            f"{error}\nWorkers do not have {', '.join(lacking)}. If this call works in your "
            "script, repeat that set-up in a @per_worker function that fn calls"
            f"{caller.rerun_hint}."
        )

    def drop_copy(self) -> None:  # noqa: B027
        """Lets go of the last trial's copy of the script's objects, if it had one of its own."""

    def put_back(self) -> ObjectPath | None:
        """Undoes a trial's changes. Returns the path of one that could not be undone."""
        return self._snapshot.restore()

    @contextlib.contextmanager
    def keeping_changes(self, *, containers_only: bool = False) -> Iterator[None]:
        """Keeps for every later trial what the block changes, such as a one-time registration."""
        before = Snapshot(restorable=False, containers_only=containers_only)
        main = sys.modules["__main__"]
        before.add_names(ObjectPath("__main__"), main, None)
        for step, value in children(main).items():
            before.add(ObjectPath("__main__", (step,)), value)
        for path, value in self._watched:
            if path.steps:
                before.add(path, value)
            else:
                before.add_names(path, value, None)
        yield
        for edit in list(before.edits()):
            self._snapshot.release(edit.value)
            self._kept.append(edit)
        self._watch_named()
        if not containers_only:
            # What this trial changed can no longer be told from what is meant to stay.
            self._overwritten = None

    def _warn_if_overwritten(self) -> None:
        found = self._overwritten.overwritten() if self._overwritten else ()
        if path := next(iter(found), None):
            name = ObjectPath(path.module, path.steps[:1])
            self.notices.append(
                f"a trial changed {name}, and later trials in its worker will see that change; to "
                "have it reset for each trial, refer to it by name in fn, or pass "
                "max_trials_per_worker=1"
            )
        self._overwritten = OverwrittenGlobals() if self._trials < _TRIALS_CHECKED else None

    def _watch(self, path: ObjectPath, value: object) -> None:
        """Has an object put back after each trial, if this worker may run more than one."""
        if self._may_be_reused:
            self._watched.append((path, value))
            self._snapshot.add(path, value)

    def _watch_named(self) -> None:
        """Watches what `fn` names in the user's modules that are loaded by now."""
        named = self._job.caller.named
        for name in sys.modules.keys() - self._modules_seen:
            self._modules_seen.add(name)
            if (name in named.modules or name.rpartition(".")[2] in named.read) and own_file(name):
                self._watch_module(name, named.assigned)
            for path in named.classes:
                with contextlib.suppress(AttributeError):
                    if path.module == name:
                        self._watch(path, path.find())

    def _watch_module(self, name: str, assigned: frozenset[str] | None) -> None:
        module, read = sys.modules[name], self._job.caller.named.read
        self._watched.append((ObjectPath(name), module))
        self._snapshot.add_names(ObjectPath(name), module, assigned)
        for (_, attribute), value in children(module).items():
            if attribute in read:
                self._watch(ObjectPath(name, ((ATTRIBUTE, attribute),)), value)


_OPTIONAL_PARTS = ("changes to modules", "other functions and classes", "other values")
"""The pickles that follow the function's own, in order."""


class UnpickledScript(ScriptLoader):
    """Loads the script's state in the usual way: it repeats the imports, and unpickles the rest."""

    def __init__(self, job: Job, imports: ImportWatch) -> None:
        super().__init__(job, imports)
        self._main = vars(sys.modules["__main__"])
        self._bare_main = {k: v for k, v in self._main.items() if k.startswith("__")}
        self._bare_main.update(job.caller.main)
        self._first_copy: Loaded | None = None
        self._found: dict[int, object] = {}
        self._fallbacks: dict[int, object] = {}
        self._optional_parts = len(_OPTIONAL_PARTS)
        self._constants: Namespace = {}
        """The names from trailing parts that hold nothing mutable, and so are loaded only once."""

    def enter(self, then: Callable[[], NoReturn]) -> NoReturn:
        self.prepare(adopt_scratch=True)
        then()

    def prepare(self, *, adopt_scratch: bool = False) -> None:
        """Does the imports, unpickles the first copy, and applies the caller's edits and settings.

        A child that a trial spawns does not adopt scratch paths, since each would copy them again.
        """
        caller = self._job.caller
        apply_argv_and_env(caller.imports)
        self._imports.libraries.begin()
        self._main.update(self._bare_main)
        with slot_variables_held(), seeding.noting_seeds(self._imports):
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
        for path in caller.edited:
            try:
                self._watch(path, path.find())
            except Exception:
                # The edits below report it.
                continue
        self._watch_named()
        settings = InheritedSettings(caller.settings, self.notices.append)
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
        self._fallbacks.clear()

    def _unpickle(self) -> tuple[Loaded, list[Edit]]:
        """Makes a new copy of the script's objects. Also returns the edits to apply to modules."""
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
        """Stops loading at an optional part that has failed, since later ones may refer into it."""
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
                if edit.path.module in sys.modules:
                    edit.apply()
            except Exception as error:
                if not self.is_entered:
                    self.notices.append(
                        f"a worker cannot set {edit.path} as the script did ({error!r:.300}); "
                        f"if trials need it, set it in fn{self._job.caller.rerun_hint}"
                    )

    def _find_references(self) -> None:
        """Looks up the references. Call it before any edit, as paths describe unedited modules."""
        for number, (path, type_name, fallback, put_back) in enumerate(self._job.caller.references):
            try:
                value = path.find()
                if type_name not in (None, type(value).__qualname__):
                    raise LookupError(f"a new import has no {type_name} at {path}")
            except BaseException:
                if fallback is None:
                    continue
                if type_name is None:
                    self.notices.append(f"a worker cannot find {path}, so trials get a copy of it")
            else:
                self._found[number] = value
                if put_back and type(value) not in ATOMS:
                    self._watch(path, value)

    def _resolve(self, number: int) -> object:
        """Returns the object for a reference's number, or its fallback copy if it was not found."""
        if number in self._found:
            return self._found[number]
        path, type_name, fallback, _ = self._job.caller.references[number]
        if fallback is None:
            path.find()
            raise LookupError(f"a new import has no {type_name} at {path}")
        if number not in self._fallbacks:
            with rebuilding.without_overwriting():
                self._fallbacks[number] = self._job.open(fallback, self._resolve).load()
        return self._fallbacks[number]


def _is_constant(part: list[Edit] | Namespace) -> bool:
    if isinstance(part, list):
        return not part
    return all(type(value) in ATOMS or _is_imported(value) for value in part.values())


def _is_imported(value: object) -> bool:
    return type(value) is ModuleType and sys.modules.get(value.__name__) is value


awaiting_run: "RerunScript | None" = None
"""The loader whose script is being run again in this process, and has not yet come to `run`."""


class RerunScript(ScriptLoader):
    """Loads the script's state by running the script, and takes trials from inside its `run`."""

    def enter(self, then: Callable[[], NoReturn]) -> NoReturn:
        global awaiting_run
        caller = self._job.caller
        assert caller.rerun is not None
        source, file = caller.rerun.source, caller.main["__file__"]
        apply_argv_and_env(caller.imports)
        self._imports.libraries.begin()
        with contextlib.suppress(OSError):
            os.chdir(caller.rerun.first_directory)
        # The file may be edited during the sweep, or be on another machine.
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        main = vars(sys.modules["__main__"])
        main.update(caller.main)
        self._then = then
        self._until_run = contextlib.ExitStack()
        self._until_run.enter_context(slot_variables_held())
        self._until_run.enter_context(seeding.noting_seeds(self._imports))
        # Every worker then makes the same unseeded split of the data.
        self._until_run.enter_context(seeding.alike_in_every_worker(self._imports))
        awaiting_run = self
        exec(compile(source, file, "exec", dont_inherit=True), main)
        raise SweepError("with rerun_script=True, the script ended in a worker without calling run")

    def on_run_called(
        self, fn: Callable[..., object], objects: list[object], site: tuple[str, int]
    ) -> NoReturn:
        """Starts to take trials. `run` calls this in a worker, in place of starting a sweep."""
        global awaiting_run
        awaiting_run, wanted = None, self._job.caller.rerun
        assert wanted is not None
        if site != wanted.call_site or len(objects) != wanted.objects:
            raise SweepError(
                f"with rerun_script=True, a worker came to another call of run, or another space, "
                f"at line {site[1]} of {site[0]}. The script must take the same path each time."
            )
        self._until_run.close()
        with contextlib.suppress(OSError):
            os.chdir(wanted.last_directory)
        self._loaded = fn, objects
        if self._may_be_reused:
            self._watch_module("__main__", None)
            self._watch_named()
            self._snapshot.add(ObjectPath("fn"), fn)
            self._snapshot.add(ObjectPath("the space's objects"), objects)
        self.is_entered = True
        self._then()

    def _copy(self) -> Loaded:
        return self._loaded
