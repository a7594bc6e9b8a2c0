"""Runs small sweeps, reads their journals, and saves and loads their trials' checkpoints."""

import json
import math
import tempfile
from pathlib import Path

import procpool_tune as pt

from .waiting import wait_until

REUSE = {"max_trials_per_worker": math.inf}
"""The options that make a worker run one trial after another in the same process."""


def run(fn, space=None, **options):
    """Run a quiet sweep on two CPU workers."""
    defaults = {"progress": False, "gpus_per_trial": 0, "max_workers": 2}
    return pt.run(fn, {} if space is None else space, **{**defaults, **options})


def run_on_gpus(fn, space=None, **options):
    """Run a quiet sweep on the GPUs that the library finds, as it does by default."""
    return run(fn, space, **{"gpus_per_trial": None, "max_workers": None, **options})


def barrier(count):
    """Block the calling trial until `count` trials have called this."""
    Path(f"here-{pt.get_context().trial_id}").touch()
    wait_until(lambda: len(list(Path().glob("here-*"))) >= count)


def statuses(results):
    return [str(trial.status) for trial in results]


def records(folder, event=None):
    """Return the journal's complete records so far, or only those of one `event`."""
    journal = Path(folder, "journal.jsonl")
    lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
    return [record for record in map(json.loads, lines) if event in (None, record["event"])]


def recycle_reasons(results):
    """Return the reason for each time that a reused worker was replaced."""
    return [r["reason"] for r in records(results.path, "worker") if r["change"] == "recycled"]


def save(state, **metrics):
    """Report `metrics`, with a checkpoint that holds `state` as JSON."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        Path(folder, "state.json").write_text(json.dumps(state))
        pt.report(metrics, checkpoint=folder)


def save_in_place(state, **metrics):
    """Like `save`, but through `new_checkpoint`. Return whether it was moved, and not copied."""
    (folder := pt.new_checkpoint()).joinpath("state.json").write_text(json.dumps(state))
    inode = folder.stat().st_ino
    pt.report(metrics, checkpoint=folder)
    return not folder.exists() and pt.get_checkpoint().stat().st_ino == inode


def saved(default=None, checkpoint=None):
    """Return the state in `checkpoint`, or in the calling trial's own, or else `default`."""
    folder = checkpoint or pt.get_checkpoint()
    return json.loads((folder / "state.json").read_text()) if folder else default
