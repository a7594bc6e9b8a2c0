"""Runs a searcher on a thread of its own, so that a slow one holds up nothing but new trials."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable

from ..model.errors import SweepError
from ..model.events import Event, Notice
from ..model.orders import Ask, Forget, Tell
from ..search.proposer import Proposer

_SLOW_SECONDS = 60.0


class SearchThread:
    def __init__(self, proposer: Proposer, wake: Callable[[], None]) -> None:
        self._proposer = proposer
        self._wake = wake
        self._requests: queue.SimpleQueue[Ask | Tell | Forget | None] = queue.SimpleQueue()
        self.request = self._requests.put
        self._answers: deque[Event | SweepError] = deque()
        self._busy_since: float | None = None
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="procpool_tune-search", daemon=True)
        self._thread.start()

    def take_answers(self, events: list[Event]) -> SweepError | None:
        """Add what has arrived to `events`. Returns the searcher's failure, if it has failed."""
        while self._answers:
            answer = self._answers.popleft()
            if isinstance(answer, SweepError):
                return answer
            events.append(answer)
        since = self._busy_since
        if since is not None and time.monotonic() - since > _SLOW_SECONDS:
            self._busy_since = None
            events.append(Notice(f"waiting for the searcher, which takes over {_SLOW_SECONDS:g} s"))
        return None

    def close(self, finish_telling: bool) -> None:
        self._closed = not finish_telling
        self._requests.put(None)
        self._thread.join(10 if finish_telling else 0.5)
        self._closed = True

    def _run(self) -> None:
        while (request := self._requests.get()) is not None and not self._closed:
            self._busy_since = time.monotonic()
            try:
                if isinstance(request, Tell):
                    self._proposer.tell(*request)
                elif isinstance(request, Forget):
                    self._proposer.forget(request.trial_ids)
                else:
                    answer = self._proposer.answer(request)
                    self._answers += [*map(Notice, self._proposer.take_warnings()), answer]
            except SweepError as error:
                self._answers.append(error)
                self._closed = True
            except BaseException as error:
                failure = SweepError(f"the searcher raised {error!r}")
                failure.__cause__ = error
                self._answers.append(failure)
                self._closed = True
            finally:
                self._busy_since = None
            if self._answers:
                self._wake()
