"""`procpool-tune check` shows what a sweep would understand of one trial."""

import os
import signal
import subprocess
import sys

import pytest
from support.processes import python, run_confined, write_script
from support.waiting import wait_for_file

FILE = r"""
    program: train.py
    method: grid
    metric: {name: loss}
    metrics: {loss: 'loss=(\S+)'}
    parameters: {lr: {values: [0.5, 1]}, depth: {value: 2}}
"""
TRAIN = """
    import argparse, sys
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float)
    lr = parser.parse_known_args()[0].lr
    for epoch in (2, 1):
        print(f"epoch {epoch} loss={lr * epoch}")
"""
CHECK = ("-m", "procpool_tune", "check", "s.yaml")


def check(source, *options, file=FILE, expect=0):
    write_script(source, "train.py")
    write_script(file, "s.yaml")
    return python(*CHECK, *options, expect=expect)


def test_it_shows_the_command_the_parameters_the_metrics_and_the_steps_and_stores_nothing():
    done = check(TRAIN)
    for line in (
        "train.py --lr=0.5 --depth=2\n",
        "  lr = 0.5: parsed by argparse\n",
        "  depth = 2: UNUSED",
        "seed is unused",
        "  loss = 0.5, the objective: from its pattern, first seen in the line: epoch 2 loss=1.0\n",
        "  2 with loss: 1, 0.5\n",
        "  completed after ",
        " MB of memory",
    ):
        assert line in done.stdout
    assert "epoch 1 loss=0.5" in done.stderr and sorted(os.listdir()) == ["s.yaml", "train.py"]


def test_it_shows_a_value_that_the_parser_changed_or_gave_to_another_option():
    source = TRAIN.replace("type=float)", "type=float); parser.add_argument('--depth_scale')")
    shown = check(source.replace("type=float", "type=lambda text: 7")).stdout
    assert "lr = 0.5: parsed by argparse as 7" in shown and "a short form of --depth_scale" in shown


def test_a_trial_that_fails_gives_its_cause():
    assert (
        "did not succeed: the program exited with code 1: Zero" in check("1 / 0", expect=1).stderr
    )


HANGS = "import time; print('loss=1'); open('began', 'w'); time.sleep(999)"


def test_steps_ends_the_trial_early():
    assert "  stopped after " in check(HANGS, "--steps=1").stdout


def test_ctrl_c_shows_what_was_seen_so_far():
    write_script(HANGS, "train.py")
    write_script(FILE, "s.yaml")
    with subprocess.Popen(
        [sys.executable, *CHECK],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_for_file("began")
        process.send_signal(signal.SIGINT)
        assert "  interrupted after " in process.stdout.read()


@pytest.mark.needs_extras
def test_a_missing_objective_comes_with_the_names_that_were_logged():
    source = """import wandb
wandb.init(mode="disabled")
wandb.log({"val/loss": wandb.config.lr})"""
    write_script(source, "train.py")
    write_script(FILE.replace("metrics:", "#"), "s.yaml")
    wrapper = f"import subprocess, sys; print(subprocess.call([sys.executable, *{CHECK}]))"
    done = run_confined("-c", wrapper)
    assert "  lr = 0.5: read from wandb.config\n  depth = 2: UNUSED" in done.stdout
    assert "  val/loss = 0.5: from wandb's log, at train.py:3\n" in done.stdout
    assert "The names reported are: val/loss. Did you mean 'val/loss'?" in done.stderr
    assert done.stdout.endswith("\n1\n")
