"""Searchers and schedulers on real training: three small models, on scikit-learn's digits.

The epochs are really trained, and the clock counts them, so that the machine's load has no effect.
"""

import argparse
import functools
import itertools
import math
import multiprocessing
import warnings

import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

import procpool_tune as pt
from procpool_tune.space.space import Space

from .common import print_setting, print_table
from .real_runs import proposer
from .regret import Estimate
from .timed_sweep import TimedSweep

NETWORK = {
    "learning_rate_init": pt.loguniform(1e-5, 3),
    "momentum": pt.uniform(0, 0.99),
    "alpha": pt.loguniform(1e-6, 30),
    "hidden_layer_sizes": pt.lograndint(4, 129),
    "activation": pt.choice(["relu", "tanh", "logistic"]),
}
TREES = {
    "learning_rate": pt.loguniform(3e-3, 3),
    "max_depth": pt.randint(1, 11),
    "subsample": pt.uniform(0.1, 1),
    "max_features": pt.loguniform(0.02, 1),
    "min_samples_leaf": pt.lograndint(1, 101),
}
CNN = {
    "lr": pt.loguniform(1e-5, 1),
    "beta1": pt.uniform(0.5, 0.99),
    "weight_decay": pt.loguniform(1e-4, 10),
    "dropout": pt.uniform(0, 0.9),
    "channels": pt.lograndint(2, 33),
}
METHODS = [
    ("auto", "auto", True),
    ("auto", "auto", False),
    ("auto", "asha", False),
    ("random", "asha", False),
]
WORKERS, TRAININGS = 4, 16


@functools.cache
def digits():
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return [(images[part] / 16, labels[part]) for part in (order[:600], order[600:1200])]


def network_losses(config, seed):
    """Yield the validation loss after each epoch, for ever."""
    (images, labels), (valid_images, valid_labels) = digits()
    network = MLPClassifier(solver="sgd", batch_size=100, random_state=seed, **config)
    while True:
        try:
            network.partial_fit(images, labels, classes=range(10))
            yield log_loss(valid_labels, network.predict_proba(valid_images))
        except ValueError:
            # scikit-learn raises this once the weights are not finite.
            yield math.nan


def tree_losses(config, seed):
    """Yield the validation loss after each boosted tree, which learns whether a digit is odd."""
    (images, labels), (valid_images, valid_labels) = digits()
    trees = GradientBoostingClassifier(warm_start=True, random_state=seed, **config)
    for count in itertools.count(1):
        trees.set_params(n_estimators=count).fit(images, labels % 2)
        yield log_loss(valid_labels % 2, trees.predict_proba(valid_images))


def cnn_losses(config, seed):
    """Yield the validation loss of a convolutional network after each epoch, for ever."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    (images, labels), (valid_images, valid_labels) = (
        (torch.tensor(x, dtype=torch.float32).view(-1, 1, 8, 8), torch.tensor(y))
        for x, y in digits()
    )
    network = nn.Sequential(
        nn.Conv2d(1, config["channels"], 3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(config["dropout"]),
        nn.Linear(36 * config["channels"], 10),
    )
    optimizer = torch.optim.AdamW(
        network.parameters(),
        lr=config["lr"],
        betas=(config["beta1"], 0.999),
        weight_decay=config["weight_decay"],
    )
    while True:
        network.train()
        for batch in torch.randperm(len(labels)).split(100):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
        network.eval()
        with torch.no_grad():
            loss = nn.functional.cross_entropy(network(valid_images), valid_labels)
        yield loss.item()


MODELS = {
    "network": (NETWORK, network_losses),
    "boosted trees": (TREES, tree_losses),
    "CNN": (CNN, cnn_losses),
}


def best_loss(model, method, scheduler, checkpoints, seed, epochs):
    warnings.simplefilter("ignore")
    ranges, losses = MODELS[model]
    space, curve = Space.of(ranges), functools.partial(losses, seed=seed)
    search, seconds = proposer(method, space, seed), TRAININGS * epochs // WORKERS
    with threadpool_limits(1):
        return TimedSweep(space, curve, epochs, search, scheduler, checkpoints, seconds).run(
            WORKERS
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--epochs", type=int, default=24)
    parser.add_argument("--processes", type=int, default=2)
    given, rows = parser.parse_args(), []
    print_setting("scikit-learn", "scipy", "torch")
    with multiprocessing.get_context("spawn").Pool(given.processes) as pool:
        for method, scheduler, checkpoints in METHODS:
            rows.append([method, scheduler, "yes" if checkpoints else "no"])
            for model in MODELS:
                runs = [
                    (model, method, scheduler, checkpoints, seed, given.epochs)
                    for seed in range(given.seeds)
                ]
                loss = Estimate.of(np.log([pool.starmap(best_loss, runs)]))
                rows[-1].append(f"{loss.value:.3f} ± {loss.error:.3f}")
    print_table(["search", "scheduler", "checkpoints", *MODELS], rows)
