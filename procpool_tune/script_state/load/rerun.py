"""For `rerun_script`: the worker runs the script itself, and takes trials from inside `run`."""

import contextlib
import linecache
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from ...model.errors import SweepError
from .. import seeding, unseeded
from ..object_paths import ObjectPath
from .importing import apply_argv_and_env, slot_variables_held
from .loader import Loaded, ScriptLoader

waiting: "RerunScript | None" = None
"""The world whose script is on its way to `run`."""


class RerunScript(ScriptLoader):
    def enter(self, then: Callable[[], NoReturn]) -> NoReturn:
        global waiting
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
        self._until_run.enter_context(unseeded.noting_seeds(self._imports))
        # Every worker then makes the same unseeded split of the data.
        self._until_run.enter_context(seeding.alike_in_every_worker(self._imports))
        waiting = self
        exec(compile(source, file, "exec", dont_inherit=True), main)
        raise SweepError("with rerun_script=True, the script ended in a worker without calling run")

    def arrive(self, fn: Callable[..., Any], objects: list[Any], site: tuple[str, int]) -> NoReturn:
        """Called by `run`, in place of starting a sweep."""
        global waiting
        waiting, wanted = None, self._job.caller.rerun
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
