import project.zoo  # noqa: F401
from project.registry import MODELS, create, register

WIDTH = 4


@register
class Mine:
    def __init__(self, x):
        self.size = x * WIDTH


def train(config):
    MODELS[f"made in {config['x']}"] = None
    mine = create("Mine", config["x"])
    return create("tiny", config["x"]), mine.size, isinstance(mine, Mine), list(MODELS)
