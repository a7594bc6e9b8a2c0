"""`add`, `kill`, `rerun` and `set` change a running sweep, whose supervisor is another process."""

import json
import os
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.processes import start_script
from support.sweeps import records
from support.waiting import is_alive, wait_until

import procpool_tune as pt
from procpool_tune.cli import main
from procpool_tune.gpus import leases

SWEEP = """
    import json, os, sys
    from pathlib import Path
    import pytest
    from support.simulated_nvml import SimulatedNvml
    from support.waiting import wait_until
    import procpool_tune as pt

    options = json.loads(sys.argv[1])
    if options.get("gpus_per_trial"):
        SimulatedNvml(pytest.MonkeyPatch(), 3)

    def train(config):
        number, attempt = pt.get_context().trial_id, pt.get_context().attempt
        pt.report(loss=config["x"] + attempt)
        Path(f"running {number} {os.getpid()}").touch()
        wait_until(lambda: os.path.exists(f"end {number}") or os.path.exists("end all"))
        Path(f"running {number} {os.getpid()}").unlink()

    space = {"x": pt.uniform(0, 1), "kind": pt.choice([dict, list])}
    defaults = dict(num_samples=4, max_workers=1, gpus_per_trial=0, max_retries=1)
    pt.run(train, space, path="out", resume=True, where=lambda c: c["x"] != 0.75,
           **{**defaults, **options})
"""


@pytest.fixture
def start():
    """Starts or resumes the sweep in `out`. Each trial runs until the test calls `end`."""
    started = []

    def start(**options):
        sessions = len(records("out", "session"))
        started.append(start_script(SWEEP, json.dumps(options)))
        wait_until(lambda: len(records("out", "session")) > sessions and running())
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def ask(command, *words, expect=0):
    done = CliRunner().invoke(main, [command, "out", *words], catch_exceptions=False)
    assert done.exit_code == expect, done.output
    return done.output


def running():
    """Return the ids of the trials that are running now."""
    found = (path.name.split() for path in Path().glob("running *"))
    return {int(number) for _, number, pid in found if is_alive(pid)}


def end(*which):
    """Let the trials with these ids return, or every trial if given "all"."""
    for name in which:
        Path(f"end {name}").touch()


@pytest.mark.parametrize("search", ["random", "tpe"])
def test_add_kill_rerun_and_set_all_hold_after_the_supervisor_is_killed(start, search):
    sweep = start(search=search)
    assert "Queued as trial 1" in ask("add", '{"x": 0.25, "kind": "list"}')
    assert "Queued as trial 2" in ask("add", '{"x": 0.5}')
    assert "Trial 0 is stopped, at step 1" in ask("kill", "0")
    wait_until(lambda: running() == {1})
    end(1)
    wait_until(lambda: running() == {2})
    assert "Queued 1 again: 1" in ask("rerun", "completed")
    assert "Set num_samples=3" in ask("set", "--num-samples", "3")
    sweep.kill()
    wait_until(lambda: not running())
    resumed = start(search=search)
    end("all")
    assert "Going on with num_samples=3" in resumed.communicate()[1]
    results = pt.load("out")
    assert [(t.status, t.attempts) for t in results] == [
        ("stopped", 1),
        *[("completed", 2)] * 2,
        *[("completed", 1)] * 2,
    ]
    assert results[1].config == {"x": 0.25, "kind": "list"} and results[1].metrics["loss"] == 2.25
    assert results[2].config["x"] == 0.5 and results.best.id != 0
    # A new value in the script wins over the one from `set`. Added trials come on top of it.
    assert start_script(SWEEP, json.dumps({"num_samples": 5})).wait() == 0
    assert len(pt.load("out")) == 7


def assert_ends_undisturbed(sweep):
    end("all")
    assert sweep.wait() == 0 and [t.status for t in pt.load("out")] == ["completed"] * 4


def test_a_bad_request_says_why_and_harms_nothing(start):
    sweep = start()
    for words, cause, code in [
        (["add", '{"x": 2}'], "outside 0", 1),
        (["add", '{"y": 0}'], "the space lacks", 1),
        (["add", '{"x": NaN}'], "finite number", 1),
        (["add", "[1]"], "must be a dict", 1),
        (["add", '{"x": 0.75}'], "`where` rejects", 1),
        (["add", "{x: 1}"], "Write it as", 2),
        (["kill", "9"], "there is no trial 9", 1),
        (["rerun", "0"], "only a finished one", 1),
        (["rerun", "failed"], "no trial is failed", 1),
        (["rerun", "faild"], "statuses out of", 1),
        (["set"], "give one of", 2),
        (["set", "--gpus", "0"], "gpus_per_trial=0", 1),
        (["set", "--max-workers", "99999"], "at most", 1),
        (["set", "--time-budget", "soon"], "90m", 2),
    ]:
        assert cause in ask(*words, expect=code), words
    assert_ends_undisturbed(sweep)


def test_malformed_request_files_are_deleted_and_harm_nothing(start):
    sweep = start()
    Path("out/.requests").mkdir(exist_ok=True)
    for number, text in enumerate(["", "[" * 99_999, '{"set": {"num_samples": "x"}}', "\xff"]):
        Path(f"out/.requests/{number}-0000000a").write_text(text)
    os.mkfifo("out/.requests/5-0000000a")
    wait_until(lambda: not os.listdir("out/.requests"))
    assert_ends_undisturbed(sweep)


def test_a_request_to_a_suspended_sweep_is_refused_and_not_applied_later(start):
    sweep = start()
    sweep.send_signal(signal.SIGSTOP)
    assert "nothing was done, since the sweep is suspended" in ask("kill", "0", expect=1)
    sweep.send_signal(signal.SIGCONT)
    assert_ends_undisturbed(sweep)


def test_rerun_on_a_finished_sweep_says_how_to_do_it_from_the_script(start):
    assert_ends_undisturbed(start())
    assert "resume=True and rerun=[0]" in ask("rerun", "0", expect=1)


def test_the_pool_grows_and_shrinks_and_interrupts_nothing(start):
    start(num_samples=9)
    ask("set", "--max-workers", "3")
    wait_until(lambda: running() == {0, 1, 2})
    ask("set", "--max-workers", "1")
    end(0, 1, 2)
    wait_until(lambda: running() == {3})
    wait_until(lambda: len(json.loads(ask("status", "--json"))["workers"]) == 1)
    assert "3 completed" in ask("status") and len(records("out", "start")) == 4


def test_a_time_budget_that_is_already_spent_ends_the_sweep(start):
    sweep = start(num_samples=9)
    ask("set", "--time-budget", "0.01")
    assert sweep.wait() == 0 and records("out", "close")[0]["reason"] == "time_budget"


@pytest.mark.parametrize("take_turns", [True, False])
def test_set_gpus_adds_gpus_and_gives_up_others_when_their_trials_end(start, take_turns):
    def in_use():
        return sorted(gpu for t in pt.load("out") if t.id in running() for gpu in t.gpus)

    start(gpus_per_trial=1, gpus=[0, 1], max_workers=None, num_samples=99, take_turns=take_turns)
    wait_until(lambda: in_use() == ["0", "1"])
    assert "no single device" in ask("set", "--gpus", "7", expect=1)
    ask("set", "--gpus", "1,2")
    wait_until(lambda: take_turns or in_use() == ["0", "1", "2"])
    assert leases.is_taken("GPU-00aa-bbbb") == take_turns and "0" in in_use()
    end(0, 1)
    wait_until(lambda: in_use() == ["1", "2"] and not leases.is_taken("GPU-00aa-bbbb"))
    ask("set", "--max-workers", "1")
    end(*(before := running()))
    wait_until(lambda: len(in_use()) == 1 and not running() & before)
    wait_until(lambda: sum(leases.is_taken(f"GPU-{n}{n}aa-bbbb") for n in "012") == take_turns)
    assert {record["status"] for record in records("out", "end")} == {"completed"}
