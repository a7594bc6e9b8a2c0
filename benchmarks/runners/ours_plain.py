"""A plain script: it imports no module of its own, so its workers are reused."""

import sys

import procpool_tune as pt

trials = int(sys.argv[1])
results = pt.run(
    lambda config: {"loss": (config["x"] - 0.5) ** 2},
    {"x": pt.uniform(0, 1)},
    num_samples=trials,
    max_workers=2,
    gpus_per_trial=0,
    timeout=60,
)
assert f"{trials:,} completed" in repr(results)
