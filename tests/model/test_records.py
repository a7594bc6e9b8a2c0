"""The records' types agree with stored journals, with the manual and with the state."""

import re
import typing

from support.processes import ROOT
from support.sweeps import records as stored

from procpool_tune.model import records
from procpool_tune.model.causes import Cause
from procpool_tune.store.reader import JournalReader

TYPES = {
    event: kind
    for kind in (records.Header, *typing.get_args(records.Record))
    for event in typing.get_args(kind.__annotations__["event"])
}


def test_the_types_describe_the_stored_format():
    for record in (r for folder in (ROOT / "tests/fixtures").iterdir() for r in stored(folder)):
        kind = TYPES[record["event"]]
        assert kind.__required_keys__ <= record.keys() <= kind.__annotations__.keys()


def test_the_manual_has_every_record_field_and_value():
    page = (ROOT / "docs/details/journal.md").read_text()
    rows = {
        event: set(re.findall("`(.*?)`", rest)) | {"event", "time", "more"}
        for event, rest in re.findall(r"^\| `(\w+)` \|(.*)", page, re.MULTILINE)
    }
    for event, kind in TYPES.items():
        assert kind.__annotations__.keys() <= rows[event]
    assert set(records.RetryReason) <= rows["end"] and set(records.StopReason) <= rows["close"]
    assert set(records.StopDecision) <= rows["report"]
    assert set(records.WorkerChange) <= rows["worker"] and set(Cause) <= rows["end"]


def test_the_state_has_a_handler_for_every_record():
    state = JournalReader(ROOT / "tests/fixtures/format-1").new_state()
    assert state._handlers.keys() == TYPES.keys() - {"sweep"}
