"""Tells the user's own code from installed code.

The two are treated differently when a script's state is carried to workers: a library is imported
again there, while the user's modules are examined for what the script has changed. The test is
where a file lies. Nothing here imports a module or runs a module's code.
"""

import functools
import os
import sys
from types import ModuleType
from typing import Any

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
"""The folder of procpool_tune itself."""
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_INSTALLED_SCRIPTS = os.path.dirname(sys.executable) + os.sep
# These live outside site-packages, but are not the user's: they load before the script does.
_DEBUGGERS_AND_SITE_HOOKS = ("pydev", "_pydev", "debugpy", "sitecustomize", "usercustomize")


def is_library_file(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path


@functools.cache
def is_own_file(path: str) -> bool:
    """Whether a file is the user's own. An editable install is, since it is being worked on."""
    installed = (PACKAGE, _STANDARD_LIBRARY, _INSTALLED_SCRIPTS, "<frozen")
    return not (is_library_file(path) or path.startswith(installed))


def namespace_of(module: object) -> dict[str, Any]:
    """Return a module's globals, or an empty dict for anything that is not a module.

    Unlike `vars`, this does not make a lazy module load itself.
    """
    if not issubclass(type(module), ModuleType):
        return {}
    return object.__getattribute__(module, "__dict__")  # type: ignore[no-any-return]


def own_file(name: object) -> str | None:
    """Return a loaded module's source file, if it is the user's own and is not the script."""
    if (
        type(name) is not str
        or name in ("__main__", "__mp_main__")
        or name.startswith(_DEBUGGERS_AND_SITE_HOOKS)
    ):
        return None
    path = namespace_of(sys.modules.get(name)).get("__file__")
    return path if type(path) is str and path.endswith(".py") and is_own_file(path) else None


def is_users(module_name: object) -> bool:
    """Whether something with this `__module__` is from the script or the user's own modules."""
    return module_name == "__main__" or own_file(module_name) is not None


def is_standard(module_name: str) -> bool:
    """Whether a module belongs to the standard library."""
    return module_name.partition(".")[0] in sys.stdlib_module_names


def is_installed(module_name: str) -> bool:
    """Whether a module belongs to an installed library. This does not import it."""
    from importlib.util import find_spec

    try:
        spec = find_spec(module_name.partition(".")[0])
    except (ImportError, ValueError):
        return False
    return spec is not None and is_library_file(spec.origin or "")
