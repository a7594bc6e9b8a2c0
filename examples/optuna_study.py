"""An ordinary Optuna objective, with pruning, whose trials run in the pool with a hard timeout."""

import argparse

import optuna
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from procpool_tune.integrations.optuna import optimize

images, labels = load_digits(return_X_y=True)
train_x, test_x, train_y, test_y = train_test_split(images / 16, labels, random_state=0)


def objective(trial):
    depth = trial.suggest_int("depth", 1, 2)
    widths = [trial.suggest_int(f"width_{n}", 32, 128, log=True) for n in range(depth)]
    model = MLPClassifier(
        widths, learning_rate_init=trial.suggest_float("lr", 1e-3, 3e-2, log=True)
    )
    for epoch in range(20):
        model.partial_fit(train_x, train_y, classes=range(10))
        trial.report(accuracy := model.score(test_x, test_y), epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=40)
    study = optuna.create_study(direction="maximize")
    optimize(study, objective, n_trials=parser.parse_args().trials, n_jobs=-1, trial_timeout=60)
    print(f"accuracy {study.best_value:.4f} with {study.best_params}")
