"""What the two ways of getting the caller's world share: keeping it the same for every trial.

Notices a setting that one trial overwrote in the user's modules, and that the next will find.

What neither `fn` nor the script names is not put back, since it may be a cache. But a cache gains
entries, and a setting has its value replaced.
"""

import contextlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from ...model.options import Reuse
from ...system.modules import own_file
from ..import_watch import ImportWatch
from ..job import Job
from ..object_paths import ATOMS, ATTRIBUTE, Edit, ObjectPath, children
from ..reset.objects import Snapshot

_TRIALS_CHECKED = 4
Loaded = tuple[Callable[..., Any], list[Any]]
"""The function, and the space's objects."""


class OverwrittenGlobals:
    def __init__(self) -> None:
        self._snapshot = Snapshot(restorable=False, containers_only=True)
        for name in filter(own_file, list(sys.modules)):
            for step, value in children(sys.modules[name]).items():
                if not isinstance(value, type):
                    self._snapshot.add(ObjectPath(name, (step,)), value)

    def overwritten(self) -> Iterator[ObjectPath]:
        for place, old, new in self._snapshot.replacements():
            if old is not None and type(old) in ATOMS and type(new) in ATOMS and old != new:
                yield place


class ScriptLoader(ABC):
    def __init__(self, job: Job, imports: ImportWatch) -> None:
        self.is_entered = False
        self.notices: list[str] = []
        """Why a result could differ from a direct call's."""
        self.not_sent = list(job.caller.not_sent)
        """What a trial lacks, in case it fails for that."""
        self._job = job
        self._imports = imports
        self._may_be_reused = job.options.reuse is not Reuse.NEVER
        self._snapshot = Snapshot(restorable=True)
        self._watched: list[tuple[ObjectPath, Any]] = []
        self._modules_seen: set[str] = set()
        self._kept: list[Edit] = []
        self._leftovers: OverwrittenGlobals | None = None
        self._trials = 0

    @abstractmethod
    def enter(self, then: Callable[[], NoReturn]) -> NoReturn:
        """Run the user's imports. It calls `then`, so that a script can be left in mid-run."""

    @abstractmethod
    def _copy(self) -> Loaded: ...

    def load(self) -> Loaded:
        """The function and all that it uses, as they were at the line that calls `run`."""
        loaded = self._copy()
        for edit in self._kept:
            # What it changed may have been the earlier trial's own.
            with contextlib.suppress(AttributeError, LookupError, TypeError):
                edit.apply()
        self._trials += 1
        if self._may_be_reused and self._trials <= _TRIALS_CHECKED:
            self._check_for_leftovers()
        return loaded

    def take_notices(self) -> list[str]:
        taken = self.notices.copy()
        self.notices.clear()
        return taken

    def explain(self, error: str) -> str:
        """Adds what the caller has and a trial has not, in case the error is for want of that."""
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
            f"script, repeat that set-up in a @per_worker function that fn calls{caller.rerun_hint}."
        )

    def drop_copy(self) -> None:  # noqa: B027
        """Let go of the last trial's copy of the script's objects, if it had one of its own."""

    def put_back(self) -> ObjectPath | None:
        """Undo a trial's changes. Returns the place of one that could not be undone."""
        return self._snapshot.restore()

    @contextlib.contextmanager
    def keeping_changes(self, *, containers_only: bool = False) -> Iterator[None]:
        """What is done only once in a worker, such as a registration, is there for every trial."""
        before = Snapshot(restorable=False, containers_only=containers_only)
        main = sys.modules["__main__"]
        before.add_names(ObjectPath("__main__"), main, None)
        for step, value in children(main).items():
            before.add(ObjectPath("__main__", (step,)), value)
        for place, value in self._watched:
            if place.steps:
                before.add(place, value)
            else:
                before.add_names(place, value, None)
        yield
        for edit in list(before.edits()):
            self._snapshot.release(edit.value)
            self._kept.append(edit)
        self._watch_named()
        if not containers_only:
            # What this trial changed can no longer be told from what is meant to stay.
            self._leftovers = None

    def _check_for_leftovers(self) -> None:
        found = self._leftovers.overwritten() if self._leftovers else ()
        if place := next(iter(found), None):
            name = ObjectPath(place.module, place.steps[:1])
            self.notices.append(
                f"a trial changed {name}, and later trials in its worker find it so; to have it "
                "put back, name it in fn, or pass max_trials_per_worker=1"
            )
        self._leftovers = OverwrittenGlobals() if self._trials < _TRIALS_CHECKED else None

    def _watch(self, place: ObjectPath, value: Any) -> None:
        if self._may_be_reused:
            self._watched.append((place, value))
            self._snapshot.add(place, value)

    def _watch_named(self) -> None:
        """Watch what `fn` names in the user's modules that are loaded by now."""
        named = self._job.caller.named
        for name in sys.modules.keys() - self._modules_seen:
            self._modules_seen.add(name)
            if (name in named.modules or name.rpartition(".")[2] in named.read) and own_file(name):
                self._watch_module(name, named.assigned)
            for place in named.classes:
                with contextlib.suppress(AttributeError):
                    if place.module == name:
                        self._watch(place, place.find())

    def _watch_module(self, name: str, assigned: frozenset[str] | None) -> None:
        module, read = sys.modules[name], self._job.caller.named.read
        self._watched.append((ObjectPath(name), module))
        self._snapshot.add_names(ObjectPath(name), module, assigned)
        for (_, attribute), value in children(module).items():
            if attribute in read:
                self._watch(ObjectPath(name, ((ATTRIBUTE, attribute),)), value)
