"""One search of one of `real_tasks`, with trials in flight and perhaps a scheduler."""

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
from procpool_tune.schedulers.registry import scheduler_for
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
    trials: int = 50
    """With a scheduler, the workers have the time for this many whole trainings between them."""
    scheduler: str | None = None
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


class SchedulerWithoutASweep:
    """Shows a scheduler real `Trial` objects, by applying the records that a sweep would write."""

    def __init__(self, scheduler, space):
        self._state = SweepState({"metrics": ["loss"], "modes": ["min"], "step_by": None}, space)
        self._trials, self.scheduler = Trials(self._state, None), scheduler_for(scheduler)
        self.scheduler.setup(SweepView(self._trials, math.inf, space, {"loss": "min"}, 0))

    def stops(self, trial, loss):
        if trial.step == 1:
            new = {"event": "trial", "trial": trial.id, "seed": 0, "params": trial.params}
            self._state.apply(new)
        report = {"event": "report", "trial": trial.id, "step": trial.step, "time": 0}
        self._state.apply(report | {"metrics": {"loss": loss}})
        return self.scheduler.on_report(self._trials[trial.id], loss) is pt.Decision.STOP

    def ended(self, trial, loss, is_cut_short):
        """A step takes one second here."""
        end = {"event": "end", "trial": trial.id, "status": "completed", "duration": trial.step}
        self._state.apply(end | ({"status": "stopped", "cut_short": True} if is_cut_short else {}))
        self.scheduler.on_end(self._trials[trial.id], loss)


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


class _Search:
    """The trials of one run, and the best of those that have trained to the end."""

    def __init__(self, data, run):
        self._task, self._dice = (
            real_tasks.task(data, run.family, run.task),
            random.Random(run.seed),
        )
        self.space = Space.of(self._task.space)
        points = run.guess and _guesses(run, self._task, self.space)
        self.searcher = proposer(run.method, self.space, run.seed, points=points)
        self.seconds = []
        """The CPU time of each suggestion."""
        self._best = (math.inf, math.inf)

    def begin(self):
        began = time.process_time()
        point = self.searcher.propose(number := len(self.seconds))
        self.seconds.append(time.process_time() - began)
        curve = self._task.curve(config := self.space.config(point))
        seen = self._task.seen(config, self._dice) if self._task.seen else curve
        seen = [float(loss) if math.isfinite(loss) else math.inf for loss in seen]
        return SimpleNamespace(id=number, step=0, params=point.params, seen=seen, end=curve[-1])

    def observation(self, trial):
        loss = trial.seen[trial.step - 1]
        return pt.Observation(
            trial.id, trial.params, (loss,) if loss < math.inf else None, trial.step
        )

    def finish(self, trial):
        trial.step = len(trial.seen)
        self.searcher.tell(self.observation(trial))
        if trial.seen[-1] < math.inf:
            self._best = min(self._best, (trial.seen[-1], float(trial.end)))

    @property
    def regret(self):
        return max(self._best[1] - self._task.optimum, 0)


def search(data, run):
    """Return the regret after each whole trial, or with a scheduler at the end, and the seconds."""
    state = _Search(data, run)
    return (_with_scheduler if run.scheduler else _whole_trials)(state, run), state.seconds


def _whole_trials(state, run):
    """The oldest trial ends first, and nothing is known of the others until they end."""
    running, regrets = deque(), []
    while len(regrets) < run.trials:
        while len(running) < run.in_flight and len(state.seconds) < run.trials:
            running.append(state.begin())
        state.finish(running.popleft())
        regrets.append(state.regret)
    return regrets


def _with_scheduler(state, run):
    """Each worker takes one step a second, until the time is up."""
    judge = SchedulerWithoutASweep(run.scheduler, state.space)
    workers = [state.begin() for _ in range(run.in_flight)]
    length = len(workers[0].seen)
    for _ in range(run.trials * length // run.in_flight):
        for index, trial in enumerate(workers):
            if trial is None:
                trial = workers[index] = state.begin()
            trial.step += 1
            loss, told = trial.seen[trial.step - 1], state.observation(trial)
            is_cut_short = judge.stops(trial, loss) and trial.step < length
            if is_cut_short:
                state.searcher.tell(told._replace(cut_short=True))
            elif trial.step == length:
                state.finish(trial)
            else:
                if told.losses and is_milestone(trial.step, trial.step - 1):
                    state.searcher.tell(told, is_running=True)
                continue
            judge.ended(trial, loss, is_cut_short)
            workers[index] = None
    return [state.regret]
