"""Keeps as many actors as the cluster has room for, as nodes come and go."""

import itertools
import threading
import time
from collections import deque
from pathlib import Path

import ray
from ray.exceptions import RayError

from ...model import events as m
from ...model import orders
from ...model.errors import ResourceError, SweepError
from ...model.options import Resources
from ...shipping.pickling import pickle_given
from ...system.poller import Poller
from .cluster import Demand, resized
from .link import Link, Shared

_SURVEY_EVERY_SECONDS = 1.0
_NOTICE_SECONDS = 15.0
_CLOSING_SECONDS = 15.0
_SPARE_FAILURES = 3


class RayPool:
    def __init__(self, demand: Demand, most_wait: float, job: int, folder: Path) -> None:
        """`most_wait` is how long the sweep may go without a single slot."""
        with open(job, "rb", closefd=False) as file:
            file.seek(0)
            self._shared = Shared(ray.put(file.read()), demand, folder, self._post)
        self._most_wait = most_wait
        self._poller = Poller()
        self.wake = self._poller.wake
        self._links: dict[int, Link] = {}
        self._inbox: deque[tuple[Link, list[m.Event]]] = deque()
        self._announced: set[int] = set()
        self._withdrawn: set[int] = set()
        self._dismissed: list[Link] = []
        self._heard: list[Link] = []
        self._had_slots_at = time.monotonic()
        self._announced_wait = False
        self._failures = self._most_links = 0
        self._survey_error: Exception | None = None
        self._closing = threading.Event()
        self._surveyor = threading.Thread(
            target=self._survey, name="procpool_tune-ray", daemon=True
        )
        self._surveyor.start()

    def execute(self, command: orders.WorkerCommand) -> None:
        if isinstance(command, orders.Assign) and (given := command.assignment.given):
            assignment = command.assignment._replace(given=pickle_given(given))
            command = command._replace(assignment=assignment)
        if (link := self._links.get(command.slot)) and isinstance(command, orders.Dismiss):
            self._dismiss(link)
        elif link:
            link.send(command)

    def resize(self, asked: Resources) -> None:
        if asked.gpus is not None:
            raise ResourceError("gpus cannot choose devices with Ray, which assigns them")
        if asked.max_workers is not None:
            self._shared = self._shared._replace(
                demand=resized(self._shared.demand, asked.max_workers)
            )

    def poll(self, seconds: float) -> list[m.Event]:
        while self._heard:
            self._heard.pop().go_on()
        self._poller.run(0 if self._inbox else seconds)
        events = self._check_on_cluster()
        for _ in range(len(self._inbox)):
            link, news = self._inbox.popleft()
            self._heard.append(link)
            self._announced.add(link.slot)
            events += news
            if link.failure is not None:
                self._bury(link, link.failure)
            elif self._failures and any(isinstance(event, m.Ready) for event in news):
                self._failures = 0
        return events + self._withdraw_surplus()

    def close(self) -> None:
        self._closing.set()
        self._surveyor.join(_CLOSING_SECONDS)
        links, deadline = (
            [*self._links.values(), *self._dismissed],
            time.monotonic() + _CLOSING_SECONDS,
        )
        for link in links:
            link.begin_closing()
        for link in links:
            link.join(deadline - time.monotonic())
            link.kill()
        self._poller.close()

    def _withdraw_surplus(self) -> list[m.Event]:
        """Only those that the core knows of. Another is withdrawn when it has come up."""
        if len(self._links) <= self._shared.demand.most:
            return []
        staying = [link for link in list(self._links.values()) if link.slot not in self._withdrawn]
        surplus = staying[int(self._shared.demand.most) :]
        going = [link.slot for link in surplus if link.slot in self._announced]
        self._withdrawn.update(going)
        return list(map(m.Withdrawn, going))

    def _dismiss(self, link: Link) -> None:
        self._dismissed.append(self._links.pop(link.slot))
        link.begin_closing()

    def _post(self, link: Link, events: list[m.Event]) -> None:
        self._inbox.append((link, events))
        self.wake()

    def _survey(self) -> None:
        numbers = itertools.count()
        try:
            while not self._closing.is_set():
                for _ in range(self._shared.demand.slots_wanted() - len(self._links)):
                    slot = next(numbers)
                    self._links[slot] = link = Link(slot, self._shared)
                    link.start()
                self._most_links = max(self._most_links, len(self._links))
                self._closing.wait(_SURVEY_EVERY_SECONDS)
        except Exception as error:
            self._survey_error = error

    def _bury(self, link: Link, failure: Exception) -> None:
        if self._links.pop(link.slot, None) is None:
            return
        if not isinstance(failure, RayError):
            raise SweepError(
                f"cannot move a trial's files to or from {self._shared.folder}: {failure}"
            ) from failure
        self._failures += 1
        if self._failures > 2 * self._most_links + _SPARE_FAILURES:
            raise SweepError(
                "Ray's actors keep failing. Every node needs this version of procpool_tune, and "
                f"of Python. The last error: {failure}"
            ) from failure

    def _check_on_cluster(self) -> list[m.Event]:
        if self._survey_error is not None:
            raise SweepError(
                f"Ray has stopped answering: {self._survey_error}"
            ) from self._survey_error
        now, demand = time.monotonic(), self._shared.demand
        if any(link.is_up for link in list(self._links.values())):
            self._had_slots_at, self._announced_wait = now, False
        elif now - self._had_slots_at > self._most_wait:
            raise ResourceError(
                f"Ray had no room for a worker with {demand} in {self._most_wait:g} s. Free or add "
                "a node, then run again with resume=True."
            )
        elif (
            now - self._had_slots_at > min(_NOTICE_SECONDS, self._most_wait / 2)
            and not self._announced_wait
        ):
            self._announced_wait = True
            return [
                m.Notice(f"waiting up to {self._most_wait:g} s for Ray to find room for {demand}")
            ]
        return []
