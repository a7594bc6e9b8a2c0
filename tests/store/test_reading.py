"""A journal is read as JSON, whatever its layout."""

import json
import shutil
from pathlib import Path

from support.processes import ROOT
from support.sweeps import records

import procpool_tune as pt


def test_the_order_of_the_keys_in_a_record_does_not_matter():
    fixture = ROOT / "tests/fixtures/format-1"
    shutil.copytree(fixture, "out")
    lines = [json.dumps(dict(reversed(record.items()))) + "\n" for record in records(fixture)]
    Path("out/journal.jsonl").write_text("".join(lines))
    histories = [repr([trial.history for trial in pt.load(path)]) for path in (fixture, "out")]
    assert histories[0] == histories[1] and "loss" in histories[0]
