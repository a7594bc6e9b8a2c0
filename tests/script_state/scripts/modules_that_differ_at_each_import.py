from project import shuffled


def train(config):
    return shuffled.CLASSES, shuffled.INDEX, shuffled.COINS, shuffled.FLIPS, shuffled.ORDER
