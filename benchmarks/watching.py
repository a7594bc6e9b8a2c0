"""Samples a sweep's use of the machine from outside it."""

import contextlib
import subprocess
import sys
import time
from typing import NamedTuple

import psutil


class Sample(NamedTuple):
    seconds: float
    megabytes: float
    descriptors: int
    tree_megabytes: float
    tree_descriptors: int
    tree_threads: int
    processes: int


def watch(arguments, every):
    """Run Python with those arguments. Returns the seconds that it took, and the samples."""
    began, samples = time.perf_counter(), []
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while True:
        with contextlib.suppress(psutil.TimeoutExpired):
            if process.wait(every):
                sys.exit("the sweep failed")
            return time.perf_counter() - began, samples
        with contextlib.suppress(psutil.Error):
            tree = [process, *process.children(recursive=True)]
            use = [(p.memory_info().rss / 1e6, p.num_fds(), p.num_threads()) for p in tree]
            totals = map(sum, zip(*use, strict=True))
            samples.append(Sample(time.perf_counter() - began, *use[0][:2], *totals, len(tree)))
