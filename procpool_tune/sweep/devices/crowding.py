"""Sends a trial that has run out of memory to a GPU with more room, if there is one."""

from collections import Counter
from collections.abc import Collection

from ...model.errors import CALLER_ADVICE
from ...model.events import GpuRoom
from ...model.options import format_size
from ..outbox import Outbox
from ..pool import Device

_CLEARLY_MORE = 1.15
_WORTH_TELLING = 0.25
_MOST_TURNED_AWAY = 2


class Crowding:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._rooms: dict[Device, GpuRoom] = {}
        self._turned_away: dict[int, tuple[Device, int]] = {}
        """By trial: where it last ran out, and the room that there was."""

    def measured(self, device: Device, event: GpuRoom) -> None:
        self._rooms[device] = event

    def ran_out(self, trial_id: int, device: Device, untried: Collection[Device]) -> bool:
        """Returns whether one of those others has more room."""
        if (here := self._rooms.get(device)) is None:
            return False
        if (taken := here.total - here.room) > _WORTH_TELLING * here.total:
            who, advice = "other programs hold", ""
            if here.held_by_caller > taken / 2:
                who, taken, advice = "this script holds", here.held_by_caller, f". {CALLER_ADVICE}"
            self._outbox.warn(
                f"trial {trial_id} ran out of memory on GPU {','.join(device[1])}, where {who} "
                f"{format_size(taken)} of {format_size(here.total)}{advice}",
                topic=f"crowded {device}",
            )
        if has_a_chance := bool(self._roomier(here.room, untried)):
            self._turned_away[trial_id] = device, here.room
        return has_a_chance

    def forget(self, trial_id: int) -> None:
        self._turned_away.pop(trial_id, None)

    def fit_for(self, trial_id: int, devices: set[Device]) -> set[Device]:
        _, room = self._turned_away.get(trial_id, (None, 0))
        return (self._roomier(room, devices) if room else None) or devices

    def avoided(self, usable: Collection[Device]) -> set[Device]:
        """A crowded GPU would otherwise start every trial that is left, only to pass it on."""
        counts = Counter(device for device, _ in self._turned_away.values())
        return {
            device
            for device, count in counts.items()
            if count >= _MOST_TURNED_AWAY and self._roomier(self._rooms[device].room, usable)
        }

    def _roomier(self, room: int, devices: Collection[Device]) -> set[Device]:
        rooms = self._rooms
        return {d for d in devices if d in rooms and rooms[d].room > _CLEARLY_MORE * room}
