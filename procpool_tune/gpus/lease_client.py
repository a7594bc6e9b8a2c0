"""Takes one sweep's part in sharing the machine's GPUs. leases.py describes the protocol.

The core says how many GPUs it could use (`WantGpus`) and which it has finished with (`GiveBack`).
Several times a second, the client reads the other sweeps' claims, works out the fair moves, locks
the free GPUs that fall to it, and posts its own claim. It answers the core with `Granted`,
`Recalled` and `Waiting`.

The client never gives up a GPU by itself. It only recalls one, and the core gives that back when
its trials there have ended, so no trial is killed for another sweep. If the folder of leases cannot
be used, the sweep warns and goes on as though it were alone.
"""

import contextlib
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence

from ..model import actions, events
from ..model.spelling import spelled
from . import leases
from .leases import Claim, Group, Move, fair_moves
from .planning import FULL, PoolPlan, in_tenths

_ROUND_SECONDS = 0.15
_WARN_AFTER_SECONDS = 1.0


class LeaseClient:
    """Negotiates with the other sweeps for GPUs, and turns the outcome into events for the core."""

    def __init__(
        self,
        name: str,
        folder: str,
        fullness: Callable[[events.SlotSpec, float], float | None],
        emit: Callable[[events.Event], None],
    ) -> None:
        """Prepare this sweep's claim. `fullness` is `GpuMonitor.fullness`."""
        self._specs: dict[Group, events.SlotSpec] = {}
        self._most = 0
        """The most groups that the pool can use at once."""
        self._fullness = fullness
        self._emit = emit
        self._claim = Claim(name, folder, os.getpid(), os.getuid(), waiting_since=time.time())
        self._want = actions.WantGpus()
        self._held: list[Group] = []
        self._others: dict[str, Claim] = {}
        self._filled: dict[Group, float] = {}
        """The share of each group's memory that other programs held, when no sweep last had it."""
        self._free_since: dict[Group, float] = {}
        self._last_sent: dict[type, events.Event] = {events.Waiting: events.Waiting("")}
        """The last event of each type that was sent, so that only changes are sent."""
        self._warned: set[str] = set()
        self._due = 0.0
        self._leases: dict[str, leases.Lease] = {}
        self._posted: leases.PostedClaim | None = None
        self._is_alone = False
        self._offered: set[Group] = set()
        """The groups in the current pool. `_specs` also has those of earlier pools."""

    def adopt(self, pool: PoolPlan) -> None:
        """Switch to a new pool. A GPU that the pool lacks is held until the core gives it back."""
        specs = {spec.leases: spec for spec in (*pool.slots, *pool.extra_slots)}
        self._specs, self._offered = self._specs | specs, set(specs)
        self._most = len({spec.leases for spec in pool.slots})
        # If the pool has shrunk, a trial that ends before the next round must not be replaced.
        self.poll_now()
        self._filled = dict.fromkeys(specs, 0.0) | self._filled
        self._free_since = dict.fromkeys(specs, -math.inf) | self._free_since
        try:
            for gpu in (gpu for group in specs for gpu in group):
                if not (self._is_alone or gpu in self._leases):
                    self._leases[gpu] = leases.Lease(gpu)
            if not (self._is_alone or self._posted):
                self._posted = leases.PostedClaim()
        except OSError as error:
            self._go_on_alone(error)

    def descriptors(self, spec: events.SlotSpec) -> list[int]:
        """Return the file descriptors of a slot's leases, for its keeper to hold.

        The leases of a sweep that is killed then last until its trials are dead.
        """
        return [self._leases[gpu].descriptor for gpu in spec.leases if gpu in self._leases]

    def execute(self, action: actions.LeaseAction) -> None:
        if isinstance(action, actions.WantGpus):
            self._want = action
        else:
            (group,) = (group for group in self._held if self._specs[group].gpus == action.gpus)
            self._held.remove(group)
            self._unlock(group)
            # The core has struck one entry off the recall, so even an equal recall must be sent.
            self._last_sent.pop(events.Recalled, None)
        self.poll_now()

    def poll_now(self) -> None:
        """Make the next round due at once."""
        self._due = 0.0

    def act_if_due(self) -> None:
        if time.monotonic() >= self._due:
            try:
                self._negotiate(time.time())
                self._due = time.monotonic() + _ROUND_SECONDS
            except OSError as error:
                self._go_on_alone(error)

    def close(self) -> None:
        for lease in filter(None, [*self._leases.values(), self._posted]):
            with contextlib.suppress(OSError):
                lease.close()
        self._leases, self._posted = {}, None

    def _go_on_alone(self, error: OSError) -> None:
        self._is_alone = True
        self.close()
        self._emit(events.Notice(leases.why_not(error)))

    def _negotiate(self, now: float) -> None:
        """Run one round of the negotiation."""
        me = self._posted.name if self._posted else ""
        self._read_others(me)
        lost = [group for group in self._held if not self._lock(group, keep=True)]
        ours = {gpu for group in self._held for gpu in group}
        taken = {gpu for gpu in self._leases if gpu not in ours and leases.is_taken(gpu)}
        claims = {who: claim for who, claim in self._others.items() if not claim.is_silent(now)}
        negotiable = {gpu for claim in claims.values() for group in claim.held for gpu in group}
        claims[me] = self._renew_claim(now, taken)
        moves = fair_moves(claims, out_of_reach=taken - negotiable)
        for move in (move for move in moves if move.taker == me and not move.givers):
            if self._lock(move.group):
                self._held.append(move.group)
                self._emit(events.Granted(self._specs[move.group].gpus))
            else:
                taken.update(move.group)
        self._post()
        self._emit_if_changed(self._recall(me, claims, moves, lost))
        kept = {gpu: claims[mv.taker] for mv in moves if mv.taker != me for gpu in mv.group}
        self._report_waiting(now, taken, kept)

    def _post(self) -> None:
        try:
            if self._posted:
                self._posted.post(self._claim._replace(held=tuple(self._held)))
        except OSError as error:
            # The locks still keep sweeps apart, as on a full disk.
            self._warn(f"other sweeps cannot be told whose turn it is: {leases.folder()}: {error}")

    def _read_others(self, me: str) -> None:
        read = leases.read_claims() if self._posted else {}
        # A claim that is being written is taken to be as it was.
        known = {who: claim or self._others.get(who) for who, claim in read.items() if who != me}
        self._others = {who: claim for who, claim in known.items() if claim}

    def _renew_claim(self, now: float, taken: set[str]) -> Claim:
        for group, spec in self._specs.items():
            # An earlier reading may show the last holder's memory.
            since = min(self._free_since[group], time.monotonic())
            self._free_since[group] = since if taken.isdisjoint(group) else math.inf
            if (filled := self._fullness(spec, self._free_since[group])) is not None:
                self._filled[group] = filled
        wanted = self._wanted()
        usable = [group for group in wanted if self._filled[group] < FULL] or wanted
        self._claim = self._claim._replace(
            posted=now,
            waiting_since=now if self._held else self._claim.waiting_since,
            wants=min(self._want.most, self._most),
            usable=tuple(sorted(usable, key=lambda group: in_tenths(self._filled[group]))),
            held=tuple(self._held),
            turn_is_over=self._want.turn_is_over,
        )
        return self._claim

    def _wanted(self) -> list[Group]:
        offered = (group for group in self._specs if group in self._offered)
        return [group for group in offered if self._specs[group].gpus not in self._want.avoiding]

    def _lock(self, group: Group, keep: bool = False) -> bool:
        """Lock all of a group's GPUs. On failure, free any that were locked, unless `keep`."""
        if all(self._leases[gpu].take() for gpu in group if gpu in self._leases):
            return True
        if not keep:
            self._unlock(group)
        return False

    def _unlock(self, group: Group) -> None:
        for gpu in filter(self._leases.__contains__, group):
            self._leases[gpu].give_back()

    def _recall(
        self, me: str, claims: Mapping[str, Claim], moves: Sequence[Move], lost: Sequence[Group]
    ) -> events.Recalled:
        """Return what the core must give back, as a list of choices.

        That is each group that is lost, no longer usable or due to another sweep, and any beyond
        the pool's size.
        """
        held = self._claim.held
        recalls = {g: [g] for g in held if g in lost or g not in self._claim.usable}
        for move in moves:
            for group in (group for who, group in move.givers if who == me):
                # If any group would do, the core gives back the one whose trial ends first.
                alike = [other for other in held if other in claims[move.taker].usable]
                recalls.setdefault(group, alike if group == move.group else [group])
        surplus = [list(held)] * (len(held) - len(recalls) - self._most)
        choices = sorted([*recalls.values(), *surplus], key=len)
        return events.Recalled(
            tuple(tuple(self._specs[g].gpus for g in choice) for choice in choices)
        )

    def _report_waiting(self, now: float, taken: set[str], kept: Mapping[str, Claim]) -> None:
        """Tell the core which GPUs the sweep waits for and why, and warn if it is held up."""
        holders = {gpu: c for c in self._others.values() for group in c.held for gpu in group}
        is_short = len(self._held) < self._claim.wants
        awaited = {
            gpu: (entry, group)
            for group in self._wanted()
            if is_short and group not in self._held
            for gpu, entry in zip(group, self._specs[group].gpus, strict=True)
        }
        by_reason: dict[str, list[str]] = {}
        for gpu, (entry, group) in awaited.items():
            if gpu in holders:
                reason = f"held by {holders[gpu].describe(now)}"
            elif gpu in taken:
                reason = f"held by some process that has locked its file in {leases.folder()}"
            elif group not in self._claim.usable:
                reason = "which this script or another program has filled"
            elif gpu in kept:
                reason = f"kept for {kept[gpu].describe(now)}"
            else:
                continue
            by_reason.setdefault(reason, []).append(entry)
        parts = [f"GPU {', '.join(gpus)}, {reason}" for reason, gpus in by_reason.items()]
        text = f"waiting for {'; '.join(parts)}" if parts else ""
        self._emit_if_changed(events.Waiting(text))
        is_idle = not self._held and now - self._claim.waiting_since > _WARN_AFTER_SECONDS
        is_stuck = any(holders[gpu].is_silent(now) for gpu in awaited if gpu in holders)
        if text and (is_idle or is_stuck):
            self._warn(f"{text}. With {spelled(take_turns=False)} it would not wait")

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._emit(events.Notice(text))

    def _emit_if_changed(self, event: events.Event) -> None:
        if self._last_sent.get(type(event)) != event:
            self._last_sent[type(event)] = event
            self._emit(event)
