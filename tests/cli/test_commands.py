import csv
import io
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.processes import python, start_script
from support.sweeps import run
from support.waiting import wait_for_file, wait_until

import procpool_tune as pt
from procpool_tune.cli import main

HANGS = """
    import time
    import procpool_tune as pt

    def train(config):
        pt.report(loss=1)
        open("running", "w").close()
        time.sleep(1000)

    print(pt.run(train, {}, gpus_per_trial=0, timeout=500, path="out", stop={"loss": 0})[0].status)
"""


def cli(*arguments, expect=0):
    done = CliRunner().invoke(main, arguments, catch_exceptions=False, color=True)
    assert done.exit_code == expect, done.output
    return done.output


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_each_command_answers_and_passes_on_no_escape_code(hostile, text):
    hostile()
    outputs = [cli("status", "out"), cli("best", "out"), cli("logs", "out", "3")]
    assert "7 completed, 1 failed" in outputs[0] and "1 failed: ValueError: =[red]" in outputs[0]
    assert outputs[1].startswith("trial 0: ") and "opt.none=None" in outputs[1]
    assert "raise ValueError" in outputs[2] and "[red]" in outputs[2]
    assert not {"\x1b", "\x07"} & set("".join([*outputs, cli("export", "out")]))
    assert strict(cli("best", "out", "--json"))["metrics"][text] == 1
    status = strict(cli("status", "out", "--json"))
    assert (status["state"], status["live"], status["best"]["trial"]) == ("finished", False, 0)
    assert "no trial 8" in cli("logs", "out", "8", expect=1)


def test_exports_hold_every_trial_and_no_formula(hostile, text):
    hostile()
    header, *rows = csv.reader(io.StringIO(cli("export", "out", "--format", "csv")))
    assert len(rows) == 8 and not any(
        cell.startswith("=") for row in [header, *rows] for cell in row
    )
    first = dict(zip(header, rows[0], strict=True))
    assert (first["status"], first["metrics/status"]) == ("completed", "7")
    assert first["note"].startswith("'=[red]") and first["config/opt.名前"] == "値"
    trials = strict(cli("export", "out", "--format", "json"))
    assert [trial["metrics"].get(text) for trial in trials] == [1, 2, 3, None, None, 6, 7, 8]


def test_status_tells_a_live_sweep_from_a_dead_one():
    script = start_script(HANGS)
    wait_for_file("running")
    (worker,) = strict(cli("status", "out", "--json"))["workers"]
    assert (worker["trial"], worker["step"]) == (0, 1) and 0 < worker["seconds_to_deadline"] < 500
    assert (worker["value"], worker["config"]) == (1, {})
    assert "is running" in cli("status", "out") and "best so far: loss=1" in cli("status", "out")
    assert re.search(r"out .* running +1 running +loss=1", cli("ls"))
    assert "none has completed" in cli("best", "out", expect=1)
    script.kill()
    script.communicate()
    assert "dead" in cli("status", "out", "--watch") and "1 interrupted" in cli("status", "out")
    assert "not running" in cli("stop", "out", expect=1)
    assert Path(cli("report", "out").strip()).is_file()


def test_stop_makes_run_return():
    script = start_script(HANGS)
    wait_for_file("running")
    assert "Stopped" in cli("stop", "out")
    assert (script.communicate()[0], script.returncode) == ("interrupted\n", 0)


def test_a_suspended_sweep_is_called_so_and_stops_when_it_goes_on():
    script = start_script(HANGS)
    wait_for_file("running")
    script.send_signal(signal.SIGSTOP)
    wait_until(lambda: f"kill -CONT {script.pid}" in cli("status", "out"))
    assert "while it is suspended" in cli("stop", "out", expect=1)
    script.send_signal(signal.SIGCONT)
    assert script.communicate()[0] == "interrupted\n"


def test_report_replaces_only_its_own_file_unless_one_is_named(hostile):
    hostile()
    assert cli("report", "out") == cli("report", "out")
    Path("out/report.html").write_text("mine")
    assert "-o" in cli("report", "out", expect=1)
    assert Path("out/report.html").read_text() == "mine"


def test_best_gives_the_front_of_several_objectives():
    space = {"p": pt.grid_search([(1, 2), (2, 1), (3, 3)])}
    run(lambda config: config["p"], space, metric=["a", "b"], path="out")
    assert [trial["id"] for trial in strict(cli("best", "out", "--json"))] == [0, 1]


@pytest.mark.parametrize("command", ["status", "best", "export", "report", "tensorboard", "stop"])
def test_a_folder_that_is_no_sweep_or_too_new_gets_one_line(command):
    Path("new").mkdir()
    Path("new/journal.jsonl").write_text('{"event":"sweep","format":99}\n')
    for folder, reason in [("new", "upgrade"), (".", "not a sweep"), ("missing", "no such folder")]:
        (line,) = cli(command, folder, expect=1).splitlines()
        assert reason in line


def test_it_runs_as_a_module():
    assert "doctor" in python("-m", "procpool_tune", "--help").stdout
    assert "Missing argument 'DIR'" in python("-m", "procpool_tune", "best", expect=2).stderr


def test_ls_lists_sweeps_at_any_depth_and_survives_a_broken_one():
    assert "no sweep" in cli("ls", expect=1)
    run(lambda config: 2, path="a/b/good")
    Path("bad").mkdir()
    Path("bad/journal.jsonl").write_text("mine")
    _, bad, good = cli("ls").splitlines()
    assert bad.split() == ["bad", "unreadable"] and re.match("a/b/good .*finished.*value=2", good)
    assert strict(cli("ls", "a", "--json"))[0]["counts"] == {"completed": 1}


def test_logs_follows_a_trial_and_leaves_bars_as_a_terminal_would():
    source = r"""
        from support.sweeps import run
        from support.waiting import wait_for_file

        def train(config):
            print("\x1b[31mfirst\x1b[0m")
            wait_for_file("seen")
            print("\router 1\n\rinner 10\x1b[A\router 2\n\r\x1b[Kinner 9\b8\nlast", end="")
            raise ValueError("the end")

        run(train, path="out")
    """
    script = start_script(source)
    wait_for_file("out/trials/0/output.log")
    command = [sys.executable, "-m", "procpool_tune", "logs", "out", "0", "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        assert follower.stdout.readline() == "first\n"
        Path("seen").touch()
        assert follower.stdout.read().startswith(
            "outer 2\ninner 8\nlast\nTrial 0 failed: ValueError"
        )
    script.communicate()
