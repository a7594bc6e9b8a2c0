"""Tunes a Keras 3 network on scikit-learn's digits. KERAS_BACKEND chooses what it runs on."""

import argparse
import os

from sklearn.datasets import load_digits

import procpool_tune as pt

os.environ.setdefault("KERAS_BACKEND", "torch")
images, labels = load_digits(return_X_y=True)


def train(config):
    import keras

    from procpool_tune.integrations.keras import ReportCallback, checkpoint_file, epochs_done

    if file := checkpoint_file():
        model = keras.models.load_model(file)
    else:
        layers = [keras.layers.Dense(config["width"], "relu"), keras.layers.Dense(10, "softmax")]
        model = keras.Sequential(layers)
        optimizer = keras.optimizers.Adam(config["lr"])
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(
        images / 16,
        labels,
        batch_size=128,
        validation_split=0.2,
        initial_epoch=epochs_done(),
        epochs=8,
        callbacks=[ReportCallback(checkpoint=True)],
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--trials", type=int, default=16)
best = pt.run(
    train,
    {"lr": pt.loguniform(3e-3, 3e-2), "width": pt.choice([32, 64, 128])},
    metric="val_accuracy",
    mode="max",
    num_samples=parser.parse_args().trials,
    scheduler="asha",
    timeout=300,
    seed=0,
).best
print(f"accuracy {best.metrics['val_accuracy']:.3f} with {best.config}")
