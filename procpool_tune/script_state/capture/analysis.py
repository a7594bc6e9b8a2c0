"""Finds out what the caller has imported, and what it has changed since.

A worker repeats the script's imports, so only what happened after them has to be sent. For the
user's own modules, that is found by comparing them with a new import. Libraries are too large for
that, so changes to them are read from the script's source. Whatever cannot be sent becomes a
warning if it might silently change a result, and otherwise a hint in the error of a trial that
fails.
"""

import functools
import linecache
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager

import cloudpickle

from ...model.errors import SweepError
from ...system.cuda import device_count
from ...system.modules import namespace_of, own_file
from ..introspection import Edit, ObjectPath, children, is_larger
from ..job import Imports
from ..scratch import ScratchPath
from .module_diff import ModuleDiff
from .pickling import ImportedName
from .reachability import Reachability
from .script import Script, rerun_hint, variables_set
from .statements import (
    MODULE_LEVEL,
    ScriptWrites,
    Statements,
    Use,
    library_assignments,
    set_up_calls,
)

LARGE_BYTES = 2**20
"""A value over this size is compared or sent only if `fn` may use it."""
GpuLender = Callable[[], AbstractContextManager[Mapping[str, str]]]
"""Holds the GPUs that a new import may use, and gives the variables that pin it to them."""
_MOST_FILES_NAMED = 50


class ScriptAnalysis:
    """The imports that workers must repeat, the script's changes since, and what they will lack."""

    def __init__(self, script: Script, reach: Reachability, *, for_other_machines: bool) -> None:
        self.notices = [
            f"trials run without what {library} set up around this call, though fn uses "
            f"{library}; if they need it, repeat it in a @per_worker function{rerun_hint(script)}"
            for library in script.wrapped_by
            if reach.uses_library(library)
        ]
        self.not_sent = [f"what {library} set up" for library in script.wrapped_by]
        self.statements = Statements(script.sources, script.namespace)
        self.diff = ModuleDiff({})
        self.not_importable: set[str] = set()
        """The user's modules that workers leave out, since a new import failed or was stopped."""
        self.unseeded: Collection[int] = ()
        """The ids of the modules' generators that are to be sent as new, unseeded ones."""
        self.scratch: list[ScratchPath] = []
        self._parsed: dict[str, Statements] = {}
        self._script = script
        self._reach = reach
        own = [name for name in list(sys.modules) if own_file(name) and self._is_importable(name)]
        wanted = own
        if "_pytest" in sys.modules and not script.exists:
            # pytest has imported the modules of every test, and not only this one's.
            wanted = [name for name in own if name in reach.imported_by_name]
        bound = (namespace_of(value).get("__name__") for value in script.names().values())
        in_order = dict.fromkeys([*self.statements.modules, *bound, *wanted])
        self.imports = Imports(
            [name for name in in_order if name in sys.modules and self._is_importable(name)],
            {name: own_file(name) or "" for name in own},
            list(sys.argv),
            variables_set() if for_other_machines else {},
        )

    def compare_own_modules(
        self, timeout: float, say: Callable[[str], None], borrow_gpus: GpuLender
    ) -> None:
        """Imports the user's modules in a new process, and notes how the caller's differ."""
        own = [name for name in self.imports.modules if name in self.imports.files]
        if not own:
            return
        from .fresh_import import ModulesToImport, NoFreshImport, import_afresh
        from .per_process import PerProcessValues

        left_out = {
            ObjectPath(module, (step,))
            for module in self.imports.files
            for step, value in children(sys.modules[module]).items()
            if not self._reach.includes(module, step[1], value) and is_larger(value, LARGE_BYTES)
        }
        needed = self._needed()
        with borrow_gpus() as variables:
            wanted = ModulesToImport(
                self.imports._replace(modules=own), needed, left_out, variables
            )
            import_again = functools.partial(import_afresh, wanted, timeout, say)
            try:
                fresh = import_again()
            except NoFreshImport as error:
                _require_imports(dict.fromkeys(needed.intersection(own), str(error)))
                self._leave_unimported(own, _cannot_import(own, str(error)))
                return
            _require_imports({n: why for n, why in fresh.failures.items() if n in needed})
            self.diff = ModuleDiff(fresh.outline, left_out)
            writes = ScriptWrites(self._sources(), self._script.local_variable)
            per_process = PerProcessValues(self.diff.changed_leaves, fresh, import_again, writes)
        if per_process.kept:
            self.diff = ModuleDiff(fresh.outline, left_out, per_process.kept)
        self.scratch = list(per_process.scratch.values())
        self.notices += per_process.notices
        self.unseeded = per_process.unseeded
        if variables and fresh.gpu_count not in (None, device_count()):
            self._note_numbers_that_may_count_gpus(writes)
        for name, reason in fresh.failures.items():
            self._leave_unimported([name], _cannot_import([name], reason))
        for name, effect in fresh.stopped.items():
            self._leave_unimported(
                [name],
                f"workers do not import {name}, since fn does not seem to use it and a new import "
                f"would {effect}. A test import was stopped just before that, so the rest of the "
                "module was not checked. If trials need that import, move such lines into a "
                f"function, or import {name} inside fn",
            )
        self.notices += (
            f"fn needs {name}, whose import will {_listed(effects)} each time that a new process "
            "repeats it. That has just happened once. Move those lines into a function that the "
            "script calls"
            for name, effects in fresh.destructive.items()
        )

    def note_not_sent(self, what: str, notice: str | None = None) -> None:
        """Notes something that workers lack. `what` is shown if a trial fails, `notice` always."""
        self.not_sent.append(what)
        self.notices += [notice] if notice else []

    def imported_names(self) -> dict[str, ImportedName]:
        """Returns the script's names that still hold what `from ... import` gave them."""
        found = {}
        for name, path in self.statements.only_imported().items():
            theirs = namespace_of(sys.modules.get(path.module))
            value = self._script.namespace.get(name, self)
            if path.steps and theirs.get(path.steps[0][1], None) is value:
                found[name] = ImportedName(path, value)
        return found

    def library_edits(self) -> list[Edit]:
        """Returns the script's assignments to libraries, and notes set-up calls that are lost."""
        edits: dict[ObjectPath, Edit] = {}
        for statements, may_have_run in self._sources():
            calls = list(filter(may_have_run, statements.calls))
            uses = list(filter(may_have_run, statements.assignments))
            edits |= {edit.path: edit for edit in library_assignments(statements, uses, calls)}
            calls = [call for call in calls if call.function not in self._reach.functions]
            for name, may_be_silent in dict(set_up_calls(statements, calls)).items():
                self.not_sent.append(f"what {name}() did")
                if may_be_silent and self._reach.uses_library(name.partition(".")[0]):
                    self.notices.append(
                        f"trials run without what {name}() did in the script; if they need it, "
                        f"call it in fn{rerun_hint(self._script)}"
                    )
        return list(edits.values())

    def _sources(self) -> Iterable[tuple[Statements, Callable[[Use], bool]]]:
        """Yields the script and the modules that it imports, each with a test for its statements.

        The test says whether a statement may have run in the caller, and will not run in a worker.
        """
        lines = self._script.lines_reached if self._script.file else {}
        yield self.statements, lambda use: use.line <= lines.get(use.function, use.line)
        # A module's top level runs again in a worker. The functions that the script calls do not.
        called = {c.steps[-1][1] if c.steps else c.name for c in self.statements.calls}
        for name in self.imports.files.keys() & set(self.statements.modules):
            statements = self._statements_of(name)
            yield statements, lambda use: use.function != MODULE_LEVEL and use.function in called

    def _is_importable(self, name: object) -> bool:
        """Returns whether a worker should import this module, and not be sent it by value."""
        if type(name) is not str or name in self._script.half_imported:
            return False
        excluded = ("procpool_tune", "__main__", *cloudpickle.list_registry_pickle_by_value())
        return not any(f"{name}.".startswith(f"{package}.") for package in excluded)

    def _note_numbers_that_may_count_gpus(self, writes: ScriptWrites) -> None:
        """Warns of integers that may differ only because the new import saw fewer GPUs."""
        self.notices += (
            f"trials get the script's {edit.path} = {edit.value}, though an import on a trial's "
            "GPUs gives another number. If it counts GPUs, work it out inside fn"
            for edit in self.diff.edits
            if type(edit.value) is int
            and len(edit.path.steps) == 1
            and not writes.assigns(sys.modules[edit.path.module], edit.path.steps[0])
        )

    def _needed(self) -> set[str]:
        """Returns the user's modules that `fn` reaches or names, and all those that they import."""
        files, reach = self.imports.files, self._reach
        waiting = [
            name
            for name in files
            if name in reach.modules
            or name in reach.imported_by_name
            or name.rpartition(".")[2] in reach.names
            or "import_module" in reach.names
        ]
        needed: set[str] = set()
        while waiting and len(needed) < len(files):
            if (name := waiting.pop()) in files and name not in needed:
                needed.add(name)
                waiting += [name.rpartition(".")[0], *self._statements_of(name).modules]
        return needed

    def _statements_of(self, module: str) -> Statements:
        if module not in self._parsed:
            file = self.imports.files[module]
            source = {file: "".join(linecache.getlines(file))}
            self._parsed[module] = Statements(source, namespace_of(sys.modules[module]))
        return self._parsed[module]

    def _leave_unimported(self, modules: list[str], notice: str) -> None:
        for name in modules:
            self.imports.modules.remove(name)
            self.not_importable.add(name)
        self.note_not_sent(f"the import of {', '.join(modules[:5])}", notice)


def _require_imports(failures: Mapping[str, str]) -> None:
    """Raises if a needed import failed, as trials would silently lack what the script set there."""
    if failures:
        raise SweepError(
            f"a new process cannot import {', '.join(sorted(failures)[:5])}, which fn needs "
            f"({failures[min(failures)]}). Workers must repeat that import, so fix it. If it puts "
            "a model or data on a GPU, do that inside fn or in a @per_worker function."
        )


def _listed(effects: list[str]) -> str:
    named, others = effects[:_MOST_FILES_NAMED], len(effects) - _MOST_FILES_NAMED
    *first, last = [*named, f"change {others} more files"] if others > 0 else named
    return f"{', '.join(first)} and {last}" if first else last


def _cannot_import(modules: list[str], reason: str) -> str:
    return (
        f"a new process cannot import {', '.join(modules[:5])} ({reason}), so trials run without "
        "what that import did and what the script changed there; if they need it, fix that import"
    )
