"""Plays, in the simulator, the other sweeps that compete for the machine's GPUs."""

from procpool_tune.model import actions, events


class SimulatedOtherSweeps:
    """Grants GPU leases to the simulated sweep at random, and recalls them.

    It also checks that no worker starts on a GPU without a lease, or lives on after its return.
    """

    def __init__(self, simulation):
        self._simulation = simulation
        self._want, self._held, self._is_due = actions.WantGpus(), [], False
        self.given_back = 0

    def check_use(self, spec):
        assert not spec.leases or spec.gpus in self._held, "a worker started without a lease"

    def execute(self, command):
        simulation = self._simulation
        if isinstance(command, actions.WantGpus):
            self._want = command
        else:
            self._held.remove(command.gpus)
            self.given_back += 1
            living = simulation.workers.keys() - simulation.lost
            assert all(simulation.specs[slot].gpus != command.gpus for slot in living)
        self._act_soon()

    def _act_soon(self):
        if not self._is_due:
            self._is_due = True
            self._simulation.later(self._act)

    def _act(self):
        self._is_due, rng = False, self._simulation.rng
        every = sorted({spec.gpus for spec in self._simulation.specs})
        free = [gpus for gpus in every if gpus not in {*self._held, *self._want.avoiding}]
        # Half of the time, grant as little as the protocol allows, which is one GPU.
        if free and len(self._held) < min(self._want.most, rng.choice([1, 9])):
            self._held.append(rng.choice(free))
            self._act_soon()
            return events.Granted(self._held[-1])
        if len(self._held) > 1 or (self._held and self._want.turn_is_over):
            return events.Recalled(rng.choice([(), (tuple(self._held),), ((self._held[0],),)]))
