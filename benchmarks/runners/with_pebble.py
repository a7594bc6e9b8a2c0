import multiprocessing
import random

import pebble
from work import TIMEOUT, WORKERS, arguments

if __name__ == "__main__":
    trials, fn, options = arguments()
    context = multiprocessing.get_context(options.pop("start_method", "spawn"))
    with pebble.ProcessPool(WORKERS, context=context, **options) as pool:
        configs = ({"x": random.random()} for _ in range(trials))
        for future in [pool.schedule(fn, [config], timeout=TIMEOUT) for config in configs]:
            future.result()
