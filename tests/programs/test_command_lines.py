"""A command line is split, and its absent entries are dropped, without changing its meaning."""

import sys
from pathlib import Path

import pytest
from support.processes import write_script
from support.sweeps import run

import procpool_tune as pt
from procpool_tune.programs.command import split


@pytest.mark.parametrize(
    ("line", "word"),
    [('a --x="b | c"', "--x=b | c"), ('a --p="hi \'"', "--p=hi '"), ("a \\|", "|")],
)
def test_a_quoted_operator_or_quote_is_text(line, word):
    assert split(line) == ["a", word]


def test_an_operator_between_quoted_words_is_refused():
    with pytest.raises(ValueError, match="needs a shell"):
        split('a "b" | "c"')


def test_a_negative_number_is_not_dropped_with_the_absent_entry_after_it():
    results = run(pt.command("echo --bias -1 {a}"), pt.grid_search([{"a": 2}, {}]))
    assert [trial.log.strip() for trial in results] == ["--bias -1 2", "--bias -1"]


def test_a_port_that_is_in_use_comes_with_the_fix():
    (trial,) = run(pt.command(["sh", "-c", "echo name: EADDRINUSE; exit 1"]))
    assert "--main_process_port 0" in trial.error


def test_env_gives_each_trial_its_values_and_leaves_out_an_absent_one():
    fn = pt.command(
        ["sh", "-c", 'echo "$A|${{M-unset}}|$N"'], env={"A": "x {a}", "M": "{m}", "N": 3}
    )
    results = run(fn, pt.grid_search([{"a": "$HOME", "m": 0.9}, {"a": 2}]))
    assert [trial.log.strip() for trial in results] == ["x $HOME|0.9|3", "x 2|unset|3"]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ({"A=": "1"}, {}, "cannot be the name"),
        ({"A": None}, {}, "A must be text"),
        ({"A": "{typo}"}, {}, "is not in the space"),
        ({"CUDA_VISIBLE_DEVICES": "1"}, {}, "choose GPUs with gpus"),
        ({"A": "1"}, {"warm_start": True}, "warm_start cannot go with env"),
    ],
)
def test_a_bad_env_is_refused_before_any_trial(env, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(pt.command([sys.executable, "-m", "this"], env=env), **options)


@pytest.mark.parametrize(
    ("on_resume", "saves", "second_attempt"),
    [
        ("--resume", False, "--resume"),
        ("--from {checkpoint}", False, ""),
        ("--from {checkpoint}", True, "--from step-1-attempt-1"),
    ],
)
def test_on_resume_is_added_only_to_an_attempt_that_continues(on_resume, saves, second_attempt):
    Path("saved").mkdir()
    save = """echo 'procpool_tune: {"loss": 1, "checkpoint": "saved"}'""" * saves
    source = f"echo $1 ${{2##*/}} >> seen\n{save}\n[ -e again ] || {{ touch again; exit 1; }}"
    fn = pt.command(["sh", write_script(source, "train.sh")], on_resume=on_resume)
    (trial,) = run(fn, max_retries=1)
    assert Path("seen").read_text().splitlines() == ["", second_attempt]
    assert (trial.status, trial.step) == ("completed", 2 * saves)


def test_an_empty_entry_of_the_python_path_still_means_the_working_directory(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":/nowhere")
    Path("inner").mkdir()
    write_script("", "helper.py")
    (trial,) = run(pt.command([sys.executable, write_script("import helper", "inner/train.py")]))
    assert trial.status == "completed"
