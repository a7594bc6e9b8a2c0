"""A prefetched trial begins without asking the supervisor, which is not always safe."""

import pytest
from support.simulated_nvml import SimulatedNvml
from support.sweeps import run, statuses

from procpool_tune.core import prefetch

TRIALS = 130
"""Prefetching begins after 100 short trials in a row."""


@pytest.fixture
def count_prefetched(monkeypatch):
    """Runs short trials on one reused worker, and returns how many were sent to it ahead."""
    sent, action = [], prefetch.Prefetch
    monkeypatch.setattr(prefetch, "Prefetch", lambda *fields: sent.append(1) or action(*fields))
    # On a busy machine even an empty trial may not count as short.
    monkeypatch.setattr(prefetch, "SHORT_SECONDS", 60)

    def count(**options):
        options |= {"num_samples": TRIALS, "max_workers": 1, "max_trials_per_worker": 10**6}
        assert statuses(run(lambda config: 1.0, **options)) == ["completed"] * TRIALS
        return len(sent)

    return count


def test_short_trials_on_a_reused_worker_are_prefetched(count_prefetched):
    assert count_prefetched() > 0


def test_nothing_is_prefetched_on_a_gpu(count_prefetched, monkeypatch):
    """Between two trials, the supervisor may have to give up the GPU or set it aside."""
    SimulatedNvml(monkeypatch, count=1)
    assert count_prefetched(gpus_per_trial=1) == 0


def test_nothing_is_prefetched_under_stop(count_prefetched):
    """A stop rule may end the sweep at a trial's end, and the next must not have begun."""
    assert count_prefetched(stop=lambda trial, metrics: False) == 0
