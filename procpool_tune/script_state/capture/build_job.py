"""Builds a job: `fn`, and what a worker needs to give the result that a direct call would.

The job's first stream holds four pickles, which share one memo so that an object in several of them
stays one object. `UnpickledScript` reads them in the same order:

1. `fn` and the space's objects. If these cannot be sent, `run` raises.
2. The edits that turn newly imported modules into the caller's.
3. The script's other functions and classes, which a trial may look up by name.
4. The script's other values, if they are small and safe to load.

The last three are optional: what cannot be sent is left out, and is named in a warning or in the
error of a trial that fails.
"""

import contextlib
import io
import math
import os
import pickle
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...system.modules import is_standard
from ..introspection import Edit, Namespace, ObjectPath, is_larger
from ..job import (
    Imports,
    JobOptions,
    PickleWithBuffers,
    Reference,
    ScriptRerun,
    ScriptState,
    UsedNames,
    write_job,
)
from ..scratch import pattern_for
from ..settings import read_settings
from .analysis import LARGE_BYTES, GpuLender, ScriptAnalysis
from .pickling import (
    Entry,
    ImportedName,
    JobPickler,
    PickleContext,
    Pickler,
    References,
    can_send_unused_global,
    path_to_unpicklable,
    pickle_error,
)
from .reachability import Reachability
from .reducers import overlapping_views
from .script import Script, first_values, rerun_hint, variables_set
from .statements import edits_to_contents

_SMALL_BYTES = 16 * 1024
"""The limit for a value that `fn` is not seen to use. It is low, since each trial loads a copy."""


class BuiltJob(NamedTuple):
    """A job that has been written, with the warnings that came of building it."""

    job: int
    """The descriptor of the job's file."""
    notices: list[str]
    """Each is a reason why a result could differ from a direct call's."""


def build_job(
    fn: Callable[..., object],
    objects: Sequence[object],
    options: JobOptions,
    *,
    rerun_script: bool,
    for_other_machines: bool,
    say: Callable[[str], None],
    borrow_gpus: GpuLender = lambda: contextlib.nullcontext({}),
) -> BuiltJob:
    """Writes the job for a function. `objects` are the space's values that are not plain data."""
    script = Script()
    reach = Reachability(fn, [objects, options.space], script.namespace)
    if rerun_script:
        caller = _to_rerun(script, reach, len(objects), for_other_machines)
        return BuiltJob(write_job(options, caller, []), [])
    analysis = ScriptAnalysis(script, reach, for_other_machines=for_other_machines)
    analysis.compare_own_modules(options.limits.startup_timeout, say, borrow_gpus)
    builder = _JobBuilder(script, reach, analysis, for_other_machines)
    return BuiltJob(write_job(options, *builder.build(fn, objects)), analysis.notices)


def build_program_job(
    fn: Callable[..., object],
    objects: Sequence[object],
    options: JobOptions,
    for_other_machines: bool,
) -> int:
    """Writes the job for a program, which needs nothing of the script but its environment."""
    imports = Imports([], {}, list(sys.argv), variables_set() if for_other_machines else {})
    caller = ScriptState({}, imports, UsedNames(frozenset(), frozenset(), frozenset(), []))
    pickles = map(pickle.dumps, [(fn, list(objects)), [], {}, {}])
    return write_job(options, caller, [[b"".join(pickles)]])


def _to_rerun(
    script: Script, reach: Reachability, objects: int, for_other_machines: bool
) -> ScriptState:
    """Describes the script for `rerun_script`, under which nothing is pickled."""
    assert script.file is not None
    argv, directory = script.launch()
    return ScriptState(
        main={**script.identity(), "__spec__": script.namespace.get("__spec__")},
        imports=Imports([], {}, argv, {} if for_other_machines else first_values()),
        named=reach.named,
        rerun=ScriptRerun(
            source=script.sources[script.file],
            first_directory=directory,
            last_directory=os.getcwd(),
            call_site=script.call_site,
            objects=objects,
        ),
    )


class _JobBuilder:
    """Pickles `fn` and the results of a `ScriptAnalysis`, leaving out what cannot be sent."""

    def __init__(
        self,
        script: Script,
        reach: Reachability,
        analysis: ScriptAnalysis,
        for_other_machines: bool,
    ) -> None:
        self._script = script
        self._reach = reach
        self._analysis = analysis
        self._for_other_machines = for_other_machines
        self._library_edits = analysis.library_edits()
        self._references = References(analysis.diff, analysis.imported_names(), self._library_edits)
        self._sources: dict[str, list[str]] = {}
        self._context = PickleContext(
            main=script.namespace,
            half_imported=script.half_imported,
            failing=analysis.not_importable,
            diff=analysis.diff,
            references=self._references,
            statements_to_repeat={},
            sources=self._sources,
            views=overlapping_views(reach.objects),
            modules={id(vars(m)): m for m in reach.objects if type(m) is types.ModuleType},
            same_files=not for_other_machines,
            unseeded=analysis.unseeded,
            scratch_names=pattern_for([scratch.name for scratch in analysis.scratch]),
        )
        self._find_statements_to_run_again()

    def build(
        self, fn: Callable[..., object], objects: Sequence[object]
    ) -> tuple[ScriptState, list[PickleWithBuffers]]:
        stream = io.BytesIO()
        pickler = JobPickler(stream, self._context)
        try:
            pickler.dump((fn, list(objects)))
        except Exception as error:
            where = path_to_unpicklable({"fn": fn, "space": objects}, self._context)
            raise TypeError(
                f"cannot send {where} to the workers: {error}. Create that object inside the "
                f"function, or in a @per_worker function that it calls{rerun_hint(self._script)}."
            ) from error
        own_edits = list(filter(self._can_send_edit, self._analysis.diff.edits))
        library_edits = list(filter(self._can_send_edit, self._library_edits))
        pickler.dump([*own_edits, *self._library_contents(), *library_edits])
        self._references.begin_optional()
        pickler.begin_optional()
        code, values, unsent = self._other_names()
        pickler.dump(code)
        pickler.dump(values)
        streams = [_with_buffers(stream, pickler)]
        references = [self._with_fallback(entry, streams) for entry in self._references.entries]
        owners = (edit.path for edit in own_edits if len(edit.path.steps) > 1)
        return ScriptState(
            main=self._script.identity(),
            imports=self._analysis.imports,
            named=self._reach.named,
            sources=self._sources,
            settings=read_settings(),
            references=references,
            edited=list({ObjectPath(path.module, path.steps[:1]): None for path in owners}),
            not_sent=self._analysis.not_sent,
            unsent_names=unsent,
            scratch=self._analysis.scratch,
            rerun_hint=rerun_hint(self._script),
        ), streams

    def _find_statements_to_run_again(self) -> None:
        """Finds decorated definitions that cannot be pickled, which a worker will run again."""
        assert self._context.statements_to_repeat is not None
        for name, definition in self._analysis.statements.definitions():
            value = self._script.namespace.get(name)
            if callable(value) and not self._can_send_alone(value):
                self._context.statements_to_repeat[id(value)] = name, definition
                if self._script.is_notebook:
                    text = self._script.sources[definition.file]
                    self._sources[definition.file] = text.splitlines(keepends=True)

    def _can_send_alone(self, value: object) -> bool:
        if isinstance(value, type):
            # The script may have changed the class since, which a new run of it would lose.
            return True
        with contextlib.suppress(Exception):
            if isinstance(value.__reduce_ex__(5), str) and not hasattr(value, "cache_parameters"):
                return False
        context = self._context._replace(references=None)
        return can_send_unused_global(value, context, LARGE_BYTES, safe_only=False)

    def _can_send_edit(self, edit: Edit) -> bool:
        """Returns whether an edit can be pickled, and notes it if not."""
        error = pickle_error(edit, self._context)
        if error is not None:
            path = edit.path
            notice = (
                f"trials get the value that {path} has just after its import, since the script's "
                f"value cannot be sent ({error}); if they need it, set it in "
                f"fn{rerun_hint(self._script)}"
            )
            is_used = self._reach.includes(path.module, path.steps[0][1], None)
            matters = is_used or edit.through_hooks
            self._analysis.note_not_sent(f"the script's {path}", notice if matters else None)
        return error is None

    def _library_contents(self) -> Iterator[Edit]:
        """Yields edits for the libraries' objects that go by reference, but may have changed."""
        for value, (path, type_name, _, _), _ in list(self._references.entries):
            if type_name is None or is_standard(path.module):
                continue
            if error := pickle_error(
                edits := list(edits_to_contents(path, value)), self._context, LARGE_BYTES
            ):
                if not isinstance(error, OverflowError):
                    self._analysis.note_not_sent(f"what the script did to {path}")
            else:
                yield from edits

    def _other_names(self) -> tuple[Namespace, Namespace, list[str]]:
        """Returns the script's code, its values, and the names of those that are not sent."""
        code, values, unsent = {}, {}, []
        everything = self._reach.may_use_any_global
        for name, value in self._script.names().items():
            is_code = _is_defined_in_script(value)
            room = math.inf if everything else LARGE_BYTES if is_code else _SMALL_BYTES
            value = self._references.for_global(name, value)
            if not can_send_unused_global(
                value, self._context, room, safe_only=not (everything or is_code)
            ):
                unsent.append(name)
            elif is_code:
                code[name] = value
            else:
                values[name] = value
        return code, values, unsent

    def _with_fallback(self, entry: Entry, streams: list[PickleWithBuffers]) -> Reference:
        """Adds a copy of a referenced object to `streams`, in case a worker cannot find it."""
        value = entry.value.value if type(entry.value) is ImportedName else entry.value
        if not entry.is_needed or (not self._for_other_machines and is_larger(value, LARGE_BYTES)):
            return entry.reference
        stream = io.BytesIO()
        # With no references, two fallbacks cannot each wait for the other.
        pickler = Pickler(stream, self._context._replace(references=None))
        try:
            pickler.dump(value)
        except Exception:
            return entry.reference
        streams.append(_with_buffers(stream, pickler))
        return entry.reference._replace(fallback=len(streams) - 1)


def _is_defined_in_script(value: object) -> bool:
    # A decorated function may be any object, but has `__get__`, as functions do.
    is_code = isinstance(value, type | types.FunctionType) or hasattr(type(value), "__get__")
    return is_code and getattr(value, "__module__", None) == "__main__"


def _with_buffers(stream: io.BytesIO, pickler: Pickler) -> PickleWithBuffers:
    # With `getbuffer`, Python 3.14 prints an error if it collects the stream before the view.
    return [stream.getvalue(), *(buffer.raw() for buffer in pickler.buffers)]
