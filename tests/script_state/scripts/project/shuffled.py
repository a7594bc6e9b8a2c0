import random

import numpy as np

CLASSES = list({"cat", "dog", "bird", "fish", "cow"})
INDEX = {name: random.randrange(2) for name in sorted(CLASSES)}
COINS = {n: int(np.random.randint(2)) for n in range(30)}
FLIPS = {n: random.random() < 0.5 for n in range(30)}
ORDER = np.random.default_rng().integers(2, size=30).tolist()
