"""`top`, the columns of `export`, and curves."""

import csv
import io
import json

import pytest
from click.testing import CliRunner
from support.sweeps import run

import procpool_tune as pt
from procpool_tune.cli import main


def ask(*words):
    done = CliRunner().invoke(main, words, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def exported(*words):
    return list(csv.DictReader(io.StringIO(ask("export", *words))))


def train(config):
    pt.report(loss=config["x"], step=10)
    assert config["x"] != 2, "two\nlines"
    pt.report(loss=9 - config["x"], step=20, more={"a": 1})


def sweep(**options):
    space = {"x": pt.grid_search([3, 1, 2, 4]), "same": "=1"}
    return run(train, space, **{"path": "out", "metric": "loss", **options})


def test_top_ranks_as_best_does_and_shows_the_searched_parameters():
    sweep(rank_by="best")
    assert [line.split() for line in ask("top", "out", "-n", "2").splitlines()] == [
        ["trial", "loss", "steps", "status", "x"],
        ["1", "1", "2", "completed", "1"],
        ["0", "3", "2", "completed", "3"],
    ]
    assert [trial["id"] for trial in json.loads(ask("top", "out", "--json"))] == [1, 0, 3]


def test_top_lists_the_front_of_several_objectives():
    space = {"x": pt.grid_search([2, 1, 3]), "y": pt.grid_search([0, 1])}
    objectives = {"metric": ["a", "b"], "mode": ["min", "max"]}
    run(lambda c: {"a": c["x"] + c["y"], "b": c["x"] - c["y"]}, space, path="out", **objectives)
    _, first, second, note = ask("top", "out", "-n", "2").splitlines()
    assert (first.split()[1], second.split()[1]) == ("1", "2") and "front's 3" in note


@pytest.mark.filterwarnings("ignore:confirm")
def test_a_row_has_one_line_the_steps_run_and_the_kind_of_trial():
    sweep(rank_by="best")
    rows = exported("out")
    assert len(ask("export", "out").splitlines()) == 5 and rows[2]["error"].endswith("two")
    assert (rows[1]["training_iteration"], rows[1]["steps"]) == ("1", "2")
    assert list(rows[0])[-4:] == ["error", "kind", "steps", "discarded"]
    options = {"learn_from": ["out"], "confirm": pt.Confirm(1, 2), "metric": "loss"}
    run(train, {"x": pt.grid_search([1, 5]), "same": "=1"}, path="next", **options)
    assert [row["kind"] for row in exported("next")] == ["carried", "searched", *["confirming"] * 2]
    assert "with new seeds" in ask("top", "next").splitlines()[0]


def test_a_metric_keeps_the_column_that_it_has_always_had():
    run(lambda config: {"steps": 500}, path="out")
    ((row),) = exported("out")
    assert (row["steps"], row["trial/steps"]) == ("500", "1")


def test_curves_have_a_row_for_each_report():
    sweep()
    rows = json.loads(ask("export", "out", "--curves", "--format", "json"))
    assert [(row["trial"], row["step"], row["loss"]) for row in rows][2:5] == [
        (1, 1, 1),
        (1, 2, 8),
        (2, 1, 2),
    ]
    assert list(exported("out", "--curves")[1].items()) == [
        *{"trial": "0", "step": "2", "loss": "6", "metrics/step": "20", "more.a": "1"}.items(),
        *{"config/x": "3", "config/same": "'=1"}.items(),
        *{"kind": "searched", "discarded": "False"}.items(),
    ]


@pytest.mark.needs_extras
def test_the_data_frame_of_curves_is_the_export():
    curves, rows = sweep().curves(), exported("out", "--curves")
    assert list(curves) == list(rows[0]) and list(curves.loss) == [int(r["loss"]) for r in rows]
    assert list(run(lambda config: 1 / 0).curves()) == ["trial", "step", "kind", "discarded"]


def test_top_shows_a_searched_parameter_on_which_the_listed_trials_agree():
    net = {"act": pt.grid_search(["relu", "tanh"]), "sizes": [1, 2], "init": {"gain": 1}}
    space = {"x": pt.grid_search([1, 2]), "net": net, "n": 3}
    run(lambda config: config["x"] + 9 * (config["net"]["act"] == "tanh"), space, path="out")
    assert ask("top", "out", "-n", "2").splitlines()[0].split()[4:] == ["x", "net.act"]


def test_a_metric_keeps_its_name_in_the_curves_too():
    run(lambda config: pt.report(kind=5), path="out")
    ((row),) = exported("out", "--curves")
    assert list(row.items())[2:] == [
        ("kind", "5"),
        ("trial/kind", "searched"),
        ("discarded", "False"),
    ]
