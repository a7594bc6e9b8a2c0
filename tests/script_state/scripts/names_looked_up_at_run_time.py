import sys

TABLE = list(range(10_000))


def schedule_2(step):
    return -step


def schedule_3(step):
    return TABLE[step] * 3


class Small:
    size = 1


def train(config):
    schedule = globals()[f"schedule_{config['x']}"]
    return schedule(5), getattr(sys.modules[__name__], "Sm" + "all").size, eval("Small.size + 1")
