"""The commands that read a sweep, on a journal of a million trials, under a cap on memory.

The journal is a real sweep's header, and made-up trials of six parameters and four metrics, with
two reports each. One in fifty has failed.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import time

import procpool_tune as pt

from .common import QUIET, print_setting, print_table, scratch

CAP_BYTES = 1_500_000_000
SPACE = {name: pt.uniform(0, 1) for name in ("lr", "decay", "dropout", "beta", "noise", "warmup")}
COMMANDS = ["status", "status", "best", "export", "export --format json", "report"]


def write_journal(trials):
    journal = pt.run(repr, SPACE, metric="loss", path="sweep", **QUIET).path / "journal.jsonl"
    header, session, *_ = journal.read_text().splitlines(keepends=True)
    dice, began = random.Random(0), time.time()
    with open(journal, "w") as file:
        file.write(header + session)
        for trial in range(trials):
            params = {name: dice.random() for name in SPACE}
            end = {"event": "end", "status": "completed", "duration": 0.01}
            if trial % 50 == 0:
                end |= {"status": "failed", "error": "ValueError: diverged\n" + "  a frame\n" * 99}
            records = [{"event": "trial", "seed": trial, "params": params}]
            records.append({"event": "start", "slot": trial % 8})
            for step in (1, 2):
                metrics = {name: dice.random() for name in ("loss", "accuracy", "f1", "latency")}
                records.append({"event": "report", "step": step, "metrics": metrics})
            stamp = {"trial": trial, "time": began + trial / 100}
            file.writelines(json.dumps(record | stamp) + "\n" for record in [*records, end])
    return journal.stat().st_size


def measure(command):
    began = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, "-m", "procpool_tune", *command.split(), "sweep"],
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES)),
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return [command, process.returncode, time.monotonic() - began, usage.ru_maxrss // 1000]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1_000_000)
    print_setting()
    with scratch():
        print(f"journal: {write_journal(parser.parse_args().trials) / 1e6:,.0f} MB\n")
        print_table(["command", "exit code", "seconds", "peak MB"], list(map(measure, COMMANDS)))
