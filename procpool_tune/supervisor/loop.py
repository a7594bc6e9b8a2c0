"""The one loop that does a sweep's I/O."""

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..backends.base import Backend
from ..model import events as m
from ..model import layout, orders
from ..model.records import Ending
from ..model.requests import Steer
from ..search.proposer import Proposer
from ..store.journal import JournalWriter
from ..store.syncer import Syncer
from ..store.trash import Trash
from ..sweep.core import Sweep
from ..sweep.scheduling import CallAbandoned
from ..views.base import View
from .desk import Desk
from .searching import SearchThread
from .signals import Signals

_TICK_SECONDS = 0.2
_ORDINARY_DELAY_SECONDS = 0.25
_STARTS = (orders.Ask, orders.Assign, orders.StandBy, orders.StartWorker)


class Clock:
    """Seconds since the epoch, which never jump when someone sets the date."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> float:
        # Whole microseconds are shorter in the journal, and quicker to write.
        return int((self._offset + time.monotonic()) * 1e6) / 1e6


class Loop:
    def __init__(
        self,
        *,
        sweep: Sweep,
        backend: Backend,
        desk: Desk,
        proposer: Proposer,
        untold: Sequence[orders.Tell],
        journal: JournalWriter,
        views: Sequence[View],
        folder: Path,
        signals: Signals,
        clock: Clock,
        warn: Callable[[str], None],
    ) -> None:
        self._sweep = sweep
        self._backend = backend
        self._desk = desk
        self._journal = journal
        self._views = views
        self._folder = folder
        self._signals = signals
        self._now = clock.now
        signals.wake_with(backend.wake)
        self._trash = Trash(folder, journal.sync)
        self._syncer = Syncer(folder)
        self._closing, self._is_closed = threading.Lock(), False
        self._search: SearchThread | None = None
        self._handlers: dict[type, Callable[[Any], None]] = {
            orders.Delete: lambda command: self._trash.discard(command.checkpoint),
            orders.Sync: lambda command: self._syncer.add(command.checkpoint),
            orders.Tidy: self._tidy,
            orders.Warn: lambda command: warn(command.text),
        }
        if not proposer.is_quick:
            self._search = SearchThread(proposer, backend.wake)
            self._handlers |= dict.fromkeys(
                (orders.Ask, orders.Tell, orders.Forget), self._search.request
            )
            for news in untold:
                self._search.request(news)

    def run(self, events: list[m.Event], beat: Callable[[], None]) -> None:
        """Run until the sweep is over. However that comes about, the journal says so."""
        reason = None
        try:
            reason = self._turn_until_over(events, beat)
        except CallAbandoned:
            reason = Ending.STOPPED_ON_REQUEST
        finally:
            self.close(reason or (Ending.INTERRUPTED if self._signals.received else Ending.ERROR))

    def is_asked_to_stop(self) -> bool:
        return os.path.lexists(self._folder / layout.STOP)

    def close(self, reason: Ending) -> None:
        """Another thread may call this while the loop's own is stuck in a scheduler."""
        with self._closing:
            if not self._is_closed:
                self._is_closed = True
                self._close(reason)

    def _turn_until_over(self, events: list[m.Event], beat: Callable[[], None]) -> Ending:
        sweep, backend, search = self._sweep, self._backend, self._search
        next_tick, due = 0.0, math.inf
        events += backend.poll(0)
        while True:
            failure = search and search.take_answers(events)
            if self._syncer.news:
                events += self._syncer.take()
            now = self._now()
            if (delay := now - due - _ORDINARY_DELAY_SECONDS) > 0:
                events.insert(0, m.HeldUp(delay))
            sweep.step(events, now)
            if failure:
                raise failure
            if self._signals.received:
                return Ending.INTERRUPTED
            if sweep.ending:
                return sweep.ending
            self._flush()
            asked: list[Steer] = []
            if now >= next_tick:
                next_tick = now + _TICK_SECONDS
                beat()
                self._journal.check_still_there()
                if self.is_asked_to_stop():
                    return Ending.STOPPED_ON_REQUEST
                self._refresh_views(now)
                asked = self._desk.take()
            due = now if asked else max(min(sweep.next_deadline, next_tick), now)
            events = backend.poll(due - now)
            events += asked

    def _flush(self, start_nothing: bool = False) -> None:
        """Write the records, and only then act on them."""
        records, commands = self._sweep.take_output()
        for record in records:
            if "error" in record or start_nothing:
                # A trial that failed because its folder has gone must not be blamed.
                self._journal.check_still_there()
        if records:
            self._journal.write(records)
        for command in commands:
            if start_nothing and isinstance(command, _STARTS):
                continue
            handle: Callable[[Any], None] = self._handlers.get(type(command), self._backend.execute)
            handle(command)

    def _refresh_views(self, now: float) -> None:
        for view in self._views:
            view.refresh(self._sweep.state, now)
            for problem in view.take_problems():
                self._sweep.warn(problem)

    def _tidy(self, command: orders.Tidy) -> None:
        trial = self._sweep.state.trials[command.trial_id]
        self._trash.tidy(trial.id, {checkpoint.path for checkpoint in trial.on_disk})

    def _close(self, reason: Ending) -> None:
        self._signals.acknowledge()
        cut_off = list(self._sweep.state.running)
        try:
            try:
                self._sweep.close(reason, self._now(), by_signal=bool(self._signals.received))
                self._flush(start_nothing=True)
            finally:
                self._backend.close()
            self._syncer.close()
            if synced := self._syncer.take():
                self._sweep.synced_at_close(synced)
                self._flush(start_nothing=True)
            for trial_id in cut_off:
                self._tidy(orders.Tidy(trial_id))
        finally:
            if self._search is not None:
                self._search.close(finish_telling=reason is Ending.FINISHED)
            self._trash.close()
