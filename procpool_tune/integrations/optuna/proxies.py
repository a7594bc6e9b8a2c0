"""What runs in a worker: the objective, and its stand-ins for the trial, the study and the storage.

A stand-in holds nothing. Every attribute and every call goes as a query to the real object in the
caller, so whatever Optuna or one of its callbacks does with a trial works, and needs no code here.
"""

import contextlib
import functools
import inspect
import math
import pickle
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import optuna

from ...model import events
from ...model.causes import Cause
from ...model.errors import StopTrial
from ...space.space import Config
from ...space.values import has_label, label
from ...worker import failures, trial_api
from ...worker.connection import SupervisorConnection
from ..outer_variables import warning_of_lost_writes
from . import queries

_FOR_LOST_WRITES = "Keep it with trial.set_user_attr or in a file, and read it from the study."


def _query(method: str, *arguments: object) -> Any:
    """Call a method of the caller's `StudySearcher`, and return or raise what it does."""
    if not isinstance(connection := trial_api.current, SupervisorConnection):
        raise RuntimeError(
            "Optuna's trial works in the objective, its threads and its forked children, and not "
            "in a new interpreter; pass that process the values that it needs"
        )
    encoded = queries.encode(list(arguments))
    if has_label(encoded):
        text = (
            "the objective gave the study an object, such as a model. It cannot leave the trial's "
            "process, so the study gets only a text label for it. Give plain data, or save the "
            "object and give its path."
        )
        connection.send_from_trial(events.Notice(text))
    has_raised, result = pickle.loads(connection.query([method, encoded]))
    if has_raised:
        raise result
    return result


class _Proxy:
    """Forwards to the object that `stands_for` names in the caller, whose class is `real_class`."""

    stands_for: ClassVar[str]
    real_class: ClassVar[type]

    def __init__(self) -> None:
        pass

    def __getattribute__(self, name: str) -> Any:
        own, kind = super().__getattribute__, type(self)
        if name.startswith("__") or name in vars(kind) or name in own("__dict__"):
            return own(name)
        if inspect.isfunction(getattr(kind.real_class, name, None)):
            return lambda *arguments, **named: _query(
                "call", kind.stands_for, name, arguments, named
            )
        return _query("get", kind.stands_for, name)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), ()

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return self.__reduce__()


class StorageProxy(_Proxy):
    """Stands in for the study's storage, which some of Optuna's callbacks write to."""

    stands_for, real_class = "storage", optuna.storages.BaseStorage


class StudyProxy(_Proxy, optuna.Study):
    """Stands in for the study, as `trial.study` and as any variable of the script that holds it."""

    stands_for, real_class = "study", optuna.Study
    _storage: Any = StorageProxy()

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a trial cannot set the study's {name}; do that in a callback")


class TrialProxy(_Proxy, optuna.Trial):
    """The trial that the objective gets."""

    stands_for, real_class = "trial", optuna.Trial
    study: Any = StudyProxy()
    storage: Any = StorageProxy()
    metric_name = "value"
    """What our own views call the values that `report` gets."""

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        # Only the index comes back, so that the objective gets its own object, whatever it is.
        options = list(choices)
        # Two objects can have one label, as lambdas do, and must still be two choices.
        sent = [
            f"{index}: {label(option)}" if has_label(queries.encode(option)) else option
            for index, option in enumerate(options)
        ]
        return options[_query("choose", name, sent)]

    def report(self, value: float, step: int) -> None:
        _query("call", "trial", "report", (value, step), {})
        trial_api.report({self.metric_name: float(value), "step": int(step)})


@contextlib.contextmanager
def study_sent_as_proxy(study: optuna.Study) -> Iterator[Callable[[], object]]:
    """Have the study pickled as its stand-in, until the function that this yields is called.

    A worker would otherwise get a copy of a global `study`, which would never change. The study
    must pickle as itself again once the sweep has begun, since a callback may save it.
    """
    vars(study)["__reduce_ex__"] = lambda protocol: (StudyProxy, ())
    stop = functools.partial(vars(study).pop, "__reduce_ex__", None)
    try:
        yield stop
    finally:
        stop()


class Objective:
    """Makes an Optuna objective into a function of a config, which is empty."""

    def __init__(
        self,
        objective: Callable[[optuna.Trial], Any],
        names: Sequence[str],
        catch: tuple[type[Exception], ...],
    ) -> None:
        self._objective = objective
        self._names = names
        self._catch = catch
        inner = objective.func if isinstance(objective, functools.partial) else objective
        self.__name__ = getattr(inner, "__name__", type(inner).__name__)

    def __call__(self, config: Config) -> dict[str, float]:
        trial = TrialProxy()
        trial.metric_name = self._names[0]
        try:
            with warning_of_lost_writes(self._objective, _FOR_LOST_WRITES):
                result = self._objective(trial)
        except optuna.TrialPruned:
            _query("prune")
            raise StopTrial from None
        except Exception as error:
            # To run out of memory is, like a crash, no reason to end a night's study.
            if not isinstance(error, self._catch) and failures.classify(error) is Cause.ERROR:
                kind, details = type(error), "".join(traceback.format_exception(error))
                _query("raised", kind.__module__, kind.__qualname__, str(error), details[-20_000:])
            raise
        values = _as_numbers(result) or []
        if len(values) != len(self._names) or any(map(math.isnan, values)):
            raise ValueError(f"the objective returned {result!r:.200}, which the study rejects")
        metrics = dict(zip(self._names, values, strict=True))
        if (violation := _query("complete", values)) > 0:
            # A trial that breaks one of the study's constraints must not be our best either.
            renamed = {f"infeasible_{name}": value for name, value in metrics.items()}
            return {**dict.fromkeys(metrics, math.nan), **renamed, "violation": violation}
        return metrics


def _as_numbers(result: Any) -> list[float] | None:
    """Convert a result as Optuna would, or return None if Optuna could not."""
    try:
        return [float(value) for value in (result if isinstance(result, Sequence) else [result])]
    except (TypeError, ValueError):
        return None
