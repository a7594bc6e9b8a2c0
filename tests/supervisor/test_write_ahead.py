"""A record is in the journal before anything acts on it, so that no kill can lose its cause."""

import time

import pytest
from support.sweeps import records, run

import procpool_tune as pt
from procpool_tune.store.journal import JournalWriter


@pytest.fixture(autouse=True)
def slow_journal(monkeypatch):
    """If an action ran first, its trial would have ample time to see the journal without it."""
    write = JournalWriter.write

    def write_slowly(self, batch):
        if any(record["event"] in ("start", "report") for record in batch):
            time.sleep(0.3)
        write(self, batch)

    monkeypatch.setattr(JournalWriter, "write", write_slowly)


def test_a_trial_begins_only_after_its_start_is_written():
    results = run(lambda config: len(records("out", "start")), path="out")
    assert results[0].metrics["value"] == 1


def test_a_trial_is_stopped_only_after_the_decision_is_written():
    def train(config):
        try:
            pt.report(loss=1)
        finally:
            print([record.get("halt") for record in records("out", "report")])

    assert run(train, stop={"training_iteration": 1}, path="out")[0].log == "['finish']\n"
