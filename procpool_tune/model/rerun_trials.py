"""Which trials a `rerun` means."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

from .state import SweepState
from .status import FINISHED


def checked_rerun(given: Any) -> list[int | str]:
    """Ids, and the statuses of finished trials."""
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    which: list[int | str] = []
    for entry in [] if given is None else [given] if is_one else given:
        if isinstance(entry, numbers.Integral) and not isinstance(entry, bool):
            which.append(int(entry))
        elif isinstance(entry, str) and entry in FINISHED:
            which.append(str(entry))
        else:
            raise ValueError(
                f"rerun takes trials' ids, or statuses out of {', '.join(sorted(FINISHED))}; "
                f"not {entry!r:.100}"
            )
    return which


def to_rerun(state: SweepState, which: Sequence[int | str]) -> list[int]:
    """The finished ones among them. Raises ValueError for an id that no trial has."""
    for entry in which:
        if isinstance(entry, int) and not 0 <= entry < len(state.trials):
            raise ValueError(
                f"there is no trial {entry}: the sweep has {len(state.trials)}, from 0"
            )
    wanted = set(which)
    named = [t for t in (state.trials if which else ()) if t.id in wanted or t.status in wanted]
    ids = {trial.id for trial in named if trial.status in FINISHED}
    # A leader that is run again is confirmed anew, so its further runs are of no use.
    leaders = (runs for id, (_, runs) in state.stats.confirming.items() if id not in ids)
    in_use = {run.id for runs in leaders for run in runs}
    return [t.id for t in named if t.id in ids and (t.confirms is None or t.id in in_use)]
