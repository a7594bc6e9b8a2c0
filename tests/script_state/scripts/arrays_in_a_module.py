from project import data
from project.data import WEIGHTS

data.FEATURES[0] = 0
held_out = data.SPLITS[1]


def train(config):
    WEIGHTS[:] *= config["x"]
    data.FEATURES[1] += 1
    held_out.append(config["x"])
    return data.score()
