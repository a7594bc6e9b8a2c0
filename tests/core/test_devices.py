"""The core's decisions about GPUs, in simulation."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.simulator import Simulation

import procpool_tune as pt
from benchmarks import packing
from benchmarks.modelled_gpu import GB, Job, Machine
from procpool_tune.core.outcomes import blames_device
from procpool_tune.model.events import SlotSpec

quick = settings(max_examples=100, derandomize=True, database=None, deadline=None)
pools = st.builds(
    lambda gpus, each, leased: [
        SlotSpec({}, (n,), shared=each > 1, watched=(int(n),), leases=(n,) * leased)
        for n in "0123"[:gpus] * each
    ],
    st.integers(2, 4),
    st.integers(1, 3),
    st.booleans(),
)


def simulate(specs, seed, trials=60, **options):
    space, curve = {"x": pt.uniform(0, 1)}, lambda config, step: 1.0
    return Simulation(space, curve, trials=trials, steps=3, specs=specs, seed=seed, **options).run()


def set_aside(done):
    return {text.split()[1] for text in done.state.warnings if "set aside" in text}


@quick
@given(pools, st.integers())
def test_a_failing_gpu_costs_no_trial_and_few_attempts(specs, seed):
    done = simulate(specs, seed, bad_gpus=["0"])
    assert {trial.status for trial in done.trials} == {"completed"}
    assert set_aside(done) <= {"0"} and sum(t.attempts - 1 for t in done.trials) <= 12
    assert specs[0].leases or set_aside(done)


@quick
@given(pools, st.integers(), st.sampled_from([0.1, 0.5, 1]))
def test_trials_that_fail_on_any_gpu_cost_no_gpu(specs, seed, share):
    bad = random.Random(seed).sample(range(19), round(19 * share))
    done = simulate(specs, seed, trials=19, bad_trials=bad)
    assert {trial.id for trial in done.trials if trial.status == "failed"} == set(bad)
    assert not set_aside(done) and max(trial.attempts for trial in done.trials) <= 3


@quick
@given(pools, st.integers(), st.sampled_from([[], ["1"]]))
def test_a_crowded_gpu_costs_no_trial_and_is_not_given_up(specs, seed, bad):
    bad = bad if len({spec.gpus for spec in specs}) > 3 else []
    done = simulate(specs, seed, trials=30, crowded_gpus=["0"], bad_gpus=bad)
    assert {trial.status for trial in done.trials} == {"completed"}
    assert set_aside(done) <= set(bad)


def test_with_one_gpu_there_is_nothing_to_compare():
    done = simulate([SlotSpec({}, ("0",))], 0, trials=5, bad_trials=[1])
    assert (done.trials[1].status, done.trials[1].attempts) == ("failed", 1)


def test_which_errors_a_gpu_could_have_caused():
    could = [
        "AcceleratorError: CUDA error: uncorrectable ECC error encountered",
        "RuntimeError: CUDA unknown error - this may be due to an incorrectly set up environment",
        "RuntimeError: No CUDA GPUs are available",
        "RuntimeError: CUDA driver initialization failed, you might not have a CUDA gpu.",
        "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED",
        "XlaRuntimeError: INTERNAL: CUDA_ERROR_LAUNCH_FAILED",
    ]
    could_not = [
        "RuntimeError: CUDA error: device-side assert triggered",
        "RuntimeError: Expected all tensors to be on the same device, but found cuda:0 and cpu",
        "ValueError: diverged\n    model.cuda()\n    error = loss(model)",
    ]
    assert all(map(blames_device, could)) and not any(map(blames_device, could_not))


def levels(machine):
    return [record["trials"] for record in machine.journal if record["event"] == "packing"]


def auto(jobs, **options):
    return Machine(jobs, **{"gpus": 1, "level": 16, "packed": True, **options}).run()


@pytest.mark.parametrize("reports", [True, False])
@pytest.mark.parametrize(
    ("memory", "compute", "highest"), [(13, 0.1, 1), (7, 0.1, 3), (0.5, 0.02, 16)]
)
def test_auto_goes_as_far_as_memory_allows(memory, compute, highest, reports):
    machine = auto([Job(int(memory * GB), compute, 20, 10, reports)] * 90)
    assert max(levels(machine), default=1) == highest
    assert {trial.attempts for trial in machine.state.trials} == {1}


def test_auto_goes_back_when_steps_a_second_do_not_rise_and_tries_ever_more_rarely():
    machine = auto([Job(GB, 1.0, 0.02, 1_000)] * 20)
    assert (
        levels(machine) == [2, 1] * (len(levels(machine)) // 2) and 2 <= len(levels(machine)) <= 8
    )


def test_auto_backs_off_after_running_out_and_reruns_that_trial_alone():
    small, large = Job(GB, 0.05, 5, 10), Job(20 * GB, 0.05, 5, 10)
    machine = auto([small] * 30 + [large] + [small] * 30, level=8)
    changes = [(r["trials"], r["reason"]) for r in machine.journal if r["event"] == "packing"]
    assert (7, "a trial ran out of memory") in changes and machine.state.trials[30].alone


def test_a_trial_that_has_always_been_alone_is_not_rerun_alone():
    (trial,) = auto([Job(30 * GB, 0.1, 5, 10)]).state.trials
    assert (trial.status, trial.attempts) == ("out_of_memory", 1)


@settings(quick, max_examples=25)
@given(st.sampled_from(list(packing.MIXES)), st.integers(1, 3), st.booleans(), st.integers())
def test_auto_loses_no_trial_and_keeps_to_the_level_in_the_journal(mix, gpus, reports, seed):
    machine = auto(packing.jobs(packing.MIXES[mix], 40, seed, reports), gpus=gpus, seed=seed)
    assert {trial.status for trial in machine.state.trials} == {"completed"}
    allowed, running = {}, {}
    for record in machine.journal:
        if record["event"] == "packing":
            allowed[record["gpus"]] = record["trials"]
        elif record["event"] == "start":
            running[record["trial"]] = record["gpus"]
            assert list(running.values()).count(record["gpus"]) <= allowed.get(record["gpus"], 1)
        elif record["event"] == "end":
            del running[record["trial"]]
