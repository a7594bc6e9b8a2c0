"""What `run` does when its script is run again: on purpose by `rerun_script`, or by accident."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from ..model.errors import SweepError
from ..slot.worker import context
from ..slot.world import rerun
from ..system.tree import MARKER
from .script import Script

_calls_of_run = 0


def refuse_accidental_rerun() -> None:
    if MARKER in os.environ and context.current is None and rerun.waiting is None:
        raise SweepError(
            "a trial has started this script again, which would start a second sweep. Lightning's "
            'default launcher and spawned children do that: pass strategy="ddp_fork" to the '
            'Trainer, use the "fork" start method, or guard run() with if __name__ == "__main__".'
        )


def arrive(fn: Callable[..., Any], objects: Sequence[Any], *, rerun_script: bool) -> None:
    """In a worker that is running the script, this takes trials and never returns."""
    global _calls_of_run
    _calls_of_run += 1
    if rerun.waiting is not None:
        rerun.waiting.arrive(fn, list(objects), Script().call_site)
    if rerun_script and (reason := _why_not(Script())):
        raise ValueError(
            f"rerun_script=True cannot be used here: {reason}. Without it, do the set-up in a "
            "@per_worker function that fn calls."
        )


def or_rerun(script: Script) -> str:
    """To follow a piece of advice, where this other way is open."""
    return "" if _why_not(script) else ", or pass rerun_script=True"


def _why_not(script: Script) -> str | None:
    if script.file is None:
        where = "a notebook" if script.is_notebook else "a prompt or an installed program"
        return f"there is no script to run again, since run was called from {where}"
    if _calls_of_run > 1 or context.current is not None:
        return "this is not the script's first call of run, so workers would repeat the other sweep"
    if threading.current_thread() is not threading.main_thread():
        return "run was called from a side thread, and trials must run on the main one"
    return None
