"""Finds a command's code and its imports by reading files, and runs none of them.

The libraries are what a template can import in advance for a warm start. The user's own files are
checksummed for each trial, because a program is read from disk every time, and an edit in the
middle of a sweep would make its trials incomparable. They also show whether the program could call
`report`.
"""

import ast
import contextlib
import functools
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from typing import NamedTuple

from .. import limits
from ..system.modules import is_own_file
from ..worker.logged_steps import texts_with_our_name
from .launch import PythonScript

_CODE = re.compile(r".*\.(py|sh|bash|r|jl|js|lua|m|pl|rb|ya?ml|toml|gin|cfg|ini)", re.IGNORECASE)
_SETTINGS = re.compile(r".*\.(ya?ml|toml|gin|cfg|ini)", re.IGNORECASE)
_AFFECTS_IMPORTS = re.compile(r"environ|putenv|sys\.path|load_dotenv|chdir|monkey_patch")


class Imports(NamedTuple):
    """What a script imports at its top level, directly or through the user's modules."""

    files: list[str]
    """The script, and the user's modules that it imports."""
    libraries: list[str]
    """The libraries that the script imports before it changes anything that imports read."""


def is_python(program: str) -> bool:
    return (
        re.fullmatch(r"python[\d.]*t?|torchrun|accelerate", os.path.basename(program)) is not None
    )


def python_script(texts: Sequence[str | None]) -> PythonScript | None:
    """Return the script, if the command is `python SCRIPT` or `python -m MODULE`.

    The `python` must be this very interpreter. In `texts`, None stands for an argument that varies.
    """
    path = shutil.which(texts[0] or "")
    # Every virtual environment links to the same file, so the folder counts too.
    if not path or not all(
        os.path.samefile(part(os.path.abspath(path)), part(sys.executable))
        for part in (str, os.path.dirname)
    ):
        return None
    at = 1 + (list(texts[1:2]) == ["-u"])
    match list(texts[at : at + 2]):
        case ["-m", str(module)]:
            return PythonScript(module, True, at + 2)
        case [str(script), *_] if script.endswith(".py"):
            return PythonScript(script, False, at + 1)
    return None


def imports_of(script: PythonScript) -> Imports:
    folder = os.getcwd() if script.is_module else os.path.dirname(os.path.realpath(script.target))
    walk = _ImportWalker([folder, *sys.path])
    if script.is_module:
        walk.module(f"{script.target}.__main__")
    else:
        walk.file(script.target, package="")
    return walk.found


def checksums(texts: Sequence[str | None]) -> dict[str, str]:
    """Return a checksum of each file of code or settings that a command names or imports."""
    found = {}
    for path in _code_files(tuple(texts)):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            found[f"the file {os.path.relpath(path)}"] = (
                f"{zlib.crc32(file.read(limits.CODE_FILE_BYTES)):08x}"
            )
    return found


def code_with_our_name(texts: Sequence[str | None]) -> list[str]:
    """Return the code that mentions us, of that in a command's files and in its arguments."""
    inline = [text for text in texts if text and not os.path.exists(text)]
    scripts = (path for path in _code_files(tuple(texts)) if not _SETTINGS.fullmatch(path))
    return [text for text in inline if "procpool_tune" in text] + texts_with_our_name(scripts)


@functools.cache
def _code_files(texts: tuple[str | None, ...]) -> list[str]:
    paths = [texts[0] or ""] if "/" in (texts[0] or "") and not is_python(texts[0] or "") else []
    for before, text in zip((None, *texts), texts, strict=False):
        name = (text or "").rpartition("=")[2]
        if before == "-m" or name.endswith(".py"):
            paths += imports_of(PythonScript(name, before == "-m", 0)).files
        elif _CODE.fullmatch(name):
            paths.append(name)
    return list(filter(os.path.isfile, paths))


class _ImportWalker:
    """Follows top-level imports through the user's files, in the order that they would run."""

    def __init__(self, path: list[str]) -> None:
        self._path = path
        self._may_preload = True
        self.found = Imports([], [])

    def module(self, name: str) -> None:
        path, parts = self._path, name.split(".")
        for depth in range(1, len(parts) + 1):
            # Only the last part is given, or the finder would look for an imported parent.
            if (spec := PathFinder.find_spec(parts[depth - 1], path)) is None:
                return
            path = list(spec.submodule_search_locations or ())
            if not is_own_file(spec.origin or path[0]):
                if self._may_preload and not name.endswith(".__main__"):
                    self.found.libraries.append(name)
                return
            if (spec.origin or "").endswith(".py"):
                self.file(spec.origin or "", package=".".join(parts[: depth - (not path)]))

    def file(self, path: str, package: str) -> None:
        if path in self.found.files:
            return
        self.found.files.append(path)
        try:
            with open(path, "rb") as file:
                body = ast.parse(file.read()).body
        except (OSError, SyntaxError, ValueError):
            # The trial that runs the file will report the error.
            return
        for statement in body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                for name in _names(statement, package):
                    self.module(name)
            elif _AFFECTS_IMPORTS.search(ast.unparse(statement)):
                self._may_preload = False


def _names(statement: ast.Import | ast.ImportFrom, package: str) -> Iterator[str]:
    """Yield the absolute name of each module that an import statement may load."""
    if isinstance(statement, ast.Import):
        yield from (alias.name for alias in statement.names)
        return
    parents = package.split(".")[: package.count(".") + 2 - statement.level] * bool(statement.level)
    module = ".".join(filter(None, [*parents, statement.module]))
    if module:
        yield module
        yield from (f"{module}.{alias.name}" for alias in statement.names)
