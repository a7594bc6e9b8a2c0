import os

from project import quiet_import


def train(config):
    return quiet_import.LEVEL, os.environ.get("VERBOSITY")
