"""Any exception comes back as readable text, and no amount of output overwhelms the supervisor."""

import threading

import pytest
from support import sweeps
from support.processes import run_script
from support.sweeps import statuses
from support.waiting import hang

import procpool_tune as pt
from procpool_tune import limits


def test_any_exception_comes_back_as_text(run):
    class Awkward(Exception):
        def __init__(self, first, second):
            super().__init__(threading.Lock())

    class Mute(BaseException):
        def __str__(self):
            raise ValueError

    def train(config):
        raise [Awkward(1, 2), Mute(), ValueError("x" * 5_000_000), OSError("\udcff")][config["n"]]

    results = run(train, {"n": pt.grid_search(range(4))})
    for trial, name in zip(results, ["Awkward", "Mute", "ValueError", "OSError"], strict=True):
        assert trial.status == "failed" and name in trial.error and "raise [Awkward" in trial.error
        assert len(trial.error) < limits.ERROR_CHARACTERS + 100


@pytest.mark.cold_start
def test_tracebacks_and_stack_dumps_show_the_source_of_the_script(warm_start):
    """A cold worker gets no source lines from a template. `train` also holds a nested class."""
    done = run_script(f"""
        import collections, time
        import procpool_tune as pt

        def train(config):
            class Tally:
                counts = collections.Counter()
            if config["hang"]:
                time.sleep(len(Tally.counts) + 1000)
            raise KeyError("mine")

        for trial in pt.run(train, dict(hang=pt.grid_search([0, 1])), timeout=1, gpus_per_trial=0,
                            warm_start={warm_start}):
            print(trial.error)
    """)
    assert 'sweep.py", line 10, in train\n    raise KeyError("mine")' in done.stdout
    assert 'sweep.py", line 9 in train\n    time.sleep(len(' in done.stdout


@pytest.mark.parametrize(
    ("make", "refusal"),
    [
        (lambda: "x" * 9_000_000, "over the limit of 8,388,608"),
        (lambda: [0] * 200_000, "more than 100,000 values"),
        (lambda: eval("[" * 50 + "]" * 50), "more than 32 levels"),
    ],
)
def test_a_report_past_a_limit_fails_its_trial(make, refusal):
    (trial,) = sweeps.run(lambda config: pt.report(big=make()))
    assert trial.status == "failed" and refusal in trial.error


def test_endless_output_is_cut_with_a_mark():
    def train(config):
        print("first")
        for _ in range(30):
            print("x" * 1_000_000)
        print("last")

    log = sweeps.run(train)[0].log
    assert log.startswith("first") and log.endswith("last\n") and "bytes of output truncated" in log
    assert len(log) < limits.LOG_HEAD_BYTES + limits.LOG_TAIL_BYTES + 100


def test_a_flood_of_reports_costs_the_supervisor_no_memory():
    done = run_script("""
        import procpool_tune as pt

        def train(config):
            for n in range(100_000):
                pt.report({f"new name {n}": "x" * 2000})

        results = pt.run(train, {}, gpus_per_trial=0, progress=False)
        print(results[0].step)
        print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
    """)
    steps, kilobytes = map(int, done.stdout.split())
    assert steps == 100_000 and kilobytes < 100_000


def test_a_flood_of_reports_delays_no_timeout(run):
    def train(config):
        while config["floods"]:
            pt.report(n=1)
        hang()

    results = run(train, {"floods": pt.grid_search([True, False])}, timeout=1)
    assert statuses(results) == ["timed_out"] * 2 and results[0].step > 100
