"""Finds the script or notebook that called `run`, and how it was started.

The script is usually the module `__main__`, but not under a profiler or a debugger, and under a
test runner there is none. So `Script` looks for it on the stack.

`run` may also be reached in a process that is running the script again. Under `rerun_script` that
is intended, and the call becomes a worker's loop. Otherwise a trial's launcher has started the
script by accident, and the call is refused, since it would start a second sweep.
"""

import contextlib
import functools
import inspect
import linecache
import os
import sys
import threading
import traceback
from collections.abc import Callable, Sequence

from ...model.errors import SweepError
from ...system.modules import PACKAGE, is_own_file, is_standard
from ...system.tree import MARKER
from ...worker import trial_api
from ..introspection import Namespace
from ..load import loader
from ..load.importing import SLOT_VARIABLES

_calls_of_run = 0
_OUR_HYDRA_LAUNCHER = "hydra_plugins.procpool_launcher"


class Script:
    """The program that is calling `run`, as the stack shows it when this is made."""

    def __init__(self) -> None:
        stack = traceback.walk_stack(inspect.currentframe())
        frames = [f for f, _ in stack if not f.f_code.co_filename.startswith(PACKAGE)]
        self.call_site = (frames[0].f_code.co_filename, frames[0].f_lineno) if frames else ("", 0)
        self.namespace: Namespace = vars(sys.modules["__main__"])
        file = self.namespace.get("__file__")
        self.exists = "_ih" in self.namespace or (type(file) is str and is_own_file(file))
        """This is False if the program is an installed one, such as a test runner."""
        for frame in frames:
            # Under a profiler or a debugger, the script is not the module `__main__`.
            if frame.f_globals.get("__name__") == "__main__":
                self.namespace, self.exists = frame.f_globals, True
                break
            if not is_own_file(frame.f_code.co_filename):
                break
        own = [index for index, frame in enumerate(frames) if frame.f_globals is self.namespace]
        self.lines_reached = {frames[i].f_code.co_name: frames[i].f_lineno for i in own}
        """The current line of each of the script's running functions, and of `<module>`."""
        self._frames = {frames[i].f_code.co_name: frames[i] for i in own}
        between = frames[: own[-1]] if own and self.exists else []
        packages = {
            str(frame.f_globals.get("__name__")).partition(".")[0]
            for frame in between
            if not is_own_file(frame.f_code.co_filename)
        }
        if any(frame.f_globals.get("__name__") == _OUR_HYDRA_LAUNCHER for frame in between):
            # It gives each job all that Hydra has set up.
            packages -= {"hydra", "hydra_plugins"}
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
        """The modules whose import is running. A worker that imported one would call `run`."""

    @property
    def is_notebook(self) -> bool:
        # IPython documents `_ih` as the list of the cells that have been run.
        return "_ih" in self.namespace

    @property
    def file(self) -> str | None:
        file = self.namespace.get("__file__")
        is_real = self.exists and type(file) is str and os.path.isfile(file)
        return file if is_real and not self.is_notebook else None

    @functools.cached_property
    def sources(self) -> dict[str, str]:
        """The script's code, by the name of the file or cell."""
        if self.is_notebook:
            return {f"<cell {number}>": text for number, text in enumerate(self.namespace["_ih"])}
        if self.file:
            linecache.checkcache(self.file)
            return {self.file: "".join(linecache.getlines(self.file))}
        if self.exists and "-c" in sys.orig_argv[:-1]:
            return {"<string>": sys.orig_argv[sys.orig_argv.index("-c") + 1]}
        return {}

    def names(self) -> Namespace:
        """Returns the script's globals, less those of the interpreter and the notebook."""
        hidden: Namespace = {}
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

    def local_variable(self, function: str, name: str) -> list[object]:
        """Returns a variable's value in one of the script's running functions, or else nothing."""
        frame = self._frames.get(function)
        # Before Python 3.13, reading `f_locals` keeps all their values alive, so it is done last.
        if frame is None or name not in frame.f_code.co_varnames + frame.f_code.co_cellvars:
            return []
        return [frame.f_locals[name]] if name in frame.f_locals else []

    def identity(self) -> Namespace:
        """Returns the names by which code finds its own file and package."""
        names = ("__file__", "__package__", "__doc__") if self.exists else ()
        return {
            name: self.namespace[name] for name in names if type(self.namespace.get(name)) is str
        }

    def launch(self) -> tuple[list[str], str]:
        """Returns `sys.argv` and the working directory as they were when the script started."""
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


def variables_set() -> dict[str, str]:
    """Returns the variables that the script has set, which another machine does not inherit."""
    return {name: os.environ[name] for name in first_values() if name in os.environ}


def first_values() -> dict[str, str | None]:
    """Returns the value at start-up of each variable that has changed since, or None if unset.

    Variables that are for a slot or for Ray to set are left out.
    """
    import psutil

    first: dict[str, str] = {}
    with contextlib.suppress(psutil.Error):
        first = psutil.Process().environ()
    # Setting a process's title wipes the record of its first environment.
    names = first.keys() | os.environ.keys() if first else ()
    return {
        name: first.get(name)
        for name in names
        if first.get(name) != os.environ.get(name)
        and name not in (*SLOT_VARIABLES, MARKER)
        and not name.startswith("RAY_")
    }


def refuse_accidental_rerun() -> None:
    if MARKER in os.environ and trial_api.current is None and loader.awaiting_run is None:
        raise SweepError(
            "a trial has started this script again, which would start a second sweep. If Lightning "
            'did that, pass strategy="ddp_fork" to the Trainer. If multiprocessing did, use the '
            '"fork" start method, or guard run() with if __name__ == "__main__".'
        )


def on_run_called(
    fn: Callable[..., object], objects: Sequence[object], *, rerun_script: bool
) -> None:
    """Checks `rerun_script`. In a worker that is running the script, takes trials for ever."""
    global _calls_of_run
    _calls_of_run += 1
    if loader.awaiting_run is not None:
        loader.awaiting_run.on_run_called(fn, list(objects), Script().call_site)
    if rerun_script and (reason := _why_no_rerun(Script())):
        raise ValueError(
            f"rerun_script=True cannot be used here: {reason}. Without it, do the set-up in a "
            "@per_worker function that fn calls."
        )


def rerun_hint(script: Script) -> str:
    """Returns the end of a piece of advice: it names `rerun_script` if that could be used."""
    return "" if _why_no_rerun(script) else ", or pass rerun_script=True"


def _why_no_rerun(script: Script) -> str | None:
    """Returns why `rerun_script` cannot be used for this call, or None if it can."""
    if script.file is None:
        where = "a notebook" if script.is_notebook else "a prompt or an installed program"
        return f"there is no script to run again, since run was called from {where}"
    if _calls_of_run > 1 or trial_api.current is not None:
        return "this is not the script's first call of run, so workers would repeat the other sweep"
    if threading.current_thread() is not threading.main_thread():
        return "run was called from a side thread, and trials must run on the main one"
    return None
