"""The work that every runner does. Each runner is a script: RUNNER.py TRIALS WORK [OPTIONS]."""

import json
import sys

WORKERS, TIMEOUT = 2, 60


def trivial(config):
    return {"loss": (config["x"] - 0.5) ** 2}


def with_torch(config):
    import torch  # noqa: F401

    return trivial(config)


def with_adam(config):
    import torch

    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=config["x"])
    loss = model(torch.rand(16, 8)).square().mean()
    loss.backward()
    optimizer.step()
    return {"loss": loss.item()}


def with_sklearn(config):
    """About half a second of work."""
    from sklearn.datasets import load_digits
    from sklearn.ensemble import RandomForestClassifier

    images, labels = load_digits(return_X_y=True)
    forest = RandomForestClassifier(200, random_state=0).fit(images[300:], labels[300:])
    return {"loss": 1 - forest.score(images[:300], labels[:300])}


def pure_python(config):
    """About a second of work that holds the GIL."""
    return {"loss": sum(n * config["x"] for n in range(30_000_000))}


def arguments():
    return int(sys.argv[1]), globals()[sys.argv[2]], json.loads(sys.argv[3])
