import builtins
import weakref

from project.registry import Callbacks

plain_print, printed = print, []
builtins.print = lambda *words: printed.append(words) or plain_print(*words)


class Trainer:
    def __init__(self):
        self.callbacks, self.steps = Callbacks(), 0
        self.callbacks.trainer = weakref.proxy(self)


trainer = Trainer()


def train(config):
    trainer.steps += config["x"]
    print("steps", trainer.steps)
    return trainer.callbacks.add(config["x"]), trainer.callbacks.trainer.steps, printed
