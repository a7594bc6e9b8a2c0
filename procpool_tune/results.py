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
    """A sweep's trials, in id order."""

    @property
    def path(self) -> Path:
        """The sweep's folder."""
        return self._files.path

    @property
    def seed(self) -> int:
        """The seed that was given, or drawn."""
        return int(self._state.header["seed"])

    @property
    def best(self) -> Trial:
        """The completed or stopped trial with the best finite value of the metric.

        That is its last value, unless `rank_by` or `confirm` says otherwise. It keeps to the
        constraints. Trials that a scheduler cut short count only when there is no other.
        Raises SweepError, saying why, when there is none or no single objective.
        """
        self._require_one_objective()
        if (best := self._state.best) is None:
            raise SweepError(f"there is no best trial: {why_no_best(self._state)}")
        return self[best.id]

    def top(self, n: int) -> list[Trial]:
        """The `n` best trials, ranked as for `best`. There are fewer if fewer could be the best."""
        self._require_one_objective()
        confirmed = [trial.id for trial in self._state.stats.confirmed]
        ids = dict.fromkeys(confirmed + self._state.leaders(checks.whole("n", n, 0)))
        return [self[trial_id] for trial_id in list(ids)[:n]]

    @property
    def pareto_front(self) -> list[Trial]:
        """The trials that no other matches on every objective and beats on one, in id order."""
        return [self[i] for i in sorted(self._state.pareto_front())]

    def importances(self, metric: str | None = None) -> dict[str, float]:
        """Each dimension's share in what explains the trials' ranks, the largest first.

        The shares allow for chance, so with few trials they are all alike. `metric` is by default
        the first objective. Any other is taken to have that one's mode.
        """
        from .search.importance import importances

        return importances(self._state, metric).shares

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with a row for each trial: its metrics, and `config/` columns.

        The metrics are those that the trial is ranked by: its last, unless there is a `rank_by`.
        """
        from .views.table import table

        with needs_extra("to_dataframe", "report"):
            import pandas
        columns, rows = table(self)
        return pandas.DataFrame(rows, columns=columns)

    def curves(self) -> Any:
        """A pandas DataFrame with a row for each report of each trial.

        Its columns are `trial`, `step`, the metrics and the `config/` columns. `step` counts a
        trial's reports from 1. Steps that a retry did again appear once.
        """
        from .views.table import curve_columns, curve_rows

        with needs_extra("curves", "report"):
            import pandas
        rows = list(curve_rows(self))
        return pandas.DataFrame(rows, columns=curve_columns(rows))

    def _require_one_objective(self) -> None:
        if len(self._state.objective.modes) > 1:
            names = ", ".join(map(repr, self._state.objective.named))
            raise SweepError(f"there are several objectives ({names}); use pareto_front")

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
    """For `learn_from`: an earlier sweep that only guides the searcher.

    None of its trials is carried over or competes. Use it when the training length, the data or the
    code has changed, so that the old values no longer hold. `path` may also be its `Results`.
    """

    def __init__(self, path: str | os.PathLike[str] | Results) -> None:
        if not isinstance(path, str | os.PathLike | Results) or path == "":
            raise TypeError(f"Hints takes one sweep's path or Results, not {path!r:.200}")
        self.path = path.path if isinstance(path, Results) else Path(path)

    def __repr__(self) -> str:
        return f"Hints({str(self.path)!r})"


def load(path: str | os.PathLike[str], space: object = None) -> Results:
    """Open a stored sweep, running or not. Nothing in it is executed.

    Objects in configs come back as labels, or as themselves when the sweep's `space` is given.
    """
    folder = Path(path).expanduser().absolute()
    reader = JournalReader(folder)
    given = None
    if space is not None:
        stored = reader.new_state().space
        given = Space.of(translate(space)).in_order_of(stored)
        if differences := stored.differences(given):
            listed = "".join(f"\n  {line[:500]}" for line in differences[:20])
            raise ValueError(f"space is not the one that {folder} was run with:{listed}")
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
        return "every trial that completed has been discarded; `rerun` brings one back"
    seen = f"the names reported are: {objective.names_seen()}"
    if not objective.metrics:
        return f"there is no single objective; {seen}. Name one with metric="
    if not objective.has_seen(objective.metrics[0]):
        return f"no trial reported {objective.metrics[0]!r}; {seen}"
    if state.stats.infeasible:
        return f"no completed trial keeps to {', '.join(map(str, objective.constraints))}; {seen}"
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
    """Call `fn` here with a trial's config and seed, and return its result. For a debugger.

    It starts from the beginning, nothing stops it early, and its exceptions are not caught.
    """
    config = trial.config
    if has_label(encode(config, lambda value: None)):
        raise ValueError(
            f"trial {trial.id}'s config has a label in place of an object; "
            "open the sweep with load(path, space)"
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
