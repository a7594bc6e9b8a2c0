"""One search of one of `real_tasks`, with trials in flight and perhaps a scheduler."""

import math
import random
import time
import warnings
from collections import deque
from typing import NamedTuple

import procpool_tune as pt
from procpool_tune.search.plan import Plan
from procpool_tune.search.proposer import Proposer
from procpool_tune.search.registry import searcher_for
from procpool_tune.space.space import Point, Space

from . import real_tasks
from .timed_sweep import TimedSweep


class Run(NamedTuple):
    family: str
    task: str
    method: str
    seed: int
    in_flight: int = 1
    trials: int = 50
    """With a scheduler, the workers have the time for this many whole trainings between them."""
    scheduler: str | None = None
    guess: str | None = None
    checkpoints: bool = False


class OptunaOwn:
    """One of Optuna's samplers as its own users call it, with its defaults."""

    def __init__(self, method, space, seed, **options):
        import optuna
        import torch

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.simplefilter("ignore")
        torch.set_num_threads(1)
        sampler = getattr(optuna.samplers, method)(seed=seed, **options)
        # Its line search over a wide range of integers makes it six times as slow.
        self._rounds = method == "GPSampler"
        self._space, self._study = space, optuna.create_study(sampler=sampler)

    def propose(self, number):
        trial = self._study.ask()

        def pick(name, shape):
            if isinstance(shape, pt.Options):
                return trial.suggest_categorical(name, range(shape.size))
            if self._rounds and shape.step and shape.size > 20:
                return round(trial.suggest_float(name, shape.low, shape.high, log=shape.log))
            suggest = trial.suggest_int if shape.step else trial.suggest_float
            return suggest(name, shape.low, shape.high, log=shape.log)

        return Point(self._space.draw(pick, {}), {})

    def tell(self, observation, is_running=False):
        if not is_running:
            self._study.tell(observation.trial_id, (observation.losses or [math.nan])[0])


def proposer(method, space, seed, objectives=1, points=None):
    if method.endswith("Sampler"):
        return OptunaOwn(method, space, seed)
    plan = Plan(space, None, points)
    if searcher := searcher_for(method, plan):
        searcher.setup(space, objectives, seed)
    return Proposer(space, plan, searcher, seed)


def _guesses(run, task, space):
    """The best or the worst of 30 random configs."""
    draws = proposer("random", space, run.seed + 1)
    configs = [space.config(draws.propose(number)) for number in range(30)]
    return [{"good": min, "bad": max}[run.guess](configs, key=task.end)]


def search(data, run):
    """Return the regret after each whole trial, or with a scheduler at the end.

    Without a scheduler, also return the CPU seconds of the last suggestion.
    """
    task = real_tasks.task(data, run.family, run.task)
    space = Space.of(task.space)
    points = run.guess and _guesses(run, task, space)
    searcher = proposer(run.method, space, run.seed, points=points)
    if not run.scheduler:
        return _whole_trials(task, space, searcher, run)
    seconds = run.trials * task.length // run.in_flight
    sweep = TimedSweep(
        space, task.curve, task.length, searcher, run.scheduler, run.checkpoints, seconds
    )
    return [max(sweep.run(run.in_flight) - task.optimum, 0)], None


def _whole_trials(task, space, searcher, run):
    """The oldest trial ends first, and nothing is known of the others until they end."""
    running, regrets, dice = deque(), [], random.Random(run.seed)
    best = math.inf, math.inf
    while len(regrets) < run.trials:
        while len(running) < run.in_flight and (number := len(regrets) + len(running)) < run.trials:
            began = time.process_time()
            running.append(searcher.propose(number))
            seconds = time.process_time() - began
        config = space.config(point := running.popleft())
        end = float(task.end(config))
        seen = float(task.seen(config, dice)[-1]) if task.seen else end
        losses = (seen,) if math.isfinite(seen) else None
        searcher.tell(pt.Observation(len(regrets), point.params, losses, task.length))
        best = min(best, (seen, end)) if losses else best
        regrets.append(max(best[1] - task.optimum, 0))
    return regrets, seconds
