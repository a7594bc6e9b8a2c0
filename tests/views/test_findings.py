"""Findings are true of sweeps whose answers are known, and are withheld when in doubt."""

import math
import random
import re

from support.scored_sweeps import simulate
from support.sweeps import run

import procpool_tune as pt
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
    assert importances(state).shares["opt[0].beta"] < 0.01
    assert "opt.beta made little difference; it could be held constant." in findings(state).advice


def test_a_best_value_at_the_edge_of_its_range_is_pointed_out():
    advice = findings(simulate(SPACE, loss_without_beta, 200)).advice
    assert advice[0] == "The best x is at the top of its range, 2; try higher values."


def test_ten_trials_are_said_to_be_too_few_for_advice():
    advice = findings(simulate(SPACE, lambda config: config["x"], 10)).advice
    assert advice == ["The trials are too few to tell which parameter matters most."]


def test_a_parameter_that_clearly_matters_most_is_named():
    state = simulate(SPACE, lambda config: abs(config["x"] - 1.5) + 0.1 / config["n"], 50)
    assert "x matters most." in findings(state).advice


def test_no_parameter_is_named_once_a_searcher_that_learns_has_chosen_a_trial():
    def said(**options):
        space = {"x": pt.uniform(0, 1), "y": pt.uniform(0, 1)}
        results = run(lambda c: abs(c["x"] - 0.5), space, path="out", resume=True, **options)
        return " ".join(findings_of(results).advice)

    assert "x matters most." in said(num_samples=50, seed=0)
    # This call makes no trial, so its searcher has no effect.
    assert "x matters most." in said(num_samples=50, search="tpe")
    for search, trials in [("tpe", 52), ("random", 54)]:
        text = said(num_samples=trials, search=search)
        assert "x matters most." not in text and "The searcher chose these trials" in text


def test_no_parameter_is_named_from_carried_trials_that_a_searcher_chose():
    space, train = {"x": pt.uniform(0, 1), "y": pt.uniform(0, 1)}, lambda c: abs(c["x"] - 0.5)
    run(train, space, num_samples=20, search="tpe", path="first")
    results = run(train, space, num_samples=1, learn_from=["first"])
    assert any("The searcher chose these trials" in line for line in findings_of(results).advice)


def test_two_parameters_that_matter_only_together_are_not_said_to_have_no_effect():
    space = {name: pt.uniform(-1, 1) for name in "abc"}
    state = simulate(space, lambda c: c["a"] / 3 + c["b"] * c["c"], 400)
    assert not any("little" in line for line in findings(state).advice)


def test_results_that_are_only_noise_seldom_give_a_claim():
    claims = 0
    for seed in range(40):
        rng = random.Random(seed)
        causes, advice = findings(
            simulate(SPACE, lambda _: rng.choice([*range(9), "OSError"]), 40, seed=seed)  # noqa: B023
        )
        claims += len(advice) > 1 or "too noisy" not in advice[0] or any(c.region for c in causes)
    assert claims <= 2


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


def test_a_chance_effect_among_few_trials_does_not_take_every_share():
    space = {name: pt.uniform(0, 1) for name in "abcde"}
    for seed in range(30):
        rng = random.Random(seed)
        shares, _ = importances(simulate(space, lambda _: rng.random(), 21, seed=seed))  # noqa: B023
        assert max(shares.values()) < 0.7 and min(shares.values()) > 0.03


def test_what_decides_only_the_first_rung_is_not_said_to_matter_most():
    def train(config):
        pt.report(loss=9 + config["early"] / 100)
        for _ in range(3):
            pt.report(loss=config["late"])

    space = {"early": pt.uniform(0, 1), "late": pt.uniform(0, 1)}
    results = run(train, space, scheduler="asha", num_samples=60, seed=0, max_workers=1)
    assert "early matters most." not in findings_of(results).advice


def test_an_optimum_just_inside_a_range_is_no_reason_to_move_it():
    space = {"x": pt.uniform(0.001, 1), "unused": pt.uniform(0, 1)}
    for seed in range(5):
        state = simulate(space, lambda config: (config["x"] - 0.05) ** 2, 100, seed=seed)
        assert not any("of its range" in line for line in findings(state).advice)


def test_nothing_matters_most_if_what_sample_from_draws_could_matter_more():
    space = {"a": pt.uniform(0, 1), "b": pt.uniform(0, 1), "lr": pt.sample_from(random.random)}
    state = simulate(space, lambda config: 3 * config["lr"] + config["a"], 300)
    assert "a matters most." not in findings(state).advice
