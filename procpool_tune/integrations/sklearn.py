"""A scikit-learn estimator that searches with a sweep."""

import contextlib
import functools
import inspect
import math
import tempfile
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import rankdata

import procpool_tune as pt

from ..model import layout
from ..model.errors import needs_extra
from ..model.status import FAILURES, SUCCEEDED
from ..model.trial import internal_state
from ..space.values import label

with needs_extra("SearchCV", "sklearn"):
    import joblib
    from sklearn import get_config
    from sklearn.base import clone, is_classifier
    from sklearn.exceptions import FitFailedWarning
    from sklearn.metrics import check_scoring
    from sklearn.model_selection import GridSearchCV, check_cv, cross_validate
    from sklearn.utils import indexable

    from .sklearn_spaces import are_lists, distinct_draws, is_a_grid, space_for

__all__ = ["SearchCV"]

_Search: Any = GridSearchCV.__base__
_DEFAULTS = {"progress": False, "max_trials_per_worker": math.inf}
"""Each fit gets a clone of the estimator, so workers are reused, as in GridSearchCV."""
_DRAWS = 10
_PROBLEM_FILE = ".fitted-on"
_NEED_DIMENSIONS = {"search", "points_to_evaluate", "learn_from", "where"}
_INSTEAD = {
    **dict.fromkeys(["metric", "mode", "rank_by"], "it maximises the mean of `scoring`"),
    "n_iter": "use num_samples",
    "n_jobs": "use max_workers",
    "random_state": "use seed",
    "verbose": "use progress",
    "error_score": "a config that fails scores NaN",
}


class SearchCV(_Search):  # type: ignore[misc]
    """Like `GridSearchCV` and `RandomizedSearchCV`, with each config as a trial and folds as steps.

    Args:
        space: A dict, or a list of them. An entry is a list, or a distribution of SciPy's or ours.
            Lists alone make a grid, unless `num_samples` is given.
        scoring, cv, refit, return_train_score: As for `GridSearchCV`.
        options: For `run`, such as `num_samples`, `search`, `scheduler` and `timeout`.

    After `fit`, `results_` has the sweep's `Results`.
    """

    def __init__(
        self,
        estimator: Any,
        space: Any,
        *,
        scoring: Any = None,
        cv: Any = None,
        refit: bool | str = True,
        return_train_score: bool = False,
        **options: Any,
    ) -> None:
        self.estimator, self.space, self.scoring, self.cv = estimator, space, scoring, cv
        self.refit, self.return_train_score = refit, return_train_score
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), **self._options}

    def set_params(self, **params: Any) -> "SearchCV":
        own = super().get_params(deep=False)
        self._options |= {k: v for k, v in params.items() if k.partition("__")[0] not in own}
        super().set_params(**{k: v for k, v in params.items() if k not in self._options})
        return self

    def fit(self, X: Any, y: Any = None, *, groups: Any = None, **params: Any) -> "SearchCV":
        """`params` go to the estimator's `fit`."""
        are_several = isinstance(self.scoring, list | tuple | set | dict)
        self.multimetric_ = are_several or (callable(self.scoring) and isinstance(self.refit, str))
        objective = str(self.refit) if self.multimetric_ else "score"
        if are_several and objective not in self.scoring:
            raise ValueError(f"refit must name the score to optimise: one of {list(self.scoring)}")
        if callable(self.refit):
            raise ValueError("refit cannot be a function; choose from cv_results_ afterwards")
        X, y, groups = indexable(X, y, groups)
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits = list(splitter.split(X, y, groups))
        settings = {"scoring": self.scoring, "return_train_score": self.return_train_score}
        data = {"estimator": self.estimator, "X": X, "y": y, "params": params, **settings}
        self.results_ = self._run({"splits": splits, **data}, objective)
        trials = [trial for trial in self.results_ if trial.confirms is None]
        best = self.results_.best
        names = [name[len("test_") :] for name in best.metrics if name.startswith("test_")]
        if failed := [trial for trial in trials if trial.status in FAILURES]:
            text = (
                f"{len(failed)} of {len(trials)} configs have no score, such as: {failed[0].error}"
            )
            warnings.warn(text, FitFailedWarning, stacklevel=2)
        self.cv_results_ = _table(trials, len(splits), names, self.return_train_score)
        self.n_splits_, self.best_index_, self.best_params_ = (
            len(splits),
            trials.index(best),
            best.config,
        )
        self.best_score_ = self.cv_results_[f"mean_test_{objective}"][self.best_index_]
        scorings = self.scoring if isinstance(self.scoring, dict) else {n: n for n in names}
        self.scorer_ = (
            {name: check_scoring(self.estimator, scorings[name]) for name in names}
            if are_several
            else check_scoring(self.estimator, self.scoring)
        )
        if self.refit:
            began = time.monotonic()
            self.best_estimator_ = _configured(self.estimator, best.config).fit(X, y, **params)
            self.refit_time_ = time.monotonic() - began
            if hasattr(self.best_estimator_, "feature_names_in_"):
                self.feature_names_in_ = self.best_estimator_.feature_names_in_
        return self

    def _run(self, problem: dict[str, Any], objective: str) -> pt.Results:
        if name := min(self._options.keys() & _INSTEAD.keys(), default=None):
            raise ValueError(f"SearchCV takes no {name}: {_INSTEAD[name]}")
        is_grid = is_a_grid(self.space) and "num_samples" not in self._options
        options = {"num_samples": 1 if is_grid else _DRAWS, **_DEFAULTS, **self._options}
        space, resume = space_for(self.space, is_grid), options.get("resume", False)
        if (
            not is_grid
            and are_lists(self.space)
            and options["num_samples"]
            and not options.keys() & _NEED_DIMENSIONS
        ):
            seed = options.get("seed", 0 if resume else None)
            space = distinct_draws(self.space, options.pop("num_samples"), seed)
        if "gpus" not in options:
            options.setdefault("gpus_per_trial", 0)
        with contextlib.ExitStack() as stack:
            if (path := options.get("path")) is None:
                options["path"] = stack.enter_context(tempfile.TemporaryDirectory())
            else:
                options["path"] = _folder_for(problem, Path(path).expanduser(), resume)
            fn = functools.partial(folds, **problem)
            return pt.run(fn, space, metric=f"mean_test_{objective}", mode="max", **options)


def _folder_for(problem: dict[str, Any], path: Path, resume: bool) -> Path:
    """A clone, an outer fold or other data is a sweep of its own."""
    stamp = path / _PROBLEM_FILE
    if not (path / layout.JOURNAL).exists():
        path.mkdir(parents=True, exist_ok=True)
        stamp.write_text(_digest(problem))
        return path
    if not resume:
        return Path(tempfile.mkdtemp(prefix="fit-", dir=path))
    digest = _digest(problem)
    return path if stamp.exists() and stamp.read_text() == digest else path / f"fit-{digest[:12]}"


def _digest(problem: dict[str, Any]) -> str:
    estimator, scoring = problem["estimator"], problem["scoring"]
    # Functions cannot be hashed, and a label is the same in every process.
    settings = [estimator, *estimator.get_params().values()]
    settings += [*scoring, *scoring.values()] if isinstance(scoring, dict) else [scoring]
    return str(joblib.hash({**problem, "estimator": list(map(label, settings)), "scoring": None}))


def folds(config: Any, *, estimator: Any, splits: Sequence[Any], scoring: Any, **data: Any) -> None:
    """A scheduler compares the means so far, which are over the same folds."""
    seen: dict[str, list[float]] = {}
    for split in splits:
        model = _configured(estimator, config)
        scorer = _weighted(model, scoring, data["params"].get("sample_weight"), split)
        found = cross_validate(model, cv=[split], scoring=scorer, error_score="raise", **data)
        for name, (value,) in found.items():
            seen.setdefault(name, []).append(value)
        means = {f"mean_{name}": np.mean(values) for name, values in seen.items()}
        pt.report({**means, **{name: values[-1] for name, values in seen.items()}})


def _weighted(model: Any, scoring: Any, weights: Any, split: Any) -> Any:
    """`GridSearchCV` gives the scorer the weights too, and `cross_validate` does not."""
    if weights is None or get_config()["enable_metadata_routing"]:
        return scoring
    if inspect.isfunction(scoring) and "sample_weight" not in inspect.signature(scoring).parameters:
        return scoring
    # It scores the test rows first.
    scorer, parts = check_scoring(model, scoring), (np.asarray(weights)[r] for r in split[::-1])
    return lambda *fitted_and_data: scorer(*fitted_and_data, sample_weight=next(parts))


def _configured(estimator: Any, config: Mapping[str, Any]) -> Any:
    return clone(estimator).set_params(**clone(config, safe=False))


def _table(
    trials: list[pt.Trial], splits: int, scores: list[str], has_train: bool
) -> dict[str, Any]:
    """Only a config that was not cut short, and did not fail, has a mean."""
    configs, histories = [trial.config for trial in trials], [trial.history for trial in trials]
    table: dict[str, Any] = {"params": configs, "status": [str(trial.status) for trial in trials]}
    for name in dict.fromkeys(name for config in configs for name in config):
        column = table[f"param_{name}"] = np.ma.MaskedArray(
            np.empty(len(trials), object), mask=True
        )
        for row in (row for row, config in enumerate(configs) if name in config):
            column[row] = configs[row][name]
    whole = [
        t.status in SUCCEEDED and t.step > 0 and not internal_state(t)[0].cut_short for t in trials
    ]
    sides = ["test", "train"] if has_train else ["test"]
    for name in ["fit_time", "score_time", *(f"{side}_{s}" for side in sides for s in scores)]:
        rows = [[report[name] for report in history] for history in histories]
        for statistic in ("mean", "std"):
            values = (
                getattr(np, statistic)(r) if ok else np.nan
                for r, ok in zip(rows, whole, strict=True)
            )
            table[f"{statistic}_{name}"] = np.fromiter(values, float)
        for fold in range(0 if name.endswith("_time") else splits):
            table[f"split{fold}_{name}"] = np.array(
                [r[fold] if fold < len(r) else np.nan for r in rows]
            )
        if name.startswith("test_"):
            means = np.nan_to_num(table[f"mean_{name}"], nan=-np.inf)
            table[f"rank_{name}"] = rankdata(-means, method="min").astype(np.int32)
    return table
