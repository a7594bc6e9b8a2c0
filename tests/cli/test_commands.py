"""The commands that read or stop a sweep work on live, dead and finished sweeps alike."""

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
from support.processes import isolated, python, start_script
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


def strict_json(text):
    """Parse JSON, and fail on NaN or Infinity, which other programs would reject."""
    return json.loads(text, parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def finished(hostile, tmp_path_factory):
    """The folder of a finished sweep full of hostile text, for tests that only read it."""
    with pytest.MonkeyPatch.context() as patch, isolated(tmp_path_factory.mktemp("cli"), patch):
        return str(hostile().path.absolute())


def test_status_counts_the_trials_and_shows_the_failures(finished):
    output = cli("status", finished)
    assert "7 completed, 1 failed" in output and "1 failed: ValueError: =[red]" in output


def test_status_as_json_has_the_state_and_the_best_trial(finished):
    status = strict_json(cli("status", finished, "--json"))
    assert (status["state"], status["live"], status["best"]["trial"]) == ("finished", False, 0)


def test_best_shows_the_trial_and_its_config(finished):
    output = cli("best", finished)
    assert output.startswith("trial 0: ") and "opt.none=None" in output


def test_best_as_json_keeps_the_names_of_metrics_exactly(finished, text):
    assert strict_json(cli("best", finished, "--json"))["metrics"][text] == 1


def test_logs_shows_the_output_and_the_traceback(finished):
    output = cli("logs", finished, "3")
    assert "raise ValueError" in output and "[red]" in output


def test_logs_refuses_a_trial_that_does_not_exist(finished):
    assert "no trial 8" in cli("logs", finished, "8", expect=1)


@pytest.mark.parametrize("words", ["status", "best", "logs 3", "export"])
def test_no_command_passes_an_escape_code_to_the_terminal(finished, words):
    command, *arguments = words.split()
    assert not {"\x1b", "\x07"} & set(cli(command, finished, *arguments))


def test_export_as_csv_has_every_trial_and_no_formula(finished):
    header, *rows = csv.reader(io.StringIO(cli("export", finished, "--format", "csv")))
    assert len(rows) == 8 and not any(
        cell.startswith("=") for row in [header, *rows] for cell in row
    )
    first = dict(zip(header, rows[0], strict=True))
    assert (first["status"], first["metrics/status"]) == ("completed", "7")
    assert first["note"].startswith("'=[red]") and first["config/opt.名前"] == "値"


def test_export_as_json_has_every_trial_with_null_for_nan(finished, text):
    trials = strict_json(cli("export", finished, "--format", "json"))
    assert [trial["metrics"].get(text) for trial in trials] == [1, 2, 3, None, None, 6, 7, 8]


@pytest.fixture
def live():
    """The process of a sweep in `out`, whose one trial has reported once and now hangs."""
    script = start_script(HANGS)
    wait_for_file("running")
    yield script
    script.kill()
    script.communicate()


@pytest.fixture
def dead(live):
    """The same sweep, after its supervisor was killed."""
    live.kill()
    live.communicate()


def test_status_shows_what_each_worker_of_a_live_sweep_is_doing(live):
    (worker,) = strict_json(cli("status", "out", "--json"))["workers"]
    assert (worker["trial"], worker["step"]) == (0, 1) and 0 < worker["seconds_to_deadline"] < 500
    assert (worker["value"], worker["config"]) == (1, {})
    assert "is running" in cli("status", "out") and "best so far: loss=1" in cli("status", "out")


def test_ls_shows_a_live_sweep_as_running(live):
    assert re.search(r"out .* running +1 running +loss=1", cli("ls"))


def test_best_says_if_no_trial_has_completed(live):
    assert "none has completed" in cli("best", "out", expect=1)


def test_status_calls_a_killed_sweep_dead_and_its_trial_interrupted(dead):
    assert "dead" in cli("status", "out", "--watch") and "1 interrupted" in cli("status", "out")


def test_stop_refuses_a_sweep_that_is_not_running(dead):
    assert "not running" in cli("stop", "out", expect=1)


@pytest.mark.needs_extras
def test_report_works_on_a_killed_sweep(dead):
    assert Path(cli("report", "out").strip()).is_file()


def test_stop_makes_run_return():
    script = start_script(HANGS)
    wait_for_file("running")
    assert "Stopped" in cli("stop", "out")
    assert (script.communicate()[0], script.returncode) == ("interrupted\n", 0)


def test_a_suspended_sweep_is_shown_as_such_and_stops_once_it_continues():
    script = start_script(HANGS)
    wait_for_file("running")
    script.send_signal(signal.SIGSTOP)
    wait_until(lambda: f"kill -CONT {script.pid}" in cli("status", "out"))
    assert "while it is suspended" in cli("stop", "out", expect=1)
    script.send_signal(signal.SIGCONT)
    assert script.communicate()[0] == "interrupted\n"


@pytest.mark.needs_extras
def test_report_replaces_only_its_own_file_unless_one_is_named(hostile):
    hostile()
    assert cli("report", "out") == cli("report", "out")
    Path("out/report.html").write_text("mine")
    assert "-o" in cli("report", "out", expect=1)
    assert Path("out/report.html").read_text() == "mine"


def test_best_gives_the_pareto_front_of_several_objectives():
    space = {"p": pt.grid_search([(1, 2), (2, 1), (3, 3)])}
    run(lambda config: config["p"], space, metric=["a", "b"], path="out")
    assert [trial["id"] for trial in strict_json(cli("best", "out", "--json"))] == [0, 1]


@pytest.mark.parametrize(
    "command",
    [
        "status",
        "best",
        "export",
        "tensorboard",
        "stop",
        pytest.param("report", marks=pytest.mark.needs_extras),
    ],
)
def test_a_folder_that_is_not_a_sweep_or_is_too_new_gets_a_one_line_error(command):
    Path("new").mkdir()
    Path("new/journal.jsonl").write_text('{"event":"sweep","format":99}\n')
    for folder, reason in [("new", "upgrade"), (".", "not a sweep"), ("missing", "no such folder")]:
        (line,) = cli(command, folder, expect=1).splitlines()
        assert reason in line


def test_the_command_line_runs_with_python_m():
    assert "doctor" in python("-m", "procpool_tune", "--help").stdout
    assert "Missing argument 'DIR'" in python("-m", "procpool_tune", "best", expect=2).stderr


def test_ls_lists_sweeps_at_any_depth_and_survives_a_broken_one():
    assert "no sweep" in cli("ls", expect=1)
    run(lambda config: 2, path="a/b/good")
    Path("bad").mkdir()
    Path("bad/journal.jsonl").write_text("mine")
    _, bad, good = cli("ls").splitlines()
    assert bad.split() == ["bad", "unreadable"] and re.match("a/b/good .*finished.*value=2", good)
    assert strict_json(cli("ls", "a", "--json"))[0]["counts"] == {"completed": 1}


def test_logs_follows_a_trial_and_shows_progress_bars_as_a_terminal_would():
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


def test_each_command_has_a_help_text_of_its_own():
    assert len({command.help for command in main.commands.values()}) == len(main.commands)
