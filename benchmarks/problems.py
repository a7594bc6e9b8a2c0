"""Functions to minimise, each with its space and its least value."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import procpool_tune as pt


class Problem(NamedTuple):
    space: dict
    loss: Callable
    optimum: float | None
    """None where it is unknown, and the best that any run finds stands in for it."""


def box(function, bounds, optimum=0.0):
    space = {f"x{index}": pt.uniform(*pair) for index, pair in enumerate(bounds)}
    return Problem(space, lambda config: function(*config.values()), optimum)


def branin(x, y):
    valley = y - 5.1 * x**2 / (4 * math.pi**2) + 5 * x / math.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10


HARTMANN_WELLS = [
    (1.0, [10, 3, 17, 3.5, 1.7, 8], [1312, 1696, 5569, 124, 8283, 5886]),
    (1.2, [0.05, 10, 17, 0.1, 8, 14], [2329, 4135, 8307, 3736, 1004, 9991]),
    (3.0, [3, 3.5, 1.7, 10, 17, 8], [2348, 1451, 3522, 2883, 3047, 6650]),
    (3.2, [17, 8, 0.05, 10, 0.1, 14], [4047, 8828, 8732, 5743, 1091, 381]),
]


def hartmann(*xs):
    return -sum(
        depth
        * math.exp(-sum(a * (x - p / 1e4) ** 2 for a, x, p in zip(sharp, xs, at, strict=True)))
        for depth, sharp, at in HARTMANN_WELLS
    )


def rosenbrock(*xs):
    return sum(100 * (y - x**2) ** 2 + (1 - x) ** 2 for x, y in itertools.pairwise(xs))


def ackley(*xs):
    radius = math.sqrt(sum(x**2 for x in xs) / len(xs))
    ripple = sum(math.cos(2 * math.pi * x) for x in xs) / len(xs)
    return 20 + math.e - 20 * math.exp(-radius / 5) - math.exp(ripple)


def styblinski_tang(*xs):
    return sum(x**4 - 16 * x**2 + 5 * x for x in xs) / 2


def mixed(config):
    best_lr = -3 + math.log10(config["batch"] / 64)
    return (
        (math.log10(config["lr"]) - best_lr) ** 2
        + abs(config["layers"] - 5) / 10
        + {"relu": 0.15, "gelu": 0, "tanh": 0.5}[config["activation"]]
        + abs(math.log2(config["batch"] / 64)) / 10
        + 2 * (config["dropout"] - 0.2) ** 2
    )


def conditional(config):
    chosen = config["optimizer"]
    shared = (math.log10(config["decay"]) + 4) ** 2 / 10
    if chosen["name"] == "sgd":
        return shared + 0.2 + (math.log10(chosen["lr"]) + 1) ** 2 + (chosen["momentum"] - 0.9) ** 2
    return shared + (math.log10(chosen["lr"]) + 3.3) ** 2 + 4 * (chosen["beta"] - 0.85) ** 2


@functools.cache
def diabetes():
    from sklearn.datasets import load_diabetes
    from sklearn.model_selection import train_test_split

    return train_test_split(*load_diabetes(return_X_y=True), test_size=0.5, random_state=0)


def support_vectors(config):
    from sklearn.svm import SVR

    x_train, x_valid, y_train, y_valid = diabetes()
    return 1 - SVR(**config).fit(x_train, y_train).score(x_valid, y_valid)


PROBLEMS = {
    "Branin": box(branin, [(-5, 10), (0, 15)], 0.397887),
    "Hartmann-6": box(hartmann, [(0, 1)] * 6, -3.32237),
    "Rosenbrock-4": box(rosenbrock, [(-2, 3)] * 4),
    "Ackley-5": box(ackley, [(-10, 30)] * 5),
    "Styblinski-Tang-10": box(styblinski_tang, [(-5, 5)] * 10, -391.6617),
    "mixed types": Problem(
        {
            "lr": pt.loguniform(1e-6, 1),
            "batch": pt.choice([16, 32, 64, 128, 256]),
            "layers": pt.randint(1, 13),
            "activation": pt.choice(["relu", "gelu", "tanh"]),
            "dropout": pt.uniform(0, 0.8),
        },
        mixed,
        0.0,
    ),
    "conditional": Problem(
        {
            "decay": pt.loguniform(1e-8, 1e-1),
            "optimizer": pt.choice(
                [
                    {"name": "sgd", "lr": pt.loguniform(1e-4, 1), "momentum": pt.uniform(0, 1)},
                    {"name": "adam", "lr": pt.loguniform(1e-6, 0.1), "beta": pt.uniform(0, 1)},
                ]
            ),
        },
        conditional,
        0.0,
    ),
    "SVR on diabetes": Problem(
        {
            "C": pt.loguniform(1e-2, 1e4),
            "gamma": pt.loguniform(1e-3, 1e3),
            "epsilon": pt.loguniform(0.1, 100),
            "kernel": pt.choice(["rbf", "sigmoid"]),
        },
        support_vectors,
        None,
    ),
}
