"""Records how a call of `run` was started, so that its sweep can be continued and repeated.

None of this may slow a sweep's start. Versions are read from the names of installed packages'
folders, so that nothing is imported. Git runs beside the sweep, and its answer is a later record.

No value of an environment variable is recorded, since that is where secrets are kept.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from ..core.outbox import Outbox
from ..model.records import GitState, Launch, Provenance
from ..model.spelling import launch_words
from ..options import RunOptions, is_command
from ..script_state.capture.script import Script

_LIBRARIES = (
    "procpool_tune|numpy|scipy|pandas|scikit_learn|torch|torchvision|lightning|pytorch_lightning"
    "|transformers|datasets|accelerate|jax|flax|tensorflow|keras|xgboost|lightgbm|catboost"
    "|gymnasium|stable_baselines3|optuna|ray|hydra_core|wandb"
)
_INSTALLED = re.compile(rf"({_LIBRARIES})-([^-]+)(-.*)?\.(dist|egg)-info", re.IGNORECASE)

# The commit comes first, since it is quick even where the status is not. The options keep git from
# writing to its index, and from starting a daemon.
_GIT_SCRIPT = """
git rev-parse --verify --quiet HEAD || exit
changes=$(git --no-optional-locks -c core.fsmonitor= status --porcelain -uno) || exit
if [ -n "$changes" ]; then echo dirty; else echo clean; fi
"""
_GIT_SECONDS, _GIT_SECONDS_AT_THE_END = 60.0, 0.5

_launch: Launch | None = None
_launched_in = ""
"""The working directory of that command, which its script may leave before a sweep starts."""


@contextlib.contextmanager
def launched_by(launch: Launch) -> Iterator[None]:
    """Record the sweeps that start in the block as started by one of our commands."""
    global _launch, _launched_in
    _launch, _launched_in = launch, os.getcwd()
    try:
        yield
    finally:
        _launch = None


def current_launch() -> Launch | None:
    """Return the command of ours that is starting the sweep, if one is."""
    return _launch


def provenance(options: RunOptions) -> Provenance:
    here = os.getcwd()
    record = Provenance(event="provenance", command=None, directory=here, versions=_versions())
    if _launch:
        record["launch"], record["command"] = _launch, launch_words(_launch)
        record["directory"] = _launched_in
    elif "_ih" not in (script := Script()).namespace and sys.argv[:1] not in ([], [""], ["-"]):
        # IPython keeps its inputs in `_ih`, and Python's own prompt has no script in `argv`.
        record["command"] = [sys.executable, *sys.orig_argv[1:]]
        record["directory"] = os.path.normpath(script.launch()[1]) if script.file else here
    if is_command(program := options.fn):
        from ..programs.stored_command import stored_command

        record["program"] = stored_command(program, _launch is not None and "sweep_file" in _launch)
    return record


def _versions() -> dict[str, str]:
    found: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError, TypeError, ValueError):
            for match in filter(None, map(_INSTALLED.fullmatch, os.listdir(folder or "."))):
                found.setdefault(match[1].lower(), match[2])
    return {"python": sys.version.split()[0], **dict(sorted(found.items()))}


class GitQuery:
    """Asks git about the repository of the working directory, or else of the script or file."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._deadline = outbox.now + _GIT_SECONDS
        self._process: subprocess.Popen[bytes] | None = None
        with contextlib.suppress(OSError):
            given = _launch["arguments"][:1] if _launch else sys.argv[:1]
            starts = [Path(os.path.abspath(path)) for path in (".", *given)]
            folders = (folder for start in starts for folder in (start, *start.parents))
            self._folder = next((f for f in folders if os.path.exists(f / ".git")), None)
            if self._folder:
                self._process = subprocess.Popen(
                    _GIT_SCRIPT,
                    shell=True,
                    cwd=self._folder,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )

    def record_if_ready(self) -> None:
        if (process := self._process) and (
            process.poll() is not None or self._outbox.now > self._deadline
        ):
            self.record_now()

    def record_now(self) -> None:
        """Give git a last moment, and record as much as it has said."""
        if self._process is None:
            return
        try:
            output, _ = self._process.communicate(timeout=_GIT_SECONDS_AT_THE_END)
        except subprocess.TimeoutExpired as error:
            output = error.output or b""
        self.close()
        commit, status, *_ = *output.decode(errors="replace").split(), None, None
        dirty = None if status is None else status == "dirty"
        git = GitState(folder=str(self._folder), commit=commit, dirty=dirty)
        self._outbox.record({"event": "git", "git": git})

    def close(self) -> None:
        process, self._process = self._process, None
        if process and process.returncode is None:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.communicate(timeout=_GIT_SECONDS_AT_THE_END)
