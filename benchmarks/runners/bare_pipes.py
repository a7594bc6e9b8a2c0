import multiprocessing
import random
from multiprocessing.connection import wait

from work import WORKERS, arguments


def serve(pipe, fn):
    while (config := pipe.recv()) is not None:
        pipe.send(fn(config))


if __name__ == "__main__":
    trials, fn, _ = arguments()
    context, pipes, sent = multiprocessing.get_context("spawn"), [], 0
    for _ in range(WORKERS):
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, fn)).start()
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
