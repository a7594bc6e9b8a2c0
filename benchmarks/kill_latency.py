"""How long after its deadline a hung trial is dead, while other workers flood reports."""

import argparse
import ctypes
import os
import select
import statistics
import subprocess
import sys
import threading
import time

import procpool_tune as pt

from .common import QUIET, ROOT, journal, percentile, print_setting, print_table, scratch

TIMEOUT, HANGING_SHARE = 0.2, 3


def sweep(announce, trials):
    def train(config):
        if pt.get_context().trial_id % HANGING_SHARE == 0:
            with open(announce, "w") as pipe:
                pipe.write(f"{os.getpid()} {time.monotonic() + TIMEOUT}\n")
            ctypes.PyDLL(None).sleep(1_000)
        until = time.monotonic() + TIMEOUT / 2
        while time.monotonic() < until:
            pt.report(n=1)

    pt.run(train, {}, num_samples=trials, timeout=TIMEOUT, max_workers=4, path="sweep", **QUIET)


def await_death(pid, deadline, delays):
    handle = os.pidfd_open(pid)
    select.select([handle], [], [])
    delays.append((time.monotonic() - deadline) * 1_000)
    os.close(handle)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=300)
    kills = parser.parse_args().kills
    print_setting()
    with scratch():
        # Deaths are timed from outside the sweep, on the kernel's word.
        readable, writable = os.pipe()
        announce, trials = f"/proc/{os.getpid()}/fd/{writable}", kills * HANGING_SHARE
        source = f"from benchmarks.kill_latency import sweep; sweep({announce!r}, {trials})"
        began, delays, watchers = time.monotonic(), [], []
        env = {**os.environ, "PYTHONPATH": str(ROOT)}
        with subprocess.Popen([sys.executable, "-c", source], env=env), open(readable) as pipe:
            for _ in range(kills):
                pid, deadline = pipe.readline().split()
                arguments = (int(pid), float(deadline), delays)
                watchers.append(threading.Thread(target=await_death, args=arguments))
                watchers[-1].start()
        seconds = time.monotonic() - began
        rate = round(len(journal("sweep", "report")) / seconds)
    print_table(
        ["kills", "reports a second", "median ms", "99th percentile ms", "worst ms"],
        [[len(delays), rate, statistics.median(delays), percentile(delays, 0.99), max(delays)]],
    )
