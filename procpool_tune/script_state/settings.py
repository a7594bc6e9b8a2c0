"""The process-wide settings that training code changes, and how to read and write each.

A setting such as torch's default dtype lives in no object that `fn` refers to, so pickling would
miss it. `BY_MODULE` lists such settings, by the module that has them, for two uses:

- A worker starts from the caller's values of those marked `inherited`. `read_settings` reads them
  in the caller, and `InheritedSettings` applies them in the worker.
- A reused worker puts all of them back after each trial, with a `SettingsSnapshot`.

No library is imported for this. A module's settings count from the moment that something else has
imported it.
"""

import contextlib
import functools
import gc
import os
import pickle
import resource
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from functools import partial
from operator import call
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from ..system.internals import (
    raw_environment,
    raw_signal,
    torch_mode_counter,
    torch_precision_accessors,
    warning_filters_changed,
)

if TYPE_CHECKING:
    from logging import Logger

_FLAGS = {
    "backends.cudnn": "benchmark benchmark_limit deterministic enabled",
    "backends.mkldnn": "enabled deterministic",
    "backends.cuda.matmul": "allow_fp16_reduced_precision_reduction allow_fp16_accumulation "
    "allow_bf16_reduced_precision_reduction",
}
_SMALLEST_FLOAT = 5e-324
_PRECISIONS = ("none", "ieee", "tf32")
_GENERAL = ("generic", "all")
_OPERATIONS = [(b, op) for b in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")]


class ProcessSetting(NamedTuple):
    """One setting of the whole process, with the functions that read and write it."""

    name: str
    get: Callable[[], object]
    set: Callable[[Any], object] | None = None
    """This is None if there is no way back. A worker in which it changes is then replaced."""
    inherited: bool = False
    """Whether a worker starts from the caller's value."""


def attribute(
    owner: object, name: str, label: str | None = None, inherited: bool = False
) -> ProcessSetting:
    get, set_ = partial(getattr, owner, name, None), partial(setattr, owner, name)
    return ProcessSetting(label or name, get, set_, inherited)


def torch_settings(torch: ModuleType) -> Iterator[ProcessSetting]:
    inherited, count_modes = partial(ProcessSetting, inherited=True), torch_mode_counter(torch)
    yield inherited("torch's default dtype", torch.get_default_dtype, torch.set_default_dtype)
    yield inherited("torch's gradient mode", torch.is_grad_enabled, torch.set_grad_enabled)
    yield inherited("torch's anomaly mode", torch.is_anomaly_enabled, torch.set_anomaly_enabled)
    yield ProcessSetting("torch's thread count", torch.get_num_threads, torch.set_num_threads)
    yield ProcessSetting("torch's inference mode", torch.is_inference_mode_enabled)
    yield inherited(
        "torch's default device",
        lambda: torch.get_default_device().type if count_modes() else "cpu",
        lambda kind: torch.set_default_device(None if kind == "cpu" else kind),
    )
    yield ProcessSetting("torch's function modes", count_modes)
    yield inherited(
        "torch's determinism",
        torch.get_deterministic_debug_mode,
        torch.set_deterministic_debug_mode,
    )
    precision = _Precision(torch)
    yield inherited("torch's float32 precision", precision.read, precision.write)
    for device in ("cpu", "cuda"):
        for name in ("enabled", "dtype"):
            verb = "is" if name == "enabled" else "get"
            get, set_ = (getattr(torch, f"{v}_autocast_{name}") for v in (verb, "set"))
            label = f"torch's autocast ({device}, {name})"
            yield inherited(label, partial(get, device), partial(set_, device))
    for path, names in _FLAGS.items():
        owner = functools.reduce(getattr, path.split("."), torch)
        for name in names.split():
            yield attribute(owner, name, f"torch.{path}.{name}", inherited=True)
    for kernel in ("flash", "mem_efficient", "math", "cudnn"):
        get = getattr(torch.backends.cuda, f"{kernel}_sdp_enabled")
        set_ = getattr(torch.backends.cuda, f"enable_{kernel}_sdp")
        yield inherited(f"torch's {kernel} attention", get, set_)
    yield inherited(
        "torch's flushing of denormals",
        # torch has no getter for this, but it shows in the whole thread's arithmetic.
        lambda: _SMALLEST_FLOAT * 1.0 == 0,
        torch.set_flush_denormal,
    )
    sharing = torch.multiprocessing
    yield inherited(
        "torch's sharing strategy", sharing.get_sharing_strategy, sharing.set_sharing_strategy
    )


class _PrecisionState(NamedTuple):
    """The float32 precision of torch. A part that cannot be read is None."""

    matmul: object
    cudnn_allows_tf32: object
    general: str | None
    operations: dict[tuple[str, str], tuple[str, ...]]


class _Precision:
    """Reads and writes torch's old TF32 flags and newer `fp32_precision`, which set each other.

    An operation follows the general value until it is pinned. A pin can look like no pin, so each
    operation is read under every general value.
    """

    def __init__(self, torch: ModuleType) -> None:
        self._torch = torch
        self._get, self._set = torch_precision_accessors(torch)

    def read(self) -> _PrecisionState:
        general = self._get(*_GENERAL) if self._get else None
        matmul, cudnn = self._old_flags()
        return _PrecisionState(matmul, cudnn, general, self._operations())

    def write(self, wanted: _PrecisionState) -> None:
        matmul, cudnn, general, operations = wanted
        if general is not None:
            self._set(*_GENERAL, general)
        if matmul not in (None, self._old_flags()[0]):
            self._torch.set_float32_matmul_precision(matmul)
        if cudnn not in (None, self._old_flags()[1]):
            self._torch.backends.cudnn.allow_tf32 = cudnn
        for operation, values in operations.items():
            if self._operations()[operation] != values:
                self._set(*operation, "none")
            if self._operations()[operation] != values:
                self._set(*operation, values[0])
        if self.read() != wanted:
            raise ValueError("torch has no way back to that precision")

    def _old_flags(self) -> list[object]:
        flags = []
        for get in (self._torch.get_float32_matmul_precision, self._cudnn_allows_tf32):
            try:
                flags.append(get())
            except RuntimeError:
                # They cannot be read once the newer settings contradict them.
                flags.append(None)
        return flags

    def _cudnn_allows_tf32(self) -> object:
        return self._torch.backends.cudnn.allow_tf32

    def _operations(self) -> dict[tuple[str, str], tuple[str, ...]]:
        if self._get is None:
            return {}
        general, columns = self._get(*_GENERAL), []
        for value in _PRECISIONS:
            self._set(*_GENERAL, value)
            columns.append([self._get(*operation) for operation in _OPERATIONS])
        self._set(*_GENERAL, general)
        return dict(zip(_OPERATIONS, zip(*columns, strict=True), strict=True))


_inherited = partial(ProcessSetting, inherited=True)


def _list(owner: object, name: str, changed: Callable[[], None] = lambda: None) -> ProcessSetting:
    """Returns the setting for a list such as `sys.path`, which must keep its identity."""

    def restore(items: list[object]) -> None:
        getattr(owner, name)[:] = items
        changed()

    return ProcessSetting(name, lambda: list(getattr(owner, name)), restore)


def _restore_environment(live: MutableMapping[bytes, bytes], saved: dict[bytes, bytes]) -> None:
    for key in [key for key in live if key not in saved]:
        del live[key]
    live.update({key: value for key, value in saved.items() if live.get(key) != value})


def _umask() -> int:
    """Returns the umask, which can be read only by setting it."""
    mask = os.umask(0o022)
    if mask != 0o022:
        os.umask(mask)
    return mask


def _restore_handlers(numbers: list[int], handlers: tuple[object, ...]) -> None:
    for number, handler in zip(numbers, handlers, strict=True):
        if handler is not None and raw_signal.getsignal(number) != handler:
            raw_signal.signal(number, handler)


def _interpreter(_: ModuleType) -> Iterator[ProcessSetting]:
    yield ProcessSetting(
        "the environment", raw_environment().copy, partial(_restore_environment, os.environb)
    )
    yield ProcessSetting("the working directory", os.getcwd, os.chdir)
    yield ProcessSetting("the umask", _umask, os.umask)
    names = "ALRM CHLD CONT HUP INT PIPE PROF QUIT TERM USR1 USR2 VTALRM WINCH XFSZ"
    numbers = [int(signal.Signals[f"SIG{name}"]) for name in names.split()]
    yield ProcessSetting(
        "signal handlers",
        lambda: tuple(map(raw_signal.getsignal, numbers)),
        partial(_restore_handlers, numbers),
    )
    yield ProcessSetting(
        "the signal mask",
        partial(raw_signal.pthread_sigmask, raw_signal.SIG_BLOCK, ()),
        partial(raw_signal.pthread_sigmask, raw_signal.SIG_SETMASK),
    )
    yield from (_list(sys, "path"), _list(sys, "argv"))
    yield _list(warnings, "filters", warning_filters_changed)
    yield from (attribute(sys, name) for name in ("stdin", "stdout", "stderr", "excepthook"))
    yield from (attribute(warnings, "showwarning"), attribute(threading, "excepthook"))
    streams = (sys.stdout, sys.stderr)
    yield ProcessSetting("the standard streams", lambda: streams[0].closed or streams[1].closed)
    yield _inherited("the recursion limit", sys.getrecursionlimit, sys.setrecursionlimit)
    yield ProcessSetting("the trace function", sys.gettrace, sys.settrace)
    yield ProcessSetting("the profiler", sys.getprofile, sys.setprofile)
    yield _inherited(
        "garbage collection", gc.isenabled, lambda on: gc.enable() if on else gc.disable()
    )
    yield ProcessSetting("the priority", partial(os.getpriority, os.PRIO_PROCESS, 0))
    limited = (resource.RLIMIT_AS, resource.RLIMIT_CPU, resource.RLIMIT_DATA, resource.RLIMIT_FSIZE)
    yield ProcessSetting("a resource limit", lambda: tuple(map(resource.getrlimit, limited)))
    files = resource.RLIMIT_NOFILE
    yield ProcessSetting(
        "the limit on open files",
        partial(resource.getrlimit, files),
        partial(resource.setrlimit, files),
    )
    if hasattr(os, "sched_getaffinity"):
        yield ProcessSetting(
            "the CPU affinity", partial(os.sched_getaffinity, 0), partial(os.sched_setaffinity, 0)
        )


def _multiprocessing(module: ModuleType) -> Iterator[ProcessSetting]:
    get, set_ = module.get_start_method, module.set_start_method
    yield ProcessSetting("the start method", partial(get, True), partial(set_, force=True))


def _logging(logging: ModuleType) -> Iterator[ProcessSetting]:
    manager = logging.root.manager
    loggers = [logging.root]
    known = 0

    def configured() -> "dict[Logger, tuple[object, ...]]":
        nonlocal known
        if known != len(manager.loggerDict):
            known = len(manager.loggerDict)
            loggers[1:] = [x for x in manager.loggerDict.values() if isinstance(x, logging.Logger)]
        return {
            logger: (logger.level, logger.propagate, logger.disabled, *logger.handlers)
            for logger in loggers
            if logger.handlers or logger.level or logger.disabled or not logger.propagate
        }

    def restore(saved: "dict[Logger, tuple[Any, ...]]") -> None:
        kept = {handler for entry in saved.values() for handler in entry[3:]}
        for logger in {**configured(), **saved}:
            level, logger.propagate, logger.disabled, *handlers = saved.get(
                logger, (0, True, False)
            )
            for handler in set(logger.handlers) - kept:
                handler.close()
            logger.handlers = handlers
            logger.setLevel(level)

    yield ProcessSetting("loggers", configured, restore)
    yield _inherited("logging.disable", lambda: manager.disable, logging.disable)


def _socket(socket: ModuleType) -> Iterator[ProcessSetting]:
    yield _inherited("the socket timeout", socket.getdefaulttimeout, socket.setdefaulttimeout)


def _decimal(decimal: ModuleType) -> Iterator[ProcessSetting]:
    for name in ("prec", "rounding"):
        yield attribute(decimal.getcontext(), name, f"decimal's {name}", inherited=True)


def _csv(csv: ModuleType) -> Iterator[ProcessSetting]:
    yield _inherited("csv's field size limit", csv.field_size_limit, csv.field_size_limit)


def _numpy(numpy: ModuleType) -> Iterator[ProcessSetting]:
    yield _inherited("numpy's error handling", numpy.geterr, lambda saved: numpy.seterr(**saved))
    yield _inherited(
        "numpy's print options",
        numpy.get_printoptions,
        lambda saved: numpy.set_printoptions(**saved),
    )


def _pandas(pandas: ModuleType) -> Iterator[ProcessSetting]:
    # Its display options change no result, and from version 3 on these are fixed.
    for name in ("mode.chained_assignment", "mode.copy_on_write", "future.infer_string"):
        if pandas.__version__.startswith("2."):
            get, set_ = partial(pandas.get_option, name), partial(pandas.set_option, name)
            yield _inherited(f"pandas's {name}", get, set_)


def _matplotlib(matplotlib: ModuleType) -> Iterator[ProcessSetting]:
    def style() -> dict[str, object]:
        # The backend is chosen at the first figure, and stays.
        own = ("backend", "interactive")
        return {k: v for k, v in dict.items(matplotlib.rcParams) if not k.startswith(own)}

    yield _inherited("matplotlib's style", style, partial(dict.update, matplotlib.rcParams))


def _pyplot(pyplot: ModuleType) -> Iterator[ProcessSetting]:
    def close_others(kept: list[int]) -> None:
        for number in set(pyplot.get_fignums()) - set(kept):
            pyplot.close(number)

    yield ProcessSetting("open figures", pyplot.get_fignums, close_others)


def _sklearn(sklearn: ModuleType) -> Iterator[ProcessSetting]:
    yield _inherited("scikit-learn's config", sklearn.get_config, lambda c: sklearn.set_config(**c))


BY_MODULE: dict[str, Callable[[ModuleType], Iterator[ProcessSetting]]] = {
    "sys": _interpreter,
    "multiprocessing": _multiprocessing,
    "logging": _logging,
    "socket": _socket,
    "decimal": _decimal,
    "numpy": _numpy,
    "csv": _csv,
    "torch": torch_settings,
    "pandas": _pandas,
    "matplotlib": _matplotlib,
    "matplotlib.pyplot": _pyplot,
    "sklearn": _sklearn,
}
"""Maps a module's name to a function that takes the module and yields its settings."""


def read_settings() -> dict[str, bytes]:
    """Returns the caller's inherited settings, by module.

    Each module's are pickled apart, so that a worker can hold them without importing the module.
    """
    packed = {}
    for name in BY_MODULE.keys() & sys.modules.keys():
        values = {}
        for setting in _inherited_settings_of(name):
            with contextlib.suppress(Exception):
                values[setting.name] = pickle.dumps(setting.get())
        if values:
            packed[name] = pickle.dumps(values)
    return packed


class InheritedSettings:
    """Gives a worker the caller's settings, once for each module, when that has been imported."""

    def __init__(self, packed: Mapping[str, bytes], warn: Callable[[str], None]) -> None:
        self._waiting = dict(packed)
        self._warn = warn

    def apply(self, imported: str | None = None) -> None:
        """Applies the settings of a newly imported module, or else of all that are loaded."""
        for name in list(self._waiting):
            if name == imported or (imported is None and name in sys.modules):
                values = pickle.loads(self._waiting.pop(name))
                for setting in _inherited_settings_of(name):
                    if setting.name in values:
                        self._set(setting, values[setting.name])

    def _set(self, setting: ProcessSetting, pickled: bytes) -> None:
        try:
            value = pickle.loads(pickled)
            if setting.set is not None and setting.get() != value:
                setting.set(value)
        except Exception as error:
            self._warn(
                f"a worker cannot copy {setting.name} from your script ({error!r:.200}); set it "
                "inside fn"
            )


def _inherited_settings_of(name: str) -> Iterator[ProcessSetting]:
    # A user's module of the same name, or another version, may lack some of these.
    with contextlib.suppress(Exception):
        yield from (setting for setting in BY_MODULE[name](sys.modules[name]) if setting.inherited)
        if name in _PORTABLE_FORMS:
            yield from _PORTABLE_FORMS[name](sys.modules[name])


def _warning_filters(_: ModuleType) -> Iterator[ProcessSetting]:
    def read() -> list[object]:
        filters: Any = warnings.filters
        return [(*f[:2], (f[2].__module__, f[2].__name__), *f[3:]) for f in filters]

    def write(filters: list[tuple[Any, ...]]) -> None:
        # A library that is not imported yet cannot warn, and adds its own filters when it is.
        kinds = [getattr(sys.modules.get(f[2][0]), f[2][1], None) for f in filters]
        warnings.resetwarnings()
        warnings.filters[:] = [  # type: ignore[index]
            (*f[:2], kind, *f[3:]) for f, kind in zip(filters, kinds, strict=True) if kind
        ]

    yield ProcessSetting("the warning filters", read, write)


def _log_levels(logging: ModuleType) -> Iterator[ProcessSetting]:
    def levels() -> dict[str, int]:
        loggers = [logging.root, *logging.root.manager.loggerDict.values()]
        return {x.name: x.level for x in loggers if isinstance(x, logging.Logger) and x.level}

    def set_levels(saved: dict[str, int]) -> None:
        for name, level in {"root": 0, **saved}.items():
            logging.getLogger(name).setLevel(level)

    def lowest_handled() -> int:
        loggers = [logging.root, logging.root.manager.loggerDict.get("__main__")]
        handlers = [handler for x in loggers for handler in getattr(x, "handlers", ())]
        return int(min(handler.level for handler in [*handlers, logging.lastResort]))

    yield ProcessSetting("log levels", levels, set_levels)
    # Handlers stay behind. What they would have taken goes to stderr, and so to the trial's log.
    yield ProcessSetting("the handlers' level", lowest_handled, logging.lastResort.setLevel)


_PORTABLE_FORMS: dict[str, Callable[[ModuleType], Iterator[ProcessSetting]]] = {
    "sys": _warning_filters,
    "logging": _log_levels,
}
"""Forms that can be pickled, of the settings that hold live objects such as classes or handlers."""


_UNREADABLE = object()


class SettingsSnapshot:
    """Holds the settings as a new process would have them, after the imports done so far."""

    def __init__(self) -> None:
        self._unwatched = dict(BY_MODULE)
        self._settings: list[ProcessSetting] = []
        self._getters: list[Callable[[], object]] = []
        self._saved: list[object] = []
        self._watch_new_modules()

    def restore(self) -> str | None:
        """Undoes a trial's changes. Returns the name of a setting that could not be restored."""
        now = self._read()
        try:
            if now == self._saved:
                return None
        except Exception:
            pass
        for setting, saved in zip(self._settings, self._saved, strict=True):
            try:
                if _try(setting.get) != saved and setting.set is not None:
                    setting.set(saved)
            except Exception:
                return setting.name
        # Putting one back can change another.
        for setting, saved in zip(self._settings, self._saved, strict=True):
            if _try(setting.get) != saved:
                return setting.name
        return None

    @contextlib.contextmanager
    def keeping_changes(self) -> Iterator[None]:
        """Makes what the block changes part of the snapshot, for what a worker does only once."""
        before = self._read()
        yield
        after = self._read()
        for index, (old, new) in enumerate(zip(before, after, strict=False)):
            with contextlib.suppress(Exception):
                if old != new:
                    self._saved[index] = _with_change(self._saved[index], old, new)
        # These belong to a library that was imported inside, so all their changes were made there.
        self._saved[len(before) :] = after[len(before) :]
        self._watch_new_modules()

    def _read(self) -> list[object]:
        try:
            return list(map(call, self._getters))
        except Exception:
            return [_try(getter) for getter in self._getters]

    def _watch_new_modules(self) -> None:
        for name in [name for name in self._unwatched if name in sys.modules]:
            # A user's module of the same name, or another version, may lack some of these.
            with contextlib.suppress(Exception):
                for setting in self._unwatched.pop(name)(sys.modules[name]):
                    self._settings.append(setting)
                    self._getters.append(setting.get)
                    self._saved.append(_try(setting.get))


def _try(getter: Callable[[], object]) -> object:
    try:
        return getter()
    except Exception:
        return _UNREADABLE


def _with_change(saved: object, old: Any, new: Any) -> object:
    """Applies to `saved` the change from `old` to `new`, and not what the trial did before it."""
    if saved == old:
        return new
    if isinstance(saved, dict):
        kept = {key: value for key, value in saved.items() if key in new or key not in old}
        return kept | {key: value for key, value in new.items() if old.get(key) != value}
    if isinstance(saved, list):
        return [item for item in new if item in saved or item not in old]
    if isinstance(saved, tuple):
        return tuple(s if o == n else n for s, o, n in zip(saved, old, new, strict=True))
    return new
