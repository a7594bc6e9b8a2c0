"""Builds the state of a sweep from a function of the config, with no processes."""

from procpool_tune.model.state import SweepState
from procpool_tune.search.base import observe
from procpool_tune.search.plan import Plan
from procpool_tune.search.proposer import Proposer
from procpool_tune.search.registry import searcher_for
from procpool_tune.space.space import Space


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
