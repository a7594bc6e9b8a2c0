"""The interface by which the supervisor drives a view of a running sweep.

The supervisor calls `refresh` while the sweep runs, and `finish` at its end. It then calls `wait`
until that returns True, or `abandon` if the user will not wait.
"""

from ..model.state import SweepState


class View:
    """A view that works in a thread or a process, so that it cannot slow or stop the sweep."""

    name = "a view"
    """What messages to the user call it."""

    def refresh(self, state: SweepState, now: float) -> None:
        """Take note of the latest state, without blocking. All of that state is already on disk."""

    def finish(self, state: SweepState, now: float) -> None:
        """Take note that the journal is complete, without blocking."""

    def wait(self, seconds: float) -> bool:
        """Wait that long for the view to be done, and return whether it is."""
        return True

    def abandon(self) -> None:
        """Give up on whatever is left to do."""

    def take_problems(self) -> list[str]:
        """Return what has gone wrong since the last call, to be shown as warnings."""
        return []
