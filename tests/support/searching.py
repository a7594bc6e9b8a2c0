"""Drives a searcher directly, with no process."""

import math
from collections import deque

import procpool_tune as pt
from procpool_tune.search.plan import Plan
from procpool_tune.search.proposer import Proposer
from procpool_tune.search.registry import searcher_for
from procpool_tune.space.space import Space

SQUARE = {"x": pt.uniform(0, 1), "y": pt.uniform(0, 1)}


class Search:
    def __init__(self, name, entries, objectives=1, seed=0, points=None):
        self.space = Space.of(entries)
        plan = Plan(self.space, None, points)
        searcher = pt.OptunaSearcher() if name == "optuna" else searcher_for(name, plan)
        searcher.setup(self.space, objectives, seed)
        self.proposer = Proposer(self.space, plan, searcher, seed)
        self.told = []

    def run(self, judge, trials, in_flight=1, first=0):
        """`judge` gives a loss, or the fields of an observation after its params."""
        configs, waiting = [], deque()
        for number in range(first, first + trials):
            point = self.proposer.propose(number)
            configs.append(self.space.config(point))
            waiting.append((number, point.params, judge(configs[-1])))
            if len(waiting) >= in_flight:
                *trial, outcome = waiting.popleft()
                fields = outcome if isinstance(outcome, tuple) else ((outcome,),)
                self.told.append(pt.Observation(*trial, *fields))
                self.proposer.tell(self.told[-1])
        return configs


def bowl(config):
    return math.hypot(*(value - 0.8 for value in config.values()))
