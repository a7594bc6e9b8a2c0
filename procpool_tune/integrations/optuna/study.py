"""Serves an Optuna study to the trials of a sweep, as that sweep's searcher.

A searcher's methods are called one at a time and in order, on one thread. So a trial is told to the
study before its worker's next trial is asked for, and one worker gives exactly the study that
`Study.optimize` gives.
"""

import contextlib
import math
import pickle
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from ...model.errors import SweepWarning
from ...model.objective import Observation
from ...search.base import InteractiveSearcher
from ...space import values
from ...space.space import Params, Space
from ...system import internals
from . import ownership, queries

_QUERIES = ("call", "get", "choose", "complete", "prune", "raised")
_CLOSING_SECONDS = 10.0


class _OpenTrial:
    """One of the study's trials, from `ask` until `tell`."""

    def __init__(self, trial: optuna.Trial) -> None:
        self.trial = trial
        self.recorded: set[str] = set()
        """The parameters that the sweep's journal has."""
        self.error: Exception | None = None
        """What the objective raised, if `catch` does not cover it."""
        self.heartbeat = contextlib.ExitStack()
        self.heartbeat.enter_context(internals.optuna_heartbeat(trial))


class StudySearcher(InteractiveSearcher):
    """Asks the study for each trial, answers the trial's queries, and tells the study its end."""

    def __init__(
        self,
        study: optuna.Study,
        n_trials: int | None,
        timeout: float | None,
        callbacks: Sequence[Callable[[optuna.Study, FrozenTrial], None]],
        on_setup: Callable[[], object],
    ) -> None:
        self._study = study
        self._is_empty = n_trials == 0
        self._ends_at = time.monotonic() + (math.inf if timeout is None else timeout)
        self._callbacks = callbacks
        self._on_setup = on_setup
        self._open: dict[int, _OpenTrial] = {}
        self._told: dict[int, tuple[optuna.Trial, FrozenTrial | None]] = {}
        """The trials that the study has been told of, while their processes may still query."""
        self._lock = threading.RLock()
        self._is_closed = False
        self.error: BaseException | None = None
        """The exception that `Study.optimize` would have raised. No trial starts after it."""
        internals.clear_optuna_stop(study)

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        self._on_setup()
        ownership.fail_orphans(self._study)

    def ask(self, trial_id: int, fixed: Mapping[str, Any]) -> Params | None:
        with self._optimizing():
            is_over = internals.is_optuna_stopped(self._study) or time.monotonic() >= self._ends_at
            if is_over or self.error or self._is_empty or self._is_closed:
                return None
            self._trial(trial_id)
            return {}

    def reply(self, trial_id: int, query: Any) -> tuple[bytes, dict[str, object]]:
        method, arguments = query
        with self._optimizing():
            if self._is_closed or method not in _QUERIES:
                return pickle.dumps((True, RuntimeError("the study has ended"))), {}
            try:
                result = getattr(self, f"_{method}")(trial_id, *queries.decode(arguments))
                reply = pickle.dumps((False, result))
            except Exception as error:
                reply = pickle.dumps((True, error))
            return reply, self._newly_drawn(trial_id)

    def tell(self, observation: Observation) -> None:
        """Fail a trial that has ended without a result: it raised, crashed or was killed."""
        with self._optimizing():
            if (open_trial := self._open.get(observation.trial_id)) is not None:
                self._end(observation.trial_id, None, TrialState.FAIL, open_trial.error)
            self._told.pop(observation.trial_id, None)

    def close(self) -> None:
        """Fail the trials that the sweep's end has cut off, so that none stays running."""
        self._is_closed, self._callbacks = True, ()
        # The searcher's thread may be stuck in a callback, which must not hold up the caller.
        if not self._lock.acquire(timeout=_CLOSING_SECONDS):
            text = "the study's sampler or a callback is still busy, so some trials stay RUNNING"
            return warnings.warn(text, SweepWarning, stacklevel=3)
        try:
            with self._optimizing():
                for trial_id, open_trial in list(self._open.items()):
                    self._end(trial_id, None, TrialState.FAIL, open_trial.error)
        finally:
            self._lock.release()

    @contextlib.contextmanager
    def _optimizing(self) -> Iterator[None]:
        with self._lock:
            internals.set_optuna_is_optimizing(self._study, True)
            try:
                yield
            finally:
                internals.set_optuna_is_optimizing(self._study, False)

    def _trial(self, trial_id: int) -> optuna.Trial:
        """Return the study's trial for one of ours. A retry keeps it, but not a rerun."""
        if trial_id in self._told:
            return self._told[trial_id][0]
        if trial_id not in self._open:
            self._open[trial_id] = _OpenTrial(ownership.ask(self._study))
        return self._open[trial_id].trial

    def _newly_drawn(self, trial_id: int) -> dict[str, object]:
        if (open_trial := self._open.get(trial_id)) is None:
            return {}
        new = {k: v for k, v in open_trial.trial.params.items() if k not in open_trial.recorded}
        open_trial.recorded.update(new)
        return {name: values.encode(value) for name, value in new.items()}

    def _end(
        self, trial_id: int, result: list[float] | None, state: TrialState, error: Exception | None
    ) -> None:
        open_trial, told = self._open.pop(trial_id), None
        open_trial.heartbeat.close()
        try:
            told = self._study.tell(open_trial.trial, result, state, skip_if_finished=True)
            for callback in () if error else self._callbacks:
                callback(self._study, told)
        except Exception as raised:
            error = raised
        self._told[trial_id] = open_trial.trial, told
        self.error = self.error or error

    # The rest are the queries that proxies.py makes.

    def _get(self, trial_id: int, target: str, name: str) -> Any:
        if target == "trial":
            return getattr(self._trial(trial_id), name)
        return getattr(
            self._study if target == "study" else internals.optuna_storage(self._study), name
        )

    def _call(
        self,
        trial_id: int,
        target: str,
        name: str,
        arguments: list[object],
        named: dict[str, object],
    ) -> object:
        return self._get(trial_id, target, name)(*arguments, **named)

    def _choose(self, trial_id: int, name: str, options: list[Any]) -> int:
        trial = self._trial(trial_id)
        chosen = trial.suggest_categorical(name, options)
        return int(trial.distributions[name].to_internal_repr(chosen))

    def _complete(self, trial_id: int, result: list[float]) -> float:
        """Tell the study a result, and return by how much the trial breaks its constraints."""
        self._trial(trial_id)
        if trial_id in self._open:
            self._end(trial_id, result, TrialState.COMPLETE, None)
        if (told := self._told[trial_id][1]) is None:
            return 0
        # Before version 5, Optuna has them only as a list among the system's attributes.
        named = getattr(told, "constraints", {}).values()
        return float(max([0, *named, *(told.system_attrs.get("constraints") or ())]))

    def _prune(self, trial_id: int) -> None:
        self._trial(trial_id)
        if trial_id in self._open:
            self._end(trial_id, None, TrialState.PRUNED, None)

    def _raised(self, trial_id: int, module: str, name: str, message: str, details: str) -> None:
        kind = queries.find(module, name)
        if not (isinstance(kind, type) and issubclass(kind, Exception)):
            kind, message = RuntimeError, f"{name}: {message}"
        # Its `__init__` may want other arguments, which are not known.
        error = kind.__new__(kind)
        error.args = (message,)
        error.add_note(f"In trial {self._trial(trial_id).number}:\n{details.rstrip()}")
        if trial_id in self._open:
            self._open[trial_id].error = error
