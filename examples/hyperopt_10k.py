"""10,000 trials of hyperopt's TPE with ASHA, four at once."""

import argparse
import time

import procpool_tune as pt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--trials", type=int, default=10_000)
parser.add_argument("--step-seconds", type=float, default=0.1)
parser.add_argument("--path")
arguments = parser.parse_args()


def train(config):
    penalty = {"relu": 0, "tanh": 1}[config["activation"]]
    for step in range(10):
        time.sleep(arguments.step_seconds)
        pt.report(loss=10 / (1 + config["width"] * step / 10) + config["height"] / 10 + penalty)


results = pt.run(
    train,
    {
        "width": pt.uniform(0, 20),
        "height": pt.uniform(-100, 100),
        "activation": pt.choice(["relu", "tanh"]),
    },
    num_samples=arguments.trials,
    search="hyperopt",
    points_to_evaluate=[{"width": 1, "height": 2, "activation": "relu"}, {"activation": "tanh"}],
    scheduler="asha",
    timeout=60,
    max_workers=4,
    gpus_per_trial=0,
    path=arguments.path,
)
print(f"loss {results.best.metrics['loss']:.3f} with {results.best.config}")
