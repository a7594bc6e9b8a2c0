from project import model
from project.settings import OPTIONS


class Trainer:
    def __init__(self, options):
        self.options, self.steps = options, 0

    def __call__(self, config):
        self.options["lr"] += config["x"]
        self.steps += 1
        return model.describe()["options"], self.steps


train = Trainer(OPTIONS)
