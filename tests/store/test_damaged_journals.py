"""A journal survives a write that was cut off, and other damage is reported with its line."""

import pytest
from support.processes import run_script
from support.sweeps import run, statuses

import procpool_tune as pt

SPACE = {"x": pt.uniform(0, 1), "g": pt.grid_search([1, 2])}


@pytest.mark.parametrize("torn", [b'{"event":"trial","tri', b"\0" * 100, b"\0\0\0\n"])
def test_an_incomplete_last_record_is_dropped(torn):
    run(lambda config: config["x"], SPACE, path="out")
    with open("out/journal.jsonl", "ab") as journal:
        journal.write(torn)
    assert len(pt.load("out")) == 2
    run(lambda config: config["x"], SPACE, num_samples=2, path="out", resume=True)
    assert [(t.status, t.attempts) for t in pt.load("out")] == [("completed", 1)] * 4


def test_damage_in_the_middle_is_reported_with_its_line():
    journal = run(lambda config: 1.0, SPACE, path="out").path / "journal.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join([*lines[:3], "garbage\n", *lines[3:]]))
    with pytest.raises(pt.SweepError, match="damaged at line 4"):
        pt.load("out")


def test_a_full_disk_stops_the_sweep_and_a_resume_keeps_its_results():
    """A limit on the size of files stands in for the full disk."""
    source = """
        import resource, sys
        import procpool_tune as pt

        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), -1))
        pt.run(lambda c: c["x"], {"x": pt.uniform(0, 1)}, num_samples=300, gpus_per_trial=0,
               path="out", resume=True)
    """
    stderr = run_script(source, 30_000, expect=1).stderr
    assert "SweepError: cannot write" in stderr and "resume=True" in stderr
    kept = {t.id: t.metrics for t in pt.load("out") if t.status == "completed"}
    assert 20 < len(kept) < 300
    run_script(source, -1)
    resumed = pt.load("out")
    assert statuses(resumed) == ["completed"] * 300
    assert all((resumed[i].metrics, resumed[i].attempts) == (kept[i], 1) for i in kept)
