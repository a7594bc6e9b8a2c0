"""The cheaper searchers on test functions: their regret, and the cost of a suggestion."""

import argparse
import math
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import optuna

import procpool_tune as pt
from procpool_tune.search.plan import Plan, RandomDraws
from procpool_tune.search.proposer import Proposer
from procpool_tune.search.registry import searcher_for
from procpool_tune.space.space import Point, Space

from .common import print_setting, print_table
from .problems import PROBLEMS, box, rosenbrock
from .regret import Estimate

METHODS = ["Optuna", "tpe", "hyperopt", "cmaes", "nsga2", "random"]
optuna.logging.set_verbosity(optuna.logging.ERROR)


class Ours:
    def __init__(self, name, space, seed):
        if searcher := searcher_for(name):
            searcher.setup(space, 1, seed)
        self._proposer = Proposer(space, Plan(space, None), searcher, seed)

    def ask(self, number):
        return self._proposer.propose(number).params

    def tell(self, number, params, loss):
        self._proposer.tell(pt.Observation(number, params, (loss,)))

    preload = tell


class Optuna:
    """Optuna as its own users call it, with its defaults and not through our adapter."""

    def __init__(self, name, space, seed):
        self._space = space
        self._study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))

    def ask(self, number):
        trial = self._study.ask()

        def pick(name, shape):
            if isinstance(shape, pt.Options):
                return trial.suggest_categorical(name, range(shape.size))
            suggest = trial.suggest_int if shape.step else trial.suggest_float
            return suggest(name, shape.low, shape.high, log=shape.log)

        return self._space.draw(pick, {})

    def tell(self, number, params, loss):
        self._study.tell(number, loss)

    def preload(self, number, params, loss):
        shapes = self._space.dimensions.items()
        ranges = {name: optuna.distributions.FloatDistribution(*s[:2]) for name, s in shapes}
        self._study.add_trial(optuna.create_trial(params=params, distributions=ranges, value=loss))


def searcher(method, space, seed):
    return (Optuna if method == "Optuna" else Ours)(method, space, seed)


def best_loss(name, method, seed, in_flight, trials):
    """Return the best loss of one search, or NaN if the searcher refuses the problem.

    A result is told only once `in_flight - 1` later trials have been asked for.
    """
    problem, waiting, losses = PROBLEMS[name], deque(), []
    space = Space.of(problem.space)
    try:
        search = searcher(method, space, seed)
    except ValueError:
        return math.nan
    for number in range(trials):
        params = search.ask(number)
        losses.append(float(problem.loss(space.config(Point(params, {})))))
        waiting.append((number, params, losses[-1]))
        if len(waiting) == in_flight:
            search.tell(*waiting.popleft())
    return min(losses)


def regret_table(pool, in_flight, seeds, trials):
    """Print each method's final regret, as a ratio to random search's."""
    regrets = []
    for name, problem in PROBLEMS.items():
        jobs = [
            [pool.submit(best_loss, name, m, s, in_flight, trials) for s in seeds] for m in METHODS
        ]
        losses = np.array([[job.result() for job in method] for method in jobs])
        regrets.append(losses - (np.nanmin(losses) if problem.optimum is None else problem.optimum))

    def cells(by_problem):
        *others, random = np.transpose(by_problem, (1, 0, 2))
        return ["refuses" if np.isnan(r).any() else Estimate.ratio(r, random) for r in others]

    rows = [[name, *cells([own])] for name, own in zip(PROBLEMS, regrets, strict=True)]
    print_table([f"{in_flight} in flight", *METHODS[:-1]], [*rows, ["all", *cells(regrets)]])


def milliseconds_to_suggest(method, history, timed):
    """The mean, so that work done now and then counts too."""
    problem = box(rosenbrock, [(-2, 3)] * 3)
    space = Space.of(problem.space)
    search, draws = searcher(method, space, 0), RandomDraws(space, 0)
    for number in range(history):
        params = draws.draw(number, {})
        search.preload(number, params, problem.loss(params))
    began = time.perf_counter()
    for number in range(history, history + timed):
        params = search.ask(number)
        search.tell(number, params, problem.loss(params))
    return (time.perf_counter() - began) / timed * 1_000


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument(
        "--history",
        type=int,
        default=1_000,
        help="results before suggestions are timed, then ten times that",
    )
    given = parser.parse_args()
    seeds, timed = range(1_000, 1_000 + given.seeds), max(given.history // 5, 1)
    print_setting("optuna", "rustuna", "hyperopt")
    print_table(
        ["ms a suggestion, after", *METHODS[:3]],
        [
            [f"{n:,}", *(milliseconds_to_suggest(m, n, timed) for m in METHODS[:3])]
            for n in (given.history, 10 * given.history)
        ],
    )
    with ProcessPoolExecutor() as pool:
        for in_flight in (1, 8):
            regret_table(pool, in_flight, seeds, given.trials)
