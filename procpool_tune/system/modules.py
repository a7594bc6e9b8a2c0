"""Tells the user's own code from what is installed."""

import functools
import os
import sys
from types import ModuleType
from typing import Any

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_PROGRAMS = os.path.dirname(sys.executable) + os.sep
# Debuggers and site hooks live outside site-packages, and are in a process before its script is.
_INTRUDERS = ("pydev", "_pydev", "debugpy", "sitecustomize", "usercustomize")


def is_library_file(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path


@functools.cache
def is_own_file(path: str) -> bool:
    """An editable install counts as the user's own, since it is being worked on."""
    installed = (PACKAGE, _STANDARD_LIBRARY, _PROGRAMS, "<frozen")
    return not (is_library_file(path) or path.startswith(installed))


def namespace_of(module: Any) -> dict[str, Any]:
    """Unlike `vars`, this wakes no lazy module."""
    if not issubclass(type(module), ModuleType):
        return {}
    return object.__getattribute__(module, "__dict__")  # type: ignore[no-any-return]


def own_file(name: object) -> str | None:
    """The source file of a loaded module, if it is the user's own. The script is not a module."""
    if type(name) is not str or name in ("__main__", "__mp_main__") or name.startswith(_INTRUDERS):
        return None
    path = namespace_of(sys.modules.get(name)).get("__file__")
    return path if type(path) is str and path.endswith(".py") and is_own_file(path) else None


def is_users(module_name: object) -> bool:
    """Whether something with this `__module__` is from the script or the user's own modules."""
    return module_name == "__main__" or own_file(module_name) is not None


def is_standard(module_name: str) -> bool:
    return module_name.partition(".")[0] in sys.stdlib_module_names


def is_installed(module_name: str) -> bool:
    """Whether it is a library's. It imports nothing."""
    from importlib.util import find_spec

    try:
        spec = find_spec(module_name.partition(".")[0])
    except (ImportError, ValueError):
        return False
    return spec is not None and is_library_file(spec.origin or "")
