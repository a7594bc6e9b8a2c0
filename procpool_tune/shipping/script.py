"""Finds the script or notebook that called `run`."""

import functools
import inspect
import linecache
import os
import sys
import traceback
from typing import Any

from ..system.modules import PACKAGE, is_own_file, is_standard


class Script:
    def __init__(self) -> None:
        stack = traceback.walk_stack(inspect.currentframe())
        frames = [f for f, _ in stack if not f.f_code.co_filename.startswith(PACKAGE)]
        self.call_site = (frames[0].f_code.co_filename, frames[0].f_lineno) if frames else ("", 0)
        self.namespace: dict[str, Any] = vars(sys.modules["__main__"])
        file = self.namespace.get("__file__")
        self.exists = "_ih" in self.namespace or (type(file) is str and is_own_file(file))
        """False if the program is an installed one, such as a test runner."""
        for frame in frames:
            # Under a profiler or a debugger, the script is not the module `__main__`.
            if frame.f_globals.get("__name__") == "__main__":
                self.namespace, self.exists = frame.f_globals, True
                break
            if not is_own_file(frame.f_code.co_filename):
                break
        own = [index for index, frame in enumerate(frames) if frame.f_globals is self.namespace]
        self.lines_reached = {frames[i].f_code.co_name: frames[i].f_lineno for i in own}
        """For each of its functions that is running, and for `<module>`."""
        between = frames[: own[-1]] if own and self.exists else []
        packages = {
            str(frame.f_globals.get("__name__")).partition(".")[0]
            for frame in between
            if not is_own_file(frame.f_code.co_filename)
        }
        # All that scikit-learn sets up is its config, which trials inherit.
        self.wrapped_by = sorted(
            p for p in packages - {"__main__", "sklearn"} if not is_standard(p)
        )
        """The libraries, such as Hydra, through which the script came to call `run`."""
        self.half_imported = {
            frame.f_globals.get("__name__", "")
            for frame in frames
            if frame.f_code.co_name == "<module>"
        }
        """A worker that imported one of these would come to this call of `run`."""

    @property
    def is_notebook(self) -> bool:
        return "_ih" in self.namespace

    @property
    def file(self) -> str | None:
        file = self.namespace.get("__file__")
        is_real = self.exists and type(file) is str and os.path.isfile(file)
        return file if is_real and not self.is_notebook else None

    @functools.cached_property
    def sources(self) -> dict[str, str]:
        """Its code, by the name of the file or cell."""
        if self.is_notebook:
            return {f"<cell {number}>": text for number, text in enumerate(self.namespace["_ih"])}
        if self.file:
            linecache.checkcache(self.file)
            return {self.file: "".join(linecache.getlines(self.file))}
        if self.exists and "-c" in sys.orig_argv[:-1]:
            return {"<string>": sys.orig_argv[sys.orig_argv.index("-c") + 1]}
        return {}

    def names(self) -> dict[str, Any]:
        """Its globals, less those of the interpreter and the notebook."""
        hidden: dict[str, Any] = {}
        if self.is_notebook:
            shell = getattr(self.namespace.get("get_ipython"), "__self__", None)
            hidden = getattr(shell, "user_ns_hidden", {})
        return {
            name: value
            for name, value in list(self.namespace.items())
            if self.exists
            and type(name) is str
            and name.isidentifier()
            and not name.startswith("__")
            and hidden.get(name, hidden) is not value
        }

    def identity(self) -> dict[str, Any]:
        """The names by which code finds its own file and package."""
        names = ("__file__", "__package__", "__doc__") if self.exists else ()
        return {
            name: self.namespace[name] for name in names if type(self.namespace.get(name)) is str
        }

    def launch(self) -> tuple[list[str], str]:
        """`sys.argv` and the working directory, from before the script could change them."""
        assert self.file is not None
        spec = self.namespace.get("__spec__")
        names = {os.path.basename(self.file)}
        if spec is not None:
            names.add(spec.name.removesuffix(".__main__"))
        for index, word in enumerate(sys.orig_argv[1:], 1):
            if os.path.basename(word) in names:
                is_relative = self.file.endswith(os.sep + word)
                directory = self.file.removesuffix(word) if is_relative else os.getcwd()
                return [self.file if spec else word, *sys.orig_argv[index + 1 :]], directory
        return list(sys.argv), os.getcwd()
