"""Makes a slot's scratch files and folders take the place of the caller's.

A module that runs `SCRATCH = tempfile.mkdtemp()` makes a new folder at each import, and a slot
keeps its own, so that trials which run together do not overwrite each other's files. But a trial
must still find what a direct call would. So the slot's folder starts as a copy of the caller's, and
the caller's name for it is replaced with the slot's in the environment and in the job's strings.
The name is enough for that, since it is random or holds a process's id, and it also works for a
`pathlib.Path`, which is pickled in parts.

capture/per_process.py decides which values are scratch paths.
"""

import contextlib
import os
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from .introspection import ObjectPath

if TYPE_CHECKING:
    import re

_LONGEST_PATH = 4_096

_own_names: dict[str, str] = {}
"""Maps the caller's name for each scratch file or folder to this process's name for it."""


class ScratchPath(NamedTuple):
    """A file or folder to which each import of a module gives another name."""

    held_at: ObjectPath
    """A value in the module that is this path, or a path inside it."""
    depth: int
    """How many of that value's parts, split at slashes, lead to the file or folder."""
    name: str
    """The last of those parts, in the caller."""
    source: str | None
    """The caller's file or folder, if it exists."""


def path_text(value: Any) -> str | None:
    """Returns a value as text, if it could be a scratch path or a part of one."""
    kind = type(value)
    is_path = issubclass(kind, getattr(sys.modules.get("pathlib"), "PurePath", ()))
    if kind.__module__ == "tempfile":
        value = vars(value).get("name") if hasattr(value, "__dict__") else None
    elif kind is tuple and len(value) == 2 and type(value[0]) is int:
        # This is what `tempfile.mkstemp` returns.
        value = value[1]
    elif is_path or (kind is int and 0 < value < 2**32):
        value = str(value)
    return value if type(value) is str and len(value) <= _LONGEST_PATH else None


def pattern_for(names: Collection[str]) -> "re.Pattern[str] | None":
    """Returns a pattern that finds these names, but not `run_12` inside `run_123`."""
    # A bare number, such as a folder that is named by a process's id alone, could also be data.
    if not (distinct := [name for name in names if not name.isdigit()]):
        return None
    import re

    choices = "|".join(map(re.escape, sorted(distinct, key=len, reverse=True)))
    return re.compile(f"(?<![A-Za-z0-9])(?:{choices})(?![A-Za-z0-9])")


def with_own_names(text: str) -> str:
    """Replaces the caller's scratch names in a string with this process's."""
    pattern = pattern_for(_own_names)
    return pattern.sub(lambda match: _own_names[match[0]], text) if pattern else text


def load_text(encoded: bytes) -> str:
    """A job's pickle calls this for each string that holds one of the caller's scratch names."""
    return with_own_names(encoded.decode(errors="surrogatepass"))


def adopt(paths: Iterable[ScratchPath]) -> list[str]:
    """Fills this process's scratch paths, and starts to use their names. Returns any warnings.

    Call it after the user's modules are imported, and before the job is unpickled.
    """
    notices = []
    for held_at, depth, name, source in paths:
        try:
            parts = (path_text(held_at.find()) or "").split("/")[:depth]
            if len(parts) < depth or not parts[-1]:
                raise LookupError("a new import has no such path")
            _own_names[name] = parts[-1]
            if source is not None and parts[-1] != name:
                _copy(source, os.path.abspath("/".join(parts)))
        except Exception as error:
            notices.append(
                f"a worker cannot copy {source or name} to its own {held_at} ({error!r:.200}); if "
                "trials need those files, keep them under a fixed path that every machine can read"
            )
    for variable, value in list(os.environ.items()) if _own_names else ():
        if (own := with_own_names(value)) != value:
            os.environ[variable] = own
    return notices


def files_under(path: str) -> Iterator[str]:
    """Yields the path and all that is inside it, each folder before its contents."""
    yield path
    if os.path.isdir(path) and not os.path.islink(path):
        for name in os.listdir(path):
            yield from files_under(os.path.join(path, name))


def _copy(source: str, target: str) -> None:
    import shutil
    import weakref

    copies: dict[str, int] = {}
    # An exit handler would make a fork unsafe, whereas a template runs finalizers at its own end.
    weakref.finalize(sys, _remove_unchanged, os.getpid(), copies)
    for original in files_under(source):
        copy = target + original.removeprefix(source)
        is_new = not os.path.lexists(copy)
        if os.path.islink(original):
            if is_new:
                os.symlink(with_own_names(os.readlink(original)), copy)
        elif os.path.isdir(original):
            os.makedirs(copy, exist_ok=True)
        elif os.path.isfile(original):
            shutil.copy2(original, copy)
            if is_new:
                copies[copy] = os.stat(copy).st_mtime_ns


def _remove_unchanged(copier: int, copies: dict[str, int]) -> None:
    """Frees the disk space of copies that no trial wrote to. A fork leaves its parent's alone."""
    for path, modified in copies.items() if os.getpid() == copier else ():
        with contextlib.suppress(OSError):
            if os.stat(path).st_mtime_ns == modified:
                os.remove(path)
