"""Sending a busy worker its next trial in advance changes no result."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import sweeps
from support.sweeps import records, statuses
from support.waiting import wait_for_file

import procpool_tune as pt


def test_among_short_trials_each_runs_once_and_keeps_its_own_output_and_status(run):
    def train(config):
        id = pt.get_context().trial_id
        if id % 3 == 0:
            print(id)
        with open("ran", "a") as file:
            file.write(f"{id}\n")
        if id % 97 == 0:
            os._exit(1) if id % 2 else sys.exit(1)
        return id

    results = run(train, num_samples=800, **sweeps.REUSE)
    assert sorted(map(int, Path("ran").read_text().split())) == [*range(800)]
    for trial in results:
        status = "completed" if trial.id % 97 else ("failed", "crashed")[trial.id % 2]
        assert (trial.status, trial.attempts) == (status, 1)
        assert trial.log == f"{trial.id}\n" * (trial.id % 3 == 0)
        assert trial.metrics.get("value", trial.id) == trial.id


def test_a_prefetched_trial_is_not_left_waiting_behind_a_long_one():
    """Trial 200 ends only when every other trial has begun."""

    def train(config):
        Path(str(id := pt.get_context().trial_id)).touch()
        for other in range(300) if id == 200 else ():
            wait_for_file(str(other))

    assert statuses(sweeps.run(train, num_samples=300, **sweeps.REUSE)) == ["completed"] * 300


def test_a_prefetched_trial_that_begins_as_its_worker_is_being_killed_runs_again():
    """Trial 150 suspends its keeper, so that the kill meant for it lands on trial 151."""

    def train(config):
        context = pt.get_context()
        if context.trial_id == 150:
            Path("keeper").write_text(str(os.getppid()))
            os.kill(os.getppid(), signal.SIGSTOP)
            subprocess.Popen([sys.executable, "-m", "procpool_tune", "kill", "out", "150"]).wait()
        if (context.trial_id, context.attempt) == (151, 1):
            pt.report(checkpoint=pt.new_checkpoint())
            os.kill(int(Path("keeper").read_text()), signal.SIGCONT)
            threading.Event().wait()
        return 1

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("procpool_tune.core.prefetch.SHORT_SECONDS", 60)
        results = sweeps.run(
            train, num_samples=160, max_workers=1, warm_start=False, path="out", **sweeps.REUSE
        )
    assert statuses(results) == ["completed"] * 150 + ["stopped"] + ["completed"] * 9
    assert [end.get("again") for end in records("out", "end") if end["trial"] == 151] == [
        "lost",
        None,
    ]
