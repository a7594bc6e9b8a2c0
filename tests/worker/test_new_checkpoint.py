"""A folder from `new_checkpoint` is moved and not copied, and is still either whole or absent."""

import os
import warnings
from pathlib import Path

import pytest
from support import sweeps
from support.processes import run_script
from support.sweeps import records, save_in_place, saved, statuses

import procpool_tune as pt


def test_a_reported_folder_is_moved_and_unreported_ones_are_deleted():
    def train(config):
        for step in range(saved(0) + 1, 6):
            assert save_in_place(step, loss=abs(step - 2))
            (pt.new_checkpoint() / "unreported").touch()
            if step == 3:
                os._exit(1)

    results = sweeps.run(train, num_samples=2, max_retries=1)
    for trial in (*results, *pt.load(results.path)):
        assert [saved(checkpoint=c) for c in (trial.best_checkpoint, trial.checkpoint)] == [2, 5]
        assert len(os.listdir(trial.checkpoint.parent)) == 2


def test_a_link_in_a_new_checkpoint_is_copied():
    def train(config):
        Path("model").write_text("first")
        os.link("model", (folder := pt.new_checkpoint()) / "hard")
        os.symlink(Path("model").absolute(), folder / "soft")
        pt.report(checkpoint=folder)
        Path("model").write_text("second")

    (trial,) = sweeps.run(train)
    assert [file.read_text() for file in trial.checkpoint.iterdir()] == ["first", "first"]


@pytest.mark.parametrize(("boot", "continues_from"), [(None, 4), ("an earlier one", 1)])
def test_until_a_checkpoint_is_synced_the_last_synced_one_is_kept(boot, continues_from):
    """Only step 1 is ever synced. Step 4 can be trusted unless the machine has rebooted since."""
    source = """
        import os, threading
        from procpool_tune.system import file_io
        from support.sweeps import records, run, save_in_place
        from support.waiting import wait_until

        def train(config):
            save_in_place(1, loss=9)
            wait_until(lambda: records("out", "synced"))
            for step in (2, 3, 4):
                save_in_place(step, loss=9 - step)
            os.kill(supervisor, 9)

        supervisor, sync_tree = os.getpid(), file_io.sync_tree
        never = threading.Event()
        file_io.sync_tree = lambda path: sync_tree(path) if "step-1" in path.name else never.wait()
        run(train, path="out")
    """
    run_script(source, expect=-9)
    assert [record["path"][-16:-10] for record in records("out", "drop")] == ["step-3"]
    if boot:
        journal, now = Path("out/journal.jsonl"), records("out", "report")[0]["unsynced"]
        journal.write_text(journal.read_text().replace(now, boot))
    assert saved(checkpoint=pt.load("out")[0].checkpoint) == continues_from
    with warnings.catch_warnings(action="ignore"):
        (trial,) = sweeps.run(lambda config: {"loss": 0, "from": saved()}, path="out", resume=True)
    assert trial.metrics["from"] == continues_from


def test_outside_a_sweep_a_new_checkpoint_is_temporary():
    source = (
        "import procpool_tune as pt; (f := pt.new_checkpoint()).joinpath('a').touch(); print(f)"
    )
    done = run_script(source)
    assert not Path(done.stdout.strip()).exists() and not done.stderr


def test_a_checkpoint_is_deleted_only_once_the_journal_can_do_without_it():
    """The journal is never synced, and then loses its end, as it might in a power cut."""
    source = """
        import os, threading
        from procpool_tune.store.journal import JournalWriter
        from support.sweeps import run, save_in_place
        from support.waiting import wait_until
        from pathlib import Path

        def train(config):
            save_in_place(1, loss=9)
            save_in_place(2, loss=8)
            wait_until(lambda: not list(Path("out").rglob("step-1-*")))
            os.kill(supervisor, 9)

        supervisor, JournalWriter.sync = os.getpid(), lambda self: threading.Event().wait()
        run(train, path="out")
    """
    run_script(source, expect=-9)
    lines = Path("out/journal.jsonl").read_text().splitlines(keepends=True)
    second = next(n for n, line in enumerate(lines) if "step-2" in line)
    Path("out/journal.jsonl").write_text("".join(lines[:second]))
    (trial,) = sweeps.run(lambda config: {"loss": 0, "from": saved()}, path="out", resume=True)
    assert trial.metrics["from"] == 1


def test_a_checkpoint_kept_until_a_sync_does_not_push_others_over_the_budget():
    def train(config):
        for step in range(1 + (config["loss"] == 3)):
            (folder := pt.new_checkpoint()).joinpath("model").write_bytes(bytes(1000))
            pt.report(loss=config["loss"] - step / 10, checkpoint=folder)

    space = {"loss": pt.grid_search([1, 2, 3])}
    results = sweeps.run(train, space, checkpoint_budget=3500, max_workers=1)
    assert all(trial.checkpoint for trial in results)
    assert len(list(results.path.rglob("model"))) == 3


def test_a_folder_inside_a_new_checkpoint_is_moved_too():
    def train(config):
        for _ in range(8):
            (inner := pt.new_checkpoint() / "inner").mkdir()
            pt.report(loss=1, checkpoint=inner)
            assert not inner.exists()

    assert statuses(sweeps.run(train)) == ["completed"]


def test_many_unreported_folders_get_a_warning():
    def train(config):
        for _ in range(8):
            (inner := pt.new_checkpoint() / "inner").mkdir()
            pt.report(loss=1, checkpoint=inner)
        for _ in range(8):
            (pt.new_checkpoint() / "model").touch()

    with pytest.warns(pt.SweepWarning, match="not reported them"):
        sweeps.run(train)


def test_a_named_pipe_in_a_new_checkpoint_fails_only_its_trial():
    def train(config):
        os.mkfifo((folder := pt.new_checkpoint()) / "pipe")
        pt.report(checkpoint=folder)

    assert "named pipe" in sweeps.run(train)[0].error
