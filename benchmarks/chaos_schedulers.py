"""Part of `benchmarks.chaos`: a tormented sweep must come to what an undisturbed one does."""

import json
import math
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import procpool_tune as pt
from procpool_tune.core.scheduling import SchedulerGroup
from procpool_tune.model.state import SweepState
from procpool_tune.model.status import FINISHED
from procpool_tune.schedulers.registry import scheduler_for

from .common import QUIET
from .tormentor import Tormentor, calls, note_call

TIMEOUT, EPOCHS, BUDGET = 2.0, 9, 2_000
CASES = {
    "ASHA": lambda: {"scheduler": pt.ASHA(max_t=EPOCHS, reduction_factor=2), "max_workers": 4},
    # Without a budget for checkpoints, this scheduler pauses the most trials.
    "auto": lambda: {"scheduler": "auto", "max_workers": 4, "checkpoint_budget": None},
    "HyperBand": lambda: {"scheduler": pt.HyperBand(max_t=EPOCHS), "max_workers": 4},
    "PBT": lambda: {"scheduler": pt.PBT(interval=2), "max_workers": 4},
}


def held(checkpoint):
    return json.loads((checkpoint / "state.json").read_text())


def sweep(name, trials, seed, path):
    def train(config):
        note_call()
        state = held(saved) if (saved := pt.get_checkpoint()) else {"epoch": 0, "weight": 0.0}
        try:
            for epoch in range(state["epoch"] + 1, EPOCHS + 1):
                time.sleep(0.02)
                weight = state["weight"] + config["x"] + math.sin(50 * config["x"] * epoch) / 3
                state = {"epoch": epoch, "weight": weight}
                with tempfile.TemporaryDirectory(dir=".") as folder:
                    Path(folder, "state.json").write_text(json.dumps(state).ljust(100))
                    pt.report(state, checkpoint=folder)
        finally:
            # Many kills should land between a decision and the trial's end.
            time.sleep(0.03)

    warnings.filterwarnings("ignore", "checkpoints take")
    options = {"metric": "weight", "mode": "max", "timeout": TIMEOUT, "seed": seed, **QUIET}
    options |= {"max_retries": 100, "checkpoint_budget": BUDGET, "path": path, "resume": True}
    return pt.run(train, {"x": pt.uniform(0, 1)}, num_samples=trials, **options | CASES[name]())


def outcome(trial):
    return trial.config, trial.status, trial.history, trial.lineage


def wrong_under_asha(results, expected, records):
    """Its decisions depend on which trial gets to a rung first, which a killed worker changes.

    So they are worked out again here, for the order in which the reports really came.
    """
    rungs, last_step = {1: {}, 2: {}, 4: {}, 8: {}}, {}
    for report in (record for record in records if record["event"] == "report"):
        trial, step, weight = report["trial"], report["step"], report["metrics"]["weight"]
        if step in rungs:
            peers = [value for other, value in rungs[step].items() if other != trial]
            rungs[step][trial] = weight
            if peers and weight < statistics.median(peers):
                last_step.setdefault(trial, step)
    return sum(
        (ours.config, ours.status, ours.step)
        != (theirs.config, "stopped", last_step.get(n, EPOCHS))
        or ours.history[: theirs.step] != theirs.history[: ours.step]
        for n, (ours, theirs) in enumerate(zip(results, expected, strict=False))
    )


def wrong_under_auto(records):
    """Count the decisions that differ from those of a scheduler that was never killed.

    As under ASHA, they depend on the order of the reports, so that scheduler gets the real order.
    """
    state, paused, wrong = SweepState(records[0]), set(), 0
    reference = SchedulerGroup([scheduler_for("auto")], state, None, math.inf)
    for record in records[1:]:
        if record["event"] in ("resume", "end") and (id := record["trial"]) in paused:
            decision = pt.Decision.CONTINUE if record["event"] == "resume" else pt.Decision.STOP
            options = reference.review(paused, False), reference.finalists(paused, 1, math.inf)
            wrong += all(option.get(id) is not decision for option in options)
            paused.remove(id)
        state.apply(record)
        if record["event"] == "report":
            decision = reference.on_report(state.trials[record["trial"]], record["metrics"])
            wrong += decision.name.lower() != record.get("halt", "continue")
        elif record["event"] == "end" and record["status"] == "paused":
            paused.add(record["trial"])
        elif record["event"] == "end" and state.trials[record["trial"]].status in FINISHED:
            reference.on_end(state.trials[record["trial"]])
    return wrong + len(paused)


def has_a_wrong_checkpoint(trial):
    pairs = ((trial.checkpoint, trial.history), (trial.best_checkpoint, [trial.best_metrics]))
    return any(
        path and held(path)["weight"] not in [report["weight"] for report in reports]
        for path, reports in pairs
    )


def chaos(name, trials, restarts, seed):
    """Run in the current folder, and return counts of what went wrong and of what was done."""
    with warnings.catch_warnings():
        expected = sweep(name, trials, seed, "undisturbed")
    expected_calls = len(calls())
    Path("calls").unlink()
    tormentor = Tormentor(seed, TIMEOUT)
    source = f"from {__name__} import sweep; sweep({name!r}, {trials}, {seed}, 'sweep')"
    tormentor.run(source, expected_calls, restarts)
    results = pt.load("sweep")
    on_disk = set(results.path.glob("trials/*/checkpoints/*"))
    records = [json.loads(line) for line in Path("sweep/journal.jsonl").read_text().splitlines()]
    kept = {r["checkpoint"][0] for r in records if "checkpoint" in r}
    kept -= {r["path"] for r in records if r["event"] == "drop"}
    changed = sum(outcome(a) != outcome(b) for a, b in zip(results, expected, strict=False))
    if name == "ASHA":
        changed = wrong_under_asha(results, expected, records)
    if name == "auto":
        changed = wrong_under_auto(records)
    wrong = {
        "trials changed": changed + trials - len(results),
        "attempts timed out": sum(record.get("status") == "timed_out" for record in records),
        "wrong checkpoints": sum(map(has_a_wrong_checkpoint, results)),
        "best without its checkpoint": results.best.checkpoint is None,
        "folders at odds with the journal": len(on_disk ^ {results.path / path for path in kept}),
        "bytes over the budget": max(100 * len(on_disk) - BUDGET, 0) * (name != "auto"),
        "processes left": tormentor.left,
    }
    return {what: int(count) for what, count in wrong.items()}, dict(tormentor.done)
