"""A sweep resumes in a folder that was damaged or edited, and harms no file of the user's.

Nothing in the folder, whether a link or a path in the journal, may make the library read, write or
delete outside it.
"""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.processes import python
from support.sweeps import records, run, save, saved, statuses

import procpool_tune as pt

pytestmark = pytest.mark.filterwarnings("ignore::procpool_tune.SweepWarning")


def train(config):
    print("attempt")
    for epoch in range(saved(0) + 1, 4):
        save(epoch, loss=1 / epoch, began_from=str(pt.get_checkpoint()))


def sweep(**options):
    options = {"metric": "loss", "num_samples": 3, "max_workers": 1, **options}
    return run(train, path="out", resume=True, **options)


def rewrite_journal(kept):
    Path("out/journal.jsonl").write_text("".join(json.dumps(record) + "\n" for record in kept))


def up_to_report(trial, step):
    """Return the records up to one report, as if the machine had lost power just after it."""
    whole = records("out")
    marks = [(r["event"], r.get("trial"), r.get("step")) for r in whole]
    return whole[: marks.index(("report", trial, step)) + 1]


def contents(folder):
    return {str(path): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.mark.parametrize("name", ["stop", "lock", "journal.jsonl", "trials/x", "tensorboard/x"])
@pytest.mark.parametrize("resume", [False, True])
def test_a_folder_with_a_foreign_file_under_one_of_our_names_is_refused_untouched(name, resume):
    Path("out", name).parent.mkdir(parents=True)
    Path("out", name).write_text("mine\n")
    before = contents("out")
    with pytest.raises((ValueError, pt.SweepError), match="another path|not a sweep"):
        run(train, path="out", resume=resume)
    assert contents("out") == before


def test_other_foreign_files_survive_a_resume_and_a_tensorboard_rewrite():
    Path("out/.trash").mkdir(parents=True)
    sweep(tensorboard=True)
    names = [".trash/a", "trials/1/checkpoints/my-attempt-1/a", "tensorboard/trial_0/a"]
    names += ["trials/1/checkpoints/step-3-attempt-1.bak/a", "tensorboard/mine/a"]
    for name in names:
        Path("out", name).parent.mkdir(exist_ok=True)
        Path("out", name).write_text("mine")
    rewrite_journal(up_to_report(1, 1))
    sweep(tensorboard=True)
    assert {Path("out", name).read_text() for name in names} == {"mine"}


def test_a_resume_repairs_a_folder_that_is_ahead_of_its_journal():
    """Steps whose checkpoint is gone run again, stray checkpoints go, and notes are set aside."""
    sweep()
    Path("out/trials/2/notes").write_text("mine")
    shutil.copytree(
        "out/trials/0/checkpoints/step-3-attempt-1", "out/trials/0/checkpoints/step-2-attempt-1"
    )
    rewrite_journal(up_to_report(1, 2))
    with pytest.warns(pt.SweepWarning) as caught:
        results = sweep()
    assert "repeat the training" in str(caught[0].message) and "trials/2" in str(caught[1].message)
    assert [(t.status, len(t.history), saved(checkpoint=t.checkpoint)) for t in results] == [
        ("completed", 3, 3)
    ] * 3
    assert set(Path("out").absolute().glob("trials/*/checkpoints/*")) == {
        t.checkpoint for t in results
    }
    assert results[2].log == "attempt\n"
    assert [path.read_text() for path in Path("out").glob("set-aside/*/trials/2/notes")] == ["mine"]


def test_a_trial_whose_last_checkpoint_is_gone_goes_back_to_the_one_before():
    sweep(checkpoints_per_trial=3)
    rewrite_journal(up_to_report(2, 3))
    shutil.rmtree("out/trials/2/checkpoints/step-3-attempt-1")
    shutil.rmtree("out/trials/0")
    results = sweep(checkpoints_per_trial=3)
    assert results[2].metrics["began_from"].endswith("step-2-attempt-1")
    assert (results[0].status, results[0].checkpoint) == ("completed", None)


CHECKPOINT = "trials/1/checkpoints/step-1-attempt-1"


@pytest.mark.parametrize(
    "link",
    [
        *("trials/1", "trials/2", "trials/1/checkpoints", "trials/1/output.log", CHECKPOINT),
        *(f"{CHECKPOINT}/state.json", "trials/0/checkpoints", "trials/0/output.log"),
    ],
)
def test_a_link_among_the_trials_is_never_followed_out_of_the_folder(link):
    sweep(checkpoints_per_trial=3)
    rewrite_journal(up_to_report(1, 1))
    Path("outside").mkdir()
    Path("out", link).rename("outside/it")
    Path("out", link).symlink_to(Path("outside/it").absolute())
    before = contents("outside")
    opened = pt.load("out")
    assert all("outside" not in str(t.checkpoint.resolve()) for t in opened if t.checkpoint)
    assert link != "trials/0/output.log" or opened[0].log == ""
    results = sweep(checkpoint_budget=1)
    assert statuses(results) == ["completed"] * 3
    assert contents("outside") == before
    if link.startswith("trials/1") and "log" not in link:
        assert results[1].history[0]["began_from"] == "None" and results[1].attempts == 2


@pytest.mark.parametrize("link", ["journal.jsonl", "lock", "trials", "tensorboard", "report.html"])
def test_a_link_at_the_top_is_refused(link):
    sweep(tensorboard=True)
    Path("out/report.html").write_text("mine")
    Path("outside").mkdir()
    Path("out", link).rename("outside/it")
    Path("out", link).symlink_to(Path("outside/it").absolute())
    before = contents("outside")
    if link in ("tensorboard", "report.html"):
        said = python("-m", "procpool_tune", link.partition(".")[0], "out", expect=1).stderr
        assert "is a link" in said
    else:
        with pytest.raises(pt.SweepError, match="is a link"):
            sweep(num_samples=4)
    assert contents("outside") == before


@pytest.mark.parametrize(
    "path", ["{outside}", "../outside", "trials/", "trials/0/checkpoints/step-3-attempt-1"]
)
def test_a_checkpoint_path_edited_in_the_journal_is_neither_used_nor_deleted(path):
    first = sweep()[0].checkpoint
    Path("outside").mkdir()
    kept = up_to_report(1, 1)
    kept[-1]["checkpoint"][0] = path.format(outside=Path("outside").absolute())
    rewrite_journal(kept)
    assert sweep()[1].history[0]["began_from"] == "None"
    assert Path("outside").exists() and first.exists()


def test_the_folder_itself_may_be_a_link():
    Path("elsewhere").mkdir()
    Path("out").symlink_to("elsewhere")
    sweep(num_samples=1)
    assert [saved(checkpoint=trial.checkpoint) for trial in sweep(num_samples=2)] == [3, 3]


@pytest.mark.parametrize("samples", [1, 10**6])
@pytest.mark.parametrize("remove", [shutil.rmtree, lambda path: os.rename(path, "moved")])
def test_a_folder_that_vanishes_stops_the_sweep_and_blames_no_trial(remove, samples):
    def fails_without_it(config):
        pt.report(loss=1)
        if samples == 1:
            raise FileNotFoundError

    def stop(trial, metrics):
        if trial.id == 0:
            remove("out")

    with pytest.raises(pt.SweepError, match="was moved, replaced or deleted"):
        run(fails_without_it, num_samples=samples, stop=stop, path="out", max_workers=1)
    assert not [record for record in records("moved") if "error" in record]
