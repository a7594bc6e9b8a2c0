"""A trial that hangs or dies gets a status and an error that say so, and harms no other trial."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support.sweeps import records, recycle_reasons, statuses
from support.waiting import hang, is_alive, wait_for_file, wait_until

import procpool_tune as pt
from procpool_tune.worker import trial_api

FIRST_IS_BAD = {"bad": pt.grid_search([True, False])}


def hanging(config):
    match config["how"]:
        case "sleep":
            time.sleep(1_000)
        case "holding the GIL":
            ctypes.PyDLL(None).sleep(1_000)
        case "regular expression":
            re.match("(a+)+$", "a" * 100 + "!")
        case "stopped":
            os.kill(os.getpid(), signal.SIGSTOP)
        case "deadlock":
            threading.Semaphore(0).acquire()
        case "all signals blocked":
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            time.sleep(1_000)
        case "descriptors closed":
            os.closerange(0, 1_000)
            time.sleep(1_000)
    return 1.0


@pytest.mark.parametrize(
    ("how", "line"),
    [
        ("sleep", "time.sleep(1_000)"),
        ("holding the GIL", "PyDLL(None).sleep"),
        ("regular expression", "re.match("),
        ("stopped", "signal.SIGSTOP"),
        ("deadlock", "Semaphore(0)"),
        ("all signals blocked", "SIGKILL"),
        ("descriptors closed", "SIGKILL"),
    ],
)
def test_a_hang_is_timed_out_with_its_stack(run, how, line):
    results = run(hanging, {"how": pt.grid_search([how, None])}, timeout=0.5, max_workers=1)
    assert statuses(results) == ["timed_out", "completed"]
    assert line in results[0].error


def test_stall_timeout_spares_a_trial_that_keeps_reporting(run):
    def train(config):
        pt.report(n=0)
        if config["bad"]:
            print("last words")
            hang()
        while pt.load("out")[0].status != "timed_out":
            pt.report(n=1)
            time.sleep(0.05)

    results = run(train, FIRST_IS_BAD, stall_timeout=2, path="out")
    assert statuses(results) == ["timed_out", "completed"]
    assert all(part in results[0].error for part in ("stall_timeout=2", "in hang", "last words"))


DEATHS = {
    "segfault": (lambda: ctypes.string_at(0), "crashed", "(?s)SIGSEGV.*in string_at"),
    "abort": (os.abort, "crashed", "SIGABRT"),
    "_exit(0)": (lambda: os._exit(0), "crashed", "code 0"),
    "_exit(3)": (lambda: os._exit(3), "crashed", "code 3"),
    "sys.exit(3)": (lambda: sys.exit(3), "failed", r"sys.exit\(3\)"),
    "exec": (lambda: os.execvp("true", ["true"]), "crashed", "code 0"),
    "SIGKILL": (lambda: os.kill(os.getpid(), signal.SIGKILL), "crashed", "SIGKILL"),
    "its group": (lambda: os.killpg(0, signal.SIGKILL), "crashed", "SIGKILL"),
    "its parent": (lambda: os.kill(os.getppid(), signal.SIGKILL) or hang(), "crashed", "SIGKILL"),
}


@pytest.mark.cold_start
@pytest.mark.parametrize("how", DEATHS)
def test_a_crash_is_named_and_earlier_reports_are_kept(run, how):
    """The cold case matters most, since there the parent that a trial may kill is its keeper."""
    die, status, pattern = DEATHS[how]

    def train(config):
        pt.report(loss=0 if config["bad"] else 1)
        if config["bad"]:
            die()

    results = run(train, FIRST_IS_BAD, max_workers=1)
    assert statuses(results) == [status, "completed"]
    assert re.search(pattern, results[0].error)
    assert (len(results[0].history), results.best.id) == (1, 1)


@pytest.mark.cold_start
@pytest.mark.parametrize("ending", ["hangs", "crashes", "returns"])
def test_children_are_gone_before_the_slot_is_reused(run, ending):
    """With no template in between, the keeper alone must find every child and orphan."""

    def train(config):
        if not config["bad"]:
            return sum(is_alive(pid) for pid in Path("pids").read_text().split())
        pids = [
            subprocess.Popen(["sleep", "1000"], **options).pid
            for options in ({}, {"process_group": 0}, {"start_new_session": True, "env": {}})
        ]
        orphan = subprocess.check_output("setsid sleep 1000 >/dev/null & echo $!", shell=True)
        fork = os.fork() or hang()
        Path("pids").write_text(" ".join(map(str, [*pids, int(orphan), fork])))
        {"hangs": hang, "crashes": os.abort, "returns": int}[ending]()

    results = run(train, FIRST_IS_BAD, timeout=2, max_workers=1)
    assert results[1].metrics["value"] == 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_worker_that_dies_or_stops_halfway_through_a_message_costs_only_its_trial(run, number):
    def train(config):
        if config["bad"]:
            half = (4_000_000).to_bytes(4, "little") + bytes(2_000_000)
            trial_api.current._channel.socket.sendall(half)
            Path("sent").touch()
            os.kill(os.getpid(), number)
        wait_for_file("sent")
        pt.report(text="x" * 4_000_000)

    results = run(train, FIRST_IS_BAD, timeout=3)
    assert statuses(results) == [
        "crashed" if number == signal.SIGKILL else "timed_out",
        "completed",
    ]
    assert len(results[1].metrics["text"]) == 4_000_000


def test_a_worker_killed_while_idle_or_starting_costs_no_trial(run):
    class KillsItsFirstLoader:
        def __reduce__(self):
            source = "os.path.exists('once') or os.mkdir('once') or os.kill(os.getpid(), 9)"
            return eval, (f"(lambda os: {source})(__import__('os'))",)

    pids = []

    class KillsTheIdleWorker(pt.Searcher):
        def setup(self, space, objectives, seed):
            pass

        def ask(self, trial_id, fixed):
            if trial_id == 1:
                os.kill(pids[0], signal.SIGKILL)
                wait_until(lambda: not is_alive(pids[0]))
            return {"x": trial_id / 10}

    results = run(
        lambda config: pt.report(pid=os.getpid()),
        {"x": pt.uniform(0, 1), "trap": KillsItsFirstLoader()},
        num_samples=2,
        search=KillsTheIdleWorker(),
        stop=lambda trial, metrics: pids.append(metrics["pid"]),
        max_workers=1,
        max_trials_per_worker=9,
    )
    assert [(t.status, t.attempts) for t in results] == [("completed", 1)] * 2


def test_a_reused_worker_is_replaced_if_a_trial_leaves_a_thread_running(run):
    def train(config):
        threading.Thread(target=hang, name="uploader").start()
        return os.getpid()

    results = run(train, num_samples=2, max_workers=1, max_trials_per_worker=9)
    assert len({trial.metrics["value"] for trial in results}) == 2
    assert recycle_reasons(results)[0] == "a trial left the thread 'uploader' running"


def test_memory_limit_covers_the_process_tree(run):
    def train(config):
        if config["bad"]:
            hog = "import time; held = b'x' * 150_000_000; time.sleep(1000)"
            for child in [subprocess.Popen([sys.executable, "-c", hog]) for _ in range(2)]:
                child.wait()

    results = run(train, FIRST_IS_BAD, memory_limit="250MB", max_workers=1)
    assert statuses(results) == ["out_of_memory", "completed"]
    assert "memory_limit=250 MB" in results[0].error


@pytest.mark.parametrize(
    ("max_retries", "status"), [(4, "completed"), (3, "out_of_memory")], ids=["enough", "too few"]
)
def test_every_kind_of_failure_is_retried_up_to_max_retries(run, max_retries, status):
    def train(config):
        attempt = pt.get_context().attempt
        return [lambda: 1 / 0, os.abort, hang, lambda: bytes(2**60), lambda: 1.0][attempt - 1]()

    (trial,) = run(train, max_retries=max_retries, timeout=0.5)
    assert (trial.status, trial.attempts) == (status, max_retries + 1)
    assert (trial.error is None) == (status == "completed")


def test_a_sweep_whose_first_twenty_trials_fail_stops_with_the_cause(run):
    with pytest.raises(pt.SweepError, match="first 20 trials.*KeyError: 'typo'"):
        run(lambda config: config["typo"], num_samples=10_000)


def test_quick_failures_do_not_stop_a_sweep_whose_first_trial_is_still_training(run):
    def train(config):
        assert config["n"] == 0
        wait_until(lambda: len(records("out", "end")) == 24)

    results = run(train, {"n": pt.grid_search(range(25))}, path="out")
    assert statuses(results) == ["completed"] + ["failed"] * 24


@pytest.mark.parametrize(
    ("size", "allowed"), [(1, {"completed"}), (3_000_000, {"completed", "crashed"})]
)
def test_a_child_killed_while_it_reports_does_not_hang_its_trial(run, size, allowed):
    """A large report takes several writes, so the kill may cut it off, which crashes the trial."""

    def train(config):
        if (child := os.fork()) == 0:
            while True:
                pt.report(text="x" * size)
        wait_until(lambda: pt.load("out")[pt.get_context().trial_id].step)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        pt.report(text="last")

    for trial in run(train, num_samples=4, stop=lambda trial, metrics: False, path="out"):
        assert trial.status in allowed
        assert "cut off halfway" in trial.error if trial.error else trial.metrics["text"] == "last"


def test_garbage_that_blocks_when_collected_does_not_lose_the_result(run):
    class Prefetcher:
        def __init__(self):
            self.itself, self.thread = self, threading.Thread(target=hang)
            self.thread.start()

        def __del__(self):
            self.thread.join()

    assert run(lambda config: Prefetcher() and 1.0).best.metrics["value"] == 1
