"""How often the closing summary's findings are right, on made-up sweeps whose answers are known."""

import argparse
import random
from collections import Counter

import procpool_tune as pt
from procpool_tune.model.state import SweepState
from procpool_tune.search.base import observe
from procpool_tune.search.plan import Plan
from procpool_tune.search.proposer import Proposer
from procpool_tune.search.registry import searcher_for
from procpool_tune.space.space import Space
from procpool_tune.views.findings import findings

from .common import print_table

NAMES = "abcdef"


def simulate(space, outcome, trials, search="random", seed=0):
    """`outcome` gives a config's loss, or the text of its error."""
    space = Space.of(space)
    state = SweepState({"metrics": ["loss"], "modes": ["min"]}, space)
    plan = Plan(space, trials)
    (proposer := Proposer(space, plan, searcher_for(search, plan), seed)).set_up(0)
    for id in range(trials):
        result = outcome(space.config(point := proposer.propose(id)))
        end = {"status": "failed", "error": result} if type(result) is str else {"result": result}
        state.apply({"event": "trial", "trial": id, "seed": 0, "params": point.params})
        state.apply({"event": "end", "trial": id, "duration": 0, "status": "completed", **end})
        proposer.tell(observe(state.trials[id], state.objective))
    return state


def judge(trials, search, seed):
    """Counts the claims that one sweep could rightly make, does make, and makes falsely."""
    dice = random.Random(seed)
    used = dice.sample(NAMES, dice.randint(2, 4))
    beyond = used[0] if dice.random() < 0.5 else None
    centres = {name: 2.3 if name == beyond else dice.uniform(1.2, 1.8) for name in used}
    weights = {name: dice.uniform(0.3, 1) for name in used}
    noise, twist = dice.choice([0, 0.01, 0.05]), dice.choice([0, 0.5])
    cliff = dice.choice(sorted(set(NAMES) - set(used))) if dice.random() < 0.5 else None

    def outcome(config):
        if dice.random() < 0.1:
            return "OSError: at random"
        if cliff and config[cliff] < 1.2:
            return "ValueError: too low"
        a, b = (config[name] - centres[name] for name in used[:2])
        bowl = sum(weights[name] * (config[name] - centres[name]) ** 2 for name in used)
        return bowl + twist * a * b * (beyond is None) / 2 + dice.gauss(0, noise)

    state = simulate({name: pt.uniform(1, 2) for name in NAMES}, outcome, trials, search, seed)
    causes, advice = findings(state)
    regions = {cause.text: cause.region for cause in causes if cause.region}
    edges = {line.split()[2] for line in advice if "of its range" in line}
    idle = {n for line in advice if "little" in line for n in line.split(" made")[0].split(", ")}
    improving = any("improving" in line for line in advice)
    is_converged = (
        state.best and state.best.metrics["loss"] < weights[used[0]] * 0.09 * bool(beyond) + 1e-3
    )
    return Counter(
        {
            ("region", "due"): cliff is not None,
            ("region", "found"): f"{cliff} <" in regions.get("failed: ValueError: too low", ""),
            ("region", "false"): "failed: OSError: at random" in regions,
            ("edge", "due"): beyond is not None,
            ("edge", "found"): beyond in edges,
            ("edge", "false"): bool(edges - {beyond}),
            ("no effect", "due"): 1,
            ("no effect", "found"): bool(idle - set(used)),
            ("no effect", "false"): bool(idle & set(used)),
            ("improving", "due"): search != "random" and not is_converged,
            ("improving", "found"): improving and search != "random" and not is_converged,
            ("improving", "false"): improving
            and (search == "random" or bool(is_converged and not noise)),
        }
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sweeps", type=int, default=200, help="for each row; half as many for auto"
    )
    most, rows = parser.parse_args().sweeps, []
    for search, trials, sweeps in [
        *((s, n, most) for s in ("random", "tpe") for n in (30, 100, 300)),
        ("auto", 50, max(most // 2, 1)),
    ]:
        counts = sum((judge(trials, search, seed) for seed in range(sweeps)), Counter())
        cells = [
            f"{counts[kind, 'false'] / sweeps:.1%} / "
            f"{counts[kind, 'found'] / max(counts[kind, 'due'], 1):.0%}"
            for kind in ("region", "edge", "no effect", "improving")
        ]
        rows.append([f"{search}, {trials} trials", *cells])
    print_table(["false / found", "region", "edge", "no effect", "improving"], rows)
