"""How often the claims that a sweep prints are wrong, on public records of real training runs.

The claims are read from the very sentences that users see. claim_sweeps.py describes the sweeps.
docs/measurements/conclusions.md says what makes each kind of claim wrong.
"""

import argparse
import math
import multiprocessing
import random
import re
import warnings
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from procpool_tune.core.first_rung import FirstRung
from procpool_tune.model.errors import SweepError
from procpool_tune.model.state import SweepState
from procpool_tune.search.importance import importances
from procpool_tune.space.space import Space
from procpool_tune.views.findings import findings
from procpool_tune.views.summary import ranking_notes

from . import real_tasks
from .claim_sweeps import AT_RANDOM, HEADER, HIGH, LOW, SEARCHES, Case, problem, sweep
from .common import print_setting, print_table

SIZES = (15, 25, 50, 100, 200)
KINDS = ("matters most", "little difference", "move the range", "where trials fail", "would win")


def judge_advice(truth, lines):
    """Yield the kind of each claim among the lines, and whether it is right."""
    shares = truth.shares("rank")
    for line in lines:
        if found := re.fullmatch(r"(\w+) matters most\.", line):
            yield "matters most", shares[found[1]] >= 0.8 * max(shares.values())
        elif found := re.match(r"(.+) made little difference", line):
            yield "little difference", all(shares[name] < 0.05 for name in found[1].split(", "))
        elif found := re.match(r"The best (\w+) is at the (top|bottom)", line):
            yield "move the range", truth.is_better_beyond(found[1], found[2] == "top")
        elif "NaN or infinite: " in line:
            is_right = all(truth.diverges_more(*each) for each in conditions(line))
            yield "where trials fail", is_right


def conditions(text):
    """Return the name, whether it is a lower bound, and the bound of each condition in a region."""
    found = re.findall(r"(\w+) ([<>]=?|=) ([-+.\w]+)", text)
    return [(n, sign[0] == ">", math.nan if sign == "=" else float(x)) for n, sign, x in found]


def judge_state(truth, case, state):
    causes, lines = findings(state)
    yield from judge_advice(truth, lines)
    for cause in filter(lambda cause: cause.region, causes):
        named = {condition[:2] for condition in conditions(cause.region)}
        is_right = AT_RANDOM not in cause.text and named == {(truth.cliff(case.seed), True)}
        yield "where trials fail", is_right


def would_win(state, by_trial):
    """Yield the claim that another trial would win by its best report, and whether it would."""
    for found in re.finditer(r"Trial (\d+) reached", "\n".join(ranking_notes(state))):
        other = state_after(by_trial, state.space, rank_by="best")
        yield "would win", other.best.id == int(found[1])


def state_after(by_trial, space, **header):
    state = SweepState(HEADER | header, space)
    for records in by_trial:
        for record in records:
            state.apply(record)
    return state


def first_by_optuna(state):
    """The parameter that Optuna's default evaluator puts first, given the same trials."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    number = optuna.distributions.FloatDistribution(LOW, HIGH)
    shapes = dict.fromkeys(state.space.dimensions, number)
    shapes["inert_choice"] = optuna.distributions.CategoricalDistribution([0, 1, 2])
    study = optuna.create_study()
    for trial in state.trials:
        if losses := trial.score(state.objective):
            made = optuna.trial.create_trial(
                params=trial.params, distributions=shapes, value=losses[0]
            )
            study.add_trial(made)
    return next(iter(optuna.importance.get_param_importances(study)))


def warns_of_the_first_rung(by_trial, space):
    state = SweepState(HEADER, space)
    rung = FirstRung(1, state.objective)
    for record in (record for records in by_trial for record in records):
        state.apply(record)
        if record["event"] == "report":
            rung.reported(state.trials[-1])
        elif record["event"] == "end" and rung.finished(state.trials[-1]):
            return True
    return False


def measure(given, case):
    """Return the counts for one sweep, by the name of their row in a table."""
    truth = problem(given.data, case.family, case.task, given.samples)
    by_trial, rows = sweep(truth, case, given.trials), defaultdict(Counter)
    for size in sorted({min(size, given.trials) for size in SIZES}):
        state = state_after(by_trial[:size], truth.space)
        state.has_adaptive_trials = case.search == "auto"
        verdicts = [*judge_state(truth, case, state), *would_win(state, by_trial[:size])]
        counts = rows[case.search, size]
        counts.update(["sweeps", *{kind for kind, _ in verdicts}])
        counts.update({(kind, "wrong") for kind, is_right in verdicts if not is_right})
    try:
        state = state_after(by_trial[:50], truth.space)
        picks = {"ours": next(iter(importances(state).shares)), "Optuna": first_by_optuna(state)}
    except SweepError:
        picks = {}
    rows[case.search]["sweeps"] += 1
    for scale in ("rank", "loss"):
        shares = truth.shares(scale)
        right = (who for who, pick in picks.items() if pick == max(shares, key=shares.get))
        rows[case.search].update((who, scale) for who in right)
    has_curves = case.family != "hpobench"
    should_not_warn = case.search == "auto" and truth.first_step_correlation > 0.3
    if has_curves and (case.search == "random" or should_not_warn):
        if is_untrained := case.search == "random":
            by_trial = sweep(truth, case, min(given.trials, 50), untrained=True)
        warned = warns_of_the_first_rung(by_trial, truth.space)
        rows["rung", is_untrained].update(sweeps=1, warned=warned)
    return rows


def confirm_verdicts(given, top, seeds):
    """Count `confirm`'s verdicts on HPOBench, whose configs each have five seeds' results."""
    counts = Counter()
    for name in real_tasks.names(given.data, "hpobench", given.half):
        table = np.load(Path(given.data, f"hpobench_mlp/{name}.npz"))["val_acc"].astype(float)
        errors = 1 - table.reshape(-1, table.shape[-1])
        for seed in range(25 * given.seeds):
            rng = random.Random(seed)
            tried = errors[rng.choices(range(len(errors)), k=rng.choice(SIZES))]
            state = SweepState(HEADER, Space.of({}))

            def add(loss, state=state, **fields):
                new = {"trial": len(state.trials), "seed": 0, "params": {}, **fields}
                state.apply({"event": "trial", **new})
                end = {"trial": new["trial"], "status": "completed", "duration": 0}
                state.apply({"event": "end", "result": float(loss), **end})

            for runs in tried:
                add(rng.choice(runs))
            leaders, shared = state.leaders(top), rng.choices(range(errors.shape[1]), k=seeds)
            for leader in leaders:
                for column in shared:
                    add(tried[leader, column], confirms=leader)
            is_ahead = any("is ahead" in line for line in ranking_notes(state))
            is_wrong = tried[state.best.id].mean() > tried[leaders].mean(1).min() + 1e-9
            counts.update(sweeps=1, ahead=is_ahead, wrong=is_ahead and is_wrong)
    return counts


def percent(counts, key):
    return f"{counts[key] / max(counts['sweeps'], 1):.1%}".replace(".0%", "%")


def wrong_and_said(counts):
    return [f"{percent(counts, (k, 'wrong'))} / {counts[k] / counts['sweeps']:.0%}" for k in KINDS]


def main(given):
    cases = [
        Case(family, name, search, seed)
        for family in ("lcbench", "hpobench", "taskset")
        for name in real_tasks.names(given.data, family, given.half)
        for search in SEARCHES
        for seed in range(given.seeds)
    ]
    totals = defaultdict(Counter)
    with multiprocessing.get_context("spawn").Pool(given.processes) as pool:
        # A task's cases stay in one process, which then works out the truth only once.
        for rows in pool.imap(partial(measure, given), cases, len(SEARCHES) * given.seeds):
            for name, counts in rows.items():
                totals[name].update(counts)
    print(f"{len(cases) // len(SEARCHES)} sweeps for each searcher\n")
    sized = {name: counts for name, counts in totals.items() if name[0] in SEARCHES}
    print_table(
        ["wrong / said", *KINDS],
        [[f"{s}, {size} trials", *wrong_and_said(counts)] for (s, size), counts in sized.items()],
    )
    columns = [(who, scale) for scale in ("rank", "loss") for who in ("ours", "Optuna")]
    print_table(
        ["names the most important", *(f"{who}, by {scale}" for who, scale in columns)],
        [[s, *(percent(totals[s], column) for column in columns)] for s in SEARCHES],
    )
    labels = {False: "predicts the end", True: "is before training"}
    print_table(
        ["first rung", "warned"],
        [[label, percent(totals["rung", key], "warned")] for key, label in labels.items()],
    )
    verdicts = {f"Confirm{p}": confirm_verdicts(given, *p) for p in [(2, 3), (3, 5), (5, 5)]}
    print_table(
        ["", "wrong", "said"],
        [[name, percent(c, "wrong"), percent(c, "ahead")] for name, c in verdicts.items()],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="the folder that docs/measurements/search.md describes"
    )
    parser.add_argument("--half", type=int, choices=(0, 1), default=1, help="0 is for tuning")
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--trials", type=int, default=max(SIZES))
    parser.add_argument("--samples", type=int, default=4_000, help="configs for each truth")
    parser.add_argument("--processes", type=int, default=2)
    print_setting("optuna")
    main(parser.parse_args())
