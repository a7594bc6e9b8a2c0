"""What is not supported, and what to use in its place."""

import functools
from typing import Any, NoReturn

_LOGGER = "write a LoggerCallback, or log from the function"
_SEARCH = "use OptunaSearch, with sampler=optuna.samplers.GPSampler() for Bayesian optimisation"
_ALTERNATIVES = {
    "pb2": "use PopulationBasedTraining",
    "bohb": "use HyperBandScheduler or ASHAScheduler with OptunaSearch",
    "replay": "read the schedule from the best result's metrics_dataframe",
    "placementgroup": 'give with_resources a dict such as {"cpu": 2, "gpu": 1}',
    "resourcechanging": 'give with_resources a dict such as {"cpu": 2, "gpu": 1}',
    "mlflow": _LOGGER,
    "wandb": _LOGGER,
    "comet": _LOGGER,
    "search": _SEARCH,
    "suggest": _SEARCH,
}
_OTHERWISE = 'see docs/from-ray.md for what is; for a cluster, use run(backend="ray")'


def refusal(name: str, alternative: str | None = None) -> str:
    known = (text for word, text in _ALTERNATIVES.items() if word in name.lower())
    return f"{name} is not supported by procpool_tune: {alternative or next(known, _OTHERWISE)}"


def refuse(owner: str, alternative: str = "leave it out", /, **given: Any) -> None:
    """Raise for the first of these options that is set."""
    for name, value in given.items():
        if value:
            raise NotImplementedError(refusal(f"{owner}({name}=...)", alternative))


class _Refusing(type):
    """Libraries import names that they may never use, test for them, and derive from them."""

    path: str

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return unsupported(f"{cls.path}.{name}")

    def __call__(cls, *arguments: Any, **named: Any) -> NoReturn:
        raise NotImplementedError(refusal(cls.path))

    __str__ = __format__ = __iter__ = __getitem__ = __bool__ = __enter__ = __exit__ = __call__


@functools.cache
def unsupported(path: str) -> Any:
    """Stands for one of Ray's names, until it is used."""
    return _Refusing(path.rpartition(".")[2], (), {"path": path})


def refuse_stand_in(value: Any) -> None:
    if isinstance(value, _Refusing):
        value()
