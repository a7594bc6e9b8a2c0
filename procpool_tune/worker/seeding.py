"""Seeds the global random generators that are loaded, and imports none."""

import os
import sys

GENERATORS = ("random", "numpy.random", "torch")


def seed_all(seed: int) -> None:
    for name in GENERATORS:
        if name in sys.modules:
            seed_one(name, seed)


def seed_one(name: str, seed: int) -> None:
    module = sys.modules[name]
    if name != "torch":
        module.seed(seed)
    elif os.environ.get("CUDA_VISIBLE_DEVICES") == "" and hasattr(module, "default_generator"):
        # Seeding for every kind of device takes fifty times as long.
        module.default_generator.manual_seed(seed)
    elif hasattr(module, "manual_seed"):
        module.manual_seed(seed)
