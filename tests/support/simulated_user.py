"""Plays, in the simulator, a user who controls the running sweep."""

from procpool_tune.model import events
from procpool_tune.space.space import Point


class SimulatedUser:
    """Sends up to eight random requests, valid or not. `sent` has the ids that need an answer."""

    def __init__(self, simulation):
        self._simulation = simulation
        self.sent = []
        self._left = 8
        self._withdrawn = set()

    def perhaps(self):
        """Schedule a request, with a small probability."""
        if self._left and self._simulation.rng.random() < 0.15:
            self._left -= 1
            self._simulation.later(self._request, delay=0)

    def _request(self):
        simulation, rng = self._simulation, self._simulation.rng
        trial_id = rng.randrange(len(simulation.state.trials) + 1)
        # The first slot is never lost, so it is the one to stay.
        slots = sorted(set(range(1, len(simulation.specs))) - self._withdrawn)
        if slots and rng.random() < 0.2:
            self._withdrawn.add(slot := rng.choice(slots))
            return events.Withdrawn(slot)
        self.sent.append(id := f"{len(simulation.journal)} {len(self.sent)}")
        return rng.choice(
            [
                events.Add(id, Point(rng.choice([{}, {"x": rng.random()}]), {})),
                events.KillTrial(id, trial_id),
                events.KillTrial(id, len(simulation.state.trials) - 1),
                events.RerunTrials(id, [rng.choice([trial_id, trial_id, "failed", "stopped"])]),
                events.DiscardTrials(id, [trial_id]),
                events.DiscardTrials(id, [best.id] if (best := simulation.state.best) else []),
                events.Set(id, {}, rng.randint(1, 15), ""),
            ]
        )
