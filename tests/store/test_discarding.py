"""A discarded trial counts for nothing, wherever the sweep is read or continued."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.processes import ROOT, start_script
from support.sweeps import records, run, save
from support.waiting import wait_until

import procpool_tune as pt
from procpool_tune.cli import main
from procpool_tune.store import discarding, reader, status_cache
from procpool_tune.store.discarding import discard
from procpool_tune.store.lock import locked
from procpool_tune.views.report.contents import Contents

OUT = Path("out")
SPACE = {"x": pt.grid_search([-9, 1, 2, 3])}


def train(config):
    for _ in range(2):
        save(None, loss=config["x"], cost=-config["x"])


def sweep(space=SPACE, **options):
    return run(train, space, **{"path": OUT, "resume": True, "metric": "loss", **options})


def ask(*words, expect=0):
    done = CliRunner().invoke(main, words, catch_exceptions=False)
    assert done.exit_code == expect, done.output
    return done.output


def status():
    return json.loads(ask("status", "out", "--json"))


class Recording(pt.Searcher):
    def setup(self, space, objectives, seed):
        self.space, self.told = space, []

    def ask(self, trial_id, fixed):
        return self.space.draw(lambda _, dimension: dimension.at(trial_id * 0.618 % 1), fixed)

    def tell(self, observation):
        self.told.append(observation.trial_id)


@pytest.mark.parametrize("is_large", [False, True])
def test_readers_leave_it_out_until_it_is_rerun(is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(reader, "LARGE_JOURNAL_BYTES", 0)
        monkeypatch.setattr(status_cache, "WORTH_SAVING_BYTES", 0)
    sweep()
    before = status()
    assert ask("discard", "out", "0") == "Discarded 1: 0.\n"
    assert "already" in ask("discard", "out", "0") and len(records(OUT, "discard")) == 1
    results, after = pt.load(OUT), status()
    assert [trial.id for trial in results.top(9)] == [1, 2, 3] and results.best.id == 1
    assert (after["best"]["trial"], after["discarded"]) == (1, [0])
    assert after["seconds"] == before["seconds"] and "Discarded" in ask("status", "out")
    rows = json.loads(ask("export", "out", "--format", "json"))
    assert [row["discarded"] for row in rows] == [True, False, False, False]
    with pytest.raises(pt.SweepError, match="there are 3"):
        results.importances()
    assert sweep(rerun=[0]).best.id == 0 and status()["discarded"] == []


def test_it_leaves_the_front_and_the_last_one_leaves_no_best():
    sweep(metric=["loss", "cost"], mode=["min", "min"])
    discard(OUT, [0, 2])
    assert [trial.id for trial in pt.load(OUT).pareto_front] == [1, 3]
    discard(OUT, [1, 3])
    assert "has been discarded" in ask("top", "out", expect=1)


def test_a_resumed_searcher_is_not_told_of_it():
    space, searcher = {"x": pt.uniform(0, 1)}, Recording()
    sweep(space, search=searcher, num_samples=3, max_workers=1)
    discard(OUT, [1])
    sweep(space, search=searcher, num_samples=4, max_workers=1)
    assert searcher.told == [0, 2, 3]


def test_a_resume_goes_past_the_target_that_it_reached():
    assert len(sweep(stop=pt.Target(0), max_workers=1).top(9)) == 1
    discard(OUT, [0])
    assert len(sweep(stop=pt.Target(0), max_workers=1).top(9)) == 3


def test_the_checkpoint_budget_takes_its_checkpoints_first():
    sweep()
    discard(OUT, [0])
    assert [trial.id for trial in sweep(checkpoint_budget=16) if trial.checkpoint] == [1, 2]


def test_learn_from_takes_it_from_no_sweep_that_has_it():
    sweep()
    sweep(path="copy", learn_from=[OUT], num_samples=0)
    discard(Path("copy"), [0])
    for number, sources in enumerate([["copy"], [OUT, "copy"]]):
        learnt = sweep(path=f"new{number}", learn_from=sources, num_samples=0)
        assert [trial.config["x"] for trial in learnt] == [1, 2, 3]


def test_confirmation_goes_on_without_a_discarded_run_or_leader():
    def noisy(config):
        return config["x"] + pt.get_context().seed % 1000 / 1e4

    options = {"confirm": pt.Confirm(1, 3), "path": OUT, "resume": True}
    run(noisy, SPACE, **options)
    discard(OUT, [5])
    carried = run(noisy, SPACE, learn_from=[OUT], num_samples=0)
    assert len(pt.load(OUT).best.confirmation.values) == len(carried.best.confirmation.values) == 2
    discard(OUT, [0])
    best = run(noisy, SPACE, **options).best
    assert best.id == 1 and len(best.confirmation.values) == 3


def test_a_torn_tail_and_half_a_group_are_cut_off():
    sweep()
    with open(OUT / "journal.jsonl", "a") as journal:
        journal.write('{"event":"rerun","trials":[1],"time":1,"more":true}\n{"event":"requ')
    discard(OUT, [0])
    assert not records(OUT, "rerun") and pt.load(OUT).best.id == 1


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_an_older_sweep_takes_it(name):
    shutil.copytree(ROOT / "tests/fixtures" / name, OUT)
    best = pt.load(OUT).best.id
    discard(OUT, [best])
    assert pt.load(OUT).best.id != best


def test_bad_input_changes_nothing():
    sweep()
    assert "there is no trial 9" in ask("discard", "out", "0", "9", expect=1)
    assert "ids" in ask("discard", "out", "failed", expect=2)
    assert "not a sweep" in ask("discard", ".", "0", expect=1)
    assert not records(OUT, "discard") and not Path("lock").exists()


LIVE = """
    import os
    from support.waiting import wait_for_file
    import procpool_tune as pt

    def train(config):
        if config["x"] == 2:
            wait_for_file("go")
        return config["x"]

    pt.run(train, {"x": pt.grid_search([-9, 1, 2])}, path="out", max_workers=1, gpus_per_trial=0)
"""


@pytest.fixture
def live():
    process = start_script(LIVE)
    wait_until(lambda: len(records(OUT, "start")) == 3)
    yield process
    process.kill()
    process.communicate()


def test_a_live_sweep_takes_it_for_finished_trials(live):
    assert "has not finished; let it" in ask("discard", "out", "0", "2", expect=1)
    assert discard(OUT, [0]) == "Discarded 1: 0."
    Path("go").touch()
    assert "Best: value=1 (trial 1)" in live.communicate()[1]


def test_a_sweep_that_takes_the_lock_first_is_asked(live, monkeypatch):
    answers = iter([False, True, True])
    monkeypatch.setattr(discarding, "is_live", lambda folder: next(answers))
    discard(OUT, [0])
    assert records(OUT, "request")[0]["done"] and len(records(OUT, "discard")) == 1


def test_records_written_just_before_the_lock_is_taken_are_kept(monkeypatch):
    def after_another_run(folder):
        sweep(num_samples=2)
        return locked(folder)

    sweep()
    monkeypatch.setattr(discarding, "locked", after_another_run)
    discard(OUT, [0, 4])
    assert len(pt.load(OUT).top(9)) == 6


def confirmed(**options):
    def lucky(config):
        trial = pt.get_context().trial_id
        assert not Path(f"fail-{trial}").exists()
        pt.report(loss=config["x"] if trial < 4 else trial / 100 - config["x"])

    options |= {"confirm": pt.Confirm(2, 2), "path": OUT, "resume": True, "metric": "loss"}
    return run(lucky, SPACE, **options)


@pytest.mark.parametrize("fails", [False, True])
def test_the_summary_says_why_the_lowest_mean_cannot_win_and_what_to_rerun(fails):
    lost = next(trial.id for trial in confirmed() if trial.confirms == 1)
    if fails:
        Path(f"fail-{lost}").touch()
        confirmed(rerun=[lost])
        Path(f"fail-{lost}").unlink()
    else:
        discard(OUT, [lost])
    said = ask("status", "out")
    assert "(trial 0), the lowest mean of those that can win" in said
    assert "Trial 1 cannot win" in said and f"resume=True, rerun=[{lost}]" in said
    assert confirmed(rerun=[lost]).best.id == 1 and " win" not in ask("status", "out")


def test_the_runs_of_a_discarded_leader_show_as_discarded():
    wanted = [trial.id for trial in confirmed() if 0 in (trial.id, trial.confirms)]
    page = Contents(OUT)
    page.data()
    discard(OUT, [0])
    page.catch_up()
    assert [id for id, row in page.data()["rows"].items() if "discarded" in row[4]] == wanted
    for key, flags in {"id": [], "trial": ["--curves"]}.items():
        rows = json.loads(ask("export", "out", "--format", "json", *flags))
        assert [row[key] for row in rows if row["discarded"]] == wanted and len(wanted) == 3
