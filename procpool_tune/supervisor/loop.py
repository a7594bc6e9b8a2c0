"""The one loop that does a sweep's I/O.

Each turn gathers events from the backend, the searcher and the folder, and gives them to the core.
The core answers with records and actions. The loop writes the records to the journal, and only then
carries out the actions, so that whatever a worker or a user has seen is already on disk. It then
sleeps in the backend's `poll` until the next event or the core's next deadline.

Nothing here may block for long. The searcher, fsync, deleting and printing each have a thread.
"""

import math
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

from ..backends.backend import Backend
from ..core.scheduling import CallAbandoned
from ..core.sweep import Sweep
from ..model import actions, events, layout
from ..model.actions import Forget, Query, SearcherAction, Tell
from ..model.errors import SweepError
from ..model.events import ControlRequest, Event, Notice
from ..model.records import StopReason
from ..search.proposer import Proposer
from ..store.checkpoint_files import Syncer, Trash
from ..store.journal import JournalWriter
from ..views.base import View
from .control import ControlRequests
from .provenance import GitQuery
from .signals import Signals

_SLOW_SEARCHER_SECONDS = 60.0
_TICK_SECONDS = 0.2
"""How often the loop refreshes the views, and looks in the folder for requests."""
_ORDINARY_DELAY_SECONDS = 0.25
"""If the loop wakes later than this, it was stalled, and trials are not charged for the wait."""
_STARTS = (actions.Ask, actions.Assign, actions.Prefetch, actions.StartWorker)


class SearchThread:
    """Runs a searcher on its own thread, so that a slow one holds up nothing but new trials."""

    def __init__(self, proposer: Proposer, wake: Callable[[], None]) -> None:
        self._proposer = proposer
        self._wake = wake
        self._requests: queue.SimpleQueue[SearcherAction | None] = queue.SimpleQueue()
        self.request = self._requests.put
        self._answers: deque[Event | SweepError] = deque()
        self._busy_since: float | None = None
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="procpool_tune-search", daemon=True)
        self._thread.start()

    def take_answers(self, new_events: list[Event]) -> SweepError | None:
        """Append the answers that have arrived, and return the searcher's failure, if any."""
        while self._answers:
            answer = self._answers.popleft()
            if isinstance(answer, SweepError):
                return answer
            new_events.append(answer)
        since = self._busy_since
        if since is not None and time.monotonic() - since > _SLOW_SEARCHER_SECONDS:
            self._busy_since = None
            new_events.append(
                Notice(f"waiting for the searcher, which takes over {_SLOW_SEARCHER_SECONDS:g} s")
            )
        return None

    def close(self, finish_telling: bool) -> None:
        """End the thread. With `finish_telling`, the searcher first gets the queued results."""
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
                elif isinstance(request, Query):
                    self._answers.append(self._proposer.reply(request))
                else:
                    answer = self._proposer.suggest(request)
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


class Clock:
    """A clock of seconds since the epoch that does not jump when someone sets the date."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> float:
        # Whole microseconds are shorter in the journal, and quicker to write.
        return int((self._offset + time.monotonic()) * 1e6) / 1e6


class Loop:
    """Connects the core to the backend, the searcher, the journal and the views."""

    def __init__(
        self,
        *,
        sweep: Sweep,
        backend: Backend,
        control_requests: ControlRequests,
        proposer: Proposer,
        pending_tells: Sequence[actions.Tell],
        journal: JournalWriter,
        views: Sequence[View],
        folder: Path,
        signals: Signals,
        clock: Clock,
        warn: Callable[[str], None],
        git: GitQuery,
    ) -> None:
        self._sweep = sweep
        self._backend = backend
        self._control_requests = control_requests
        self._journal = journal
        self._views = views
        self._git = git
        self._folder = folder
        self._signals = signals
        self._now = clock.now
        signals.wake_with(backend.wake)
        self._trash = Trash(folder, journal.sync)
        self._syncer = Syncer(folder)
        self._closing, self._is_closed = threading.Lock(), False
        self._search: SearchThread | None = None
        self._handlers: dict[type, Callable[[Any], None]] = {
            actions.Delete: lambda action: self._trash.discard(action.checkpoint),
            actions.Sync: lambda action: self._syncer.add(action.checkpoint),
            actions.DeleteStrayCheckpoints: self._delete_strays,
            actions.Warn: lambda action: warn(action.text),
        }
        if not proposer.runs_inline:
            self._search = SearchThread(proposer, backend.wake)
            self._handlers |= dict.fromkeys(get_args(SearcherAction), self._search.request)
            for tell in pending_tells:
                self._search.request(tell)

    def run(self, new_events: list[events.Event], heartbeat: Callable[[], None]) -> None:
        """Run until the sweep is over. However that comes about, the journal says so."""
        reason = None
        try:
            reason = self._turn_until_over(new_events, heartbeat)
        except CallAbandoned:
            reason = StopReason.STOPPED_ON_REQUEST
        finally:
            self.close(
                reason or (StopReason.INTERRUPTED if self._signals.received else StopReason.ERROR)
            )

    def is_asked_to_stop(self) -> bool:
        return os.path.lexists(self._folder / layout.STOP)

    def close(self, reason: StopReason) -> None:
        """End the sweep, once. The watchdog calls this if the loop is stuck in a scheduler."""
        with self._closing:
            if not self._is_closed:
                self._is_closed = True
                self._close(reason)

    def _turn_until_over(
        self, new_events: list[events.Event], heartbeat: Callable[[], None]
    ) -> StopReason:
        sweep, backend, search = self._sweep, self._backend, self._search
        next_tick, due = 0.0, math.inf
        new_events += backend.poll(0)
        while True:
            failure = search and search.take_answers(new_events)
            if self._syncer.news:
                new_events += self._syncer.take()
            now = self._now()
            if (delay := now - due - _ORDINARY_DELAY_SECONDS) > 0:
                new_events.insert(0, events.SupervisorStalled(delay))
            sweep.step(new_events, now)
            if failure:
                raise failure
            if self._signals.received:
                return StopReason.INTERRUPTED
            if sweep.stop_reason:
                return sweep.stop_reason
            self._flush()
            requests: list[ControlRequest] = []
            if now >= next_tick:
                next_tick = now + _TICK_SECONDS
                heartbeat()
                self._journal.check_still_there()
                if self.is_asked_to_stop():
                    return StopReason.STOPPED_ON_REQUEST
                self._refresh_views(now)
                self._git.record_if_ready()
                requests = self._control_requests.take()
            due = now if requests else max(min(sweep.next_deadline, next_tick), now)
            new_events = backend.poll(due - now)
            new_events += requests

    def _flush(self, start_nothing: bool = False) -> None:
        """Write the records, and only then act on them."""
        records, to_do = self._sweep.take_output()
        for record in records:
            if "error" in record or start_nothing:
                # If the sweep's folder has gone, that is the error, and the trial is not at fault.
                self._journal.check_still_there()
        if records:
            self._journal.write(records)
        for action in to_do:
            if start_nothing and isinstance(action, _STARTS):
                continue
            handle: Callable[[Any], None] = self._handlers.get(type(action), self._backend.execute)
            handle(action)

    def _refresh_views(self, now: float) -> None:
        for view in self._views:
            view.refresh(self._sweep.state, now)
            for problem in view.take_problems():
                self._sweep.warn(problem)

    def _delete_strays(self, action: actions.DeleteStrayCheckpoints) -> None:
        trial = self._sweep.state.trials[action.trial_id]
        self._trash.tidy(trial.id, {checkpoint.path for checkpoint in trial.on_disk})

    def _close(self, reason: StopReason) -> None:
        self._signals.acknowledge()
        interrupted = list(self._sweep.state.running)
        try:
            try:
                self._git.record_now()
                self._sweep.close(reason, self._now(), by_signal=bool(self._signals.received))
                self._flush(start_nothing=True)
            finally:
                self._backend.close()
            self._syncer.close()
            if synced := self._syncer.take():
                self._sweep.synced_at_close(synced)
                self._flush(start_nothing=True)
            for trial_id in interrupted:
                self._delete_strays(actions.DeleteStrayCheckpoints(trial_id))
        finally:
            if self._search is not None:
                self._search.close(finish_telling=reason is StopReason.FINISHED)
            self._trash.close()
