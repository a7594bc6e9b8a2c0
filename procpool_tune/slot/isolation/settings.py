"""The process-wide settings that training code changes, and how to read and restore each."""

import gc
import os
import resource
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ...system.internals import raw_environment, raw_signal, warning_filters_changed
from .setting import Setting, attribute
from .torch_settings import torch_settings

_carried = partial(Setting, carried=True)


def _list(owner: Any, name: str, changed: Callable[[], None] = lambda: None) -> Setting:
    def restore(items: list[Any]) -> None:
        getattr(owner, name)[:] = items
        changed()

    return Setting(name, lambda: list(getattr(owner, name)), restore)


def _restore_dict(live: Any, saved: dict[Any, Any]) -> None:
    for key in [key for key in live if key not in saved]:
        del live[key]
    live.update({key: value for key, value in saved.items() if live.get(key) != value})


def _umask() -> int:
    mask = os.umask(0o022)
    if mask != 0o022:
        os.umask(mask)
    return mask


def _restore_handlers(numbers: list[int], handlers: tuple[Any, ...]) -> None:
    for number, handler in zip(numbers, handlers, strict=True):
        if handler is not None and raw_signal.getsignal(number) != handler:
            raw_signal.signal(number, handler)


def _interpreter(_: Any) -> Iterator[Setting]:
    yield Setting("the environment", raw_environment().copy, partial(_restore_dict, os.environb))
    yield Setting("the working directory", os.getcwd, os.chdir)
    yield Setting("the umask", _umask, os.umask)
    names = "ALRM CHLD CONT HUP INT PIPE PROF QUIT TERM USR1 USR2 VTALRM WINCH XFSZ"
    numbers = [int(signal.Signals[f"SIG{name}"]) for name in names.split()]
    yield Setting(
        "signal handlers",
        lambda: tuple(map(raw_signal.getsignal, numbers)),
        partial(_restore_handlers, numbers),
    )
    yield Setting(
        "the signal mask",
        partial(raw_signal.pthread_sigmask, raw_signal.SIG_BLOCK, ()),
        partial(raw_signal.pthread_sigmask, raw_signal.SIG_SETMASK),
    )
    yield from (_list(sys, "path"), _list(sys, "argv"))
    yield _list(warnings, "filters", warning_filters_changed)
    yield from (attribute(sys, name) for name in ("stdin", "stdout", "stderr", "excepthook"))
    yield from (attribute(warnings, "showwarning"), attribute(threading, "excepthook"))
    streams = (sys.stdout, sys.stderr)
    yield Setting("the standard streams", lambda: streams[0].closed or streams[1].closed)
    yield _carried("the recursion limit", sys.getrecursionlimit, sys.setrecursionlimit)
    yield Setting("the trace function", sys.gettrace, sys.settrace)
    yield Setting("the profiler", sys.getprofile, sys.setprofile)
    yield _carried(
        "garbage collection", gc.isenabled, lambda on: gc.enable() if on else gc.disable()
    )
    yield Setting("the priority", partial(os.getpriority, os.PRIO_PROCESS, 0))
    limited = (resource.RLIMIT_AS, resource.RLIMIT_CPU, resource.RLIMIT_DATA, resource.RLIMIT_FSIZE)
    yield Setting("a resource limit", lambda: tuple(map(resource.getrlimit, limited)))
    files = resource.RLIMIT_NOFILE
    yield Setting(
        "the limit on open files",
        partial(resource.getrlimit, files),
        partial(resource.setrlimit, files),
    )
    if hasattr(os, "sched_getaffinity"):
        yield Setting(
            "the CPU affinity", partial(os.sched_getaffinity, 0), partial(os.sched_setaffinity, 0)
        )


def _multiprocessing(module: Any) -> Iterator[Setting]:
    get, set_ = module.get_start_method, module.set_start_method
    yield Setting("the start method", partial(get, True), partial(set_, force=True))


def _logging(logging: Any) -> Iterator[Setting]:
    manager = logging.root.manager
    loggers = [logging.root]
    known = 0

    def configured() -> dict[Any, Any]:
        nonlocal known
        if known != len(manager.loggerDict):
            known = len(manager.loggerDict)
            loggers[1:] = [x for x in manager.loggerDict.values() if isinstance(x, logging.Logger)]
        return {
            logger: (logger.level, logger.propagate, logger.disabled, *logger.handlers)
            for logger in loggers
            if logger.handlers or logger.level or logger.disabled or not logger.propagate
        }

    def restore(saved: dict[Any, Any]) -> None:
        kept = {handler for entry in saved.values() for handler in entry[3:]}
        for logger in {**configured(), **saved}:
            level, logger.propagate, logger.disabled, *handlers = saved.get(
                logger, (0, True, False)
            )
            for handler in set(logger.handlers) - kept:
                handler.close()
            logger.handlers = handlers
            logger.setLevel(level)

    yield Setting("loggers", configured, restore)
    yield _carried("logging.disable", lambda: manager.disable, logging.disable)


def _socket(socket: Any) -> Iterator[Setting]:
    yield _carried("the socket timeout", socket.getdefaulttimeout, socket.setdefaulttimeout)


def _decimal(decimal: Any) -> Iterator[Setting]:
    for name in ("prec", "rounding"):
        yield attribute(decimal.getcontext(), name, f"decimal's {name}", carried=True)


def _csv(csv: Any) -> Iterator[Setting]:
    yield _carried("csv's field size limit", csv.field_size_limit, csv.field_size_limit)


def _numpy(numpy: Any) -> Iterator[Setting]:
    yield _carried("numpy's error handling", numpy.geterr, lambda saved: numpy.seterr(**saved))
    yield _carried(
        "numpy's print options",
        numpy.get_printoptions,
        lambda saved: numpy.set_printoptions(**saved),
    )


def _pandas(pandas: Any) -> Iterator[Setting]:
    # Its display options change no result, and from version 3 on these are fixed.
    for name in ("mode.chained_assignment", "mode.copy_on_write", "future.infer_string"):
        if pandas.__version__.startswith("2."):
            get, set_ = partial(pandas.get_option, name), partial(pandas.set_option, name)
            yield _carried(f"pandas's {name}", get, set_)


def _matplotlib(matplotlib: Any) -> Iterator[Setting]:
    def style() -> dict[str, Any]:
        # The backend is chosen at the first figure, and stays.
        own = ("backend", "interactive")
        return {k: v for k, v in dict.items(matplotlib.rcParams) if not k.startswith(own)}

    yield _carried("matplotlib's style", style, partial(dict.update, matplotlib.rcParams))


def _pyplot(pyplot: Any) -> Iterator[Setting]:
    def close_others(kept: list[int]) -> None:
        for number in set(pyplot.get_fignums()) - set(kept):
            pyplot.close(number)

    yield Setting("open figures", pyplot.get_fignums, close_others)


def _sklearn(sklearn: Any) -> Iterator[Setting]:
    yield _carried("scikit-learn's config", sklearn.get_config, lambda c: sklearn.set_config(**c))


BY_MODULE: dict[str, Callable[[Any], Iterator[Setting]]] = {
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
"""Each group is watched from when its module has been imported."""
