"""The least that a new process for each trial can cost: a fork, a reply and a reap.

Each of two spawned parents does the imports that a trial needs, and then forks for each config.
"""

import importlib
import multiprocessing
import os
import random
from multiprocessing.connection import wait

from work import WORKERS, arguments


def serve(pipe, fn, modules):
    for name in modules:
        importlib.import_module(name)
    while (config := pipe.recv()) is not None:
        if (child := os.fork()) == 0:
            pipe.send(fn(config))
            os._exit(0)
        os.waitpid(child, 0)


if __name__ == "__main__":
    trials, fn, options = arguments()
    context, pipes, sent = multiprocessing.get_context("spawn"), [], 0
    # One thread each, as procpool_tune gives its workers on two cores.
    os.environ["OMP_NUM_THREADS"] = str(max(os.cpu_count() // WORKERS, 1))
    for _ in range(WORKERS):
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, fn, options.get("imports", []))).start()
        pipes.append(ours)
    ready = list(pipes)
    while True:
        for pipe in ready:
            pipe.send({"x": random.random()} if sent < trials else None)
            if (sent := sent + 1) > trials:
                pipes.remove(pipe)
        if not pipes:
            break
        for pipe in (ready := wait(pipes)):
            pipe.recv()
