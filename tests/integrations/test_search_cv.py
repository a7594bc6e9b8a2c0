"""`SearchCV`, mostly by comparison with `GridSearchCV`."""

import pickle
import time

import numpy as np
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from support.sweeps import records

import procpool_tune as pt
from procpool_tune.integrations.sklearn import SearchCV

X, Y = load_iris(return_X_y=True)
PIPELINE = Pipeline([("scale", StandardScaler()), ("model", SVC())])


def test_a_grid_gives_the_same_results_as_grid_search_cv():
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


def test_a_cloned_search_over_scipy_distributions_works_in_nested_cross_validation():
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


def test_weights_a_data_frame_and_a_scorer_of_several_agree_with_grid_search():
    def both(model, x, y, sample_weight):
        right = model.predict(x) == y
        return {"plain": right.mean(), "weighted": np.average(right, weights=sample_weight)}

    frame, labels = load_iris(return_X_y=True, as_frame=True)
    weights = np.random.default_rng(0).random(len(Y)) ** 4
    for options in ({}, {"scoring": both, "refit": "weighted"}):
        ours, theirs = (
            kind(SVC(), {"C": [0.1, 1]}, cv=2, return_train_score=True, **options)
            .fit(frame, labels, sample_weight=weights)
            .cv_results_
            for kind in (SearchCV, GridSearchCV)
        )
        for name in (name for name in theirs if "_test_" in name or "_train_" in name):
            np.testing.assert_allclose(ours[name], theirs[name])


def test_only_the_same_problem_is_resumed():
    search = SearchCV(SVC(), {"C": [1]}, cv=2, path="out", resume=True)
    first, other, again = (
        (search.fit(X, labels).best_score_, search.results_.path.name, search.results_[0].duration)
        for labels in (Y, np.random.default_rng(0).permutation(Y), Y)
    )
    assert first == again and other[0] < 0.6 and other[1].startswith("fit-")


def test_our_own_function_has_no_checksum_so_an_upgrade_is_not_taken_for_an_edit():
    SearchCV(SVC(), {"C": [1]}, cv=2, path="out").fit(X, Y)
    names = [name for record in records("out", "code") for name in record["digests"]]
    assert "the function folds" not in names


def test_draws_from_lists_are_distinct():
    search = SearchCV(SVC(), {"C": [*range(1, 9)]}, cv=2, num_samples=7).fit(X, Y)
    assert len(set(search.cv_results_["param_C"])) == 7


def test_an_option_of_scikit_learn_is_refused_with_the_name_of_ours():
    search = SearchCV(SVC(), {"C": [1]}, cv=2)
    with pytest.raises(ValueError, match="n_jobs: use max_workers"):
        search.set_params(n_jobs=2).fit(X, Y)


@pytest.mark.parametrize("configs", [1, 25], ids=["few", "enough to stop the sweep"])
def test_when_every_fit_fails_the_error_is_a_value_error_and_a_sweep_error(configs):
    search = SearchCV(Ridge(), {"alpha": list(range(configs))}, cv=2)
    with pytest.raises(ValueError, match="(?s)All the fits failed.*NaN") as raised:
        search.fit(np.full((4, 2), np.nan), np.ones(4))
    assert isinstance(raised.value, pt.SweepError)
