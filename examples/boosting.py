"""Tunes XGBoost or LightGBM on breast cancer data, with ASHA beside their own early stopping."""

import argparse

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import procpool_tune as pt

ROUNDS = 200
x, x_valid, y, y_valid = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)


def with_xgboost(config):
    import xgboost as xgb

    from procpool_tune.integrations.xgboost import ReportCallback, checkpoint_file, rounds_done

    xgb.train(
        {"objective": "binary:logistic", **config},
        xgb.DMatrix(x, y),
        ROUNDS - rounds_done(),
        evals=[(xgb.DMatrix(x_valid, y_valid), "valid")],
        early_stopping_rounds=10,
        xgb_model=checkpoint_file(),
        callbacks=[ReportCallback({"loss": "valid-logloss"}, checkpoint=20)],
    )


def with_lightgbm(config):
    import lightgbm as lgb

    from procpool_tune.integrations.lightgbm import ReportCallback, checkpoint_file, rounds_done

    if rounds_done() == ROUNDS:
        return
    report = ReportCallback({"loss": "valid_0-binary_logloss"}, checkpoint=20)
    lgb.train(
        {"objective": "binary", "verbose": -1, **config},
        lgb.Dataset(x, y),
        ROUNDS - rounds_done(),
        valid_sets=[lgb.Dataset(x_valid, y_valid)],
        init_model=checkpoint_file(),
        callbacks=[report, lgb.early_stopping(10)],
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("library", choices=["xgboost", "lightgbm"])
parser.add_argument("--trials", type=int, default=30)
arguments = parser.parse_args()
best = pt.run(
    with_xgboost if arguments.library == "xgboost" else with_lightgbm,
    {
        "eta": pt.loguniform(0.02, 0.5),
        "max_depth": pt.randint(1, 8),
        "lambda": pt.loguniform(0.01, 10),
    },
    metric="loss",
    # Early stopping goes on past the best round.
    rank_by="best",
    num_samples=arguments.trials,
    scheduler=pt.ASHA(grace_period=20),
    timeout=60,
    gpus_per_trial=0,
    seed=0,
).best
print(f"loss {best.best_metrics['loss']:.3f} with {best.config}")
