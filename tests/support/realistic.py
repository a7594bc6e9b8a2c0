"""A sweep like a real one, with 12 parameters, runs that diverge and several kinds of failure."""

import math
import os

import procpool_tune as pt

from .sweeps import run

SPACE = {
    "lr": pt.loguniform(1e-4, 1),
    "weight_decay": pt.loguniform(1e-6, 1e-1),
    "dropout": pt.uniform(0, 0.6),
    "batch_size": pt.choice([16, 32, 64, 128, 256]),
    "width": pt.qrandint(64, 512, 64),
    "layers": pt.randint(1, 9),
    "warmup_fraction_of_the_schedule": pt.uniform(-0.2, 0.2),
    "backbone": pt.choice(
        [f"some-organisation/pretrained-model-{s}" for s in ("small", "base", "large")]
    ),
    "opt": pt.choice(
        [
            {"name": "adam", "beta": pt.uniform(0.8, 0.99)},
            {"name": "sgd", "nesterov": pt.choice([True, False])},
        ]
    ),
    "smoothing": pt.uniform(0, 0.2),
}


def train(config):
    print("\r 10%|#   |\r100%|####|\nloaded", config["backbone"])
    if config["batch_size"] == 256:
        raise RuntimeError(f"CUDA out of memory. Tried to allocate {config['width']} MiB")
    if config["lr"] > 0.4:
        raise RuntimeError(f"the loss was nan at step {config['layers']}")
    if pt.get_context().trial_id % 61 == 7:
        raise RuntimeError("a worker of the data loader has gone")
    if pt.get_context().trial_id % 50 == 12:
        os.abort()
    floor = 0.2 + 0.04 * (math.log10(config["lr"]) + 2) ** 2 + 0.25 * (1 - config["width"] / 512)
    for epoch in range(1, 13):
        loss = 3e7 * epoch if config["lr"] > 0.3 and epoch > 4 else floor + 0.5 / epoch
        pt.report(loss=loss, accuracy=max(1 - loss / 2, 0), lr_now=config["lr"] / epoch)


def sweep(path="out", **options):
    return run(
        train, SPACE, **{"metric": "loss", "num_samples": 150, "seed": 1, "path": path, **options}
    )
