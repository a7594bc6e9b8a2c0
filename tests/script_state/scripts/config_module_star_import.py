from project.model import describe
from project.settings import *  # noqa: F403

EPOCHS = 5


def train(config):
    OPTIONS["lr"] *= config["x"]  # noqa: F405
    return EPOCHS, RUN_ID, describe()  # noqa: F405
