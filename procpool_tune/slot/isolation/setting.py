"""One process-wide setting."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple


class Setting(NamedTuple):
    name: str
    get: Callable[[], Any]
    set: Callable[[Any], Any] | None = None
    """None if there is no way back, in which case a change costs the worker."""
    carried: bool = False
    """Whether a worker starts from the caller's value."""


def attribute(owner: Any, name: str, label: str | None = None, carried: bool = False) -> Setting:
    get, set_ = partial(getattr, owner, name, None), partial(setattr, owner, name)
    return Setting(label or name, get, set_, carried)
