import json
import math
import tempfile
from pathlib import Path

import procpool_tune as pt

from .waiting import wait_until

REUSE = {"max_trials_per_worker": math.inf}


def run(fn, space=None, **options):
    """A quiet sweep on two CPU workers."""
    defaults = {"progress": False, "gpus_per_trial": 0, "max_workers": 2}
    return pt.run(fn, {} if space is None else space, **{**defaults, **options})


def run_on_gpus(fn, space=None, **options):
    return run(fn, space, **{"gpus_per_trial": None, "max_workers": None, **options})


def meet(count):
    """In a trial: wait until that many have got here."""
    Path(f"here-{pt.get_context().trial_id}").touch()
    wait_until(lambda: len(list(Path().glob("here-*"))) >= count)


def statuses(results):
    return [str(trial.status) for trial in results]


def records(folder, event=None):
    """The whole records that a journal has so far."""
    journal = Path(folder, "journal.jsonl")
    lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
    return [record for record in map(json.loads, lines) if event in (None, record["event"])]


def recycle_reasons(results):
    return [r["reason"] for r in records(results.path, "worker") if r["change"] == "recycled"]


def save(state, **metrics):
    """Report, with `state` as the checkpoint."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        Path(folder, "state.json").write_text(json.dumps(state))
        pt.report(metrics, checkpoint=folder)


def saved(default=None, checkpoint=None):
    folder = checkpoint or pt.get_checkpoint()
    return json.loads((folder / "state.json").read_text()) if folder else default
