import multiprocessing

from project.lazy import describe, get_settings

settings = get_settings()
settings.depth = 5
describe.register(int, lambda value: "a number")


def train(config):
    settings.lr *= config["x"]
    return describe(None), describe(1), multiprocessing.get_start_method()
