"""A new source of metrics needs only a class, and an entry in the list of sources."""

import csv
from pathlib import Path

import pytest
from support.processes import write_script

import procpool_tune as pt
from procpool_tune.programs import runner
from procpool_tune.programs.metric_sources import MetricSource


class CsvFile(MetricSource):
    poll_seconds = 0.01
    rows_taken = 0

    def environment(self):
        Path("metrics.csv").touch()
        return {"CSV": "metrics.csv"}

    def poll(self):
        rows = list(csv.DictReader(Path("metrics.csv").read_text().splitlines()))
        for row in rows[self.rows_taken :]:
            self.run.steps.add_step({name: float(text) for name, text in row.items()})
            Path("taken").touch()
        self.rows_taken = len(rows)


@pytest.fixture
def steps_of(monkeypatch):
    """Run a shell script with the CSV source added, and return the steps that were reported."""
    reports = []
    monkeypatch.setattr(runner, "METRIC_SOURCES", [*runner.METRIC_SOURCES, CsvFile])
    monkeypatch.setattr(runner.trial_api, "report", lambda step, checkpoint: reports.append(step))

    def run(script):
        pt.command(["sh", write_script(script, "train.sh")])({})
        return reports

    return run


def test_a_source_is_polled_while_the_program_is_silent(steps_of):
    script = r"printf 'loss\n2\n' >> $CSV; until [ -e taken ]; do sleep 0.01; done"
    assert steps_of(script) == [{"loss": 2}]


def test_a_source_takes_what_the_program_wrote_just_before_it_exited(steps_of):
    assert steps_of(r"printf 'loss\n2\n1\n' >> $CSV") == [{"loss": 2}, {"loss": 1}]
