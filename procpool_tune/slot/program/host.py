"""What running a program needs from the process that runs it."""

import contextlib
import os
import signal
import warnings
from collections.abc import Callable, Iterator

from ...model.errors import SweepWarning
from ...model.options import StartMode
from .. import wire
from ..board import RUNS_PROGRAM
from ..worker import context
from ..worker.birth import PROGRAM_AUTOPSY_SIGNAL
from ..worker.session import Session

_LONGEST_STACKS = 60_000
"""The keeper reads them only afterwards, so they must fit in its pipe."""


class Host:
    """For a command that is called by hand, or by `replay`."""

    objectives: tuple[str, ...] = ()
    is_warm = False

    def warn(self, text: str, topic: str) -> None:
        warnings.warn(text, SweepWarning, stacklevel=2)

    def note_code(self, digests: dict[str, str]) -> None:
        pass

    def progressed(self) -> None:
        pass

    def leave(self) -> None:
        pass

    @contextlib.contextmanager
    def examined_by(self, autopsy: Callable[[], bytes]) -> Iterator[None]:
        yield


class _Worker(Host):
    def __init__(self, session: Session) -> None:
        self._session = session
        self.objectives = session.options.objectives
        self.is_warm = session.start_mode is StartMode.FORKED_SCRIPT

    def warn(self, text: str, topic: str) -> None:
        self._session.send_from_trial(wire.Notice(text, topic))

    def note_code(self, digests: dict[str, str]) -> None:
        self._session.send_from_trial(wire.Imported(digests))

    def progressed(self) -> None:
        self._session.progressed()

    def leave(self) -> None:
        self._session.close()

    @contextlib.contextmanager
    def examined_by(self, autopsy: Callable[[], bytes]) -> Iterator[None]:
        def give_stacks_and_die(*_: object) -> None:
            try:
                os.write(self._session.stacks, autopsy()[:_LONGEST_STACKS])
            finally:
                os._exit(1)

        cells = self._session.cells
        try:
            signal.signal(PROGRAM_AUTOPSY_SIGNAL, give_stacks_and_die)
            cells[RUNS_PROGRAM] = True
        except ValueError:
            # A function has called the command from a side thread.
            pass
        try:
            yield
        finally:
            cells[RUNS_PROGRAM] = False


def current_host() -> Host:
    return _Worker(context.current) if isinstance(context.current, Session) else Host()
