"""Public records of real training runs, as problems to minimise.

docs/measurements/search.md has their sources. A task gives a config's learning curve, whose last
value is its loss.
"""

import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import procpool_tune as pt

EPOCHS = np.arange(2, 53)
"""LCBench's first hardly predicts its last."""
NETWORK = {
    "batch_size": pt.lograndint(16, 513),
    "learning_rate": pt.loguniform(1e-4, 0.1),
    "momentum": pt.uniform(0.1, 0.99),
    "weight_decay": pt.uniform(1e-5, 0.1),
    "num_layers": pt.randint(1, 6),
    "max_units": pt.lograndint(64, 1025),
    "max_dropout": pt.uniform(0, 1),
}
LOWEST, HIGHEST = (16, 1e-4, 0.1, 1e-5, 1, 64, 0), (512, 0.1, 0.99, 0.1, 5, 1024, 1)


class Task(NamedTuple):
    space: dict
    curve: Callable
    optimum: float
    seen: Callable | None = None
    """What a trial reports, given its config and some dice, if that is not its curve."""
    length: int = 1
    """How many steps a curve has."""
    last_step: Callable | None = None
    """A quicker way to the last value of a config's curve, if there is one."""

    def end(self, config):
        return (self.last_step or self.curve)(config)[-1]


@functools.cache
def _surrogate(data):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    codes = json.loads(Path(data, "lcbench/encoding.json").read_text())["OpenML_task_id"]
    return onnxruntime.InferenceSession(Path(data, "lcbench/model.onnx"), options), codes


def lcbench_outputs(data, name, rows):
    """For rows of an epoch and the seven parameters: seconds, and the validation error."""
    session, codes = _surrogate(data)
    inputs = {"x_cat": np.full((len(rows), 1), codes[name], "int32"), "x_cont": np.float32(rows)}
    outputs = session.run(None, inputs)[0].astype(float)
    return outputs[:, 0], 1 - outputs[:, 1] / 100


def _least_error(data, name, layers=(1, 2, 3, 4, 5)):
    dice, low, high = np.random.default_rng(0), np.array(LOWEST), np.array(HIGHEST)
    is_log = np.isin(range(7), (0, 1, 5))

    def errors(positions):
        rows = low + positions * (high - low)
        rows[:, is_log] = low[is_log] * (high[is_log] / low[is_log]) ** positions[:, is_log]
        rows[:, [0, 5]] = rows[:, [0, 5]].round()
        rows[:, 4] = np.take(layers, (positions[:, 4] * len(layers) * 0.999).astype(int))
        return lcbench_outputs(data, name, np.insert(rows, 0, EPOCHS[-1], 1))[1]

    best = np.clip(dice.uniform(-0.3, 1.3, (10_000, 7)), 0, 1)
    for stride in np.geomspace(0.3, 0.003, 12):
        best = best[np.argsort(errors(best))[:100]]
        near = best.repeat(20, 0) + stride * dice.normal(size=(2_000, 7))
        best = np.vstack([best, np.clip(near, 0, 1)])
    return errors(best).min()


def lcbench(data, name):
    def curve(config, epochs=EPOCHS):
        rows = [[epoch, *(config[key] for key in NETWORK)] for epoch in epochs]
        return lcbench_outputs(data, name, rows)[1]

    last_step = functools.partial(curve, epochs=EPOCHS[-1:])
    return Task(NETWORK, curve, _least_error(data, name), length=len(EPOCHS), last_step=last_step)


def conditional(data, name):
    """LCBench, with a width and a dropout for each depth, and momentum and decay as options."""
    own = {key: NETWORK[key] for key in ("max_units", "max_dropout")}
    space = {
        "batch_size": NETWORK["batch_size"],
        "learning_rate": NETWORK["learning_rate"],
        "shape": pt.choice([{"num_layers": layers, **own} for layers in (1, 3, 5)]),
        "momentum": pt.choice([0.1, NETWORK["momentum"]]),
        "weight_decay": pt.choice([1e-5, NETWORK["weight_decay"]]),
    }
    plain = task(data, "lcbench", name).curve
    return Task(space, lambda c: plain(c | c["shape"]), _least_error(data, name, (1, 3, 5)))


def hpobench(data, name):
    """The mean of its five seeds. Every searcher is given the values' order, as integers."""
    values = json.loads(Path(data, "hpobench_mlp/space.json").read_text())
    errors = 1 - np.load(Path(data, f"hpobench_mlp/{name}.npz"))["val_acc"].astype(float).mean(-1)
    space = {key: pt.randint(0, len(options)) for key, options in values.items()}
    return Task(space, lambda config: [errors[tuple(config.values())]], errors.min())


def choices(data, name):
    """HPOBench, with each parameter as a choice among its values."""
    values = json.loads(Path(data, "hpobench_mlp/space.json").read_text())
    plain = task(data, "hpobench", name)
    return Task(
        {key: pt.choice(options) for key, options in values.items()},
        lambda config: plain.curve({key: values[key].index(config[key]) for key in values}),
        plain.optimum,
    )


def noisy(data, name):
    """HPOBench, where a trial sees one seed, and the chosen one is judged by the mean of all."""
    errors = 1 - np.load(Path(data, f"hpobench_mlp/{name}.npz"))["val_acc"].astype(float)
    plain = task(data, "hpobench", name)
    return plain._replace(seen=lambda config, dice: [dice.choice(errors[tuple(config.values())])])


def taskset(data, name, first_step=1):
    """A config gets the curve of the nearest of the 1,000 that were run."""
    table = np.load(Path(data, f"taskset/{name}.npz"))
    settings, curves = table["hp"].astype(float), table["valid"][:, first_step:].astype(float)
    ranks = settings.argsort(0).argsort(0) / len(settings)

    def curve(config):
        return curves[((ranks - list(config.values())) ** 2).sum(1).argmin()]

    space = {str(key): pt.uniform(0, 1) for key in table["names"]}
    return Task(space, curve, np.nanmin(curves[:, -1]), length=curves.shape[1])


def untrained(data, name):
    """TaskSet, where the first value is from an evaluation before training."""
    return taskset(data, name, first_step=0)


FAMILIES = {
    f.__name__: f for f in (lcbench, hpobench, choices, conditional, noisy, taskset, untrained)
}


@functools.cache
def task(data, family, name):
    return FAMILIES[family](data, name)


def names(data, family, half):
    """Settings were chosen on half 0. Half 1 is reported."""
    if family in ("lcbench", "conditional"):
        every = sorted(set(_surrogate(data)[1]) - {"#na#", "167083"}, key=int)
        return every[half::2][: 8 if family == "lcbench" else 4]
    folder = "taskset" if family in ("taskset", "untrained") else "hpobench_mlp"
    return sorted(path.stem for path in Path(data, folder).glob("*.npz"))[half::2]
