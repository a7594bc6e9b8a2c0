"""An ordinary script, which knows nothing of sweeps. sweep.yaml, beside it, tunes it."""

import argparse

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1e-3)
parser.add_argument("--width", type=int, default=64)
parser.add_argument("--epochs", type=int, default=27)
args = parser.parse_args()

images, labels = load_digits(return_X_y=True)
x_train, x_valid, y_train, y_valid = train_test_split(images / 16, labels, random_state=0)
model = MLPClassifier(args.width, learning_rate_init=args.lr)
for epoch in range(args.epochs):
    model.partial_fit(x_train, y_train, classes=range(10))
    print(f"epoch {epoch}: loss {model.loss_:.4f}, accuracy {model.score(x_valid, y_valid):.4f}")
