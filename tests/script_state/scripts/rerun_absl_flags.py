import threading

from absl import flags

FLAGS = flags.FLAGS
flags.DEFINE_integer("epochs", 1, "how many")
FLAGS(["program", "--epochs=5"])
lock = threading.Lock()
history = []


def train(config):
    FLAGS.epochs += 1
    with lock:
        history.append(FLAGS.epochs * config["x"])
    return history
