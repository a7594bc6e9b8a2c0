import os

os.environ["PROJECT_MODE"] = "fast"

from project import model


def train(config):
    return model.describe()["mode"], os.environ.pop("PROJECT_MODE")
