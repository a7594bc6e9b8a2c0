import os

from project import model, settings

settings.EPOCHS = 3
settings.OPTIONS["optimizer"]["name"] = "adam"
settings.OPTIONS["layers"].pop()
del settings.OPTIONS["lr"]
settings.TAGS.add("new")
settings.ARGS.depth = 2
settings.TRAINING.batch = 64
settings.Defaults.momentum = 0.5
settings.LATE = [1]
os.environ["PROJECT_MODE"] = "set after the import"


def train(config):
    settings.LATE.append(config["x"])
    return model.describe(), settings.LATE, settings.RUN_ID
