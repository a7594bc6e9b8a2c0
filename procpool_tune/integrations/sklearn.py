"""A scikit-learn estimator that searches for hyperparameters with a sweep.

Each config is one trial, and each fold of the cross-validation is one step of it. A timeout can
therefore kill a fit that hangs, and a scheduler can stop a poor config after a few folds.
`SearchCV` shares its base class with `GridSearchCV`, which provides `predict`, `score` and the
other methods, so this module only has to set the fitted attributes that they read.

scikit-learn clones an estimator and fits it many times, as in nested cross-validation, and every
clone has the same `path`. A checksum of the data and the estimator, which together are called the
problem, keeps a fit from resuming the sweep of a different problem.
"""

import contextlib
import functools
import inspect
import math
import tempfile
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import rankdata

import procpool_tune as pt

from ..model import layout
from ..model.errors import HopelessSweepError, needs_extra
from ..model.status import FAILURES, SUCCEEDED
from ..model.trial import internal_state
from ..space.distributions import Distribution
from ..space.space import Config
from ..space.values import label

with needs_extra("SearchCV", "sklearn"):
    import joblib
    from sklearn import get_config
    from sklearn.base import BaseEstimator, clone, is_classifier
    from sklearn.exceptions import FitFailedWarning
    from sklearn.metrics import check_scoring
    from sklearn.model_selection import (
        BaseCrossValidator,
        GridSearchCV,
        ParameterSampler,
        check_cv,
        cross_validate,
    )
    from sklearn.utils import indexable

__all__ = ["SearchCV"]

_Scoring = str | Callable[..., object] | Collection[str] | None
"""A scorer or its name, or else several: a list of names, or a dict of scorers by name."""
_Split = tuple[NDArray[np.intp], NDArray[np.intp]]
"""The indices of one fold's training rows, and of its test rows."""
_ParameterSpace = Mapping[str, object] | Sequence[Mapping[str, object]]
"""A space as scikit-learn writes it: a dict, or a list of alternative dicts."""

_BaseSearchCV: Any = GridSearchCV.__base__
"""scikit-learn defines this class in a private module, and gives it no public name."""
_DEFAULT_OPTIONS = {"progress": False, "max_trials_per_worker": math.inf}
"""Each fit gets a clone of the estimator, so workers can be reused, as in `GridSearchCV`."""
_DEFAULT_SAMPLES = 10
_PROBLEM_FILE = ".fitted-on"
_OPTIONS_THAT_NEED_DIMENSIONS = {"search", "points_to_evaluate", "learn_from", "where"}
"""With any of these, the space must reach `run` as it is, and not as a list of drawn configs."""
_REFUSED_OPTIONS = {
    **dict.fromkeys(["metric", "mode", "rank_by"], "it maximises the mean of `scoring`"),
    "step_by": "each fold is one step",
    "n_iter": "use num_samples",
    "n_jobs": "use max_workers",
    "random_state": "use seed",
    "verbose": "use progress",
    "error_score": "a config that fails scores NaN",
}


class _AllFitsFailedError(pt.SweepError, ValueError, TypeError):
    """No config could be fitted.

    `GridSearchCV` raises a ValueError then. If only some folds fail it goes on to refit, and bad
    data may raise a TypeError. scikit-learn's checks expect both, so this is both.
    """


class SearchCV(_BaseSearchCV):  # type: ignore[misc]
    """A scikit-learn search that stands in for `GridSearchCV` and `RandomizedSearchCV`.

    Each config is a trial, and each fold is one step of it. So a `timeout` can kill a fit that
    hangs, and a scheduler can stop a poor config after a few folds. See
    docs/guides/scikit-learn.md.

    After `fit`, it has the attributes and methods that `GridSearchCV` has, such as `best_params_`,
    `cv_results_` and `predict`. It also has `results_`, which is the sweep's `Results`.

    Args:
        estimator: The estimator or pipeline to tune.
        space: A dict from parameter names to their values, or a list of such dicts. Give each as a
            list, a SciPy distribution, or a distribution such as `pt.uniform`. If all are lists,
            every combination runs, unless you give `num_samples`. Otherwise, 10 configs are drawn
            by default.
        scoring: The score to maximise, or several scores, as for `GridSearchCV`. By default, it is
            the estimator's own `score`.
        cv: How to split the data into folds, as for `GridSearchCV`. By default there are five.
        refit: Whether to fit the best config on all the data at the end. With several scores, give
            the name of the one to maximise. It cannot be a function.
        return_train_score: Whether `cv_results_` also has the scores on the training folds.
        **options: Arguments for `run`, such as `num_samples`, `search`, `scheduler` and `timeout`.
            You cannot give `metric`, `mode`, `rank_by` or `step_by`. By default, trials get no GPU,
            workers are reused, no progress is shown, and the sweep's folder is temporary.

    Examples:
        ```python
        from sklearn.datasets import load_iris
        from sklearn.svm import SVC
        from procpool_tune.integrations.sklearn import SearchCV

        search = SearchCV(SVC(), {"C": pt.loguniform(0.01, 100)}, num_samples=4, timeout=60)
        search.fit(*load_iris(return_X_y=True))
        print(search.best_params_, search.best_score_)
        ```
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        space: _ParameterSpace,
        *,
        scoring: _Scoring = None,
        cv: "int | BaseCrossValidator | Iterable[_Split] | None" = None,
        refit: bool | str = True,
        return_train_score: bool = False,
        **options: Any,
    ) -> None:
        self.estimator, self.space, self.scoring, self.cv = estimator, space, scoring, cv
        self.refit, self.return_train_score = refit, return_train_score
        self._options = options

    # scikit-learn finds parameters in the constructor's signature, and so would miss `**options`.
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), **self._options}

    def set_params(self, **params: object) -> "SearchCV":
        own = super().get_params(deep=False)
        self._options |= {k: v for k, v in params.items() if k.partition("__")[0] not in own}
        super().set_params(**{k: v for k, v in params.items() if k not in self._options})
        return self

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        **params: object,
    ) -> "SearchCV":
        """Run the sweep, and then fit the best config on all the data if `refit` is set.

        Args:
            X: The training data.
            y: The targets, if the estimator needs any.
            groups: Each row's group, for a splitter such as `GroupKFold`.
            **params: Arguments for the estimator's `fit`, such as `sample_weight`.

        Returns:
            This search, fitted.

        Raises:
            ValueError: `refit` or one of the options cannot be used, or every config failed.

        Warns:
            FitFailedWarning: Some configs failed. Their mean scores are NaN.
        """
        objective = self._objective()
        X, y, groups = indexable(X, y, groups)
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits = list(splitter.split(X, y, groups))
        problem = {
            "splits": splits,
            "estimator": self.estimator,
            "X": X,
            "y": y,
            "params": params,
            "scoring": self.scoring,
            "return_train_score": self.return_train_score,
        }
        self.results_ = self._run(problem, objective)
        self._set_fitted_attributes(objective, len(splits))
        if self.refit:
            began = time.monotonic()
            best = _configured(self.estimator, self.results_.best.config)
            self.best_estimator_ = best.fit(X, y, **params)
            self.refit_time_ = time.monotonic() - began
            if hasattr(self.best_estimator_, "feature_names_in_"):
                self.feature_names_in_ = self.best_estimator_.feature_names_in_
        return self

    def _objective(self) -> str:
        """Checks `scoring` and `refit`, sets `multimetric_`, and names the score to maximise."""
        names = _listed_scores(self.scoring)
        returns_several = callable(self.scoring) and isinstance(self.refit, str)
        self.multimetric_ = names is not None or returns_several
        objective = str(self.refit) if self.multimetric_ else "score"
        if names is not None and objective not in names:
            raise ValueError(f"refit must name the score to optimise: one of {names}")
        if callable(self.refit):
            raise ValueError("refit cannot be a function; choose from cv_results_ afterwards")
        return objective

    def _run(self, problem: dict[str, Any], objective: str) -> pt.Results:
        if name := min(self._options.keys() & _REFUSED_OPTIONS.keys(), default=None):
            raise ValueError(f"SearchCV takes no {name}: {_REFUSED_OPTIONS[name]}")
        is_grid = _is_grid(self.space) and "num_samples" not in self._options
        num_samples = 1 if is_grid else _DEFAULT_SAMPLES
        options = {"num_samples": num_samples, **_DEFAULT_OPTIONS, **self._options}
        space, resume = _translate_space(self.space, is_grid), options.get("resume", False)
        if (
            not is_grid
            and _has_only_lists(self.space)
            and options["num_samples"]
            and not options.keys() & _OPTIONS_THAT_NEED_DIMENSIONS
        ):
            # From lists alone, `RandomizedSearchCV` draws no config twice, so use its sampler. A
            # resumed sweep must draw the same configs, and so needs a seed.
            seed = options.get("seed", 0 if resume else None)
            configs = ParameterSampler(self.space, options.pop("num_samples"), random_state=seed)
            space = Distribution("grid_search", list(configs))
        if "gpus" not in options:
            options.setdefault("gpus_per_trial", 0)
        with contextlib.ExitStack() as stack:
            if (path := options.get("path")) is None:
                options["path"] = stack.enter_context(tempfile.TemporaryDirectory())
            else:
                options["path"] = _folder_for(problem, Path(path).expanduser(), resume)
            fn = functools.partial(folds, **problem)
            try:
                return pt.run(fn, space, metric=f"mean_test_{objective}", mode="max", **options)
            except HopelessSweepError as error:
                raise _AllFitsFailedError(f"All the fits failed: {error}") from None

    def _set_fitted_attributes(self, objective: str, n_splits: int) -> None:
        """Derives `cv_results_`, `best_params_` and the like from `results_`."""
        trials = [trial for trial in self.results_ if trial.confirms is None]
        try:
            best = self.results_.best
        except pt.SweepError as error:
            raise _AllFitsFailedError(f"All the fits failed, so {error}") from None
        names = [name.removeprefix("test_") for name in best.metrics if name.startswith("test_")]
        if failed := [trial for trial in trials if trial.status in FAILURES]:
            text = (
                f"{len(failed)} of {len(trials)} configs failed, and so have no score. "
                f"The first error was: {failed[0].error}"
            )
            warnings.warn(text, FitFailedWarning, stacklevel=3)
        self.cv_results_ = _cv_results(trials, n_splits, names, self.return_train_score)
        self.n_splits_ = n_splits
        self.best_index_ = trials.index(best)
        self.best_params_ = best.config
        self.best_score_ = self.cv_results_[f"mean_test_{objective}"][self.best_index_]
        if _listed_scores(self.scoring) is None:
            self.scorer_ = check_scoring(self.estimator, self.scoring)
        else:
            scorers = self.scoring if isinstance(self.scoring, dict) else {n: n for n in names}
            self.scorer_ = {name: check_scoring(self.estimator, scorers[name]) for name in names}


def _listed_scores(scoring: _Scoring) -> list[str] | None:
    """Returns the names of the scores if `scoring` is a collection of them, and otherwise None."""
    return list(scoring) if isinstance(scoring, list | tuple | set | dict) else None


def _folder_for(problem: dict[str, Any], path: Path, resume: bool) -> Path:
    """Returns the folder for one fit's sweep.

    The first fit takes `path` itself. A later one gets a folder inside it, unless it resumes and
    has the same problem as the first.
    """
    stamp = path / _PROBLEM_FILE
    if not (path / layout.JOURNAL).exists():
        path.mkdir(parents=True, exist_ok=True)
        stamp.write_text(_checksum(problem))
        return path
    if not resume:
        return Path(tempfile.mkdtemp(prefix="fit-", dir=path))
    checksum = _checksum(problem)
    is_same = stamp.exists() and stamp.read_text() == checksum
    return path if is_same else path / f"fit-{checksum[:12]}"


def _checksum(problem: dict[str, Any]) -> str:
    estimator, scoring = problem["estimator"], problem["scoring"]
    # Functions cannot be hashed, so use their labels, which are the same in every process.
    settings = [estimator, *estimator.get_params().values()]
    settings += [*scoring, *scoring.values()] if isinstance(scoring, dict) else [scoring]
    return str(joblib.hash({**problem, "estimator": list(map(label, settings)), "scoring": None}))


def folds(
    config: Config,
    *,
    estimator: BaseEstimator,
    splits: Sequence[_Split],
    scoring: _Scoring,
    **data: Any,
) -> None:
    """Runs one trial: cross-validates a config, and reports after each fold.

    A report has that fold's scores, and their means so far. Every trial takes the folds in the same
    order, so a scheduler compares means over the same folds. `data` goes to `cross_validate`.
    """
    seen: dict[str, list[float]] = {}
    for split in splits:
        model = _configured(estimator, config)
        scorer = _with_weights(model, scoring, data["params"].get("sample_weight"), split)
        found = cross_validate(model, cv=[split], scoring=scorer, error_score="raise", **data)
        for name, (value,) in found.items():
            seen.setdefault(name, []).append(value)
        means = {f"mean_{name}": np.mean(values) for name, values in seen.items()}
        pt.report({**means, **{name: values[-1] for name, values in seen.items()}})


def _with_weights(
    model: BaseEstimator, scoring: _Scoring, weights: ArrayLike | None, split: _Split
) -> _Scoring:
    """Returns a scorer that uses the sample weights, if there are any and it can take them.

    `GridSearchCV` passes the weights to the scorer as well as to `fit`. `cross_validate` does not.
    """
    if weights is None or get_config()["enable_metadata_routing"]:
        return scoring
    if inspect.isfunction(scoring) and "sample_weight" not in inspect.signature(scoring).parameters:
        return scoring
    # `cross_validate` scores the test rows first, and then perhaps the training rows.
    scorer, parts = check_scoring(model, scoring), (np.asarray(weights)[r] for r in split[::-1])
    return lambda *fitted_and_data: scorer(*fitted_and_data, sample_weight=next(parts))


def _configured(estimator: BaseEstimator, config: Config) -> BaseEstimator:
    # The config is cloned too, since a value in it may be an estimator, such as a pipeline's step.
    return clone(estimator).set_params(**clone(config, safe=False))


def _cv_results(
    trials: list[pt.Trial], n_splits: int, scores: list[str], has_train: bool
) -> dict[str, Any]:
    """Returns `cv_results_`. A config that failed, or that was cut short, has NaN for its means."""
    configs, histories = [trial.config for trial in trials], [trial.history for trial in trials]
    table: dict[str, Any] = {"params": configs, "status": [str(trial.status) for trial in trials]}
    for name in dict.fromkeys(name for config in configs for name in config):
        column = np.ma.MaskedArray(np.empty(len(trials), object), mask=True)
        for row, config in enumerate(configs):
            if name in config:
                column[row] = config[name]
        table[f"param_{name}"] = column
    has_mean = [
        t.status in SUCCEEDED and t.step > 0 and not internal_state(t)[0].cut_short for t in trials
    ]
    sides = ["test", "train"] if has_train else ["test"]
    for name in ["fit_time", "score_time", *(f"{side}_{s}" for side in sides for s in scores)]:
        rows = [[report[name] for report in history] for history in histories]
        for statistic in ("mean", "std"):
            values = (
                getattr(np, statistic)(r) if ok else np.nan
                for r, ok in zip(rows, has_mean, strict=True)
            )
            table[f"{statistic}_{name}"] = np.fromiter(values, float)
        for fold in range(0 if name.endswith("_time") else n_splits):
            table[f"split{fold}_{name}"] = np.array(
                [r[fold] if fold < len(r) else np.nan for r in rows]
            )
        if name.startswith("test_"):
            means = np.nan_to_num(table[f"mean_{name}"], nan=-np.inf)
            table[f"rank_{name}"] = rankdata(-means, method="min").astype(np.int32)
    return table


def _alternatives(space: object) -> list[Mapping[str, object]]:
    """Checks that a space is a dict or a list of dicts, and returns it as a list."""
    parts: list[Any] = list(space) if isinstance(space, list | tuple) else [space]
    if not parts or not all(isinstance(part, Mapping) for part in parts):
        raise TypeError(f"space must be a dict or a list of dicts, not {space!r:.100}")
    return parts


def _is_list(entry: object) -> bool:
    return isinstance(entry, list | tuple | range | np.ndarray)


def _has_only_lists(space: _ParameterSpace) -> bool:
    return all(_is_list(entry) for part in _alternatives(space) for entry in part.values())


def _is_grid(space: _ParameterSpace) -> bool:
    entries = (entry for part in _alternatives(space) for entry in part.values())
    return all(_is_list(entry) or getattr(entry, "kind", "") == "grid_search" for entry in entries)


def _translate_space(space: _ParameterSpace, is_grid: bool) -> object:
    """Returns the space for `run`. Its keys are sorted, to give scikit-learn's order of a grid."""
    kind = "grid_search" if is_grid else "choice"
    parts = [
        {name: _translate_entry(part[name], kind) for name in sorted(part)}
        for part in _alternatives(space)
    ]
    return parts[0] if len(parts) == 1 else Distribution(kind, parts)


def _translate_entry(entry: Any, kind: str) -> object:
    """Translates a list into a distribution of this kind, and a SciPy distribution into ours."""
    if _is_list(entry):
        return Distribution(kind, entry.tolist() if isinstance(entry, np.ndarray) else list(entry))
    if not hasattr(entry, "ppf"):
        return entry
    name, (low, high) = getattr(getattr(entry, "dist", None), "name", ""), entry.support()
    if name == "randint":
        return Distribution("randint", int(low), int(high) + 1)
    # A shift by `loc` leaves the name as it is, but moves the median off the geometric mean.
    is_log = name in ("loguniform", "reciprocal") and np.isclose(
        entry.median() ** 2 / (low * high), 1
    )
    if name == "uniform" or is_log:
        return Distribution("loguniform" if is_log else "uniform", float(low), float(high))
    # Any other is drawn through its quantile function, so that a searcher can learn the position.
    position = {"position": Distribution("uniform", 1e-12, 1)}
    return Distribution("sample_from", functools.partial(_quantile, entry), position)


def _quantile(distribution: Any, inputs: Mapping[str, float]) -> float:
    value = float(distribution.ppf(inputs["position"]))
    is_discrete = hasattr(distribution, "pmf")
    return int(value) if is_discrete else value
