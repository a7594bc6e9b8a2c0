"""A sweep stored by any release opens whole. A fixture is never written again."""

import math
import shutil

import pytest
from support.processes import ROOT
from support.sweeps import records, run, saved, statuses

import procpool_tune as pt
from procpool_tune.model.records import FORMAT

FIXTURES = ROOT / "tests" / "fixtures"
SPACE = {
    "case": pt.grid_search(range(5)),
    "lr": pt.loguniform(0.01, 1),
    "model": pt.choice([{"kind": dict, "depth": pt.randint(1, 4)}]),
    "shape": (1, "é"),
    "double": pt.sample_from(lambda config: 2 * config["case"]),
}


def test_every_format_has_a_fixture_with_every_kind_of_record():
    formats = {path.name for path in FIXTURES.glob("format-*")}
    assert formats == {f"format-{n + 1}" for n in range(FORMAT)}
    kinds = "sweep session trial start report end resume drop worker code warning close"
    assert {record["event"] for record in records(FIXTURES / "format-1")} == set(kinds.split())
    added = {"lesson", "rerun", "kill", "request", "total"}
    assert added <= {record["event"] for record in records(FIXTURES / "format-2")}


def test_format_1_opens_whole():
    results = pt.load(FIXTURES / "format-1")
    assert statuses(results) == ["completed", "completed", "failed", "timed_out", "completed"]
    best, heir = results.best, results[1]
    assert (best.id, best.log, saved(checkpoint=best.checkpoint)) == (0, "hello\nhello\n", 3)
    assert [report["loss"] for report in best.history] == [1, 1 / 2, 1 / 3]
    assert math.isnan(best.metrics["odd"]) and best.metrics["pair"] == (1, None)
    assert (best.config["model"]["kind"], best.config["shape"]) == ("dict", (1, "é"))
    assert pt.load(results.path, SPACE)[4].config["model"]["kind"] is dict
    assert any(trial.lineage == [(2, 0)] for trial in results) and heir.step == 3
    assert "ZeroDivisionError" in results[2].error and results[2].attempts == 2


@pytest.mark.filterwarnings("ignore::procpool_tune.SweepWarning")
def test_format_1_resumes():
    shutil.copytree(FIXTURES / "format-1", "out")
    results = run(lambda config: 0.0, SPACE, metric="loss", num_samples=2, path="out", resume=True)
    assert (len(results), results.best.id) == (10, 5)


@pytest.mark.filterwarnings("ignore::procpool_tune.SweepWarning")
def test_format_1_can_be_rerun_and_learnt_from():
    shutil.copytree(FIXTURES / "format-1", "out")
    options = {"metric": "loss", "num_samples": 1}
    run(lambda config: -1.0, SPACE, path="out", resume=True, rerun=["failed", 3], **options)
    assert statuses(pt.load("out")) == ["completed"] * 5 and pt.load("out").best.id == 2
    learnt = run(lambda config: 9.0, SPACE, learn_from=FIXTURES / "format-1", **options)
    assert learnt.best.origin == (FIXTURES / "format-1", 0) and len(learnt.best.history) == 3
    assert saved(checkpoint=learnt.best.checkpoint) == 3


def test_format_2_opens_whole():
    results = pt.load(FIXTURES / "format-2")
    assert [trial.config["x"] for trial in results] == [2, 0, 3, 3, 2, 2]
    assert statuses(results) == ["completed"] * 2 + ["stopped"] + ["completed"] * 3
    assert [trial.id for trial in results.top(9)] == [0, 3, 2] and results[1].attempts == 2
    assert results.best.origin.id == 1 and results.best.confirmation == ([2, 2], 2, 0)
    assert [report["loss"] for report in results.best.history] == [2, 3]


def test_format_3_opens_whole():
    results = pt.load(FIXTURES / "format-3")
    assert [(trial.step, trial.progress, trial.origin) for trial in results] == [(6, 30, None)] * 2
    # Trial 0 has the better last value, and the worse mean of its last two.
    assert [trial.metrics["loss"] for trial in results.top(2)] == [2, 1]
