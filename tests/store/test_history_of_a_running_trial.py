"""A `stop` function may read a trial's history at every report, at a cost that does not grow."""

from support.sweeps import run

import procpool_tune as pt
from procpool_tune.store import files


def test_each_report_is_decoded_only_a_few_times(monkeypatch):
    decoded, with_step = [], files.with_step
    monkeypatch.setattr(files, "with_step", lambda *a: decoded.append(a) or with_step(*a))

    def train(config):
        for step in range(300):
            pt.report(loss=step)

    def stop(trial, metrics):
        assert [report["loss"] for report in trial.history] == list(range(trial.step))
        trial.history.clear()

    assert run(train, stop=stop)[0].status == "completed" and len(decoded) < 4 * 300
