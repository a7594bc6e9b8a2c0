"""Tunes a small neural network on scikit-learn's digits. No GPU and no download."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import procpool_tune as pt

images, labels = load_digits(return_X_y=True)
x_train, x_valid, y_train, y_valid = train_test_split(images / 16, labels, random_state=0)


def train(config):
    model = MLPClassifier(config["width"], learning_rate_init=config["lr"], alpha=config["decay"])
    for _ in range(30):
        model.partial_fit(x_train, y_train, classes=range(10))
        pt.report(accuracy=model.score(x_valid, y_valid))


space = {
    "lr": pt.loguniform(1e-4, 1e-1),
    "decay": pt.loguniform(1e-6, 1),
    "width": pt.choice([32, 64, 128, 256]),
}
results = pt.run(
    train,
    space,
    mode="max",
    num_samples=100,
    search="auto",
    scheduler="auto",
    timeout=30,
    gpus_per_trial=0,
)
print(f"accuracy {results.best.metrics['accuracy']:.3f} with {results.best.config}")
