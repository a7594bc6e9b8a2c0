"""A sweep's `Results`, `load` to open a stored sweep, and `replay` to debug one of its trials.

`Results` is a view of the state that the journal's records build. Modules that only some methods
need are imported in those methods, to keep `run` quick to start.
"""

import heapq
import os
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .model import checks, layout
from .model.errors import SweepError, needs_extra
from .model.state import SweepState
from .model.status import SUCCEEDED
from .model.trial import Trial, Trials
from .model.trial_state import TrialState
from .public import public
from .script_state import seeding
from .search.hyperopt_spaces import translate
from .space.space import Space
from .space.values import encode, has_label
from .store.files import SweepFiles
from .store.reader import JournalReader
from .system import file_io
from .worker import trial_api

_ROWS_IN_A_NOTEBOOK = 10


@public
class Results(Trials):
    """The trials of a sweep. `run` and `load` return one, and you do not make it yourself.

    It is a sequence of `Trial` objects in the order of their ids. So `results[3]` is trial 3,
    `len(results)` counts the trials, and you can loop over them.

    Examples:
        ```python
        def train(config):
            pt.report(loss=(config["x"] - 0.3) ** 2)

        results = pt.run(train, {"x": pt.uniform(0, 1)}, metric="loss", num_samples=8)
        for trial in results:
            print(trial.id, trial.status, trial.metrics["loss"])
        ```
    """

    @property
    def path(self) -> Path:
        """The folder in which the sweep is stored."""
        return self._files.path

    @property
    def seed(self) -> int:
        """The sweep's seed. If you gave `run` no seed, this is the one that it drew."""
        return int(self._state.header["seed"])

    @property
    def best(self) -> Trial:
        """The trial with the best value of the objective.

        Only a `completed` or `stopped` trial with a finite value can be the best, and it must meet
        the sweep's `constraints`. Trials are ranked by their last value, unless the sweep has
        `rank_by` or `confirm`. A trial that a scheduler stopped for being poor counts only when
        there is no other. A discarded trial never counts.

        Raises:
            SweepError: There is no such trial, or the sweep has several objectives. The message
                says why.

        Examples:
            ```python
            print(results.best.config, results.best.metrics)
            ```
        """
        self._require_one_objective()
        if (best := self._state.best) is None:
            raise SweepError(f"there is no best trial: {why_no_best(self._state)}")
        return self[best.id]

    def top(self, n: int) -> list[Trial]:
        """Return the best trials, with the best first. They are ranked as for `best`.

        Args:
            n: How many trials to return. You get fewer if fewer trials qualify.

        Raises:
            SweepError: The sweep has several objectives. Use `pareto_front` then.

        Examples:
            ```python
            print([trial.config for trial in results.top(3)])
            ```
        """
        self._require_one_objective()
        confirmed = [trial.id for trial in self._state.stats.confirmed]
        ids = dict.fromkeys(confirmed + self._state.leaders(checks.whole("n", n, 0)))
        return [self[trial_id] for trial_id in list(ids)[:n]]

    @property
    def pareto_front(self) -> list[Trial]:
        """The best trade-offs between several objectives, in the order of their ids.

        A trial is left out if another is at least as good on every objective, and better on one.

        Examples:
            ```python
            print([trial.metrics for trial in results.pareto_front])
            ```
        """
        return [self[i] for i in sorted(self._state.pareto_front())]

    def importances(self, metric: str | None = None) -> dict[str, float]:
        """Estimate how much each hyperparameter matters to the ranking of the trials.

        The estimate allows for chance, so with few trials the shares are all alike. Entries made by
        `sample_from` get no share. The shares can mislead if a searcher that learns chose the
        trials, since it seldom tries all of a range. For sound ones, use random search.

        Args:
            metric: The metric that ranks the trials. By default it is the first objective. A metric
                that is not an objective is taken to have the first objective's `mode`.

        Returns:
            Each hyperparameter's share by name, with the largest first. The shares add up to 1.

        Raises:
            SweepError: Fewer than four trials have a value of the metric, or no trial has reported
                that name.

        Examples:
            ```python
            for name, share in results.importances().items():
                print(f"{name}: {share:.0%}")
            ```
        """
        from .search.importance import importances

        return importances(self._state, metric).shares

    def to_dataframe(self) -> Any:
        """Return a pandas DataFrame with a row for each trial.

        The columns include `trial_id`, `status`, the metrics, and the config's entries, with names
        such as `config/lr`. The metrics are those that the trial is ranked by. They are its last
        ones, unless the sweep has `rank_by`.

        Raises:
            ImportError: pandas is not installed.

        Examples:
            ```python
            print(results.to_dataframe().sort_values("loss")[["config/x", "loss"]])
            ```
        """
        from .views.table import table

        with needs_extra("to_dataframe", "report"):
            import pandas
        columns, rows = table(self)
        return pandas.DataFrame(rows, columns=columns)

    def curves(self) -> Any:
        """Return a pandas DataFrame with a row for each report of each trial.

        The columns are `trial`, `step`, the metrics, and the config's entries, with names such as
        `config/lr`. `step` counts a trial's reports from 1. A step that a retry repeated appears
        once. The last columns are `kind`, which is "searched", "carried" or "confirming", and
        `discarded`.

        Raises:
            ImportError: pandas is not installed.

        Examples:
            ```python
            print(results.curves().pivot(index="step", columns="trial", values="loss"))
            ```
        """
        from .views.table import curve_columns, curve_rows

        with needs_extra("curves", "report"):
            import pandas
        rows = list(curve_rows(self))
        return pandas.DataFrame(rows, columns=curve_columns(rows))

    def _require_one_objective(self) -> None:
        if len(self._state.objective.modes) > 1:
            names = ", ".join(map(repr, self._state.objective.named))
            raise SweepError(
                f"the sweep has several objectives ({names}), so no single trial is the best; "
                "pareto_front lists the best trade-offs between them"
            )

    def __repr__(self) -> str:
        from .views.summary import best_text, counts_text, summarise
        from .views.text import config_text

        summary = summarise(self._state, 0)
        parts = [f"{len(self):,} trials: {counts_text(summary) or 'none'}"]
        if summary.best and len(summary.best.objectives) == 1:
            parts.append(f"best {best_text(summary.best)} with {config_text(summary.best.config)}")
        return f"<Results of {'; '.join(parts)}; in {str(self.path)!r}>"

    def _repr_html_(self) -> str:
        from .views.table import html_table

        confirmed = [trial.id for trial in self._state.stats.confirmed]

        def rank(trial: TrialState) -> tuple[int, bool, bool, float]:
            losses = trial.score(self._state.objective)
            place = confirmed.index(trial.id) if trial.id in confirmed else len(confirmed)
            return place, not losses, trial.cut_short, (losses or [0])[0]

        leaders = heapq.nsmallest(_ROWS_IN_A_NOTEBOOK, self._state.trials, key=rank)
        return html_table([self[trial.id] for trial in leaders], repr(self)[1:-1])


@public
class Hints:
    """Marks an earlier sweep in `learn_from` as one that only guides the searcher.

    None of its trials is copied into the new sweep, so none can be the best. Use it when the
    training length, the data or the code has changed. The old values then no longer hold, but they
    still show where to look. Random search does not learn, so also pass a `search`.

    Args:
        path: The earlier sweep's folder, or its `Results`.

    Raises:
        TypeError: `path` is neither a path nor a `Results`.

    Examples:
        ```python
        def train(config):
            return (config["x"] - 0.3) ** 2 + 1 / config["epochs"]

        short = pt.run(train, {"x": pt.uniform(0, 1), "epochs": 5}, num_samples=8)
        space = {"x": pt.uniform(0, 1), "epochs": 50}
        pt.run(train, space, num_samples=4, search="auto", learn_from=[pt.Hints(short)])
        ```
    """

    def __init__(self, path: str | os.PathLike[str] | Results) -> None:
        if not isinstance(path, str | os.PathLike | Results) or path == "":
            raise TypeError(f"Hints takes one sweep's path or Results, not {path!r:.200}")
        self.path = path.path if isinstance(path, Results) else Path(path)

    def __repr__(self) -> str:
        return f"Hints({str(self.path)!r})"


def load(path: str | os.PathLike[str], space: object = None) -> Results:
    """Open a stored sweep, whether it is running or not. No code in its folder is run.

    Args:
        path: The sweep's folder.
        space: The space that the sweep was run with. You need it only if the configs hold objects,
            such as classes or functions. Without it, each object comes back as a text label.

    Returns:
        The sweep's trials as they stand at this moment, as `Results`.

    Raises:
        SweepError: The folder holds no sweep that can be read.
        ValueError: `space` differs from the one that the sweep was run with.

    Examples:
        ```python
        pt.run(lambda c: c["x"] ** 2, {"x": pt.uniform(-1, 1)}, num_samples=4, path="first")
        print(pt.load("first").best.config)
        ```
    """
    folder = Path(path).expanduser().absolute()
    reader = JournalReader(folder)
    given = None
    if space is not None:
        stored = reader.new_state().space
        given = Space.of(translate(space)).in_order_of(stored)
        if differences := stored.differences(given):
            listed = "".join(f"\n  {line[:500]}" for line in differences[:20])
            raise ValueError(f"space differs from the one that {folder} was run with:{listed}")
    state = reader.state_for_reading(given)
    if not reader.bring_up_to_date(state):
        # After a power cut, a checkpoint that was not yet synced may be incomplete.
        for torn in state.perhaps_torn(file_io.boot()):
            state.apply({"event": "drop", "trial": layout.owner(torn), "path": torn})
    files = SweepFiles(folder)
    files.freeze(reader.offset)
    return Results(state, files)


def why_no_best(state: SweepState) -> str:
    """Explain why a sweep has no best trial."""
    objective = state.objective
    if not any(state.counts[status] for status in SUCCEEDED):
        counts = ", ".join(f"{count} {status}" for status, count in state.counts.items() if count)
        first = next(iter(state.stats.first_failures.values()), None)
        example = f" Trial {first[0]}: {first[1]}" if first else ""
        return f"none has completed ({counts or 'there are no trials'}).{example}"
    if state.stats.discarded and not any(trial.has_result for trial in state.trials):
        return "every trial that completed has been discarded; to count one again, `rerun` it"
    seen = f"the names reported are: {objective.names_seen()}"
    if not objective.metrics:
        return f"there is no single objective; {seen}. Name one with metric="
    if not objective.has_seen(objective.metrics[0]):
        return f"no trial reported {objective.metrics[0]!r}; {seen}"
    if state.stats.infeasible:
        constraints = ", ".join(map(str, objective.constraints))
        return f"no completed trial meets the constraints ({constraints}); {seen}"
    return f"no completed trial ended with a finite number for {objective.metrics[0]!r}"


class _Replay:
    """Stands in for the supervisor while `replay` runs a trial.

    Reports go nowhere, and files go to a scratch folder, so the stored trial stays as it is.
    """

    def __init__(self, trial: Trial) -> None:
        self._trial = trial

    def report(self, metrics: Mapping[str, object], checkpoint: object) -> None:
        pass

    def wind_down(self) -> None:
        pass

    def checkpoint(self) -> Path | None:
        return None

    def new_checkpoint(self) -> Path:
        return trial_api.temporary_checkpoint()

    def context(self) -> trial_api.Context:
        trial = self._trial
        directory = trial_api.scratch_directory() / str(trial.id)
        return trial_api.Context(
            trial_id=trial.id, attempt=1, seed=trial.seed, gpus=(), directory=directory
        )


def replay(fn: Callable[..., Any], trial: Trial) -> Any:
    """Run one trial again in this process, with its config and seed, so that you can debug it.

    The trial starts from the beginning, and nothing stops it early. Its exceptions are not caught.
    The stored sweep does not change.

    Args:
        fn: The function that the sweep ran, or a mended version of it.
        trial: The trial to repeat, such as `results[7]`.

    Returns:
        Whatever `fn` returns.

    Raises:
        ValueError: The config has a text label in place of an object. Open the sweep with
            `load(path, space)` to get the object back.

    Examples:
        ```python
        def train(config):
            return config["x"] ** 2

        results = pt.run(train, {"x": pt.uniform(-1, 1)}, num_samples=4)
        print(pt.replay(train, results[2]))
        ```
    """
    config = trial.config
    if has_label(encode(config, lambda value: None)):
        raise ValueError(
            f"trial {trial.id}'s config held an object, of which the sweep stores only a text "
            "label; to get the object back, open the sweep with load(path, space)"
        )
    outer, trial_api.current = trial_api.current, _Replay(trial)
    try:
        seeding.seed_all(trial.seed)
        result = fn(config)
        while isinstance(result, types.GeneratorType):
            try:
                next(result)
            except StopIteration as end:
                return end.value
        return result
    finally:
        trial_api.current = outer
