"""The standard library's pool, with a new process for each task."""

import multiprocessing
import random

from work import WORKERS, arguments

if __name__ == "__main__":
    trials, fn, options = arguments()
    context = multiprocessing.get_context(options["start_method"])
    with context.Pool(WORKERS, maxtasksperchild=1) as pool:
        pool.map(fn, [{"x": random.random()} for _ in range(trials)], chunksize=1)
