"""Discards trials, whether or not their sweep is running.

A discard is a record in the journal, and the journal has one writer. So a live sweep is asked to
write the record. For any other, it is written here, under the lock that a supervisor would hold.
"""

import copy
from collections.abc import Iterable
from pathlib import Path

from ..model.errors import SweepError
from ..model.records import Discard
from ..model.state import SweepState, discarded_text, to_discard
from . import control_files
from .journal import JournalWriter
from .lock import is_live, locked
from .reader import JournalReader

_MOST_TRIES = 5


def discard(folder: Path, trial_ids: Iterable[int]) -> str:
    """Discard finished trials, all or none, and return what to tell the user.

    Raises SweepError if it cannot be done. To discard a trial twice does no harm.
    """
    wanted = list(trial_ids)
    for _ in range(_MOST_TRIES):
        live = is_live(folder)
        try:
            return control_files.ask(folder, {"discard": wanted}) if live else _add(folder, wanted)
        except SweepError:
            # If the sweep has started or ended meanwhile, the other way will work.
            if is_live(folder) == live:
                raise
        except (OSError, ValueError) as error:
            raise SweepError(str(error)) from error
    raise SweepError(f"{folder} keeps starting and ending; try again")


def _add(folder: Path, wanted: list[int]) -> str:
    reader = JournalReader(folder)
    state = reader.state_for_reading()
    # The long read comes before the lock, since a sweep that starts waits only briefly for that.
    _read_whole_groups(reader, state)
    with locked(folder):
        if JournalReader(folder).header["time"] != reader.header["time"]:
            raise SweepError(f"another sweep has just taken the place of {folder}")
        _read_whole_groups(reader, state)
        if trial_ids := to_discard(state, wanted, is_live=False):
            # Readers take the last record's time for the sweep's end, so that must not move.
            record = Discard(event="discard", trials=trial_ids, time=reader.time)
            journal = JournalWriter(folder, keep_bytes=reader.offset)
            try:
                journal.write([record])
            finally:
                journal.close()
    return discarded_text(state, trial_ids)


def _read_whole_groups(reader: JournalReader, state: SweepState) -> None:
    """Read up to a group of records that a kill cut short, which one more record would complete."""
    whole = copy.copy(reader).feed(
        lambda records: max((n for n, r in enumerate(records, 1) if "more" not in r), default=0)
    )
    reader.catch_up(state, most=whole)
