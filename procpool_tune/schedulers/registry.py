"""Turns the `scheduler` and `stop` arguments into schedulers."""

from collections.abc import Callable, Mapping

from .auto import AutoScheduler
from .base import Scheduler
from .median import MedianStopping
from .stop_rules import Predicate, Thresholds
from .successive_halving import ASHA

_BY_NAME: dict[str, type[Scheduler]] = {
    "auto": AutoScheduler,
    "asha": ASHA,
    "median": MedianStopping,
}


def scheduler_for(scheduler: object) -> Scheduler | None:
    """Return the scheduler that the `scheduler` argument stands for, if any."""
    if scheduler is None or isinstance(scheduler, Scheduler):
        return scheduler
    if not isinstance(scheduler, str):
        raise TypeError(f"scheduler must be a name or a Scheduler instance, not {scheduler!r}")
    if scheduler not in _BY_NAME:
        raise ValueError(
            f"scheduler={scheduler!r} is unknown; choose from {', '.join(map(repr, _BY_NAME))}, "
            "or pass ASHA(...), MedianStopping(...), HyperBand(...) or PBT(...)"
        )
    return _BY_NAME[scheduler]()


def rules_for(stop: object) -> list[Scheduler]:
    """Return one scheduler for each rule in the `stop` argument."""
    if stop is None:
        return []
    if isinstance(stop, list | tuple):
        return [rule for entry in stop for rule in rules_for(entry)]
    if isinstance(stop, Scheduler):
        return [stop]
    if isinstance(stop, Mapping):
        return [Thresholds(stop)]
    if callable(stop) and not isinstance(stop, type) and _takes_two_arguments(stop):
        return [Predicate(stop)]
    raise TypeError(
        "stop must be {name: threshold}, a function of (trial, metrics), Plateau(...), "
        f"Target(...), NoProgress(...) or a list of them, not {stop!r}"
    )


def _takes_two_arguments(function: Callable[..., object]) -> bool:
    import inspect

    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    return True
