"""Writes TensorBoard's event files from the journal, with one run for each trial.

A run has the trial's metrics as scalars, and its config and outcome for the HParams plugin. The
files are derived data: each `EventFiles` deletes the old ones and starts from the top of the
journal, so that a resumed sweep has no step twice.

This module imports tensorboardX, which is slow. Go through tensorboard.py, which keeps that import
out of the supervisor.
"""

import contextlib
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import RecordWriter
from tensorboardX.proto import api_pb2, plugin_hparams_pb2
from tensorboardX.proto.event_pb2 import Event, SessionLog

from ..model import layout
from ..model.metrics import STEP
from ..model.records import Record
from ..model.status import FINISHED, SUCCEEDED
from ..model.trial_state import TrialState
from ..space.values import decode, flatten
from ..store.paths import direct
from ..store.reader import JournalReader
from .text import value_text

_FILE = "events.out.tfevents"
_LARGEST_FLOAT32 = 3.4028234e38
_MOST_BUFFERED_EVENTS = 20_000


class EventFiles:
    """One sweep's event files, which `catch_up` brings level with its journal.

    Events are buffered, and then appended a file at a time. No file stays open, so the number of
    descriptors does not grow with the sweep.
    """

    def __init__(self, folder: Path) -> None:
        self._reader = JournalReader(folder)
        self._state = self._reader.state_for_reading()
        self.root = direct(folder, layout.TENSORBOARD)
        self._buffered: dict[int, list[bytes]] = {}
        self._buffered_count = 0
        self._trials_with_files: set[int] = set()
        self.root.mkdir(exist_ok=True)
        self._delete_old_files()

    def _delete_old_files(self) -> None:
        for name in os.listdir(self.root):
            if number := re.fullmatch("trial_([0-9]+)", name):
                run = direct(self.root, name)
                with contextlib.suppress(OSError):
                    (run / f"{_FILE}.{number[1]}").unlink()
                    run.rmdir()

    def catch_up(self) -> int:
        """Write what the journal has gained, and return how many runs there are."""
        self._reader.catch_up(self._state, self._on_record)
        self._flush()
        return len(self._trials_with_files)

    def _on_record(self, record: Record) -> None:
        if record["event"] not in ("trial", "start", "report", "end"):
            return
        trial, time = self._state.trials[record["trial"]], record["time"]
        if record["event"] == "start" or (record["event"] == "trial" and trial.origin):
            self._begin_attempt(trial, time)
        elif record["event"] == "report":
            self._add(trial, _scalars_event(record["metrics"], self._step(trial), time))
        elif record["event"] == "end" and trial.status in FINISHED:
            if not (trial.attempts or trial.origin):
                # The trial ended without ever starting, so it has no run yet.
                self._begin_attempt(trial, time)
            if (result := record.get("result")) is not None:
                named = trial.last if trial.only_returned else None
                values = named or (result if isinstance(result, dict) else {"value": result})
                self._add(trial, _scalars_event(values, self._step(trial), time))
            data = plugin_hparams_pb2.HParamsPluginData()
            succeeded = trial.status in SUCCEEDED
            data.session_end_info.status = (
                api_pb2.STATUS_SUCCESS if succeeded else api_pb2.STATUS_FAILURE
            )
            data.session_end_info.end_time_secs = time
            self._add(trial, _hparams_event("session_end_info", data, time))

    def _step(self, trial: TrialState) -> int:
        """Return the counter that `step_by` names, or else the number of the latest report."""
        return int(trial.progress.counter or 0) if self._state.objective.counter else trial.step

    def _begin_attempt(self, trial: TrialState, time: float) -> None:
        if trial.id in self._trials_with_files or trial.id in self._buffered:
            # This tells TensorBoard to forget the steps that the new attempt does again.
            restart = SessionLog(status=SessionLog.START)
            self._add(trial, Event(wall_time=time, step=self._step(trial) + 1, session_log=restart))
        else:
            self._add(trial, Event(wall_time=time, file_version="brain.Event:2"))
            # TensorBoard's reader does not count a run's first start as a restart.
            self._add(trial, Event(wall_time=time, session_log=SessionLog(status=SessionLog.START)))
        # With no experiment record, TensorBoard takes its columns from all the runs.
        data = plugin_hparams_pb2.HParamsPluginData()
        info = data.session_start_info
        info.start_time_secs = time
        config = self._state.space.config(trial.point)
        hparams = flatten(config if isinstance(config, dict) else {"config": config})
        for name, value in hparams.items():
            cell = info.hparams[_utf8(name)]
            if isinstance(value, bool):
                cell.bool_value = value
            elif isinstance(value, int | float) and abs(value) < 1e308:
                cell.number_value = value
            else:
                cell.string_value = value_text(value, 200)
        self._add(trial, _hparams_event("session_start_info", data, time))

    def _add(self, trial: TrialState, event: Event) -> None:
        self._buffered.setdefault(trial.id, []).append(event.SerializeToString())
        self._buffered_count += 1
        if self._buffered_count > _MOST_BUFFERED_EVENTS:
            self._flush()

    def _flush(self) -> None:
        for trial_id, events in self._buffered.items():
            run = f"{self.root}/trial_{trial_id}"
            with contextlib.suppress(FileExistsError):
                os.mkdir(run)
            self._trials_with_files.add(trial_id)
            writer = _Appender(f"{run}/{_FILE}.{trial_id}")
            try:
                for event in events:
                    writer.write(event)
            finally:
                writer.close()
        self._buffered, self._buffered_count = {}, 0


class _Appender(RecordWriter):  # type: ignore[misc]
    """A `RecordWriter` that appends to a local file.

    The base class truncates its file, and takes a path with a colon for a URL. It offers no public
    way to supply a file, so this sets its private `_writer`. tests/views/test_tensorboard.py reads
    the result back.
    """

    def __init__(self, path: str) -> None:
        self._writer = open(path, "ab")  # noqa: SIM115


def _scalars_event(metrics: Mapping[str, object], step: int, time: float) -> Event:
    event = Event(wall_time=time, step=step)
    event.summary.SetInParent()
    for name, value in flatten({k: decode(v) for k, v in metrics.items()}).items():
        if isinstance(value, int | float) and name != STEP:
            if abs(value) > _LARGEST_FLOAT32:
                value = math.inf if value > 0 else -math.inf
            event.summary.value.add(tag=_utf8(name), simple_value=value)
    return event


def _hparams_event(tag: str, data: plugin_hparams_pb2.HParamsPluginData, time: float) -> Event:
    event = Event(wall_time=time)
    plugin = event.summary.value.add(tag=f"_hparams_/{tag}").metadata.plugin_data
    plugin.plugin_name, plugin.content = "hparams", data.SerializeToString()
    return event


def _utf8(text: str) -> str:
    """Replace lone surrogates, which a protocol buffer's strings cannot hold."""
    return text.encode(errors="replace").decode()
