"""A failure's cause is stored as data, and decides how failures are counted."""

import json
import os
import time

from support.sweeps import run

import procpool_tune as pt
from procpool_tune.model.causes import CAUSES, Cause
from procpool_tune.model.trial import sweep_of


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


def run_failing(*ways, **options):
    return run(fail, {"how": pt.grid_search([*ways, "fine"])}, **options)


def journal_of(results):
    return results.path / "journal.jsonl"


def group_sizes(results):
    return {name: group.trials for name, group in sweep_of(results[0]).stats.failure_groups()}


def test_every_cause_has_a_row_in_the_table():
    assert CAUSES.keys() == set(Cause)


def test_an_end_record_names_the_cause():
    ways = ["error", "crash", "gpu_memory", "host_memory", "timeout"]
    lines = journal_of(run_failing(*ways, timeout=2)).read_text().splitlines()
    ends = {r["trial"]: r.get("cause") for r in map(json.loads, lines) if r["event"] == "end"}
    assert ends == dict(enumerate([*ways, None]))


def test_gpu_and_host_memory_are_counted_apart():
    results = run_failing("gpu_memory", "gpu_memory", "host_memory")
    assert group_sizes(results) == {"out_of_memory (GPU)": 2, "out_of_memory": 1}


def test_a_cause_from_a_later_release_is_grouped_by_its_status():
    results = run_failing("gpu_memory")
    journal = journal_of(results)
    journal.write_text(journal.read_text().replace('"cause":"gpu_memory"', '"cause":"unheard of"'))
    assert group_sizes(pt.load(results.path)) == {"out_of_memory": 1}
