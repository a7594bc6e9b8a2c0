import enum


class Activation(enum.Enum):
    RELU = ("relu", 0.0)
    LEAKY = ("leaky", 0.1)
    DEFAULT = RELU

    def __init__(self, label, slope):
        self.slope = slope

    @classmethod
    def _missing_(cls, value):
        return cls.RELU

    @property
    def shout(self):
        return self.name + "!"


class Split(enum.StrEnum):
    TRAIN = enum.auto()


class Parts(enum.IntFlag):
    HEAD = enum.auto()
    BODY = enum.auto()


CHOSEN = {Activation.LEAKY: Parts.HEAD | Parts.BODY}


def train(config):
    leaky = Activation.LEAKY
    found = Activation("?"), Activation.DEFAULT, Split("train").upper(), Parts(config["x"])
    return leaky.slope, leaky.shout, CHOSEN[leaky], found, list(Activation)
