"""Findings are true of sweeps whose answers are known, and are withheld when in doubt."""

import itertools
import math
import random
import re
from collections import Counter

from support.sweeps import run

import procpool_tune as pt
from benchmarks.findings import judge, simulate
from procpool_tune.search.importance import importances
from procpool_tune.store.reader import JournalReader
from procpool_tune.views.findings import findings

OPTIONS = pt.choice([{"name": "adam", "beta": pt.uniform(0, 1)}, {"name": "sgd"}])
SPACE = {"x": pt.uniform(1, 2), "n": pt.choice([8, 16, 32, 64]), "opt": OPTIONS}


def findings_of(results):
    reader = JournalReader(results.path)
    reader.bring_up_to_date(state := reader.state_for_reading())
    return findings(state)


def test_failures_are_grouped_by_message_and_each_group_gets_its_region():
    def outcome(config):
        if config["x"] > 1.5 and config["n"] >= 32:
            return f"RuntimeError: needs {config['x']} GB on cuda:{config['n']}"
        return "RuntimeError: error 7" if config["opt"].get("beta", 1) < 0.3 else 1.0

    said = [
        str(cause).split(" ", 1)[1].split(" (")[0]
        for cause in findings(simulate(SPACE, outcome, 400)).causes
    ]
    assert re.fullmatch(r".*needs N GB on cuda:N: all have x > 1\.5(0\d*)? and n >= 32", said[0])
    assert said[1] == "failed: RuntimeError: error 7: all have opt.beta < 0.3"


def test_running_out_of_gpu_memory_and_of_host_memory_are_two_groups():
    def train(config):
        if config["n"] < 2:
            raise RuntimeError(f"CUDA out of memory. Tried to allocate {config['n']} MiB")
        raise MemoryError

    causes = findings_of(run(train, {"n": pt.grid_search(range(3))})).causes
    expected = ["2 out_of_memory (GPU) (trials 0, 1)", "1 out_of_memory (trial 2)"]
    assert list(map(str, causes)) == expected


def loss_without_beta(config):
    return (config["opt"]["name"] == "sgd") - config["x"] + 10 / config["n"]


def test_an_unused_parameter_inside_a_choice_is_said_to_have_no_effect():
    state = simulate(SPACE, loss_without_beta, 200)
    assert importances(state)["opt[0].beta"] < 0.01
    assert "opt.beta made little difference; it could be fixed." in findings(state).advice


def test_a_best_value_at_the_edge_of_its_range_is_pointed_out():
    advice = findings(simulate(SPACE, loss_without_beta, 200)).advice
    assert advice[0] == "The best x is at the top of its range, 2; try higher values."


def test_ten_trials_are_too_few_for_advice():
    assert findings(simulate(SPACE, lambda config: config["x"], 10)).advice == []


def test_a_sweep_with_steady_gains_is_said_to_be_still_improving():
    losses = itertools.count(0, -1.0)
    assert "still improving" in findings(simulate(SPACE, lambda _: next(losses), 40)).advice[-1]


def test_false_alarms_are_rare():
    counts = sum((judge(60, "random", seed) for seed in range(100)), Counter())
    for kind in ("region", "edge", "no effect", "improving"):
        assert counts[kind, "false"] < 5
    assert counts["region", "found"] > 0.8 * counts["region", "due"]


def test_trials_that_end_with_no_usable_value_are_counted_and_get_a_region():
    def train(config):
        if config["n"] == 64:
            return {"los": 1}
        return {"loss": math.nan if config["x"] > 1.5 else config["x"]}

    results = run(train, SPACE, metric="loss", num_samples=120, seed=0)
    diverged, silent = findings_of(results).advice[:2]
    count = sum(math.isnan(trial.metrics.get("loss", 0)) for trial in results)
    assert diverged.startswith(f"{count} ended with loss NaN or infinite: all have x > 1.")
    assert "ended with loss missing: all have n >= 64" in silent


def test_a_parameter_that_acts_late_is_not_said_to_have_no_effect_under_a_scheduler():
    def train(config):
        for epoch in range(1, 28):
            pt.report(loss=config["x"] - config["late"] * max(epoch - 9, 0))

    space = {"x": pt.uniform(0, 1), "late": pt.uniform(0, 1)}
    results = run(train, space, scheduler="asha", num_samples=200, seed=0, max_workers=1)
    assert not any("little" in line for line in findings_of(results).advice)


def test_where_nothing_has_an_effect_nothing_is_important():
    for seed in range(5):
        rng = random.Random(seed)
        shares = importances(simulate(SPACE, lambda _: rng.random(), 150, seed=seed))  # noqa: B023
        assert max(shares.values()) < 0.26
