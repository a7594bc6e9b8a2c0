import pickle
import time

import numpy as np
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from procpool_tune.integrations.sklearn import SearchCV

X, Y = load_iris(return_X_y=True)
PIPELINE = Pipeline([("scale", StandardScaler()), ("model", SVC())])


def test_on_a_grid_it_agrees_with_grid_search():
    grid = [
        {"scale": [StandardScaler(), "passthrough"], "model__C": np.logspace(-2, 1, 3)},
        {"model__kernel": ["linear"], "model__class_weight": [None, {0: 1, 1: 5, 2: 1}]},
    ]
    options = {
        "scoring": ["accuracy", "f1_macro"],
        "refit": "f1_macro",
        "cv": 3,
        "return_train_score": True,
    }
    ours = SearchCV(PIPELINE, grid, max_workers=1, **options).fit(X, Y)
    theirs = GridSearchCV(PIPELINE, grid, **options).fit(X, Y)
    assert ours.cv_results_.keys() - {"status"} == theirs.cv_results_.keys()
    for name in (name for name in theirs.cv_results_ if "_test_" in name or "_train_" in name):
        np.testing.assert_allclose(ours.cv_results_[name], theirs.cv_results_[name])
    assert (ours.best_index_, ours.best_score_) == (theirs.best_index_, theirs.best_score_)
    copy = pickle.loads(pickle.dumps(ours))
    assert copy.score(X, Y) == theirs.score(X, Y) and list(copy.classes_) == [0, 1, 2]


def test_it_is_cloned_and_nested_and_draws_from_scipy():
    space = {"model__C": stats.loguniform(1e-3, 10), "model__gamma": stats.expon(scale=0.1)}
    space["model__degree"] = stats.poisson(3, loc=1)
    search = clone(SearchCV(PIPELINE, space, scheduler="asha", seed=0, max_workers=1, path="out"))
    search.set_params(num_samples=12, estimator__model__tol=1e-4)
    assert search.get_params()["num_samples"] == 12 and "scheduler='asha'" in repr(search)
    assert cross_val_score(search, X, Y, cv=2).min() > 0.9
    table = search.fit(X, Y).cv_results_
    is_cut = np.array(table["status"]) == "stopped"
    assert is_cut.any() and list(np.isnan(table["mean_test_score"])) == list(is_cut)
    assert {type(params["model__degree"]) for params in table["params"]} == {int}


def test_a_fit_that_hangs_is_killed():
    class Hanging(DummyClassifier):
        def fit(self, X, y):
            time.sleep(999 * (self.strategy == "uniform"))
            return super().fit(X, y)

    with pytest.warns(FitFailedWarning, match="timed out"):
        search = SearchCV(Hanging(), {"strategy": ["uniform", "prior"]}, timeout=3).fit(X, Y)
    assert search.best_params_ == {"strategy": "prior"}
