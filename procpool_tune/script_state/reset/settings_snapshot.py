"""Puts a worker's settings back as they were before its first trial."""

import contextlib
import sys
from collections.abc import Iterator
from operator import call
from typing import Any

from ..settings import BY_MODULE, ProcessSetting

_UNREADABLE = object()


class SettingsSnapshot:
    """The settings as a new process would have them, after the imports done so far."""

    def __init__(self) -> None:
        self._unwatched = dict(BY_MODULE)
        self._settings: list[ProcessSetting] = []
        self._getters: list[Any] = []
        self._saved: list[Any] = []
        self._watch_new_modules()

    def restore(self) -> str | None:
        """Undo a trial's changes. Returns the name of a setting that could not be restored."""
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
        """Make what happens inside part of the baseline, for what a worker does only once."""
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

    def _read(self) -> list[Any]:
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


def _try(getter: Any) -> Any:
    try:
        return getter()
    except Exception:
        return _UNREADABLE


def _with_change(saved: Any, old: Any, new: Any) -> Any:
    """Apply to `saved` the change from `old` to `new`, and not what the trial did before it."""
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
