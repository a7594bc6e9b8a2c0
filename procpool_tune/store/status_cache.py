"""Caches a sweep's totals in `.status.json`, so that `status` need not read a long journal twice.

The file holds the state's totals and its unfinished trials, with the position in the journal that
they reflect. A later `status` restores them and reads only the records after that position. The
result must equal that of reading the whole journal. So the cache is ignored if its version or its
checksum of the journal is wrong, or if anything else about it fails.

The file holds the attributes of `TrialState` and `Objective` under their own names. Raise
`_VERSION` when those change.
"""

import contextlib
import json
import math
import os
import zlib
from pathlib import Path
from typing import Any

from ..model import layout
from ..model.causes import stored_cause
from ..model.pareto import ParetoFront
from ..model.progress import Progress
from ..model.state import SweepState
from ..model.stats import BestIntermediate, FailureGroup, SampledTrial
from ..model.status import Status
from ..model.trial_state import Checkpoint, TrialState
from ..space.values import decode, encode
from .lock import is_live
from .paths import has_no_symlink
from .reader import ForgottenError, JournalReader, UnfinishedOnly

WORTH_SAVING_BYTES = 2**20
"""The cache is written again once the journal has grown by this much."""
_VERSION = 8
_CHECKED_BYTES = 64 * 1024
_STATE_FIELDS = (
    "session",
    "closed",
    "workers",
    "waiting",
    "warnings",
    "total",
    "settings",
    "provenance",
    "has_adaptive_trials",
)
_STATS_FIELDS = ("first_failures", "infeasible", "has_pbt_clones")


class StatusCache:
    """Follows a sweep's journal for `status`, starting from the cache where that is valid.

    Its `state` keeps no finished trials, except for the best. If a record needs one, as a rerun
    or a discard does, the whole journal is read again, and nothing more is cached.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / layout.STATUS_CACHE
        self.reader = JournalReader(folder)
        self._trials = UnfinishedOnly()
        self.state = self.reader.new_state(table=self._trials)
        # The cache is only a shortcut, so whatever is wrong with it, the journal is read instead.
        with contextlib.suppress(Exception):
            if has_no_symlink(folder, layout.STATUS_CACHE) and self._path.is_file():
                self._restore(decode(json.loads(self._path.read_bytes())))
        self._saved_at: float = self.reader.offset

    def bring_up_to_date(self) -> bool:
        """Read the new records, and return whether the sweep is running."""
        live = is_live(self.reader.folder)
        try:
            self.reader.catch_up(self.state)
        except ForgottenError:
            self.reader, self._saved_at = JournalReader(self.reader.folder), math.inf
            self.state = self.reader.state_for_reading()
            self.reader.catch_up(self.state)
        if self.reader.offset - self._saved_at > WORTH_SAVING_BYTES:
            self._saved_at = self.reader.offset
            with contextlib.suppress(OSError, ValueError):
                self._save()
        if not live:
            self.state.interrupt_running()
        return live

    def _checksum(self, offset: int) -> int:
        """Return a checksum of the journal's start and of the bytes that lead up to `offset`.

        Both parts have times in them, so another journal will not match.
        """
        with open(self.reader.path, "rb") as file:
            start = zlib.crc32(file.read(min(offset, _CHECKED_BYTES)))
            file.seek(max(offset - _CHECKED_BYTES, 0))
            return zlib.crc32(file.read(min(offset, _CHECKED_BYTES)), start)

    def _save(self) -> None:
        state, reader = self.state, self.reader
        saved = {
            "version": _VERSION,
            "place": [reader.offset, reader.line, reader.time],
            "checksum": self._checksum(reader.offset),
            "trials": len(state.trials),
            "unfinished": list(map(vars, self._trials.unfinished.values())),
            "leaders": list(map(vars, state.stats.leaders)),
            "front": list(state.stats.front),
            "failures": state.stats.failures,
            "sampled_trials": state.stats.sampled_trials.by_outcome,
            "one_in": state.stats.sampled_trials.one_in,
            "by_best_report": state.stats.by_best_report,
            "objective": {k: v for k, v in vars(state.objective).items() if k != "constraints"},
            **{name: getattr(state.stats, name) for name in _STATS_FIELDS},
            "counts": state.counts,
            **{name: getattr(state, name) for name in _STATE_FIELDS},
        }
        text = json.dumps(encode(saved, _encode_other))
        partial = self._path.with_name(f"{self._path.name}.{os.urandom(4).hex()}")
        try:
            partial.write_text(text)
            partial.replace(self._path)
        finally:
            partial.unlink(missing_ok=True)

    def _restore(self, saved: dict[str, Any]) -> None:
        offset, line, time = saved["place"]
        if saved["version"] != _VERSION or saved["checksum"] != self._checksum(offset):
            return
        trials = UnfinishedOnly(saved["trials"], map(_restore_trial, saved["unfinished"]))
        state: SweepState = self.reader.new_state(table=trials)
        vars(state.objective).update(saved["objective"])
        vars(state).update({name: saved[name] for name in _STATE_FIELDS})
        state.counts.update(saved["counts"])
        state.running = {n: t for n, t in trials.unfinished.items() if t.status is Status.RUNNING}
        stats = state.stats
        for fields in saved["leaders"]:
            stats.add(_restore_trial(fields))
        stats.front = ParetoFront()
        for member in saved["front"]:
            stats.front.add(*member)
        stats.failures = {cause: FailureGroup(*group) for cause, group in saved["failures"].items()}
        stats.sampled_trials.one_in = saved["one_in"]
        stats.sampled_trials.by_outcome = {
            outcome: [SampledTrial(*fields) for fields in kept]
            for outcome, kept in saved["sampled_trials"].items()
        }
        vars(stats).update({name: saved[name] for name in _STATS_FIELDS})
        stats.by_best_report = saved["by_best_report"] and BestIntermediate(
            *saved["by_best_report"]
        )
        self.state, self._trials = state, trials
        self.reader.skip_to(offset, line, time)


def _encode_other(value: object) -> object:
    """Encode what `encode` does not know: named tuples and enums."""
    return encode(tuple(value), _encode_other) if isinstance(value, tuple) else str(value)


def _restore_trial(fields: dict[str, Any]) -> TrialState:
    trial = TrialState.__new__(TrialState)
    vars(trial).update(fields)
    trial.status = Status(trial.status)
    trial.cause = stored_cause(trial.cause)
    trial.progress = Progress(*trial.progress)
    trial.checkpoints = tuple(map(_restore_checkpoint, trial.checkpoints))
    trial.abandoned = ()
    trial.resume_from = trial.resume_from and _restore_checkpoint(trial.resume_from)
    return trial


def _restore_checkpoint(fields: tuple[Any, ...]) -> Checkpoint:
    checkpoint = Checkpoint(*fields)
    return checkpoint._replace(progress=Progress(*checkpoint.progress))
