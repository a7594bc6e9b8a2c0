"""How the supervisor drives a view of a running sweep."""

from ..model.state import SweepState


class View:
    """Does its work in a thread or a process, so that it can neither slow nor stop the sweep."""

    name = "a view"

    def refresh(self, state: SweepState, now: float) -> None:
        """Called a few times a second, when all of `state` is on disk. Must not block."""

    def finish(self, state: SweepState, now: float) -> None:
        """The journal is complete. Must not block."""

    def wait(self, seconds: float) -> bool:
        """Wait that long for the view to be done, and return whether it is."""
        return True

    def abandon(self) -> None:
        """Give up on whatever is left to do."""

    def take_problems(self) -> list[str]:
        """What has gone wrong since the last call, to be shown as warnings."""
        return []
