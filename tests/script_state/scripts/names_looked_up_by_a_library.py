import pickle
from pathlib import Path

from hydra.utils import instantiate

BIAS = 5


class Head:
    def __init__(self, width):
        self.width = width + BIAS


Path("head.pickle").write_bytes(pickle.dumps(Head(1)))
Path("target.txt").write_text("__main__.Head")


def train(config):
    head = instantiate({"_target_": Path("target.txt").read_text(), "width": config["x"]})
    return head.width, type(pickle.loads(Path("head.pickle").read_bytes())) is type(head)
