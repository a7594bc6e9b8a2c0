"""Finds out what the caller has imported, and what it has changed since."""

import linecache
import sys
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle

from ..slot.job import Imports
from ..slot.state.measures import is_larger
from ..slot.state.places import Edit, Place, parts
from ..system.modules import namespace_of, own_file
from . import libraries
from .changes import Changes
from .environment import variables_set
from .fresh_import import NoFreshImport, import_afresh
from .reach import Reach
from .references import Imported
from .rerunning import or_rerun
from .script import Script
from .statements import MODULE_LEVEL, Statements, Use

LARGE_BYTES = 2**20


class Survey:
    def __init__(self, script: Script, reach: Reach, *, for_other_machines: bool) -> None:
        self.notices = [
            f"trials run without what {library} set up around this call, though fn uses "
            f"{library}; if they need it, repeat it in a @per_worker function{or_rerun(script)}"
            for library in script.wrapped_by
            if reach.uses_library(library)
        ]
        self.left_behind = [f"what {library} set up" for library in script.wrapped_by]
        self.statements = Statements(script.sources, script.namespace)
        self.changes = Changes({})
        self.not_importable: set[str] = set()
        self._script = script
        self._reach = reach
        own = [name for name in list(sys.modules) if own_file(name) and self._is_importable(name)]
        wanted = own
        if "_pytest" in sys.modules and not script.exists:
            # It has imported the modules of every test, and not only this one's.
            wanted = [name for name in own if name in reach.imported_by_name]
        bound = (namespace_of(value).get("__name__") for value in script.names().values())
        in_order = dict.fromkeys([*self.statements.modules, *bound, *wanted])
        self.imports = Imports(
            [name for name in in_order if name in sys.modules and self._is_importable(name)],
            {name: own_file(name) or "" for name in own},
            list(sys.argv),
            variables_set() if for_other_machines else {},
        )

    def compare_own_modules(self, timeout: float, say: Callable[[str], None]) -> None:
        own = [name for name in self.imports.modules if name in self.imports.files]
        if not own:
            return
        left_out = {
            Place(module, (step,))
            for module in self.imports.files
            for step, value in parts(sys.modules[module]).items()
            if not self._reach.includes(module, step[1], value) and is_larger(value, LARGE_BYTES)
        }
        try:
            fresh = import_afresh(self.imports._replace(modules=own), left_out, timeout, say)
        except NoFreshImport as error:
            self._leave_unimported(own, str(error))
            return
        self.changes = Changes(fresh.outline, left_out)
        for name, reason in fresh.failures.items():
            self._leave_unimported([name], reason)

    def leave_behind(self, what: str, notice: str | None = None) -> None:
        """`what` is named if a trial fails. A notice is given in any case."""
        self.left_behind.append(what)
        self.notices += [notice] if notice else []

    def imported_names(self) -> dict[str, Imported]:
        """Those that still hold what `from ... import` gave them."""
        found = {}
        for name, place in self.statements.only_imported().items():
            theirs = namespace_of(sys.modules.get(place.module))
            value = self._script.namespace.get(name, self)
            if place.steps and theirs.get(place.steps[0][1], None) is value:
                found[name] = Imported(place, value)
        return found

    def library_edits(self) -> list[Edit]:
        """Also notes the calls that set a library up, which cannot be carried."""
        edits: dict[Place, Edit] = {}
        for statements, may_have_run in self._sources():
            calls = list(filter(may_have_run, statements.calls))
            uses = list(filter(may_have_run, statements.assignments))
            edits |= {edit.place: edit for edit in libraries.assignments(statements, uses, calls)}
            calls = [call for call in calls if call.function not in self._reach.functions]
            for name, may_be_silent in dict(libraries.set_up_calls(statements, calls)).items():
                self.left_behind.append(f"what {name}() did")
                if may_be_silent and self._reach.uses_library(name.partition(".")[0]):
                    self.notices.append(
                        f"trials run without what {name}() did in the script; if they need it, "
                        f"call it in fn{or_rerun(self._script)}"
                    )
        return list(edits.values())

    def _sources(self) -> Iterable[tuple[Statements, Callable[[Use], bool]]]:
        lines = self._script.lines_reached if self._script.file else {}
        yield self.statements, lambda use: use.line <= lines.get(use.function, use.line)
        # A module's top level runs again in a worker. The functions that the script calls do not.
        called = {c.steps[-1][1] if c.steps else c.name for c in self.statements.calls}
        for name in self.imports.files.keys() & set(self.statements.modules):
            file = self.imports.files[name]
            source = {file: "".join(linecache.getlines(file))}
            statements = Statements(source, namespace_of(sys.modules[name]))
            yield statements, lambda use: use.function != MODULE_LEVEL and use.function in called

    def _is_importable(self, name: Any) -> bool:
        if type(name) is not str or name in self._script.half_imported:
            return False
        excluded = ("procpool_tune", "__main__", *cloudpickle.list_registry_pickle_by_value())
        return not any(f"{name}.".startswith(f"{package}.") for package in excluded)

    def _leave_unimported(self, modules: list[str], reason: str) -> None:
        for name in modules:
            self.imports.modules.remove(name)
            self.not_importable.add(name)
        names = ", ".join(modules[:5])
        self.left_behind.append(f"the import of {names}")
        self.notices.append(
            f"a new process cannot import {names} ({reason}), so trials run without what that "
            "import did and what the script changed there; if they need it, mend that import"
        )
