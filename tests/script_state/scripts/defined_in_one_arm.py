import threading


class Serialised:
    def __init__(self, function):
        self.function, self.lock = function, threading.Lock()

    def __call__(self, x):
        with self.lock:
            return self.function(x)


FAST = True
if FAST:

    @Serialised
    def kernel(x):
        return x * 2

else:

    @Serialised
    def kernel(x):
        return x * 3


def train(config):
    return kernel(config["x"])
