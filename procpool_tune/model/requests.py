"""Requests to a live sweep, as the core gets them. Each has an id, which its answer repeats."""

from typing import NamedTuple

from ..space.space import Point
from .records import Setting


class Add(NamedTuple):
    request: str
    point: Point


class KillTrial(NamedTuple):
    request: str
    trial_id: int


class RerunTrials(NamedTuple):
    request: str
    which: list[int | str]


class Set(NamedTuple):
    """The backend has been resized already."""

    request: str
    settings: dict[str, Setting]
    places: float
    """The plan's length."""
    text: str


class Refused(NamedTuple):
    request: str
    why: str


Steer = Add | KillTrial | RerunTrials | Set | Refused
