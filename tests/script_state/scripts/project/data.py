import numpy as np

FEATURES = np.random.default_rng().normal(size=(50, 4))
WEIGHTS = np.ones(4)
SPLITS = ([0, 1], [2, 3])


def score():
    return float((FEATURES @ WEIGHTS).sum()), SPLITS
