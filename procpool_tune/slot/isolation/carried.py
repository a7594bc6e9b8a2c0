"""Takes the caller's settings to a worker."""

import contextlib
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .setting import Setting
from .settings import BY_MODULE


def read_settings() -> dict[str, bytes]:
    """By module. Each is pickled apart, so that a worker need not import it to hold its values."""
    packed = {}
    for name in BY_MODULE.keys() & sys.modules.keys():
        values = {}
        for setting in _carried(name):
            with contextlib.suppress(Exception):
                values[setting.name] = pickle.dumps(setting.get())
        if values:
            packed[name] = pickle.dumps(values)
    return packed


class CarriedSettings:
    """Each module's settings are applied once, when it is there."""

    def __init__(self, packed: Mapping[str, bytes], warn: Callable[[str], None]) -> None:
        self._waiting = dict(packed)
        self._warn = warn

    def apply(self, imported: str | None = None) -> None:
        """For a module that has just been imported, or for all that are loaded."""
        for name in list(self._waiting):
            if name == imported or (imported is None and name in sys.modules):
                values = pickle.loads(self._waiting.pop(name))
                for setting in _carried(name):
                    if setting.name in values:
                        self._set(setting, values[setting.name])

    def _set(self, setting: Setting, pickled: bytes) -> None:
        try:
            value = pickle.loads(pickled)
            if setting.set is not None and setting.get() != value:
                setting.set(value)
        except Exception as error:
            self._warn(
                f"a worker cannot take over {setting.name} ({error!r:.200}); set it inside fn"
            )


def _carried(name: str) -> Iterator[Setting]:
    # A user's module of the same name, or another version, may lack some of these.
    with contextlib.suppress(Exception):
        yield from (setting for setting in BY_MODULE[name](sys.modules[name]) if setting.carried)
        yield from _PORTABLE_FORMS.get(name, lambda _: iter(()))(sys.modules[name])


def _warning_filters(_: Any) -> Iterator[Setting]:
    import warnings

    def read() -> list[Any]:
        filters: Any = warnings.filters
        return [(*f[:2], (f[2].__module__, f[2].__name__), *f[3:]) for f in filters]

    def write(filters: list[Any]) -> None:
        # A library that is not imported yet cannot warn, and adds its own filters when it is.
        kinds = [getattr(sys.modules.get(f[2][0]), f[2][1], None) for f in filters]
        warnings.resetwarnings()
        warnings.filters[:] = [  # type: ignore[index]
            (*f[:2], kind, *f[3:]) for f, kind in zip(filters, kinds, strict=True) if kind
        ]

    yield Setting("the warning filters", read, write)


def _log_levels(logging: Any) -> Iterator[Setting]:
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

    yield Setting("log levels", levels, set_levels)
    # Handlers stay behind. What they would have taken goes to stderr, and so to the trial's log.
    yield Setting("the handlers' level", lowest_handled, logging.lastResort.setLevel)


_PORTABLE_FORMS = {"sys": _warning_filters, "logging": _log_levels}
"""For settings that hold live objects."""
