"""Sweep files in the format of Weights & Biases, run from the command line."""

import inspect
import json
import math
import shlex
import statistics
import sys
import textwrap
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

import procpool_tune as pt
from procpool_tune.cli import main
from procpool_tune.programs.sweep_file import to_options

CLEAN = """\
program: entraîné.py
method: grid
metric: {name: val/loss, goal: minimize}
parameters:
  optim.lr:
    values: [1e-5, !!float 1e-3, 1e-5]
  flag:
    value: False
  day:
    value: 2024-01-31
"""
HEAD = "program: t.py\nrun_cap: 500\n"


def cli(text, *options, expect=0):
    Path("s.yaml").write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    done = CliRunner().invoke(main, ["run", "s.yaml", *options], catch_exceptions=False)
    assert done.exit_code == expect, done.output
    return done


def lines(text, count=500):
    return [shlex.split(line) for line in cli(text, f"--dry-run={count}").stdout.splitlines()]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n# é\n{CLEAN}method: grid\nproject: mine\n".encode(),
    ],
)
def test_a_file_gives_the_same_sweep_however_it_was_saved(saved):
    rest = ["--flag=False", "--day=2024-01-31"]
    assert lines(saved) == [
        [sys.executable, "entraîné.py", f"--optim.lr={lr}", *rest] for lr in ("1e-05", "0.001")
    ]


@pytest.mark.parametrize(
    ("parameter", "kind", "low", "median", "high"),
    [
        ("min: 1, max: 3", int, 1, 2, 3),
        ("min: 1.0, max: 3", float, 1, 2, 3),
        ("distribution: q_uniform, min: 10, max: 50, q: 10", int, 10, 30, 50),
        ("distribution: q_uniform, min: 0, max: 1, q: 0.25", float, 0, 0.5, 1),
        ("distribution: log_uniform, min: -2, max: 0", float, math.exp(-2), math.exp(-1), 1),
        ("distribution: inv_log_uniform, min: -2, max: 0", float, 1, math.e, math.exp(2)),
        ("distribution: log_uniform_values, min: 1, max: 9", float, 1, 3, 9),
        ("distribution: q_log_uniform_values, min: 16, max: 256, q: 8", int, 16, 64, 256),
        ("distribution: q_normal, mu: 20, sigma: 2", int, 10, 20, 30),
        ("distribution: log_normal", float, 0, 1, 200),
        ("distribution: beta, a: 3, b: 1", float, 0, 0.5 ** (1 / 3), 1),
        ("values: [1, 2, 3], probabilities: [0.1, 0, 0.9]", int, 1, 3, 3),
    ],
)
def test_a_distribution_means_what_it_does_to_w_and_b(parameter, kind, low, median, high):
    values = [
        json.loads(argv[2][4:]) for argv in lines(f"{HEAD}parameters: {{x: {{{parameter}}}}}")
    ]
    assert set(map(type, values)) == {kind} and low <= min(values) and max(values) <= high
    assert statistics.median(values) == pytest.approx(median, rel=0.15)
    assert kind is float or "normal" in parameter or max(values) == high


@pytest.mark.parametrize(
    ("macro", "arguments"),
    [
        ("${args}", ["--a=x y", "--b=True", "--c=False", "--d={'e': 1}"]),
        ("${args_no_equals}", ["--a", "x y", "--b", "True", "--c", "False", "--d", "{'e': 1}"]),
        ("${args_no_boolean_flags}", ["--a=x y", "--b", "--d={'e': 1}"]),
        ("${args_override_hydra}", ["++a=x y", "++b=True", "++c=False", "++d.e=1"]),
        ("${args_json}", ['{"a": "x y", "b": true, "c": false, "d": {"e": 1}}']),
        ("{d.e:.1f}-{epoch}-${a}", ["1.0-{epoch}-x y"]),
        ("${envvar:WHO}/{d.e}/${now:%H}/${directory}", ["{a}/1/${now:%H}/{directory}"]),
    ],
)
def test_a_macro_expands_to_its_arguments(macro, arguments, monkeypatch):
    monkeypatch.setenv("WHO", "{a}")
    text = f"""
        command: ['${{env}}', go, '{macro}']
        method: grid
        parameters: {{a: {{value: x y}}, b: {{value: true}}, c: {{value: false}},
                     d: {{parameters: {{e: {{value: 1}}}}}}}}
    """
    assert lines(text) == [["go", *arguments]]


def test_a_grid_covers_ranges_and_stops_at_its_cap():
    text = "program: t.py\nmethod: grid\nparameters: {x: {min: 1, max: 3}}\n"
    assert [argv[2] for argv in lines(text)] == ["--x=1", "--x=2", "--x=3"]
    assert [argv[2] for argv in lines(f"{text}run_cap: 2")] == ["--x=1", "--x=2"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))
X = "parameters:\n  x:\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("paramters: {}", "line 3: paramters: unknown key; did you mean `parameters`?"),
        (f"{X}    vaules: [1]", "line 5: parameters.x.vaules: unknown key; did you mean `values`?"),
        (f"{X}    distribution: loguniform", "did you mean `log_uniform`?"),
        (f"{X}    min: 1\n    max: 9\n    q: 2", "line 7: parameters.x.q: the distribution"),
        (f"{X}    min: 0,5\n    max: 1", "line 5: parameters.x.min: '0,5' is not a finite"),
        (f"{X}    value: 1\n    value: 2", "line 6: parameters.x.value: it has another value on"),
        (f"{X}\tvalue: 1", "line 5: a tab cannot indent"),
        (
            f"{X}    value: !!python/object/apply:os.mkdir [made]",
            "line 5: parameters.x.value: only",
        ),
        (f"{X}    value: 1\ntimeout: -1", "line 6: timeout: timeout must be above 0"),
        (f"{X}    value: 1\nwhere: x", "line 6: where: it needs Python"),
        (f"{X}    value: 1\nnum_samples: 3", "line 6: num_samples: `run_cap` sets the same"),
        (f"{X}    value: 1\n    when: {{y: 1}}", "line 6: parameters.x.when.y: there is no such"),
        (f"{X}    value: 1\n    when: {{x: 2}}", "x is never 2; it is one of [1]"),
        (f"{X}    value: 1\n    when: {{x: 1}}", "`when` goes in a circle: x -> x"),
        (f"{X}    value: 1\n    when: y", "write it as `when: {optimizer: sgd}`"),
        (f"{X}    min: 1\n    max: 2\n    when: {{x: 1}}", "only a parameter that lists its"),
        (f"{X}    value: 1\nenv: {{A: [1]}}", "line 6: env: A must be text"),
        (f"{X}    value: 1\nmetrics:\n  a: b", "line 7: metrics.a: the pattern for 'a' has 0"),
        (f"{X}    value: 1\nscheduler: {{type: asha, maxt: 3}}", "did you mean `max_t`?"),
        (f"{X}    min: 0.5\n    max: 1\nmethod: grid", "line 4: parameters.x: a grid cannot"),
        pytest.param(BOMB, "the limits are 200,000 values", id="aliases"),
        pytest.param("a: " + "[" * 5_000, "nested more than 32", id="deep"),
        pytest.param("#" * 300_000, "over the limit of 256 KiB", id="large"),
        ("name: \udce9", "not text in UTF-8"),
    ],
)
def test_an_error_gives_its_line_and_its_fix(text, message):
    saved = (HEAD + text).encode(errors="surrogateescape")
    assert message in cli(saved, "--dry-run=1", expect=1).stderr
    assert [path.name for path in Path().iterdir()] == ["s.yaml"]


def test_a_file_that_probably_means_something_else_is_warned_of():
    text = """
        program: t.py
        parameters:
          lr: {distribution: log_uniform, min: 1e-5, max: 1e-3}
          bias: {value: no}
    """
    said = cli(text, "--dry-run=1").stderr
    assert "line 4: parameters.lr: log_uniform takes logarithms, so it draws from 1.00001" in said
    assert "line 5: parameters.bias.value: no is text" in said and "has no end" in said
    assert "has no end" not in cli(text, "--dry-run=1", "--time-budget=8h").stderr


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("metric: {name: a, impute: best}", "metric.impute: it is ignored"),
        ("metric: {name: a, impute_while_running: best}", "impute_while_running: it is ignored"),
        ("count: 30", "count: unknown key; it is ignored"),
        ("job: team/job:latest", "job: it is for W&B's service"),
        ("method: custom\nscheduler: {engine: optuna}", "scheduler: it is for W&B's service"),
        ("  y: {values: [(64,64), (8,8)]}", "YAML has no tuples"),
        ("  y: {distribution: q_uniform, min: 0, max: 2}\nmethod: grid", "though W&B's does not"),
    ],
)
def test_a_file_that_is_valid_for_w_and_b_runs_with_a_warning(text, warning):
    assert warning in cli(f"{HEAD}{X}    value: 1\n{text}", "--dry-run=1").stderr


def test_metrics_as_a_list_are_objectives():
    Path("s.yaml").write_text(
        f"{HEAD}{X}    value: 1\nmetrics: [{{name: a, goal: maximize}}, name: b]"
    )
    arguments = to_options.load(Path("s.yaml"), {}).arguments
    assert (arguments["metric"], arguments["mode"]) == (["a", "b"], ["max", "min"])


CONDITIONAL = """
    command: [echo, '${args_no_hyphens}']
    parameters:
      nesterov: {values: [true, false], when: {momentum: 0.9}}
      optimizer: {values: [sgd, adam, lion]}
      momentum: {values: [0, 0.9], when: {optimizer: sgd}}
      betas:
        when: {optimizer: [adam, lion]}
        parameters: {first: {value: 0.9}}
"""
CONDITIONAL_CONFIGS = [
    "optimizer=sgd momentum=0",
    "nesterov=True optimizer=sgd momentum=0.9",
    "nesterov=False optimizer=sgd momentum=0.9",
    "optimizer=adam betas.first=0.9",
    "optimizer=lion betas.first=0.9",
]


def test_a_conditional_parameter_exists_only_when_its_condition_holds():
    def configs(more):
        return [" ".join(argv[1:]) for argv in lines(f"{CONDITIONAL}    {more}")]

    assert configs("method: grid") == CONDITIONAL_CONFIGS
    assert configs("method: grid\n    run_cap: 3") == CONDITIONAL_CONFIGS[:3]
    assert set(configs("run_cap: 200")) == set(CONDITIONAL_CONFIGS)


@pytest.mark.parametrize("search", ["auto", "tpe"])
def test_a_searcher_sees_one_dimension_for_each_parameter_despite_conditions(search):
    text = f"""{CONDITIONAL}      lr: {{min: 0.0, max: 1.0}}
    metric: {{name: lr}}
    metrics: {{lr: 'lr=(\\S+)'}}
    """
    cli(text, f"--search={search}", "--num-samples=24", "--path=out", "--gpus-per-trial=0")
    results = pt.load("out")
    assert set(results.importances()) == {"lr", "optimizer", "momentum", "nesterov"}
    assert all(("momentum" in t.config) == (t.config["optimizer"] == "sgd") for t in results)


def test_a_file_can_name_the_config_to_try_first():
    text = f"{HEAD}{X}    min: 0.0\n    max: 1.0\npoints_to_evaluate: [{{x: 3e-4}}]"
    assert lines(text, 1)[0][2] == "--x=0.0003"


def test_a_file_s_env_is_shown_before_its_command():
    text = f"{HEAD}{X}    value: a b\nenv: {{X: '${{x}}', N: 1}}\non_resume: --resume"
    assert lines(text, 1) == [["X=a b", "N=1", sys.executable, "t.py", "--x=a b"]]


def test_each_argument_of_run_is_a_key_or_is_refused():
    keys = {*to_options.RUN_KEYS, *to_options.REFUSED}
    assert set(inspect.signature(pt.run).parameters) - keys == {"fn", "space"}
    options = {option.name for option in main.commands["run"].params}
    assert set(to_options.RUN_KEYS) - options == {"points_to_evaluate", "stop", "confirm"}


SWEEP = r"""
    command: [sh, -c,
      'for n in 1 2 3 4 5 6; do echo "procpool_tune: {\"t\": 0}"; echo acc=$0; done', '{x}']
    method: grid
    metric: {name: acc, goal: maximize}
    metrics: {acc: 'acc=(\S+)'}
    parameters: {x: {values: [3, 1, 4, 9]}, lr: {value: 1e-5}, note: {value: 'é "1e-05"'}}
    max_workers: 1
    gpus_per_trial: 0
    path: out
"""


@pytest.mark.parametrize("bands", ["min_iter: 2", "max_iter: 6, s: 1"])
def test_early_terminate_counts_only_reports_of_the_objective(bands):
    cli(f"{SWEEP}    early_terminate: {{type: hyperband, {bands}}}")
    assert [trial.step for trial in pt.load("out")] == [12, 4, 12, 12]


@pytest.mark.parametrize(("strict", "status"), [("true", "stopped"), ("false", "completed")])
def test_early_terminate_judges_the_best_value_so_far_unless_it_is_strict(strict, status):
    cli(
        f"""
        command: [sh, -c, 'for n in $0; do echo loss=$n; done', '{{x}}']
        method: grid
        metric: {{name: loss}}
        metrics: {{loss: 'loss=(\\S+)'}}
        parameters: {{x: {{values: [2 2 2, 1 3 1]}}}}
        early_terminate: {{type: hyperband, min_iter: 2, strict: {strict}}}
    """,
        "--max-workers=1",
        "--path=out",
    )
    assert pt.load("out")[1].status == status


def test_a_sweep_ends_at_its_target_and_options_override_keys():
    cli(SWEEP.replace("maximize", "maximize, target: 4"), "--path=other")
    results = pt.load("other")
    assert results.best.config["x"] == 4 and not Path("out").exists()
    assert [trial.status for trial in results if trial.step] == ["completed"] * 2 + ["stopped"]
    given = yaml.safe_load((results[0].directory / "wandb_config.yaml").read_text())
    assert given == {name: {"value": value} for name, value in results[0].config.items()}


def test_a_sweep_file_resumes_and_says_when_nothing_succeeded():
    cli(SWEEP)
    assert "already holds a sweep" in cli(SWEEP, expect=1).stderr
    cli(SWEEP, "--resume", "--num-samples=2")
    assert len(pt.load("out")) == 8
    failing = SWEEP.replace("done'", "done; false'")
    assert "no trial succeeded" in cli(failing, "--path=bad", expect=1).stderr


def test_another_metric_needs_its_own_mode_and_a_metric_that_never_came_is_an_error():
    assert "give --mode" in cli(SWEEP, "--metric=t", expect=1).stderr
    assert "under `metrics`" in cli(SWEEP, "--metric=loss", "--mode=min", expect=1).stderr
