"""A callback sees each trial once and in order, and can neither slow nor stop the sweep."""

import os
import threading

import pytest
from support.sweeps import records, run, statuses
from support.waiting import hang, wait_until

import procpool_tune as pt


class Recording(pt.Callback):
    def __init__(self):
        self.calls = []

    def on_trial_start(self, trial):
        self.calls.append(("start", trial.id))

    def on_report(self, trial, metrics):
        self.calls.append(("report", metrics["value"]))

    def on_trial_end(self, trial):
        self.calls.append(("end", trial.status))

    def on_sweep_end(self, results):
        self.calls.append(("best", results.best.id))


def test_hooks_come_in_order_and_a_retried_trial_starts_and_ends_once():
    def train(config):
        attempt = pt.get_context().attempt
        pt.report(value=attempt)
        if attempt == 1:
            os.abort()

    callback = Recording()
    run(train, callbacks=[callback], max_retries=1)
    reports = [("report", 1), ("report", 2)]
    assert callback.calls == [("start", 0), *reports, ("end", "completed"), ("best", 0)]


def test_a_resumed_sweep_calls_hooks_only_for_its_new_trials():
    def train(config):
        return 1.0 - pt.get_context().trial_id

    callback = Recording()
    run(train, path="out")
    run(train, callbacks=[callback], num_samples=2, path="out", resume=True)
    assert callback.calls == [("start", 1), ("report", 0), ("end", "completed"), ("best", 1)]


def test_a_raising_callback_warns_once_and_harms_nothing():
    class Raises(Recording):
        def on_trial_start(self, trial):
            raise SystemExit("oops")

    callback = Raises()
    with pytest.warns(pt.SweepWarning, match="Raises raised SystemExit.*on_trial_start") as caught:
        results = run(lambda config: 1.0, num_samples=3, callbacks=[callback])
    assert len(caught) == 1 and len(callback.calls) == 7 and statuses(results) == ["completed"] * 3


def test_a_slow_callback_holds_up_no_trial():
    class WaitsForTheEnd(Recording):
        def on_trial_start(self, trial):
            wait_until(lambda: records("out", "close"))

    callback = WaitsForTheEnd()
    options = {"timeout": 0.5, "callbacks": [callback], "path": "out"}
    run(lambda config: pt.get_context().trial_id or hang(), num_samples=2, **options)
    assert ("end", "timed_out") in callback.calls and callback.calls[-1] == ("best", 1)


def test_a_hung_callback_is_given_up_on(monkeypatch):
    monkeypatch.setattr("procpool_tune.views.callbacks.HUNG_SECONDS", 0.5)
    release = threading.Event()

    class Hangs(pt.Callback):
        def on_trial_end(self, trial):
            release.wait()

    with pytest.warns(pt.SweepWarning, match="Hangs had not caught up"):
        assert run(lambda config: 1.0, callbacks=[Hangs()]).best.id == 0
    release.set()
