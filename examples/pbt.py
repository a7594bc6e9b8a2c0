"""Evolves a learning-rate schedule with PBT: eight networks on the digits, on fewer workers."""

import pickle
import tempfile
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import procpool_tune as pt

images, labels = load_digits(return_X_y=True)
x_train, x_valid, y_train, y_valid = train_test_split(images / 16, labels, random_state=0)


def train(config):
    model, done = MLPClassifier(64, solver="sgd"), 0
    if checkpoint := pt.get_checkpoint():
        model, done = pickle.loads((checkpoint / "model.pickle").read_bytes())
        # The old optimiser holds the old learning rate.
        del model._optimizer
    # The checkpoint may be another trial's, so the config is applied after loading it.
    model.set_params(learning_rate_init=config["lr"], alpha=config["decay"])

    for epoch in range(done + 1, 41):
        model.partial_fit(x_train, y_train, classes=range(10))
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.pickle").write_bytes(pickle.dumps((model, epoch)))
            loss = log_loss(y_valid, model.predict_proba(x_valid))
            pt.report(loss=loss, lr=config["lr"], checkpoint=folder)


best = pt.run(
    train,
    {"lr": pt.loguniform(1e-3, 1), "decay": pt.loguniform(1e-5, 1)},
    metric="loss",
    num_samples=8,
    scheduler=pt.PBT(interval=4),
    gpus_per_trial=0,
    seed=0,
).best
print(f"loss {best.metrics['loss']:.3f} with {best.config}")
for step, parent in best.lineage:
    print(
        f"after epoch {step} it took over from trial {parent}, at lr {best.history[step]['lr']:.3g}"
    )
