"""Prefetching, in simulation: no race with a worker loses a trial or runs one twice."""

import math
from collections import Counter
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st
from support.invariants import check_attempts, check_everything, check_starts, check_transitions
from support.simulator import Simulation

import procpool_tune as pt
from procpool_tune.core import prefetch
from procpool_tune.model.events import SlotSpec
from procpool_tune.model.options import Reuse

quick = settings(max_examples=100, derandomize=True, database=None, deadline=None)
sweeps = st.fixed_dictionaries(
    {
        "trials": st.integers(10, 60),
        "steps": st.integers(1, 3),
        "specs": st.sampled_from([[SlotSpec({})] * count for count in (1, 2, 4)]),
        "fault_rate": st.sampled_from([0, 0.1, 0.4]),
        "checkpoint_every": st.sampled_from([0, 0, 1]),
        "per_worker": st.booleans(),
        "runs_inline": st.booleans(),
        "max_retries": st.integers(0, 2),
        "max_trials_per_worker": st.sampled_from([3, math.inf]),
        "seed": st.integers(0, 10**6),
    }
)
PLAIN = {"trials": 150, "steps": 1, "checkpoint_every": 0, "runs_inline": True}


def simulate(options, short_in_a_row=2, **more):
    """Run a sweep that starts to prefetch after that many short trials, and check it."""
    options = {**options, **more}
    with mock.patch.object(prefetch, "_SHORT_IN_A_ROW", short_in_a_row):
        space, curve = {"x": pt.uniform(0, 1)}, lambda config, step: config["x"]
        done = Simulation(space, curve, prefetch=True, **options).run()
    check_everything(done)
    check_starts(done, options.get("past", ()))
    return done


def every_trial_finished(done):
    return check_attempts(done.journal) == set(range(len(done.trials)))


@quick
@given(sweeps)
def test_every_trial_finishes_whatever_the_workers_do(options):
    done = simulate(options)
    assert every_trial_finished(done) and len(done.trials) == options["trials"]


@quick
@given(sweeps)
def test_without_faults_each_trial_takes_one_attempt(options):
    done = simulate(options, fault_rate=0)
    assert {(trial.status, trial.attempts) for trial in done.trials} == {("completed", 1)}


@quick
@given(sweeps)
def test_each_control_request_is_answered_and_strands_no_trial(options):
    done = simulate(options, control_requests=True)
    answers = [record["id"] for record in done.journal if record["event"] == "request"]
    assert Counter(answers) == Counter(done.user.sent) and every_trial_finished(done)
    check_transitions(done)


@quick
@given(sweeps, st.floats(0, 1))
def test_any_prefix_of_a_journal_resumes(options, share):
    journal = simulate(options).journal
    resumed = simulate(options, past=journal[: round(share * len(journal))])
    assert every_trial_finished(resumed) and len(resumed.trials) == options["trials"]


def test_the_simulator_reaches_every_fate_of_a_prefetched_trial():
    options = PLAIN | {"trials": 40, "specs": [SlotSpec({})] * 3, "fault_rate": 0.1}
    runs = (simulate(options, seed=seed, control_requests=True) for seed in range(60))
    assert set(sum((done.prefetch_counts for done in runs), Counter())) == {
        "begun",
        "begun during a kill",
        "dropped",
        "lost with its worker",
        "cancelled",
        "cancelled too late",
    }


def test_prefetching_starts_only_after_a_long_run_of_short_trials():
    in_a_row = prefetch._SHORT_IN_A_ROW
    assert not simulate(PLAIN, in_a_row, trials=in_a_row).prefetch_counts
    assert simulate(PLAIN, in_a_row, trials=in_a_row + 50).prefetch_counts["begun"] > 30


def test_nothing_is_prefetched_on_a_gpu():
    assert not simulate(PLAIN, specs=[SlotSpec({}, ("0",))]).prefetch_counts


def test_nothing_is_prefetched_when_each_trial_has_a_new_process():
    assert not simulate(PLAIN, reuse=Reuse.AUTOMATIC).prefetch_counts
