"""A Hydra app, with one line added: `pt.report`. sweep.yaml, beside it, tunes it."""

import logging

import hydra
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import procpool_tune as pt


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(config):
    images, labels = load_digits(return_X_y=True)
    accuracy = cross_val_score(SVC(**config.model), images / 16, labels, cv=config.folds).mean()
    logging.info("accuracy %.4f", accuracy)
    pt.report(accuracy=accuracy)


if __name__ == "__main__":
    main()
