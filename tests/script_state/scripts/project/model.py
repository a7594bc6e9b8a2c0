from . import settings
from .settings import ARGS, OPTIONS, TAGS, TRAINING


def describe():
    return {
        "options": OPTIONS,
        "epochs": settings.EPOCHS,
        "tags": sorted(TAGS),
        "args": vars(ARGS),
        "training": repr(TRAINING),
        "momentum": settings.Defaults.momentum,
        "mode": settings.MODE,
    }


def loss(x, scale=1):
    return x * scale


def fit(x):
    return loss(x) + 1


class Net:
    def forward(self, x):
        return x


class Wide(Net):
    pass


def build():
    return Net()
