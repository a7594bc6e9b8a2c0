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
        if self._left and self._simulation.dice.random() < 0.15:
            self._left -= 1
            self._simulation.later(self._request, delay=0)

    def _request(self):
        simulation, dice = self._simulation, self._simulation.dice
        trial_id = dice.randrange(len(simulation.state.trials) + 1)
        # The first slot is never lost, so it is the one to stay.
        slots = sorted(set(range(1, len(simulation.specs))) - self._withdrawn)
        if slots and dice.random() < 0.2:
            self._withdrawn.add(slot := dice.choice(slots))
            return events.Withdrawn(slot)
        self.sent.append(id := f"{len(simulation.journal)} {len(self.sent)}")
        return dice.choice(
            [
                events.Add(id, Point(dice.choice([{}, {"x": dice.random()}]), {})),
                events.KillTrial(id, trial_id),
                events.KillTrial(id, len(simulation.state.trials) - 1),
                events.RerunTrials(id, [dice.choice([trial_id, trial_id, "failed", "stopped"])]),
                events.Set(id, {}, dice.randint(1, 15), ""),
            ]
        )
