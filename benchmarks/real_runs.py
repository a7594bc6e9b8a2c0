"""One search of one of `real_tasks`, with trials in flight and perhaps ASHA, and no processes."""

import math
import random
import time
import warnings
from collections import deque
from types import SimpleNamespace
from typing import NamedTuple

import procpool_tune as pt
from procpool_tune.model.state import SweepState
from procpool_tune.model.trial import Trials
from procpool_tune.schedulers.base import SweepView
from procpool_tune.search.base import is_milestone
from procpool_tune.search.plan import Plan
from procpool_tune.search.proposer import Proposer
from procpool_tune.search.registry import searcher_for
from procpool_tune.space.space import Point, Space

from . import real_tasks

LEAST_REGRET = 1e-4


class Run(NamedTuple):
    family: str
    task: str
    method: str
    seed: int
    in_flight: int = 1
    trials: int = 100
    """Under ASHA, the steps of that many whole trials."""
    asha: bool = False
    guess: str | None = None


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


class AshaWithoutASweep:
    """Shows ASHA real `Trial` objects, by applying the records that a sweep would write."""

    def __init__(self, space):
        self._state = SweepState({"metrics": ["loss"], "modes": ["min"]}, space)
        self._trials, self._asha = Trials(self._state, None), pt.ASHA()
        self._asha.setup(SweepView(self._trials, math.inf, space, {"loss": "min"}, 0))

    def stops(self, trial, loss):
        if trial.step == 1:
            new = {"event": "trial", "trial": trial.id, "seed": 0, "params": trial.params}
            self._state.apply(new)
        report = {"event": "report", "trial": trial.id, "step": trial.step, "time": 0}
        self._state.apply(report | {"metrics": {"loss": loss}})
        return self._asha.on_report(self._trials[trial.id], loss) is pt.Decision.STOP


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
    return [{"good": min, "bad": max}[run.guess](configs, key=lambda c: task.curve(c)[-1])]


def search(data, run):
    """The regret after each whole trial's worth of steps, and each suggestion's CPU seconds."""
    task, dice = real_tasks.task(data, run.family, run.task), random.Random(run.seed)
    space = Space.of(task.space)
    points = run.guess and _guesses(run, task, space)
    searcher = proposer(run.method, space, run.seed, points=points)
    length = len(task.curve(space.config(proposer("random", space, 0).propose(0))))
    asha = AshaWithoutASweep(space)
    running, best, regrets, seconds, steps = deque(), (math.inf, math.inf), [], [], 0

    def begin():
        began = time.process_time()
        point = searcher.propose(len(seconds))
        seconds.append(time.process_time() - began)
        curve = task.curve(config := space.config(point))
        seen = task.seen(config, dice) if task.seen else curve
        return SimpleNamespace(
            id=len(seconds) - 1, step=0, params=point.params, seen=seen, end=curve[-1]
        )

    while len(regrets) < run.trials:
        is_wanted = run.asha or len(seconds) < run.trials
        if is_wanted and len(running) < run.in_flight:
            running.append(begin())
            continue
        trial = running.popleft()
        trial.step, steps = trial.step + 1, steps + 1
        loss = float(trial.seen[trial.step - 1])
        loss = loss if math.isfinite(loss) else math.inf
        is_poor = run.asha and asha.stops(trial, loss)
        told = pt.Observation(
            trial.id, trial.params, (loss,) if loss < math.inf else None, trial.step
        )
        if trial.step == length:
            searcher.tell(told)
            best = min(best, (loss, float(trial.end)))
        elif is_poor:
            searcher.tell(told._replace(cut_short=True))
        else:
            if run.asha and told.losses and is_milestone(trial.step, trial.step - 1):
                searcher.tell(told, is_running=True)
            # Without ASHA the oldest ends first, and nothing is known of the others.
            running.append(trial) if run.asha else running.appendleft(trial)
        if steps % length == 0:
            regrets.append(max(best[1] - task.optimum, LEAST_REGRET))
    return regrets, seconds
