"""A failure's cause is stored as data, and decides how failures are counted."""

import json
import os
import time

from support.sweeps import run

import procpool_tune as pt
from procpool_tune.model.causes import CAUSES, Cause


def fail(config):
    match config["how"]:
        case "error":
            raise ValueError("no")
        case "crash":
            os._exit(3)
        case "gpu_memory":
            raise RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")
        case "host_memory":
            raise MemoryError
        case "timeout":
            time.sleep(600)
    return 0.0


def sweep_of(*ways, **options):
    return run(fail, {"how": pt.grid_search([*ways, "fine"])}, **options)


def journal_of(results):
    return results.path / "journal.jsonl"


def test_every_cause_has_a_row_in_the_table():
    assert CAUSES.keys() == set(Cause)


def test_an_end_record_names_the_cause():
    ways = ["error", "crash", "gpu_memory", "host_memory", "timeout"]
    lines = journal_of(sweep_of(*ways, timeout=2)).read_text().splitlines()
    ends = {r["trial"]: r.get("cause") for r in map(json.loads, lines) if r["event"] == "end"}
    assert ends == dict(enumerate([*ways, None]))


def test_gpu_and_host_memory_are_counted_apart():
    summary = str(sweep_of("gpu_memory", "gpu_memory", "host_memory"))
    assert "2 out_of_memory (GPU)" in summary and "1 out_of_memory" in summary


def test_a_cause_from_a_later_release_is_grouped_by_its_status():
    results = sweep_of("gpu_memory")
    journal = journal_of(results)
    journal.write_text(journal.read_text().replace('"cause":"gpu_memory"', '"cause":"unheard of"'))
    summary = str(pt.load(results.path))
    assert "1 out_of_memory" in summary and "(GPU)" not in summary
