"""A sweep records what was run, and `resume` continues from that record."""

import importlib.metadata
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.processes import ROOT, python, run_script, write_script
from support.sweeps import records, run
from support.waiting import wait_until

import procpool_tune as pt
from procpool_tune.cli import main
from procpool_tune.store import status_cache

PROGRAM = """
    import json, os, sys, time
    text = [open(a).read() for a in sys.argv if a.endswith("config.json")]
    arguments = [a for a in sys.argv[1:] if not a.endswith("config.json")]
    with open("calls", "a") as calls:
        print(json.dumps([arguments, text, os.environ.get("KEY"), os.environ.get("X")]), file=calls)
    while os.path.exists("hold"):
        time.sleep(0.01)
    print("loss=1")
"""
FILE = """
program: train.py
command: ["${interpreter}", "${program}", "--token=${envvar:SECRET}", "{seed}", "${args}", "${args_json_file}"]
env: {KEY: "a ${envvar:SECRET}", X: "{x}"}
metrics: {loss: 'loss=(\\S+)'}
gpus_per_trial: 0
parameters:
  x: {min: 0.0, max: 1.0}
  text: {value: "it's $(a) {b} é"}
"""  # noqa: E501


@pytest.fixture(autouse=True)
def project(no_process_is_left, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter 2")
    write_script(PROGRAM, "train.py")
    Path("sweep.yaml").write_text(FILE)


def ask(*words, expect=0):
    done = CliRunner().invoke(main, words, catch_exceptions=False)
    assert done.exit_code == expect, done.output
    return done.output


def start(*flags):
    ask("run", "sweep.yaml", "--path", "out", "--num-samples=1", *flags)


def status(folder="out"):
    return json.loads(ask("status", folder, "--json"))


def calls():
    return list(map(json.loads, Path("calls").read_text().splitlines()))


def assert_no_secret_is_stored():
    assert not any(b"hunter" in p.read_bytes() for p in Path("out").rglob("*") if p.is_file())


def test_the_repeated_command_gives_the_program_what_its_trial_got(monkeypatch):
    monkeypatch.setattr(status_cache, "WORTH_SAVING_BYTES", 0)
    start()
    first = status()
    assert Path("out/.status.json").exists() and status() == first
    assert first["provenance"][0]["launch"]["sweep_file"] == FILE
    assert first["repeat"] in ask("status", "out")
    assert_no_secret_is_stored()
    subprocess.run(
        first["repeat"], shell=True, check=True, cwd="/", env=os.environ | {"TMPDIR": os.getcwd()}
    )
    assert calls()[0] == calls()[1] and "--token=hunter 2" in calls()[0][0]


def test_a_trial_is_repeated_with_the_command_that_it_ran_with():
    start()
    Path("sweep.yaml").write_text(FILE.replace("--token", "--other"))
    start("--resume", "--num-samples=2")
    assert "--token" in status()["repeat"] and "Command, from " in ask("status", "out")


def test_the_text_in_a_script_s_env_is_not_stored():
    env = {"KEY": os.environ["SECRET"], "X": "{x}"}
    command = pt.command([sys.executable, "train.py"], env=env, metrics={"loss": r"loss=(\S+)"})
    run(command, {"x": 5}, path="out")
    assert_no_secret_is_stored()
    assert 'env KEY="${KEY?}" X=5 ' in status()["repeat"]


def test_resume_needs_neither_the_file_nor_the_folder_s_place_nor_the_directory(monkeypatch):
    start("--timeout", "1h", "--no-progress")
    ask("resume", "out", "--rerun", "0")
    Path("sweep.yaml").unlink()
    Path("elsewhere").mkdir()
    Path("out").rename("elsewhere/moved")
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        said = ask("resume", "moved", "--num-samples", "3")
    assert "procpool-tune run" in said and "train.py" in said and "hunter" not in said
    assert "Warning" not in said and not Path("out").exists()
    assert [trial.attempts for trial in pt.load("elsewhere/moved")] == [2, 1, 1]
    assert len(calls()) == 4 and records("elsewhere/moved", "session")[-1]["timeout"] == 3600


def test_a_stopped_sweep_names_resume_which_finishes_it():
    Path("hold").touch()
    words = [sys.executable, "-m", "procpool_tune", "run", "sweep.yaml", "--path=out"]
    with subprocess.Popen([*words, "--num-samples=1"], stderr=subprocess.PIPE, text=True) as sweep:
        try:
            wait_until(Path("calls").exists)
            assert "is running" in ask("resume", "out", expect=1)
            command = f"`procpool-tune resume {Path('out').absolute()}"
            assert command in ask("stop", "out") and command in sweep.communicate()[1]
        finally:
            sweep.kill()
    Path("hold").unlink()
    assert "`resume` the sweep first" in ask("discard", "out", "0", expect=1)
    ask("resume", "out")
    assert pt.load("out")[0].status == "completed" and "To continue" not in ask("status", "out")
    assert f"{command} --rerun 0`" in ask("rerun", "out", "0", expect=1)


@pytest.mark.parametrize("theirs", ["out", "journal.jsonl"])
def test_resume_refuses_what_belongs_to_another_user(theirs, monkeypatch):
    def stat(path, **options):
        fields = list(os.stat(path, **options))
        fields[4] += path.name == theirs
        return os.stat_result(fields)

    start()
    monkeypatch.setattr(Path, "stat", stat)
    assert "another user" in ask("resume", "out", "--rerun=0", expect=1) and len(calls()) == 1


def test_resume_says_what_to_do_if_the_directory_is_gone(monkeypatch):
    Path("project").mkdir()
    for name in ("train.py", "sweep.yaml"):
        Path(name).rename(f"project/{name}")
    with monkeypatch.context() as patch:
        patch.chdir("project")
        start()
    Path("project").rename("renamed")
    assert "which is gone" in ask("resume", "renamed/out", expect=1)


def test_for_a_script_resume_prints_its_command_and_runs_nothing():
    source = """
        import os, sys
        import procpool_tune as pt
        os.chdir("sub")
        pt.run(lambda config: 1, {}, path="out", gpus_per_trial=0)
        assert "optuna" not in sys.modules
    """
    Path("sub").mkdir()
    run_script(source, "a b")
    done = python("-m", "procpool_tune", "resume", "sub/out")
    assert done.stdout == f"cd {os.getcwd()} && {shlex.quote(sys.executable)} sweep.py 'a b'\n"
    assert "resume=True" in done.stderr and len(records("sub/out", "session")) == 1
    assert "a script began" in ask("resume", "sub/out", "--num-samples=2", expect=2)
    versions = status("sub/out")["provenance"][0]["versions"]
    assert versions["optuna"] == importlib.metadata.version("optuna")
    assert "procpool_tune.replay(" in ask("status", "sub/out")


def test_for_from_ray_resume_prints_the_flags_that_continue_it():
    write_script("from ray import tune\ntune.run(lambda config: {'loss': 1})")
    python("-m", "procpool_tune", "from-ray", "--path=out", "--seed=1", "sweep.py", "--own")
    expected = f"from-ray --path {Path('out').absolute()} --seed 1 --resume sweep.py --own\n"
    assert ask("resume", "out").endswith(expected)


def test_resume_says_how_to_continue_a_sweep_with_no_record():
    assert "resume=True" in ask(
        "resume", str(shutil.copytree(ROOT / "tests/fixtures/format-2", "old")), expect=1
    )


def git(*words):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    return subprocess.check_output(["git", *identity, *words], text=True).strip()


def recorded_git(path):
    run(lambda config: 1, path=path)
    found = status(path)["provenance"][0]["git"]
    return found["commit"], found["dirty"]


def test_the_commit_is_recorded_and_the_repository_is_not_touched(monkeypatch):
    monkeypatch.setattr("procpool_tune.supervisor.provenance._GIT_SECONDS_AT_THE_END", 30)
    git("init", "-q")
    git("add", "train.py")
    git("commit", "-qm", "first")
    os.utime("train.py", (1, 1))
    index = Path(".git/index").read_bytes()
    assert recorded_git("clean") == (git("rev-parse", "HEAD"), False)
    assert Path(".git/index").read_bytes() == index
    Path("train.py").write_text("changed")
    assert recorded_git("dirty")[1] is True and ", dirty, in" in ask("status", "dirty")


@pytest.mark.parametrize(
    ("script", "commit"),
    [(None, None), ('[ "$1" = rev-parse ] && echo abc || /bin/sleep 600', "abc")],
)
def test_a_git_that_is_missing_or_hangs_holds_nothing_up(script, commit, monkeypatch):
    Path(".git").mkdir()
    monkeypatch.setenv("PATH", os.getcwd())
    if script:
        Path("git").write_text(f"#!/bin/sh\n{script}\n")
        Path("git").chmod(0o755)
    assert recorded_git("out") == (commit, None)


def test_an_option_typed_on_resume_beats_an_earlier_set():
    Path("hold").touch()
    words = [sys.executable, "-m", "procpool_tune", "run", "sweep.yaml", "--path=out"]
    with subprocess.Popen([*words, "--num-samples=5", "--max-workers=1"]) as sweep:
        try:
            wait_until(Path("calls").exists)
            ask("set", "out", "--num-samples=3")
            Path("hold").unlink()
            sweep.wait(60)
        finally:
            sweep.kill()
    said = python("-m", "procpool_tune", "resume", "out").stderr
    assert "num_samples=3, from `set`" in said and "script" not in said and len(calls()) == 3
    ask("resume", "out", "--num-samples=5")
    assert len(calls()) == 5


def test_resume_says_how_to_use_a_file_that_was_edited():
    start()
    assert "differs" not in ask("resume", "out")
    Path("sweep.yaml").write_text(FILE.replace("--token", "--other"))
    said = ask("resume", "out", "--num-samples=2").partition("sweep.yaml differs")[2]
    assert "--token=hunter 2" in calls()[1][0]
    ask(*shlex.split(said.splitlines()[1].partition("procpool-tune")[2]), "--num-samples=3")
    assert "--other=hunter 2" in calls()[2][0]
