"""Someone who starts a sweep on the command line is advised in its flags."""

from pathlib import Path

import pytest
from support.processes import python

import procpool_tune as pt

FILE = """
command: [sh, -c, 'echo "n 1 loss $1"; echo "n 2 loss 3"; test $1 != 3', sh, '{x}']
method: grid
metric: {name: loss}
parameters: {x: {values: [2, 1, 3]}}
metrics: {loss: 'loss (\\S+)', n: 'n (\\S+)'}
gpus_per_trial: 0
"""


def cli(*words, expect=0):
    done = python("-m", "procpool_tune", *words, expect=expect)
    return done.stdout + done.stderr


@pytest.fixture
def closing_summary():
    Path("sweep.yaml").write_text(FILE)
    return cli("run", "sweep.yaml", "--path", "out")


def test_the_summary_and_status_name_flags(closing_summary):
    for text in (closing_summary, cli("status", "out")):
        assert "with --rank-by best it would win" in text and "=True" not in text
    assert f"procpool-tune resume {Path('out').absolute()} --rerun failed" in closing_summary


def test_an_error_names_a_flag(closing_summary):
    assert "pass --resume to continue" in cli("run", "sweep.yaml", "--path", "out", expect=1)


@pytest.mark.parametrize(
    ("line", "flags"), [("learn_from: [{hints: out}]", []), ("", ["--hints", "out"])]
)
def test_a_file_takes_step_by_mean_of_last_and_hints(closing_summary, line, flags):
    Path("next.yaml").write_text(f"{FILE}step_by: n\nrank_by: {{mean_of_last: 2}}\n{line}")
    said = cli("run", "next.yaml", "--path", "next", *flags)
    assert "loss=2 (trial 1), the lowest mean of the last 2" in said
    assert "pass --search auto" in said and not any(trial.origin for trial in pt.load("next"))
