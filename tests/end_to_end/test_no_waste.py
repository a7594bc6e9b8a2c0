"""What spares workers' time must change no result."""

import json
import os
import sys
import warnings
from pathlib import Path

import pytest
from support import sweeps
from support.processes import run_script, write_script
from support.sweeps import records, saved, statuses
from support.waiting import wait_for_file

import procpool_tune as pt

COUNTS_IMPORTS = """
    import sys, helper, procpool_tune as pt
    options = eval(sys.argv[1])
    results = pt.run(lambda c: 1 / c["x"], {"x": pt.grid_search([0, 0, 1])}, max_workers=1,
                     gpus_per_trial=0, progress=False, **options)
    assert [trial.status for trial in results] == ["failed", "failed", "completed"]
"""


@pytest.mark.parametrize(
    ("helper", "options", "imports"),
    [
        ("", {}, 1),
        ("", {"warm_start": False}, 3),
        ("kept = open(__file__)", {}, 3),
        ("import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()", {}, 3),
    ],
)
def test_without_gpus_imports_are_done_once_if_that_is_safe(helper, options, imports):
    noting = "import os\nif 'PROCPOOL_TUNE_SLOT' in os.environ: open('imports', 'a').write('x')\n"
    write_script(noting + helper, "helper.py")
    assert run_script(COUNTS_IMPORTS, options).stderr == ""
    # One more is the new import that the script's own is compared with.
    assert len(Path("imports").read_text()) in (imports, imports + 1)


def test_large_data_is_shared_and_no_trial_sees_another_s_writes():
    source = """
        import pandas, psutil, torch
        import procpool_tune as pt
        from support.sweeps import run

        data, words = torch.ones(25_000_000), [str(n) for n in range(5_000)]
        half, alias = torch.ones(100_000, dtype=torch.bfloat16), words
        view, layer = data[10:].view(-1, 10), torch.nn.Linear(300, 300)
        frame = pandas.DataFrame({"text": pandas.Series(words, dtype=object)})

        def train(config, ids):
            assert data.sum() == 25e6 and half.float().sum() == 1e5 and layer.weight.grad is None
            assert words is alias and len(words) == len(ids) == 5_000 and frame.text[1] == "1"
            view[0, 0] = half[0] = ids["new"] = 7
            words.pop()
            frame.loc[1, "text"] = "changed"
            layer(torch.ones(300)).sum().backward()
            assert data[10] == 7
            mine = [m for m in psutil.Process().memory_maps() if "procpool_tune-job" in m.path]
            return sum(m.rss for m in mine) > 1e8 > 100 * sum(m.anonymous for m in mine)

        fn = pt.with_parameters(train, ids={word: int(word) for word in words})
        for trial in run(fn, num_samples=3, max_workers=1):
            assert trial.metrics.get("value"), trial.error
        data.resize_(25_000_001)
    """
    assert "Error" not in run_script(source).stderr


def test_data_that_is_slow_to_copy_gets_one_hint():
    rows = [{"n": [n]} for n in range(150_000)]
    with pytest.warns(pt.SweepWarning, match="@per_worker") as caught:
        sweeps.run(lambda config: len(rows), num_samples=6)
    assert len(caught) == 1


def save_in_place(state, **metrics):
    (folder := pt.new_checkpoint()).joinpath("state.json").write_text(json.dumps(state))
    inode = folder.stat().st_ino
    pt.report(metrics, checkpoint=folder)
    return not folder.exists() and pt.get_checkpoint().stat().st_ino == inode


def test_a_new_checkpoint_is_taken_over_and_nothing_else_stays():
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
def test_until_a_checkpoint_is_on_the_disk_the_one_before_is_kept(boot, continues_from):
    source = """
        import os, threading
        from end_to_end.test_no_waste import save_in_place
        from procpool_tune.system import disk
        from support.sweeps import records, run
        from support.waiting import wait_until

        def train(config):
            save_in_place(1, loss=9)
            wait_until(lambda: records("out", "synced"))
            for step in (2, 3, 4):
                save_in_place(step, loss=9 - step)
            os.kill(supervisor, 9)

        supervisor, sync_tree = os.getpid(), disk.sync_tree
        disk.sync_tree = lambda p: sync_tree(p) if "step-1" in p.name else threading.Event().wait()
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


def test_among_short_trials_each_keeps_its_own_output_label_and_attempt(run):
    def train(config):
        id = pt.get_context().trial_id
        if id % 3 == 0:
            print(id)
        with open("ran", "a") as file:
            file.write(f"{id}\n")
        if id % 97 == 0:
            os._exit(1) if id % 2 else sys.exit(1)
        return id

    results = run(train, num_samples=800)
    assert sorted(map(int, Path("ran").read_text().split())) == [*range(800)]
    for trial in results:
        status = "completed" if trial.id % 97 else ("failed", "crashed")[trial.id % 2]
        assert (trial.status, trial.attempts) == (status, 1)
        assert trial.log == f"{trial.id}\n" * (trial.id % 3 == 0)
        assert trial.metrics.get("value", trial.id) == trial.id


def test_no_trial_is_left_waiting_behind_a_long_one():
    def train(config):
        Path(str(id := pt.get_context().trial_id)).touch()
        for other in range(300) if id == 200 else ():
            wait_for_file(str(other))

    assert statuses(sweeps.run(train, num_samples=300)) == ["completed"] * 300
