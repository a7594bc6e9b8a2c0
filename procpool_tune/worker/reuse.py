"""What a worker needs in order to run more than one trial.

No reset of a used process can be complete, since each library has state of its own. That is why a
trial gets a new process by default. A worker is reused in two cases. One is that the user asks, by
`max_trials_per_worker` or by calling a `per_worker` function. The other is that `StatelessCheck`
finds nothing loaded that could keep state. `Reset` then undoes each trial's changes, or finds a
reason to replace the worker. It serves those two cases, and is not meant to gain rules.

What imports and `per_worker` calls change is not undone, since they do not happen a second time.
`OncePerWorker` keeps what they change, and keeps their random draws apart from those of the trial
that happened to come first. It keeps the draws apart in a worker that is never reused too, so that
a result does not depend on what the template had imported.
"""

import contextlib
import faulthandler
import gc
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterator

from ..script_state import seeding
from ..script_state.import_watch import ImportWatch
from ..script_state.job import Job
from ..script_state.load.loader import ScriptLoader
from ..script_state.reset.leak_check import LeakCheck
from ..script_state.settings import SettingsSnapshot
from ..system.modules import PACKAGE, is_library_file, is_own_file, namespace_of
from . import shutdown
from .connection import SupervisorConnection

_HARMLESS_PACKAGES = ("numpy", "procpool_tune", "cloudpickle", "psutil")
"""The last two are here because a worker itself may import them."""

_TRIALS_WATCHED = 4
_SLOW_SECONDS = 0.02
_SHARE_OF_A_TRIAL = 0.05

_PER_WORKER_MODULE = f"{__package__}.per_worker"
_KEEP_NOTHING = contextlib.nullcontext()


class StatelessCheck:
    """Tells whether a worker has loaded nothing that could keep state between trials.

    A library's singletons and the globals of the user's modules cannot be put back reliably. The
    standard library and numpy have only a few settings, which can. So a worker that has loaded
    nothing else may be reused, which makes trivial trials several times quicker.

    Make it before any of the user's code has run. Its answer never depends on timing.
    """

    def __init__(self, job: Job) -> None:
        caller = job.caller
        # ctypes loads native code, and a script that is run again makes objects, with no import.
        uses_ctypes = "ctypes" in caller.named.read or "ctypes" in caller.imports.modules
        self._is_stateless = caller.rerun is None and not uses_ctypes
        self._checked = set(sys.modules)

    def holds(self) -> bool:
        if self._is_stateless and len(sys.modules) != len(self._checked):
            self._is_stateless = all(map(_is_harmless, sys.modules.keys() - self._checked))
            self._checked = set(sys.modules)
        return self._is_stateless


def _is_harmless(name: str) -> bool:
    # This goes by the file, since a user's module can have the name of a standard one.
    path = namespace_of(sys.modules.get(name)).get("__file__")
    if not isinstance(path, str) or path.startswith(PACKAGE):
        return True
    if is_library_file(path):
        return name.partition(".")[0] in _HARMLESS_PACKAGES
    return not is_own_file(path)


class SlowResetHint:
    """Notices when giving each trial a clean copy of the script's data is slow.

    Use it as a context manager around that work. It measures CPU time, which a busy machine does
    not stretch, and only during the first few trials.
    """

    def __init__(self) -> None:
        self._trials = self._slow = 0
        self._spent = 0.0

    def __enter__(self) -> None:
        if self._trials < _TRIALS_WATCHED:
            self._spent -= time.thread_time()

    def __exit__(self, *_: object) -> None:
        if self._trials < _TRIALS_WATCHED:
            self._spent += time.thread_time()

    def hint_after(self, trial_seconds: float) -> str | None:
        """Return advice for the user, if the reset for this trial was slow for its length."""
        spent, self._spent = self._spent, 0.0
        self._trials += 1
        if spent < max(_SLOW_SECONDS, _SHARE_OF_A_TRIAL * trial_seconds):
            return None
        self._slow += 1
        # One slow reset may be chance, and the hint is given only once.
        if self._slow != 2:
            return None
        return (
            f"each trial waits about {spent * 1000:,.0f} ms for a clean copy of the data that fn "
            "uses; load it in a @per_worker function, which keeps one copy for a worker's life"
        )


class Reset:
    """Puts a reused worker back as it was before its trial, or finds a reason not to reuse it.

    Make it when the imports are done. A template makes one, which its forks inherit.
    """

    def __init__(
        self, script_loader: ScriptLoader, memory_limit: float, is_requested: bool
    ) -> None:
        self.is_requested = is_requested
        """Whether `max_trials_per_worker` asks for reuse."""
        self._script_loader = script_loader
        self._settings = SettingsSnapshot()
        self._leak_check = LeakCheck(memory_limit)

    def note_new_process(self) -> None:
        self._leak_check.born = time.monotonic()

    @contextlib.contextmanager
    def keeping_everything(self) -> Iterator[None]:
        """Keep all that is changed, started or allocated inside, and count none of it as a leak."""
        with (
            self._leak_check.adopting_everything(),
            self._script_loader.keeping_changes(),
            self._settings.keeping_changes(),
        ):
            yield

    @contextlib.contextmanager
    def keeping_import(self, in_arrays: bool) -> Iterator[None]:
        """Keep an import's threads and changes, and if `in_arrays`, its changes to arrays too."""
        with (
            self._leak_check.adopting_threads(),
            self._script_loader.keeping_changes(containers_only=not in_arrays),
            self._settings.keeping_changes(),
        ):
            yield

    def note_growth_of_template(self) -> contextlib.AbstractContextManager[None]:
        """Do not count what a template imports inside as a leak of its later workers."""
        return self._leak_check.adopting_everything()

    def undo_changes(self, output: int) -> str | None:
        """Undo a trial's changes, or return a reason to recycle the worker if that fails."""
        os.dup2(output, 1)
        os.dup2(output, 2)
        for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
            signal.setitimer(timer, 0)
        faulthandler.cancel_dump_traceback_later()
        stuck = self._settings.restore() or self._script_loader.put_back()
        return f"a trial changed {stuck}" if stuck else None

    def leak(self, trial_began: float) -> str | None:
        """Return a reason to recycle the worker, if a trial has left too much behind."""
        if "torch.cuda" in sys.modules:
            # The trial may have moved its copy of the script's model to the GPU, which is no leak.
            self._script_loader.drop_copy()
        return self._leak_check.recycle_reason(trial_began) or self._leak_check.release_gpu()


class OncePerWorker:
    """Runs a trial's imports and `per_worker` calls so that they belong to the worker."""

    def __init__(
        self, connection: SupervisorConnection, imports: ImportWatch, reset: Reset | None
    ) -> None:
        """`reset` is None in a worker that is never reused."""
        self._connection = connection
        self._imports = imports
        self._reset = reset
        self.worker_pid = os.getpid()
        self.was_called = False
        """Whether a trial has called a `per_worker` function, and so has asked for reuse."""
        self.files: list[io.IOBase] = []
        """The files that such functions have opened for writing."""
        self._results: dict[Hashable, object] = {}
        self._one_call_at_a_time = threading.RLock()
        self._depth = 0
        """How many imports and `per_worker` calls are in progress, one inside another."""
        imports.around = self._importing
        imports.after.append(self._seed_if_imported_by_a_thread)

    def call(self, key: Hashable, call: Callable[[], object]) -> object:
        """Return the result that is kept for `key`, making the call if there is none yet."""
        if key in self._results:
            return self._results[key]
        if os.getpid() != self.worker_pid:
            # A trial's child, such as a DataLoader's worker, keeps the result for its own life.
            return self._results.setdefault(key, call())
        with self._one_call_at_a_time:
            if key not in self._results:
                self.was_called = True
                keeping = self._reset.keeping_everything() if self._reset else _KEEP_NOTHING
                with self._connection.in_per_worker(), keeping, self._with_own_draws(on_gpus=True):
                    self._results[key] = call()
                    self.files = shutdown.writable_files(shutdown.with_finalizers(gc.get_objects()))
        return self._results[key]

    @contextlib.contextmanager
    def _importing(self, path: str) -> Iterator[None]:
        keeping: contextlib.AbstractContextManager[None] = _KEEP_NOTHING
        if self._reset:
            # Looking for changes to arrays is slow. A library makes none, and a worker that has
            # imported the user's module is reused only on request.
            is_requested = self._reset.is_requested or _PER_WORKER_MODULE in sys.modules
            keeping = self._reset.keeping_import(in_arrays=is_requested and is_own_file(path))
        with keeping, self._with_own_draws(on_gpus=is_own_file(path)):
            yield

    @contextlib.contextmanager
    def _with_own_draws(self, on_gpus: bool) -> Iterator[None]:
        """Give the code inside the same random draws in every worker, apart from the trial's."""
        seed = 0 if self._depth else self._connection.seed
        self._depth += 1
        try:
            with seeding.apart_from_the_trial(self._imports, seed, on_gpus):
                yield
        finally:
            self._depth -= 1

    def _seed_if_imported_by_a_thread(self, module: str) -> None:
        if not self._depth:
            seeding.seed_one(module, self._connection.seed)
